package log

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/segment"
)

// ApplyRetention raises the start offset, durably, past the segments that are too old or too many, and
// then calls Sweep. It knows of no holds: for those, use ProposeRetention, Approve and Apply.
func (l *Log) ApplyRetention() error {
	proposal, err := l.ProposeRetention()
	if err != nil {
		return err
	}
	if err := l.Apply(proposal.Approve(nil)); err != nil {
		return err
	}
	return l.Sweep()
}

// ProposeRetention proposes to remove the segments that are too old or too many, detached or not.
func (l *Log) ProposeRetention() (Proposal, error) {
	return reading(l, func(v view) (Proposal, error) { return v.proposeRetention(l.config.Load(), l.now()) })
}

func (v *view) proposal(action Action, from int64) Proposal {
	return Proposal{Action: action, Offsets: v.Offsets, From: from, Until: from, maxHeldBytes: -1, era: v.era}
}

func (v *view) proposeRetention(config *Config, now time.Time) (Proposal, error) {
	p := v.proposal(Expire, v.Kept())
	if !config.Delete || config.RetentionBytes < 0 && config.RetentionAge == Forever {
		return p, nil
	}
	p.maxHeldBytes = config.HoldMaxBytes
	var restBytes int64
	if config.RetentionBytes >= 0 {
		for s := range v.segments.from(p.From) {
			size, err := s.Size()
			if err != nil {
				return p, err
			}
			restBytes += size
		}
	}
	for s := range v.segments.from(p.From) {
		info, err := s.Info()
		if err != nil {
			return p, err
		}
		restBytes -= info.Bytes
		next := span{end: min(v.segments.limit(s), v.End), bytes: info.Bytes, reason: expiry(now.Sub(newest(info)), restBytes, config)}
		if next.reason == "" || next.end <= p.Until {
			break
		}
		p.add(next)
	}
	return p, nil
}

// Apply makes an approved cut of this log, durably. The next Sweep frees the space.
func (l *Log) Apply(cut Cut) error {
	switch {
	case cut.Approved <= cut.From:
		return nil
	case cut.Action == Detach:
		return l.detach(cut.Approved, cut.era)
	}
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	if cut.Action == Purge && l.Offsets().Start < cut.Approved {
		return fmt.Errorf("%w: the records of %s have been attached again", kerr.PolicyViolation, l.name)
	}
	return l.raiseStart(cut.Approved, cut.era, cut.Reason)
}

func newest(info segment.Info) time.Time {
	if info.MaxTimestamp < 0 {
		return info.ModTime
	}
	return time.UnixMilli(info.MaxTimestamp)
}

// DeleteRecords durably raises the start offset to offset, or with -1 to the high watermark, and
// returns the start offset. The next Sweep removes the segments that lie wholly below offset, detached or not.
func (l *Log) DeleteRecords(offset int64) (int64, error) {
	v, err := l.view()
	if err != nil {
		return 0, err
	}
	if err := l.checkDeletable(); err != nil {
		return 0, err
	}
	if offset == -1 {
		offset = v.HighWatermark
	}
	if offset < 0 || offset > v.HighWatermark {
		return 0, fmt.Errorf("%w: offset %d is not between 0 and the high watermark, %d", kerr.OffsetOutOfRange, offset, v.HighWatermark)
	}
	if offset <= v.Kept() {
		return v.Start, nil
	}
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	if err := l.raiseStart(offset, v.era, "DeleteRecords asked for it"); err != nil {
		return 0, err
	}
	return l.Offsets().Start, nil
}

func (l *Log) checkDeletable() error {
	if config := l.config.Load(); config.Compact && !config.Delete {
		return fmt.Errorf("%w: records of %s cannot be deleted unless cleanup.policy includes delete", kerr.PolicyViolation, l.name)
	}
	return nil
}

// viewIn is view for a caller whose offsets are from the given era.
func (l *Log) viewIn(era uint64) (view, error) {
	v, err := l.view()
	if err == nil && v.era != era {
		err = errSuperseded
	}
	return v, err
}

// raiseStart takes an offset that was at most the high watermark in the given era. syncMu is held.
func (l *Log) raiseStart(offset int64, era uint64, reason string) error {
	v, err := l.viewIn(era)
	if err != nil || offset <= v.Kept() {
		return err
	}
	if err := l.setMarker(&l.stored.startMarker, layout.StartMarker(offset)); err != nil {
		return err
	}
	if err := l.dir.Sync(); err != nil {
		return err
	}
	l.logger.Info("raised the log start offset", "partition", l.name, "from", v.Kept(), "to", offset, "reason", reason)
	if v.Detached > 0 {
		l.logger.Info("detached records are gone for good", "partition", l.name, "from", v.Kept(), "to", min(offset, v.Start), "reason", reason)
	}
	l.mu.Lock()
	l.noteChange()
	l.stateMu.Lock()
	l.start, l.epochs = offset, l.epochs.from(offset)
	l.wake()
	l.stateMu.Unlock()
	l.mu.Unlock()
	return l.markDetached(v.Start) // If a crash brings back a marker that this removes, it hides nothing.
}
