package inspect

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/journal"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/uuid"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/segment"
)

// noLimit is above every offset.
const noLimit = math.MaxInt64

// partition is one look at a partition's directory.
type partition struct {
	ctx      context.Context
	dir      *logDir
	path     string
	id       checkpoint.Partition
	progress func(bytes int64)
	// askedFile is the name of the one file that the caller wants to know about, if any.
	askedFile string

	listing
	expectation
	topicID [16]byte
	headers headerCheck

	// end follows the last good batch.
	end             int64
	checkedSegments int
	checkedBytes    int64
	findings        findings
}

// listing is the names in a partition's directory. Its lists ascend.
type listing struct {
	err   error
	names map[string]bool
	// orphans holds the base offsets of indexes that have no .log file.
	bases, snapshots, orphans []int64
	// swapFrom is where an unfinished swap begins. From there on, old files may be gone in any order.
	swapFrom      int64
	markedStart   int64
	detachedUntil int64
	incarnation   *layout.Incarnation
	losses        []layout.Damaged
}

// expectation is what a partition's files have to hold.
type expectation struct {
	stop stop
	// Every offset from start up to synced was durable. exact says that none beyond is known to be.
	start, synced int64
	exact         bool
	// knownStart says that the first segment must begin by start.
	knownStart bool
	// unsettledFrom is in the first segment that recovery would scan, which may have a torn tail and
	// stale indexes.
	unsettledFrom int64
	// described is the log as of the last checkpoint, if the snapshot has it. Below describedUntil, even an
	// unsettled segment has its batches in its own file.
	described      *layout.LogState
	describedUntil int64
	// dense says that the log was never compacted, so every offset has a batch.
	dense   bool
	history journal.History
}

func listPartition(dir *logDir, path string) *partition {
	p := &partition{dir: dir, path: path, listing: listing{names: map[string]bool{}, swapFrom: noLimit}}
	if id, ok := livePartition(vfs.Entry{Name: filepath.Base(path), IsDir: true}); ok {
		p.id, p.stop = id, dir.stop
	}
	entries, err := dir.fs.List(path)
	p.err = err
	for _, entry := range entries {
		if !entry.IsDir {
			p.addName(entry.Name)
		}
	}
	p.orphans = slices.DeleteFunc(slices.Compact(p.orphans), func(base int64) bool { return p.has(base, segment.LogExtension) })
	return p
}

func (l *listing) addName(name string) {
	l.names[name] = true
	switch k, offset := kindOf(name); {
	case k == logFile:
		l.bases = append(l.bases, offset)
	case k == producerSnapshotFile:
		l.snapshots = append(l.snapshots, offset)
	case k.isIndex():
		l.orphans = append(l.orphans, offset)
	case offset < l.swapFrom && strings.HasSuffix(name, layout.SwapSuffix):
		l.swapFrom = offset
	}
	if start, ok := layout.ParseStartMarker(name); ok {
		l.markedStart = max(l.markedStart, start)
	} else if until, ok := layout.ParseDetachedMarker(name); ok {
		l.detachedUntil = max(l.detachedUntil, until)
	} else if marker, ok := layout.ParseIncarnation(name); ok && (l.incarnation == nil || marker.Number > l.incarnation.Number) {
		l.incarnation = &marker
	} else if lost, ok := layout.ParseDamaged(name); ok {
		l.losses = append(l.losses, lost)
	}
}

func (l *listing) has(base int64, extension string) bool {
	return l.names[segment.FileName(base, extension)]
}

func (p *partition) file(name string) string { return filepath.Join(p.path, name) }

func (p *partition) segmentFile(base int64, extension string) string {
	return p.file(segment.FileName(base, extension))
}

func (p *partition) add(path string, base int64, remedy Remedy, format string, args ...any) *Finding {
	p.findings.add(path, remedy, fmt.Sprintf(format, args...))
	f := &p.findings[len(p.findings)-1]
	f.partition, f.baseOffset = p, base
	return f
}

// topic returns the metadata's topic of this name, unless the directory is an earlier topic's.
func (p *partition) topic() (metadata.Topic, bool) {
	topic, found := p.dir.image.Topic(p.id.Topic)
	return topic, found && p.id.Index < topic.PartitionCount && (p.topicID == [16]byte{} || p.topicID == topic.ID)
}

// identify reads the topic id, by which the journal knows the partition.
func (p *partition) identify() {
	path := p.file(checkpoint.PartitionMetadataFile)
	var err error
	if p.topicID, err = parseFile(p.dir.fs, path, checkpoint.ParsePartitionMetadata); err == nil {
		p.checkTopicID(path)
		return
	}
	if errors.Is(err, fs.ErrNotExist) {
		if p.stop == unknownStop || p.isHalfCreated() {
			return
		}
		err = errors.New("the file is missing")
	}
	if topic, known := p.topic(); known {
		p.topicID = topic.ID
		p.add(path, 0, unlessUnreadable(restoreTopicID, err), "%v", err)
	} else {
		p.add(path, 0, ByHand, "%v; copy it from another partition of the topic", err)
	}
}

// isHalfCreated reports whether nothing shows that the partition was ever used, after a crash.
func (p *partition) isHalfCreated() bool {
	if topic, known := p.topic(); known && p.dir.past != nil {
		if history := p.dir.past.History(journal.Key{TopicID: topic.ID, Partition: p.id.Index}); history.Entry != nil || len(history.Frames) > 0 {
			return false
		}
	}
	return p.stop == uncleanStop && p.dir.offsets[checkpoint.RecoveryPointFile][p.id] == 0 && p.bytesToCheck() == 0
}

// checkTopicID holds the id against the metadata, since its file has no checksum.
func (p *partition) checkTopicID(path string) {
	image := p.dir.image
	if _, known := p.topic(); known || image.Sequence() == 0 || p.stop == unknownStop {
		return
	}
	topic, isNamed := image.Topic(p.id.Topic)
	tombstone, isDeleted := image.Tombstone(p.topicID)
	switch {
	case tombstone.Window != nil:
		p.add(p.path, 0, NotNeeded, "%s", describeWindow(tombstone))
	case isDeleted:
		p.add(p.path, 0, NotNeeded, "its topic has been deleted, and the broker will remove it")
	case !isNamed || p.id.Index >= topic.PartitionCount:
		p.add(p.path, 0, NotNeeded, "the metadata has no such partition, so a start sets it aside as a stray")
	case areAlike(p.topicID, topic.ID):
		p.add(path, 0, restoreTopicID, "the id %s is a damaged copy of the topic's, %s", uuid.String(p.topicID), uuid.String(topic.ID))
		p.topicID = topic.ID
	default:
		p.add(path, 0, ByHand, "it has the id %s, not the topic's, %s; if the directory does belong to this topic, delete the file and run repair",
			uuid.String(p.topicID), uuid.String(topic.ID))
	}
}

// areAlike reports whether two ids agree in half of their bytes, which random ones never do.
func areAlike(a, b [16]byte) bool {
	same := 0
	for i := range a {
		if a[i] == b[i] {
			same++
		}
	}
	return same >= len(a)/2
}

// expect picks the best record of what was synced, in the order in which recovery does.
func (p *partition) expect() {
	p.knownStart = p.stop == cleanStop && p.dir.offsets[checkpoint.LogStartFile] != nil
	firstDirty, cleaned := p.dir.offsets[checkpoint.CleanerFile][p.id]
	if p.dir.past != nil && p.stop != unknownStop {
		p.history = p.dir.past.History(journal.Key{TopicID: p.topicID, Partition: p.id.Index})
	}
	var incarnation uint64
	if p.incarnation != nil {
		incarnation = uint64(p.incarnation.Number)
	}
	switch entry := p.history.Entry; {
	case entry != nil && entry.Incarnation >= incarnation:
		state, err := layout.ParseLogState(entry.State)
		if err != nil {
			p.add(p.dir.file(journal.SnapshotFiles[0]), 0, ByHand, "%s: %v", p.id, err)
		}
		incarnation, firstDirty, p.described, p.describedUntil = entry.Incarnation, state.FirstDirtyOffset, &state, entry.NextOffset
		p.exact, p.knownStart, p.start, p.synced, p.unsettledFrom = true, true, state.StartOffset, entry.NextOffset, state.BaseOffset
	case p.incarnation != nil && p.stop != cleanStop:
		p.exact, p.synced, p.unsettledFrom = true, p.incarnation.SyncedOffset, p.incarnation.SyncedOffset
	default:
		p.expectAsKafka()
	}
	p.start = max(p.start, p.markedStart)
	p.history = p.history.Since(incarnation, p.synced)
	for _, frame := range p.history.Frames {
		p.synced = max(p.synced, frame.NextOffset)
		if at, found := slices.BinarySearch(p.bases, frame.BaseOffset); !found {
			p.bases = slices.Insert(p.bases, at, frame.BaseOffset)
		}
	}

	if p.detachedUntil > p.start {
		p.add(p.file(layout.DetachedMarker(p.detachedUntil)), 0, NotNeeded,
			"%s are detached; they are checked like the rest, and `broker retention attach` brings them back", offsetRange(p.start, p.detachedUntil))
	}
	if topic, known := p.topic(); known {
		p.dense = !strings.Contains(topic.Settings["cleanup.policy"], "compact") && firstDirty <= p.start
	} else {
		// Kafka records no start offset that is a segment's base offset.
		p.knownStart = p.knownStart && p.exact
		p.dense = p.stop != unknownStop && p.dir.offsets[checkpoint.CleanerFile] != nil && !cleaned
	}
}

// expectAsKafka goes by the checkpoint files and the names of the producer snapshots.
func (p *partition) expectAsKafka() {
	recoveryPoint, listed := p.dir.offsets[checkpoint.RecoveryPointFile][p.id]
	start := p.dir.offsets[checkpoint.LogStartFile][p.id]
	if p.stop == uncleanStop {
		p.start, p.synced, p.unsettledFrom = start, recoveryPoint, recoveryPoint
		return
	}
	// A clean stop leaves three records of the end. Two that agree outvote the third.
	lastSnapshot := slices.Max(append([]int64{0}, p.snapshots...))
	highWatermark, hasHighWatermark := p.dir.offsets[checkpoint.HighWatermarkFile][p.id]
	switch {
	case hasHighWatermark && highWatermark == lastSnapshot:
		p.synced = lastSnapshot
	case listed:
		p.synced = max(recoveryPoint, lastSnapshot)
	case len(p.bases) > 0 && lastSnapshot > p.bases[len(p.bases)-1]:
		p.synced = lastSnapshot
	default:
		p.synced = max(highWatermark, lastSnapshot)
	}
	p.synced = slices.Max(append([]int64{p.synced}, p.orphans...))
	if start <= p.synced {
		p.start = start
	}
	if p.unsettledFrom = noLimit; p.stop == unknownStop && len(p.bases) > 0 {
		p.unsettledFrom = p.bases[len(p.bases)-1]
	}
}
