package adopt

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/scan"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/segment"
)

const (
	quorumStateFile   = "quorum-state"
	maxSmallFileBytes = 16 << 20
	// snapshotFooterKey is that of the control record with which a whole snapshot ends: version 0, type 4.
	snapshotFooterKey = "\x00\x00\x00\x04"
)

// snapshotName holds the offset after the snapshot's last record, and an epoch.
var snapshotName = regexp.MustCompile(`^(\d{20})-\d{10}\.checkpoint$`)

// readQuorumEpoch returns the epoch of Kafka's last election, which every start of Kafka raises durably before
// it does anything else. The error is fs.ErrNotExist if Kafka has never run with dir as its metadata.log.dir.
func readQuorumEpoch(fsys vfs.FS, dir string) (int32, error) {
	path := filepath.Join(dir, layout.KafkaMetadataDir, quorumStateFile)
	data, err := vfs.ReadFile(fsys, path, maxSmallFileBytes)
	if err != nil {
		return 0, err
	}
	var state struct {
		LeaderEpoch *int32 `json:"leaderEpoch"`
	}
	if json.Unmarshal(data, &state) != nil || state.LeaderEpoch == nil || *state.LeaderEpoch < 0 {
		return 0, fmt.Errorf("%s is damaged; delete it, and start and stop Kafka, which writes it anew", path)
	}
	return *state.LeaderEpoch, nil
}

// metadataLog is Kafka's, as far as it has been read. With one voter, every whole batch is committed or
// will be at Kafka's next start.
type metadataLog struct {
	fs      vfs.FS
	cluster *cluster
	// nextOffset is that of the first record that cluster lacks.
	nextOffset int64
	// lastSegment is a path, and tornBytes what follows the last whole batch there.
	lastSegment string
	tornBytes   int64
	// voters is the size of the quorum as the last control record to tell gave it, or 0.
	voters int
}

// readMetadataLog replays the newest snapshot and the records after it. It never writes.
func readMetadataLog(fsys vfs.FS, dir string) (*metadataLog, error) {
	dir = filepath.Join(dir, layout.KafkaMetadataDir)
	entries, err := fsys.List(dir)
	if err != nil {
		return nil, err
	}
	l := &metadataLog{fs: fsys, cluster: newCluster()}
	var snapshot string
	var bases []int64
	for _, entry := range entries {
		if base, extension, ok := segment.ParseFileName(entry.Name); ok && extension == segment.LogExtension {
			bases = append(bases, base)
		} else if match := snapshotName.FindStringSubmatch(entry.Name); match != nil {
			// The snapshot at 0 holds only what formatting asked for, which the log repeats.
			if end, err := strconv.ParseInt(match[1], 10, 64); err == nil && end > 0 {
				snapshot, l.nextOffset = filepath.Join(dir, entry.Name), end
			}
		}
	}
	if snapshot != "" {
		if err := l.readSnapshot(snapshot); err != nil {
			return nil, fmt.Errorf("%s: %w", snapshot, err)
		}
	}
	for i, base := range bases {
		if i+1 < len(bases) && bases[i+1] <= l.nextOffset {
			continue
		}
		l.lastSegment = filepath.Join(dir, segment.FileName(base, segment.LogExtension))
		if err := l.readSegment(base, i+1 == len(bases)); err != nil {
			return nil, fmt.Errorf("%s: %w", l.lastSegment, err)
		}
	}
	if l.lastSegment == "" || l.nextOffset == 0 {
		return nil, fmt.Errorf("%s has no log, or an empty one", dir)
	}
	return l, nil
}

func (l *metadataLog) readSnapshot(path string) error {
	whole := false
	_, err := l.walk(path, 0, false, func(b batch.Batch) error {
		for record, err := range b.Records() {
			if err == nil && !b.IsControl() {
				err = l.cluster.replay(record.Value)
			}
			if err != nil {
				return fmt.Errorf("record %d: %w", record.Offset, err)
			}
			l.noteVoters(b, record.Key, record.Value)
			whole = b.IsControl() && string(record.Key) == snapshotFooterKey
		}
		return nil
	})
	if err == nil && !whole {
		return errors.New("the snapshot is cut short")
	}
	return err
}

func (l *metadataLog) readSegment(base int64, isLast bool) (err error) {
	missing := func(upTo int64) error { return fmt.Errorf("records %d to %d are missing", l.nextOffset, upTo-1) }
	if base > l.nextOffset {
		return missing(base)
	}
	l.tornBytes, err = l.walk(l.lastSegment, base, isLast, func(b batch.Batch) error {
		if b.BaseOffset() > l.nextOffset {
			return missing(b.BaseOffset())
		}
		for record, err := range b.Records() {
			if err == nil && !b.IsControl() && record.Offset >= l.nextOffset {
				err = l.cluster.replay(record.Value)
			}
			if err != nil {
				return fmt.Errorf("record %d: %w", record.Offset, err)
			}
			l.noteVoters(b, record.Key, record.Value)
		}
		l.nextOffset = max(l.nextOffset, b.LastOffset()+1)
		return nil
	})
	return err
}

// walk visits a file's batches. Bad bytes are an error, unless the file may be torn and no good batch follows.
func (l *metadataLog) walk(path string, base int64, mayBeTorn bool, visit func(batch.Batch) error) (tornBytes int64, err error) {
	file, err := l.fs.Open(path, vfs.ReadOnly)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	size, err := file.Size()
	if err != nil {
		return 0, err
	}
	scanner := scan.New(file, 0, size, base)
	defer scanner.Close()
	for {
		b, err := scanner.Next()
		if errors.Is(err, io.EOF) {
			return 0, nil
		}
		if damage, ok := errors.AsType[*scan.DamageError](err); ok && mayBeTorn {
			if err := scanner.Skip(); err != nil || scanner.Position == size {
				return size - damage.Position, err
			}
		}
		if err == nil {
			err = visit(b)
		}
		if err != nil {
			return 0, err
		}
	}
}

// sync makes what was read durable, and changes no byte. A Kafka that was killed may not have synced its last
// records, and a power cut must not take back the leader epochs that Cordwood goes on to use.
func (l *metadataLog) sync() error {
	file, err := l.fs.Open(l.lastSegment, vfs.ReadOnly)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close(), l.fs.SyncDir(filepath.Dir(l.lastSegment)))
}
