package log

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/batch"
)

// Follow makes the log take batches from AppendReplicated only, until BeginEpoch. Those who wait in Commit
// fail. A log with Config.Replicated follows from when it is opened. For this module only.
func (l *Log) Follow() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	if !l.following {
		if l.following = true; l.config.Load().Replicated {
			l.replicated = l.highWatermark.offset
		}
		l.era++
		l.wake()
	}
}

// AppendReplicated appends batches from another log as they are, with their offsets and leader epochs.
// It checks only their checksums and that the offsets rise. After an error, the batches before the
// one at fault are in the log. For this module only.
func (l *Log) AppendReplicated(batches []byte) error {
	return l.appendCopies(batches, func() error { return nil })
}

// appendCopies runs check under mu.
func (l *Log) appendCopies(batches []byte, check func() error) (err error) {
	l.throttle()
	for maySync := false; ; maySync = true {
		if maySync {
			l.syncMu.Lock()
		}
		l.mu.Lock()
		if err = errors.Join(l.usable(), check()); err == nil {
			batches, err = l.writeCopies(batches, maySync)
		}
		writeback := l.segments.active.Writeback()
		l.mu.Unlock()
		if maySync {
			l.syncMu.Unlock()
		}
		if l.startWriteback(writeback); err != nil || len(batches) == 0 {
			return err
		}
	}
}

// writeCopies stops at a batch that needs a sync, unless syncMu is held, and returns the rest. mu is held.
func (l *Log) writeCopies(batches []byte, maySync bool) (rest []byte, _ error) {
	for len(batches) > 0 {
		size, ok := batch.Peek(batches)
		if !ok || !batch.Batch(batches).ChecksumOK() {
			return nil, fmt.Errorf("%w: no intact batch follows offset %d", kerr.CorruptMessage, l.end.offset-1)
		}
		b := batch.Batch(batches[:size])
		if b.BaseOffset() < l.end.offset || b.LastOffset() < b.BaseOffset() || b.LastOffset() == math.MaxInt64 {
			return nil, fmt.Errorf("%w: a batch at offset %d cannot follow offset %d", kerr.OffsetOutOfRange, b.BaseOffset(), l.end.offset-1)
		}
		if older := b.LeaderEpoch() >= 0 && b.LeaderEpoch() < l.epochs.latest(); older || l.isBeyondIndex(b) {
			if !maySync {
				return batches, nil
			}
			if err := errors.Join(l.dropIdleEpoch(b), l.rollAcrossGap(b)); err != nil {
				return nil, err
			}
		}
		if err := l.write(b); err != nil {
			return nil, err
		}
		batches = batches[size:]
	}
	return nil, nil
}

// dropIdleEpoch makes way for a batch of an older epoch than the latest, if the log only led that one and
// got no records. Recovery would take the batch for damage, so this has to be durable. It is called under lockAll.
func (l *Log) dropIdleEpoch(b batch.Batch) error {
	if b.LeaderEpoch() < 0 || b.LeaderEpoch() >= l.epochs.latest() {
		return nil
	}
	kept := l.epochs.before(l.end.offset)
	if !l.following || b.LeaderEpoch() < kept.latest() {
		return fmt.Errorf("%w: a batch of epoch %d cannot follow epoch %d", kerr.FencedLeaderEpoch, b.LeaderEpoch(), l.epochs.latest())
	}
	l.stateMu.Lock()
	l.epochs = kept
	l.stateMu.Unlock()
	if err := l.reincarnate(l.end); err != nil {
		return l.volume.Fence(err)
	}
	return nil
}

// CommitLocally returns once all that has been appended is as safe here as Config asks for, whatever other
// replicas have. It is Commit without them. For this module only.
func (l *Log) CommitLocally(ctx context.Context) error {
	l.stateMu.Lock()
	era, needed := l.era, l.syncNeeded
	l.stateMu.Unlock()
	return l.await(ctx, era, needed, &l.durable)
}

// ResetTo durably empties the log, and has it begin at an offset. After a crash during the call it has
// some of its old records or none. For this module only.
func (l *Log) ResetTo(offset int64) error {
	if err := l.TruncateTo(0); err != nil || offset == 0 {
		return err
	}
	defer l.lockAll()()
	if err := l.usable(); err != nil {
		return err
	}
	// Recovery finishes this if it finds the start marker, and otherwise drops the new segment as torn.
	err := l.roll(offset)
	if err == nil {
		l.stateMu.Lock()
		l.start, l.epochs = offset, nil
		l.era++
		l.stateMu.Unlock()
		err = l.reincarnate(l.end)
	}
	if err != nil {
		return l.volume.Fence(err)
	}
	l.SetReplicated(offset)
	return nil
}

// FollowStart durably removes and hides the records that the leader has, as far as they are committed here.
// It takes the leader's Offsets.Kept and Offsets.Start. For this module only.
func (l *Log) FollowStart(kept, start int64) error {
	if own := l.Offsets(); own.Kept() >= kept && own.Start == max(start, own.Kept()) {
		return nil
	}
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	v, err := l.view()
	if err != nil {
		return err
	}
	if err := l.raiseStart(min(kept, v.HighWatermark), v.era, "its leader has"); err != nil {
		return err
	}
	if own, until := l.Offsets(), min(start, v.HighWatermark); own.Start != max(until, own.Kept()) {
		return l.hide(until, v.Durable)
	}
	return nil
}
