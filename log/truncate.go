package log

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/segment"
)

// TruncateTo durably removes the batch that holds offset and all later ones, committed or not. Below
// the start offset, it leaves the log empty at offset. After a crash during the call, the log ends
// somewhere between its old end and the new one.
func (l *Log) TruncateTo(offset int64) error {
	if offset < 0 {
		return fmt.Errorf("cannot truncate %s to the negative offset %d", l.name, offset)
	}
	// Asked before the turn is seized too, or a caller that keeps trying would keep Repair from finishing.
	if _, err := reading(l, func(v view) (int64, error) { return 0, l.checkTruncation(&v, offset) }); err != nil {
		return err
	}
	l.turn.seize()
	defer l.turn.release()
	defer l.lockAll()()
	v, err := l.view()
	if err != nil || offset >= l.end.offset {
		return err
	}
	if err := l.checkTruncation(&v, offset); err != nil {
		return err
	}
	last, oldEnd := l.segments.holding(offset), l.end.offset
	// Half a truncation cannot be undone here, but recovery can finish it.
	if err := l.truncate(offset, last); err != nil {
		return l.volume.Fence(fmt.Errorf("truncate %s: %w", l.name, err))
	}
	if l.journal != nil {
		l.journal.RequestCheckpoint() // Kafka's checkpoint files still have the old offsets.
	}
	l.logger.Info("truncated the log", "partition", l.name, "from", oldEnd, "to", l.end.offset)
	return nil
}

// checkTruncation looks for damage at the cut, which in the middle of a truncation would fence the volume.
func (l *Log) checkTruncation(v *view, offset int64) error {
	if offset < v.Kept() || offset >= v.End {
		return nil
	}
	s := v.segments.holding(offset)
	found, _, err := s.Read(segment.Range{From: offset, Until: v.End})
	if found.Release(); err == nil && s.Suspect() {
		err = fmt.Errorf("%s must be repaired before it is truncated to %d", l.name, offset)
	}
	return err
}

func (l *Log) truncate(offset int64, last *segment.Segment) (err error) {
	base := min(offset, last.BaseOffset())
	if err := l.reincarnate(mark{offset: base, base: base}); err != nil {
		return err
	}
	l.truncation.Lock()
	defer l.truncation.Unlock()
	l.truncations++
	oldStart, removed := l.start, slices.Collect(l.segments.from(offset))[1:]
	if offset < oldStart {
		removed = slices.Collect(l.segments.from(0))
	}
	// Newest first, so that a process that is killed leaves no gap.
	for _, s := range slices.Backward(removed) {
		if err := errors.Join(s.Remove(), l.unmark(s.BaseOffset())); err != nil {
			return err
		}
	}
	if offset < oldStart {
		last, err = l.createSegment(offset)
	} else {
		err = last.TruncateTo(offset)
	}
	if err != nil {
		return err
	}
	l.replaceSegments(removed, last)
	if err := l.endAt(last); err != nil {
		return err
	}
	if err := l.syncLocked(); err != nil {
		return err
	}
	if l.start < oldStart { // Not before, or a crash could bring back records that were deleted.
		if err := l.setMarker(&l.stored.startMarker, layout.StartMarker(l.start)); err != nil {
			return err
		}
	}
	return errors.Join(l.clipLosses(), l.markDetached(l.detachedUntil), l.markSynced(l.end), l.dir.Sync())
}

// endAt brings all else in line with a truncated last segment.
func (l *Log) endAt(last *segment.Segment) error {
	info, err := last.Info()
	if err != nil {
		return err
	}
	end := mark{offset: info.NextOffset, base: last.BaseOffset(), position: info.Bytes}
	replayer, err := l.replayerAt(l.segments, end.offset)
	if err != nil {
		return err
	}
	if err := l.keepSnapshots(replayer.snapshots, end.offset); err != nil {
		return err
	}
	l.stored.syncedBase = end.base
	l.activate()
	l.noteChange()

	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	l.start, l.firstDirty = min(l.start, end.offset), min(l.firstDirty, end.base)
	l.detachedUntil, l.cleanedElsewhere = min(l.detachedUntil, end.offset), 0
	l.epochs, l.producers = l.epochs.before(end.offset), replayer.state
	l.era++
	l.restartAt(end)
	return nil
}

// restartAt makes end, before which all is durable, the end of the log. stateMu is held.
func (l *Log) restartAt(end mark) {
	l.end, l.durable, l.syncNeeded, l.pinnedBase = end, end, end.offset, min(l.pinnedBase, end.base)
	l.recoveryPoint = min(l.recoveryPoint, end.offset)
	if l.replicated != math.MaxInt64 {
		l.replicated = min(l.replicated, end.offset)
	}
	l.highWatermark = mark{offset: math.MinInt64}
	l.raiseHighWatermark()
}
