package log

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/layout"
)

// Detached records are hidden from readers and from nothing else. Their segments stay in the log, so
// retention, compaction, repair and moves treat them as before, and one marker is all that says so.

// ErrDetachedDamaged says that CheckDetached has found records to be missing or damaged.
var ErrDetachedDamaged = fmt.Errorf("%w: the detached records are damaged", kerr.PolicyViolation)

// ProposeDetach proposes to hide the segments that end at or before an offset, and are committed.
func (l *Log) ProposeDetach(before int64) (Proposal, error) {
	if err := l.checkDeletable(); err != nil {
		return Proposal{}, err
	}
	return reading(l, func(v view) (Proposal, error) {
		p := v.proposal(Detach, v.Start)
		return p, v.addSpans(&p, min(before, v.HighWatermark), "they were detached")
	})
}

// ProposePurge proposes to remove the detached segments.
func (l *Log) ProposePurge() (Proposal, error) {
	return reading(l, func(v view) (Proposal, error) {
		const reason = "detached segments were purged"
		p := v.proposal(Purge, v.Kept())
		err := v.addSpans(&p, v.Start, reason)
		if p.Until < v.Start {
			p.add(span{end: v.Start, reason: reason}) // Later records share their segment, which has to stay.
		}
		return p, err
	})
}

func (v *view) addSpans(p *Proposal, before int64, reason string) error {
	for s := range v.segments.from(p.From) {
		end := min(v.segments.limit(s), v.End)
		if end > before || end <= p.Until {
			break
		}
		size, err := s.Size()
		if err != nil {
			return err
		}
		p.add(span{end: end, bytes: size, reason: reason})
	}
	return nil
}

// detach takes an offset that was at most the high watermark in the given era.
func (l *Log) detach(offset int64, era uint64) error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	v, err := l.viewIn(era)
	if err != nil || offset <= v.Start {
		return err
	}
	if err := l.hide(offset, v.Durable); err != nil {
		return err
	}
	l.logger.Info("detached records", "partition", l.name, "from", v.Start, "to", offset)
	return nil
}

// hide is setDetached for a log that is durable up to an offset.
func (l *Log) hide(until, durable int64) error {
	if durable < until { // What the marker says is kept must be there.
		if _, err := l.syncBatchesLocked(); err != nil {
			return err
		}
	}
	return l.setDetached(until)
}

// setDetached durably hides the records before an offset, and no others. syncMu is held.
func (l *Log) setDetached(until int64) error {
	// Even one that hides nothing stays until the sync, since only a marker makes recovery sync the directory.
	if err := l.setMarker(&l.stored.detachedMarker, layout.DetachedMarker(until)); err != nil {
		return err
	}
	if err := l.dir.Sync(); err != nil {
		return err
	}
	l.mu.Lock()
	l.stateMu.Lock()
	l.detachedUntil = until
	l.wake()
	l.stateMu.Unlock()
	l.mu.Unlock()
	return l.markDetached(until)
}

// markDetached leaves no marker for an offset that hides nothing. syncMu is held.
func (l *Log) markDetached(until int64) error {
	if until <= l.Offsets().Kept() {
		return l.setMarker(&l.stored.detachedMarker, "")
	}
	return l.setMarker(&l.stored.detachedMarker, layout.DetachedMarker(until))
}

// CheckDetached reads the detached segments. If any has lost records, now or before, the error wraps
// ErrDetachedDamaged.
func (l *Log) CheckDetached(ctx context.Context) error {
	offsets := l.Offsets()
	for offset := offsets.Kept(); offset >= 0 && offset < offsets.Start; {
		var err error
		if offset, err = l.Verify(offset, func(int64) error { return ctx.Err() }); err == nil {
			continue
		}
		if _, unusable := l.view(); unusable != nil || ctx.Err() != nil {
			return errors.Join(unusable, ctx.Err())
		}
		return fmt.Errorf("%w: %s", ErrDetachedDamaged, err.Error())
	}
	for _, loss := range append(l.Losses(), l.Holes()...) {
		if max(loss.FirstOffset, offsets.Kept()) < min(loss.NextOffset, offsets.Start) {
			return fmt.Errorf("%w: %s has lost offsets %d to %d", ErrDetachedDamaged, l.name, loss.FirstOffset, loss.NextOffset-1)
		}
	}
	return nil
}

// Attach durably makes the detached records readable again, and returns the offsets from before. It does
// not check the records: CheckDetached does.
func (l *Log) Attach() (Offsets, error) {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	v, err := l.view()
	if err != nil || v.Detached == 0 {
		return v.Offsets, err
	}
	if err := l.setDetached(0); err != nil {
		return v.Offsets, err
	}
	l.logger.Info("attached records", "partition", l.name, "from", v.Kept(), "to", v.Start)
	return v.Offsets, nil
}
