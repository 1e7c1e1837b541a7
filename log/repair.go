package log

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/segment"
)

// Loss is a run of offsets whose records were destroyed by damage. In a compacted log, some of them may
// have been gone before.
type Loss struct {
	FirstOffset, NextOffset int64
	// Path is the file that keeps the damaged bytes.
	Path string
}

// Losses lists what Repair has found. A loss is listed for as long as its file is there when the log is opened.
// With Config.Replicated it is one of the Holes first.
func (l *Log) Losses() []Loss {
	v, _ := l.view()
	var losses []Loss
	for _, d := range v.losses {
		if d.NextOffset > d.FirstOffset && (d.Final || v.replica == nil) {
			losses = append(losses, l.lossOf(d))
		}
	}
	return losses
}

func (l *Log) lossOf(d layout.Damaged) Loss {
	return Loss{FirstOffset: d.FirstOffset, NextOffset: d.NextOffset, Path: l.dir.Path(d.Name())}
}

func (l *Log) noteSuspect() {
	l.hasSuspects.Store(true)
	if l.onSuspect != nil {
		l.onSuspect()
	}
}

// markSuspect is for damage that recovery has found. The next checkpoint will cover the segment, so
// without a marker a second crash would leave it trusted.
func (l *Log) markSuspect(s *segment.Segment) error {
	s.MarkSuspect()
	if l.marked[s.BaseOffset()] {
		return nil
	}
	l.logger.Error("a segment is damaged in bytes that were synced; its intact batches stay readable",
		"file", l.dir.Path(segment.FileName(s.BaseOffset(), segment.LogExtension)))
	l.marked[s.BaseOffset()] = true
	return l.createEmpty(layout.SuspectMarker(s.BaseOffset()))
}

func (l *Log) unmark(baseOffset int64) error {
	if !l.marked[baseOffset] {
		return nil
	}
	delete(l.marked, baseOffset)
	return l.dir.Remove(layout.SuspectMarker(baseOffset))
}

// endsFull reports whether a sealed segment's last batch must reach the next segment, at limit. Kafka's
// cleaner, unlike ours, can leave a gap there, and so can a gap too long for one segment.
func (l *Log) endsFull(s *segment.Segment, limit int64) bool {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	return !l.config.Load().Compact && s.BaseOffset() >= l.firstDirty && limit-s.BaseOffset() <= index.MaxRelativeOffset
}

// Verify checks the batches and the indexes of the segment that holds offset, or of the first. It calls
// progress with the length of each batch, and stops if that fails. It returns the offset to go on from,
// or -1 after the last segment, and does so after damage too. A damaged segment becomes suspect.
// A truncation does not wait for progress, and makes it begin the segment again.
func (l *Log) Verify(offset int64, progress func(bytes int64) error) (nextOffset int64, err error) {
	l.truncation.RLock()
	defer l.truncation.RUnlock()
	for {
		truncations := l.truncations
		nextOffset, err = l.verify(offset, func(b []byte) (err error) {
			l.truncation.RUnlock()
			defer func() {
				if l.truncation.RLock(); l.truncations != truncations {
					err = errSuperseded
				}
			}()
			return progress(int64(len(b)))
		})
		if l.truncations == truncations {
			return nextOffset, err
		}
	}
}

func (l *Log) verify(offset int64, visit func(batch []byte) error) (nextOffset int64, _ error) {
	v, err := l.view()
	if err != nil {
		return -1, err
	}
	s := v.segments.holding(max(offset, v.Kept()))
	if s == v.segments.active {
		if nextOffset = -1; v.end.position > 0 {
			err = s.Verify(v.End, false, visit)
		}
	} else {
		nextOffset = v.segments.limit(s)
		if err = s.Verify(nextOffset, true, visit); err == nil {
			err = l.verifyEnd(s, nextOffset)
		}
	}
	if errors.Is(err, fs.ErrClosed) { // It has been removed, or replaced by one that was just checked.
		return nextOffset, nil
	}
	return nextOffset, err
}

func (l *Log) verifyEnd(s *segment.Segment, limit int64) error {
	info, err := s.Info()
	if err != nil || info.NextOffset == limit || !l.endsFull(s, limit) {
		return err
	}
	s.MarkSuspect()
	return fmt.Errorf("%s lacks offsets %d to %d", l.dir.Path(segment.FileName(s.BaseOffset(), segment.LogExtension)), info.NextOffset, limit-1)
}

// Repair puts the suspect segments right. Wrong indexes are rebuilt. Damaged bytes move to a
// cordwood-damaged file, and batches without records take their offsets, which lets consumers pass.
// Until then, reads of a suspect segment check every batch. It costs nothing if there is none.
//
// With Config.Replicated, reads of a suspect segment fail, and the offsets become Holes.
func (l *Log) Repair(ctx context.Context) error {
	l.repairing.Add(1)
	defer l.repairing.Add(-1)
	if !l.hasSuspects.Swap(false) {
		return nil
	}
	err := l.repair(ctx)
	if v, _ := l.view(); err == nil && v.hasSuspectFrom(v.Kept()) { // One was the active segment when the others were listed.
		l.noteSuspect()
	} else if err != nil || v.segments.active.Suspect() {
		l.hasSuspects.Store(true)
	}
	return err
}

func (l *Log) repair(ctx context.Context) error {
	v, err := l.view()
	if err == nil && v.segments.active.Suspect() {
		err = l.Roll()
	}
	if err != nil {
		return err
	}
	r, err := l.beginRewrite(ctx)
	if err != nil {
		return err
	}
	defer r.Close()
	var errs []error
	for _, s := range r.Segments() {
		if s.Suspect() {
			errs = append(errs, r.repair(s))
			r.discardDrafts()
		}
	}
	return errors.Join(errs...)
}

func (r *Rewrite) repair(s *segment.Segment) error {
	l := r.log
	v, err := l.view()
	if err != nil {
		return err
	}
	limit := v.segments.limit(s)
	endsFull := l.marked[s.BaseOffset()] || l.endsFull(s, limit)
	nextOffset := s.BaseOffset()
	for piece, err := range s.Pieces(s.BaseOffset(), min(limit, s.BaseOffset()+index.MaxRelativeOffset+1)) {
		if err = errors.Join(err, r.ctx.Err()); err != nil {
			return err
		}
		if piece.Batch == nil {
			return r.mend(s, endsFull)
		}
		nextOffset = batch.Batch(piece.Batch).LastOffset() + 1
	}
	if endsFull && nextOffset < limit {
		return r.mend(s, endsFull)
	}
	replayer, err := l.replayerAt(v.segments, s.BaseOffset())
	if err != nil {
		return err
	}
	// The new files are not synced into place: if a crash brings the old ones back, they are found out again.
	if err := s.RebuildIndexes(replayer.findAbort); err != nil {
		return err
	}
	l.logger.Warn("rebuilt a segment's indexes; no records were lost", "partition", l.name, "base_offset", s.BaseOffset())
	return l.unmark(s.BaseOffset())
}
