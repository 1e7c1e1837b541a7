package log

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// This file is the whole of the retention policy, and does no I/O. Age, size or an operator propose a
// cut; positions approve it.

// Hold is a position from which somebody still needs a log's records.
type Hold struct {
	// Holder names it for an operator, as in "group billing".
	Holder string
	Offset int64
	// Unknown says that the offset cannot be told yet. Such a hold keeps everything, and never yields.
	Unknown bool
}

// Action is what a cut does with the records before it.
type Action int

const (
	// Expire removes them for their age or size.
	Expire Action = iota
	// Detach hides them, and keeps them for Attach.
	Detach
	// Purge removes those that are detached.
	Purge
)

// Proposal is a cut that nobody has approved yet.
type Proposal struct {
	Action Action
	// Offsets are the log's when the proposal was made.
	Offsets Offsets
	// The cut would take the offsets from From up to Until, which are equal if there is nothing to cut.
	From, Until int64

	// spans are the segments that it would take, oldest first.
	spans        []span
	maxHeldBytes int64
	era          uint64
}

// span is a whole segment that is proposed for a cut.
type span struct {
	// end is the next segment's base offset, or the end of the log.
	end, bytes int64
	reason     string
}

func (p *Proposal) add(s span) { p.spans, p.Until = append(p.spans, s), s.end }

// Cut is a proposal with its verdict.
type Cut struct {
	Proposal
	// Approved is From or the end of a segment, and at most Until.
	Approved int64
	// Bytes lie before Approved, and HeldBytes from there up to Until.
	Bytes, HeldBytes int64
	// Blockers keep Approved from being Until, and Yielded are the holds that it passes because they would
	// keep more than Config.HoldMaxBytes. Both have the lowest offset first.
	Blockers, Yielded []Hold
	// Reason says why the last of the approved segments was proposed.
	Reason string
}

// expiry says why age or size propose a segment that is followed by restBytes, or returns "".
func expiry(age time.Duration, restBytes int64, config *Config) string {
	switch {
	case config.RetentionBytes >= 0 && restBytes >= config.RetentionBytes:
		return fmt.Sprintf("the rest of the log reaches retention.bytes (%d)", config.RetentionBytes)
	case age > config.RetentionAge:
		return fmt.Sprintf("the newest record is older than retention.ms (%d)", config.RetentionAge.Milliseconds())
	}
	return ""
}

// Approve limits a proposal by the high watermark, the last stable offset and the holds.
func (p Proposal) Approve(holds []Hold) Cut {
	limits := []Hold{{Holder: "the high watermark", Offset: p.Offsets.HighWatermark}}
	if p.Offsets.LastStable < p.Offsets.HighWatermark {
		limits = append(limits, Hold{Holder: "an open transaction", Offset: p.Offsets.LastStable})
	}
	var yielding []Hold
	for _, hold := range holds {
		if hold.Unknown {
			limits = append(limits, Hold{Holder: hold.Holder, Offset: p.From, Unknown: true})
		} else {
			yielding = append(yielding, hold)
		}
	}
	cut := Cut{Proposal: p, Approved: p.From}
	for _, s := range p.spans {
		cut.HeldBytes += s.bytes
	}
	byOffset := func(a, b Hold) int { return cmp.Compare(a.Offset, b.Offset) }
	slices.SortStableFunc(limits, byOffset)
	slices.SortStableFunc(yielding, byOffset)
	for _, s := range p.spans {
		held := len(yielding) > 0 && yielding[0].Offset < s.end
		if limits[0].Offset < s.end || held && (p.maxHeldBytes < 0 || cut.HeldBytes <= p.maxHeldBytes) {
			break
		}
		cut.Approved, cut.Reason = s.end, s.reason
		cut.Bytes, cut.HeldBytes = cut.Bytes+s.bytes, cut.HeldBytes-s.bytes
	}
	if cut.Approved > p.From {
		cut.Yielded = below(yielding, cut.Approved)
	}
	if cut.Approved < p.Until {
		cut.Blockers = below(slices.Concat(limits, yielding), p.Until)
		slices.SortStableFunc(cut.Blockers, byOffset)
	}
	return cut
}

func below(holds []Hold, offset int64) (found []Hold) {
	for _, hold := range holds {
		if hold.Offset < offset {
			found = append(found, hold)
		}
	}
	return found
}
