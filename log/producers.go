package log

import (
	"errors"
	"io/fs"
	"math"
	"slices"
	"time"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/producer"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/segment"
)

const maxProducerSnapshotBytes = 1 << 30

// Producer describes an idempotent or transactional producer. What it lacks is -1. For this module only.
type Producer struct {
	ID    int64
	Epoch int16
	// LastSequence and LastOffset are those of the last data batch in this epoch.
	LastSequence int32
	LastOffset   int64
	// LastTimestamp is that of the last batch, data or marker.
	LastTimestamp    int64
	CoordinatorEpoch int32
	TxnFirstOffset   int64
}

// Producers describes the producers that have not expired, in order of id. For this module only.
func (l *Log) Producers() []Producer {
	l.mu.Lock()
	infos := l.producers.Producers()
	l.mu.Unlock()
	producers := make([]Producer, len(infos))
	for i, info := range infos {
		producers[i] = Producer(info)
	}
	return producers
}

// OldestTransaction describes the producer whose open transaction began first. Unlike Producers, it does not hold up appends.
// For this module only.
func (l *Log) OldestTransaction() (_ Producer, open bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	info, open := l.producers.OldestTransaction()
	return Producer(info), open
}

// ExpireProducers forgets the producers whose last batch is at least maxAge old, unless they are in a
// transaction.
func (l *Log) ExpireProducers(maxAge time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.producers.Expire(l.now().UnixMilli(), maxAge.Milliseconds()) > 0 {
		l.noteChange()
	}
}

func snapshotName(offset int64) string { return segment.FileName(offset, layout.SnapshotExtension) }

// snapshotProducers writes the present producer state as that before offset. The file is durable after
// the next Sync; until then its checksum gives a torn one away. mu is held.
func (l *Log) snapshotProducers(offset int64) error {
	if offset == l.lastSnapshot {
		return nil
	}
	file, err := l.dir.Create(snapshotName(offset))
	if err != nil {
		return err
	}
	if _, err := file.WriteAt(l.producers.AppendSnapshot(nil), 0); err != nil {
		file.Close()
		return errors.Join(err, l.dir.Remove(snapshotName(offset)))
	}
	previous := l.lastSnapshot
	l.unsynced, l.lastSnapshot = append(l.unsynced, file), offset
	if previous < 0 || l.segments.holding(previous).BaseOffset() == previous {
		return nil
	}
	return l.dir.Remove(snapshotName(previous)) // It is from a clean stop, and no segment will take it along.
}

// keepSnapshots removes the producer snapshots beyond endOffset, which other batches will come to
// contradict, and those that are neither the newest nor at a segment's base offset.
func (l *Log) keepSnapshots(snapshots []int64, endOffset int64) error {
	l.lastSnapshot = -1
	for _, offset := range slices.Backward(snapshots) {
		wanted := l.segments.holding(offset).BaseOffset() == offset || l.lastSnapshot < 0 && offset > l.segments.active.BaseOffset()
		if wanted && offset <= endOffset {
			l.lastSnapshot = max(l.lastSnapshot, offset)
		} else if err := l.dir.Remove(snapshotName(offset)); err != nil {
			return err
		}
	}
	return nil
}

// replayer works out the producer state at rising offsets, from snapshots and the batches after them.
type replayer struct {
	log       *Log
	segments  segments
	snapshots []int64 // Ascending.
	state     *producer.State
	offset    int64
}

func (l *Log) newReplayer(set segments, snapshots []int64) *replayer {
	return &replayer{log: l, segments: set, snapshots: snapshots, state: producer.NewState(), offset: set.firstBase()}
}

// advance makes state that before offset, which must lie between two batches.
func (r *replayer) advance(offset int64) error {
	if err := r.loadSnapshot(offset); err != nil {
		return err
	}
	for s := range r.segments.from(r.offset) {
		if r.offset >= offset || s.BaseOffset() >= offset {
			break
		}
		for piece, err := range s.Pieces(r.offset, math.MaxInt64) {
			if err != nil {
				return err
			}
			if b := batch.Batch(piece.Batch); b != nil {
				if b.LastOffset() >= offset {
					break
				}
				r.apply(b)
			}
		}
	}
	r.offset = max(r.offset, offset)
	return nil
}

// loadSnapshot skips ahead to the newest good snapshot that is not beyond offset.
func (r *replayer) loadSnapshot(offset int64) error {
	for _, at := range slices.Backward(r.snapshots) {
		if at > offset || at < r.offset {
			continue
		}
		path := r.log.dir.Path(snapshotName(at))
		data, err := vfs.ReadFile(r.log.volume, path, maxProducerSnapshotBytes)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		state, err := producer.DecodeSnapshot(data)
		if err == nil {
			r.state, r.offset = state, at
			return nil
		}
		r.log.logger.Warn("removing a damaged producer snapshot; the batches are read instead", "file", path, "error", err)
		if err := r.log.dir.Remove(snapshotName(at)); err != nil {
			return err
		}
		r.snapshots = slices.DeleteFunc(slices.Clone(r.snapshots), func(other int64) bool { return other == at })
	}
	return nil
}

func (r *replayer) apply(b batch.Batch) (index.AbortedTxn, bool) {
	r.offset = b.LastOffset() + 1
	txn, aborted := r.state.Apply(b)
	r.state.FirstUnstableOffset(r.offset) // So that it does not keep every transaction that has ended.
	return txn, aborted
}

// findAbort is a segment.AbortFinder for the batches from offset on.
func (r *replayer) findAbort(data []byte) (index.AbortedTxn, bool, error) {
	txn, aborted := r.apply(data)
	return txn, aborted, nil
}

// replayerAt returns a replayer of the open log that has come as far as offset.
func (l *Log) replayerAt(set segments, offset int64) (*replayer, error) {
	found, err := l.list()
	if err != nil {
		return nil, err
	}
	r := l.newReplayer(set, found.snapshots)
	return r, r.advance(offset)
}
