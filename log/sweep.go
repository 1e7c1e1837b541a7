package log

import (
	"errors"
	"slices"
	"time"

	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/segment"
)

// doomed is a segment whose files have been renamed to .deleted.
type doomed struct {
	segment *segment.Segment
	due     time.Time
}

// Sweep removes the segments that lie wholly below the start offset and are not detached, under any
// cleanup policy. Their files are renamed to .deleted, and unlinked by the first Sweep after
// Config.FileDeleteDelay, or at once on a disk that is short of room. Segments that a rewrite or the journal
// still needs are left for a later call. It costs next to nothing if there is nothing to do.
func (l *Log) Sweep() error {
	v, err := l.view()
	if err != nil {
		return err
	}
	l.stateMu.Lock()
	anyDoomed := len(l.doomed) > 0
	l.stateMu.Unlock()
	emptied := v.Start == v.End && v.end.position > 0
	if !anyDoomed && !emptied && v.segments.holding(v.Kept()).BaseOffset() == v.segments.firstBase() || !l.turn.try() {
		return nil
	}
	defer l.turn.release()
	// Only the first needs room, and the others make it.
	return errors.Join(l.rollIfEmptied(), l.removeBelowStart(), l.unlinkDoomed(l.volume.Pressed()))
}

// rollIfEmptied lets the active segment go too, once all its records are below the start offset.
func (l *Log) rollIfEmptied() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.usable(); err != nil || max(l.start, l.detachedUntil) < l.end.offset {
		return err
	}
	return l.roll(l.end.offset)
}

// removeBelowStart, retire and unlinkDoomed are called with the turn held.
func (l *Log) removeBelowStart() error {
	v, err := l.view()
	if err != nil {
		return err
	}
	if kept := v.segments.holding(v.Kept()).BaseOffset(); v.pinnedBase < kept {
		if l.journal != nil {
			l.journal.RequestCheckpoint() // Without waiting, so that one checkpoint serves every log.
		} else if err := l.Sync(); err != nil {
			return err
		} else {
			v.pinnedBase = kept
		}
	}
	expired := v.segments.between(0, min(v.Kept(), v.pinnedBase))
	if len(expired) == 0 {
		return nil
	}
	l.mu.Lock()
	l.replaceSegments(expired)
	l.mu.Unlock()
	l.logger.Info("removing segments below the log start offset", "partition", l.name, "segments", len(expired), "start_offset", v.Kept())
	return l.retire(expired, nil)
}

// retire closes segments that are no longer in the log and takes their files away, in no certain order
// until the directory is synced. Producer snapshots go too, except at the base offset of a successor.
func (l *Log) retire(old, successors []*segment.Segment) error {
	var errs []error
	delay := l.config.Load().FileDeleteDelay
	for _, s := range old {
		if delay <= 0 {
			errs = append(errs, s.Remove())
		} else {
			errs = append(errs, s.Rename(layout.DeletedSuffix))
			s.Close()
			l.stateMu.Lock()
			l.doomed = append(l.doomed, doomed{segment: s, due: l.now().Add(delay)})
			l.stateMu.Unlock()
		}
		if !slices.ContainsFunc(successors, func(other *segment.Segment) bool { return other.BaseOffset() == s.BaseOffset() }) {
			errs = append(errs, l.dir.Remove(snapshotName(s.BaseOffset())))
		}
		errs = append(errs, l.unmark(s.BaseOffset()))
	}
	return errors.Join(errs...)
}

func (l *Log) unlinkDoomed(all bool) error {
	var due []*segment.Segment
	now := l.now()
	l.stateMu.Lock()
	l.doomed = slices.DeleteFunc(l.doomed, func(d doomed) bool {
		if !all && now.Before(d.due) {
			return false
		}
		due = append(due, d.segment)
		return true
	})
	l.stateMu.Unlock()
	var errs []error
	for _, s := range due {
		errs = append(errs, s.Remove())
	}
	return errors.Join(errs...)
}
