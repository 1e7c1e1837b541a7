package log

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/segment"
)

var errFollowing = fmt.Errorf("%w: the log follows another", kerr.NotLeaderForPartition)

// Leader is a log as one who leads it in some epoch uses it. Once the log has followed another, its offsets
// may name other records, and every call fails. For this module only.
type Leader struct {
	log   *Log
	epoch int32
}

// Leader returns the log as the leader of an epoch that BeginEpoch was given. For this module only.
func (l *Log) Leader(epoch int32) Leader { return Leader{log: l, epoch: epoch} }

// check is called with mu or stateMu held.
func (r Leader) check() error {
	if r.log.following || r.epoch < r.log.ledSince {
		return errFollowing
	}
	return nil
}

// Committed reports whether the records before nextOffset are below the high watermark.
func (r Leader) Committed(nextOffset int64) bool {
	r.log.stateMu.Lock()
	defer r.log.stateMu.Unlock()
	return r.log.highWatermark.offset >= nextOffset && r.check() == nil
}

// Commit is that of the log.
func (r Leader) Commit(ctx context.Context, nextOffset int64) error {
	l := r.log
	l.stateMu.Lock()
	era, err := l.era, r.check()
	l.stateMu.Unlock()
	if err != nil {
		return err
	}
	return l.await(ctx, era, nextOffset, &l.highWatermark)
}

// AppendInternal is that of the log.
func (r Leader) AppendInternal(data []byte) (Appended, error) {
	return r.log.appendInternal(data, r.check)
}

// AppendReplicated is that of the log, for batches from another cluster.
func (r Leader) AppendReplicated(batches []byte) error { return r.log.appendCopies(batches, r.check) }

// SetReplicated says that every replica that could become the leader has the records before an offset, or with
// math.MaxInt64 that there is no such replica. With Config.Replicated, the high watermark goes no further. It
// never goes back. For this module only.
func (l *Log) SetReplicated(offset int64) {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	if offset != math.MaxInt64 {
		offset = min(offset, l.end.offset)
	}
	if l.config.Load().Replicated {
		l.replicated = max(offset, l.highWatermark.offset)
		l.raiseHighWatermark()
	}
}

// WatchAppends is Watch for a watcher that is told of each append as well. Unwatch undoes it. For this module only.
func (l *Log) WatchAppends(watcher Watcher) {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	l.watchers, l.appendWatchers = append(l.watchers, watcher), append(l.appendWatchers, watcher)
}

// Cursor remembers where ReadForFollower ended, so that the next one need not search. The zero value is ready.
// For this module only.
type Cursor struct {
	log *Log
	era uint64
	at  mark
}

// ReadForFollower appends whole batches to dst for a follower, from the one that holds an offset: at most maxBytes,
// or one batch. They may be detached, or not yet committed. It never passes over damage. For this module only.
func (l *Log) ReadForFollower(dst []byte, cursor *Cursor, from, maxBytes int64) ([]byte, error) {
	_, err := reading(l, func(v view) (Fetched, error) {
		size := v.end.position - cursor.at.position
		if cursor.log == l && cursor.era == v.era && cursor.at.offset == from && cursor.at.base == v.end.base && size <= maxBytes {
			grown := slices.Grow(dst, int(size))[:len(dst)+int(size)]
			_, err := v.segments.active.ReadAt(grown[len(dst):], cursor.at.position)
			if err == nil {
				dst, cursor.at = grown, v.end
			}
			return Fetched{}, err
		}
		v.Start = v.Kept()
		fetched, err := v.find(from, ReadOptions{MaxBytes: maxBytes, AtLeastOneBatch: true, Isolation: ReadAll})
		if err == nil && fetched.Batches.Len() == 0 && from < v.End {
			// Kafka's cleaner can leave a gap at the end, and a follower that stopped before it would never be in sync.
			dst = append(dst, batch.Empty(from, from+min(v.End-from, index.MaxRelativeOffset)-1, v.epochs.at(from))...)
			return fetched, nil
		} else if err == nil {
			dst, err = v.appendChecked(dst, from, fetched.Batches)
		}
		if err == nil && !fetched.More {
			*cursor = Cursor{log: l, era: v.era, at: v.end}
		}
		return fetched, err
	})
	return dst, err
}

// appendChecked releases the batches. They are checked here, where the damage can be repaired: a follower
// could only refuse them for ever, or take a wrong offset or epoch, which the checksum does not cover.
func (v *view) appendChecked(dst []byte, from int64, batches segment.Slice) ([]byte, error) {
	defer batches.Release()
	grown, err := batches.AppendTo(dst)
	if err != nil {
		return dst, err
	}
	end, lastFrom, endsAfterGap := len(dst), from, false
	for b := range batch.Whole(grown[end:]) {
		if !b.ChecksumOK() || end > len(dst) && b.BaseOffset() < from {
			return dst, cmp.Or(v.findDamage(lastFrom, from+1), ErrHole)
		}
		if epoch := v.epochs.at(b.BaseOffset()); epoch >= 0 && b.Magic() == batch.CurrentMagic {
			b.SetLeaderEpoch(epoch)
		}
		lastFrom, endsAfterGap = from, b.BaseOffset() > from
		from, end = b.LastOffset()+1, end+len(b)
	}
	if endsAfterGap { // Only the next batch can show whether the gap is real.
		if err := v.findDamage(lastFrom, from); err != nil {
			return dst, err
		}
	}
	return grown[:end], nil
}

// findDamage scans from one offset to the first batch at or after another, which makes a damaged segment suspect.
func (v *view) findDamage(from, until int64) error {
	for s := range v.segments.from(from) {
		for piece, err := range s.Pieces(from, v.segments.limit(s)) {
			switch {
			case err != nil:
				return err
			case piece.Batch == nil:
				return ErrHole
			case until <= batch.Batch(piece.Batch).BaseOffset():
				return nil
			}
		}
	}
	return nil
}
