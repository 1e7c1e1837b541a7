package inspect

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/journal"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/producer"
	"github.com/cordwood/cordwood/internal/uuid"
)

func (d *dumper) smallFile(data []byte, k kind, offset int64) error {
	switch k {
	case offsetIndexFile:
		dumpIndex(d, data, offset, d.offsetEntry)
	case timeIndexFile:
		dumpIndex(d, data, offset, d.timeEntry)
	case txnIndexFile:
		dumpIndex(d, data, offset, d.abortedTxn)
	case producerSnapshotFile:
		return d.producers(data)
	case epochsFile:
		epochs, err := checkpoint.ParseEpochs(data)
		d.epochs(epochs)
		return err
	case offsetsFile:
		return d.offsets(data)
	case journalFile:
		return d.journal(data)
	case topicIDFile:
		id, err := checkpoint.ParsePartitionMetadata(data)
		return d.printUnless(err, "partition", idField("topic_id", id))
	case metaFile:
		meta, err := checkpoint.ParseMeta(data)
		return d.printUnless(err, "identity", slog.String("cluster_id", meta.ClusterID), number("node_id", meta.NodeID), idField("directory_id", meta.DirectoryID))
	case scrubFile:
		scrub, err := layout.ParseScrub(data)
		return d.printUnless(err, "scrub", number("began", scrub.Began.UnixMilli()), slog.String("topic", scrub.Partition.Topic),
			number("partition", scrub.Partition.Index), number("offset", scrub.Offset))
	default:
		d.print("clean_shutdown", bytesField("contents", data))
	}
	return nil
}

func (d *dumper) printUnless(err error, itemType string, fields ...slog.Attr) error {
	if err == nil {
		d.print(itemType, fields...)
	}
	return err
}

func idField(name string, id [16]byte) slog.Attr { return slog.String(name, uuid.String(id)) }

// randomField prints in hexadecimal what a JSON number could not hold.
func randomField(name string, value uint64) slog.Attr {
	return slog.String(name, fmt.Sprintf("%016x", value))
}

// marker prints what a file's name says, if anything.
func (d *dumper) marker(name string) {
	if start, ok := layout.ParseStartMarker(name); ok {
		d.print("log_start", number("offset", start))
	} else if until, ok := layout.ParseDetachedMarker(name); ok {
		d.print("detached", number("before_offset", until))
	} else if base, ok := layout.ParseSuspectMarker(name); ok {
		d.print("suspect", number("base_offset", base))
	} else if marker, ok := layout.ParseIncarnation(name); ok {
		d.print("incarnation", number("incarnation", marker.Number), number("synced_offset", marker.SyncedOffset))
	} else if lost, ok := layout.ParseDamaged(name); ok {
		d.print("loss", number("first_offset", lost.FirstOffset), number("next_offset", lost.NextOffset))
	}
}

func (d *dumper) producers(data []byte) error {
	state, err := producer.DecodeSnapshot(data)
	if err != nil {
		return err
	}
	for _, p := range state.Producers() {
		d.print("producer", number("producer_id", p.ID), number("producer_epoch", p.Epoch), number("last_sequence", p.LastSequence),
			number("last_offset", p.LastOffset), number("last_timestamp", p.LastTimestamp),
			number("coordinator_epoch", p.CoordinatorEpoch), number("transaction_first_offset", p.TxnFirstOffset))
	}
	return nil
}

func (d *dumper) epochs(epochs []checkpoint.Epoch) {
	for _, e := range epochs {
		d.print("epoch", number("leader_epoch", e.Epoch), number("start_offset", e.StartOffset))
	}
}

func (d *dumper) offsets(data []byte) error {
	offsets, err := checkpoint.ParseOffsets(data)
	for _, p := range slices.SortedFunc(maps.Keys(offsets), func(a, b checkpoint.Partition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index))
	}) {
		d.print("checkpoint", slog.String("topic", p.Topic), number("partition", p.Index), number("offset", offsets[p]))
	}
	return err
}

// journal prints every commit in a file, also those that the snapshot has made obsolete.
func (d *dumper) journal(file []byte) error {
	for commit, err := range journal.Commits(file) {
		if err != nil {
			return err
		}
		frames, whole := commit.Frames()
		d.print("commit", number("position", commit.Position), randomField("generation", commit.Generation),
			slog.Uint64("number", commit.Number), number("frames", len(frames)), whenSet("incomplete", !whole))
		for _, f := range frames {
			d.print("frame", idField("topic_id", f.TopicID), number("partition", f.Partition), slog.Uint64("incarnation", f.Incarnation),
				number("segment", f.BaseOffset), number("segment_position", f.Position), number("bytes", f.Length), number("next_offset", f.NextOffset))
			if err := d.batches(bytes.NewReader(file), f.FilePosition, f.FilePosition+f.Length, f.BaseOffset); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *dumper) snapshot(path string) error {
	snapshot, err := readSnapshot(d.fs, path)
	if err != nil {
		return err
	}
	d.print("snapshot", randomField("generation", snapshot.Generation), slog.Uint64("first_commit", snapshot.FirstCommit))
	for _, entry := range snapshot.Entries {
		state, stateErr := layout.ParseLogState(entry.State)
		d.print("log", idField("topic_id", entry.TopicID), number("partition", entry.Partition), slog.Uint64("incarnation", entry.Incarnation),
			number("start_offset", state.StartOffset), number("first_dirty_offset", state.FirstDirtyOffset),
			number("segment", state.BaseOffset), number("next_offset", entry.NextOffset))
		d.epochs(state.Epochs)
		err = errors.Join(err, cmp.Or(stateErr, d.producers(state.Producers)))
	}
	return err
}

func (d *dumper) metadata(path string) error {
	file, err := metadata.ReadFile(d.fs, path)
	itemType := "metadata_commit"
	if file.Snapshot {
		itemType = "metadata_snapshot"
	}
	for _, entry := range file.Entries {
		d.print(itemType, number("position", entry.Position), slog.Uint64("sequence", entry.Sequence), slog.Any("content", entry.Content))
	}
	if file.TornBytes > 0 {
		d.print("torn", number("bytes", file.TornBytes))
	}
	return err
}
