package log

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
)

var errSuperseded = fmt.Errorf("%w: the log was truncated or its leader epoch changed", kerr.NotLeaderForPartition)

// unknownBase is the base of a mark that is known only by its offset.
const unknownBase = -1

// mark is a place between two batches.
type mark struct {
	// offset is the next offset there.
	offset int64
	// base names a segment, and position is the number of its bytes before the place.
	base, position int64
}

func (m mark) before(other mark) bool {
	return m.offset < other.offset || m.offset == other.offset && m.base < other.base
}

// Offsets says how far a log reaches.
type Offsets struct {
	// Start is the first offset that can be read.
	Start int64
	// Detached counts the offsets just before Start that Attach can bring back.
	Detached int64
	// LastStable is where ReadCommitted ends: at the oldest undecided transaction, or the high watermark.
	LastStable int64
	// HighWatermark follows the last committed record.
	HighWatermark int64
	// Durable follows the last record that would survive a power cut.
	Durable int64
	// RecoveryPoint follows the last record that would survive one without the journal.
	RecoveryPoint int64
	// End is the offset that the next record gets.
	End int64
}

// Kept returns the first offset that the log has, detached or not.
func (o Offsets) Kept() int64 { return o.Start - o.Detached }

// Offsets returns the log's offsets, all from one moment.
func (l *Log) Offsets() Offsets {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	return l.offsets()
}

func (s *state) offsets() Offsets {
	start := max(s.start, s.detachedUntil)
	return Offsets{
		Start: start, Detached: start - s.start, LastStable: max(s.lastStable, start), HighWatermark: s.highWatermark.offset,
		Durable: s.durable.offset, RecoveryPoint: s.recoveryPoint, End: s.end.offset,
	}
}

// Commit returns once the records before nextOffset are below the high watermark, and starts the sync
// that takes them there. The sync may run on the caller's goroutine, and ctx does not interrupt that.
// After an error the records may still be committed later.
//
// It fails if the log is truncated, follows or begins an epoch during the call. An offset says nothing of
// what came before the call, so where the log may follow another, use a Leader.
func (l *Log) Commit(ctx context.Context, nextOffset int64) error {
	l.stateMu.Lock()
	era := l.era
	l.stateMu.Unlock()
	return l.await(ctx, era, nextOffset, &l.highWatermark)
}

// await waits for the high watermark or the durable mark to reach an offset.
func (l *Log) await(ctx context.Context, era uint64, nextOffset int64, moving *mark) error {
	for driven := false; ; driven = true {
		advanced, synced, err := l.pending(era, nextOffset, moving)
		switch {
		case advanced == nil:
			return err
		case !synced && l.journal == nil:
			if err := l.commitAlone(nextOffset); err != nil && l.Offsets().Durable < nextOffset {
				return err
			}
		case !synced && !driven:
			l.journal.Drive()
		default:
			select {
			case <-advanced:
			case <-l.volume.Fenced():
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

// pending returns a channel to wait on and whether only other replicas are waited for, or nil and the outcome.
func (l *Log) pending(era uint64, nextOffset int64, moving *mark) (_ <-chan struct{}, synced bool, _ error) {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	switch {
	case l.era != era || nextOffset > l.end.offset:
		return nil, false, errSuperseded
	case moving.offset >= nextOffset:
		return nil, true, nil
	}
	if err := l.usable(); err != nil {
		return nil, false, err
	}
	if l.advanced == nil {
		l.advanced = make(chan struct{})
	}
	return l.advanced, l.durable.offset >= min(nextOffset, l.syncNeeded), nil
}

// advanceDurable records that all before m is durable.
func (l *Log) advanceDurable(incarnation uint64, m mark) {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	if incarnation == l.incarnation && l.durable.before(m) {
		l.durable = m
		l.raiseHighWatermark()
		l.wakeWaiters()
	}
}

// raiseHighWatermark and wake are called with stateMu held.
func (l *Log) raiseHighWatermark() {
	target := l.end
	if l.durable.offset < l.syncNeeded {
		target = l.durable
	}
	if l.replicated < target.offset {
		target = mark{offset: l.replicated, base: unknownBase}
	}
	if !l.highWatermark.before(target) {
		return
	}
	l.highWatermark = target
	l.findLastStable()
	l.wake()
}

func (l *Log) findLastStable() {
	l.lastStable = l.highWatermark.offset
	if unstable, ok := l.producers.FirstUnstableOffset(l.lastStable); ok {
		l.lastStable = min(unstable, l.lastStable)
	}
}

func (l *Log) wakeWaiters() {
	if l.advanced != nil {
		close(l.advanced)
		l.advanced = nil
	}
}

func (l *Log) wake() {
	l.wakeWaiters()
	for _, watcher := range l.watchers {
		watcher.Changed()
	}
}

// Watcher is told when a read of a log might give a different result. It must be comparable.
type Watcher interface {
	// Changed is called under the log's lock, so it must neither block nor use the log.
	Changed()
}

// Watch adds a watcher.
func (l *Log) Watch(watcher Watcher) {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	l.watchers = append(l.watchers, watcher)
}

// Unwatch undoes one Watch.
func (l *Log) Unwatch(watcher Watcher) {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	if i := slices.Index(l.watchers, watcher); i >= 0 {
		l.watchers = slices.Delete(l.watchers, i, i+1)
	}
	if i := slices.Index(l.appendWatchers, watcher); i >= 0 {
		l.appendWatchers = slices.Delete(l.appendWatchers, i, i+1)
	}
}
