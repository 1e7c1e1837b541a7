package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/cordwood/cordwood/internal/phrase"
)

// Unread records are reported once they are three quarters of the way to a limit and within lossNotice of it. They are
// critical within lossAlarm.
const (
	lossNotice = day
	lossAlarm  = time.Hour
)

// Backlog is what a group has yet to read in a partition.
type Backlog struct {
	Partition
	Group     string `json:"group"`
	Committed int64  `json:"committed"`
	// The offsets from Kept up to Start are detached.
	Kept  int64 `json:"kept"`
	Start int64 `json:"start"`
	End   int64 `json:"end"`
	// Segment is nil if retention will not take it.
	Segment *UnreadSegment `json:"segment,omitempty"`
}

// UnreadSegment is the one that holds a committed offset. Each limit is negative if it does not apply.
type UnreadSegment struct {
	Newest      time.Time `json:"newest"`
	RetentionMs int64     `json:"retention_ms"`
	// BytesAfter are those of the later segments.
	BytesAfter     int64 `json:"bytes_after"`
	RetentionBytes int64 `json:"retention_bytes"`
	// HeldBytes are what the group's hold keeps from retention.
	HeldBytes    int64 `json:"held_bytes"`
	HoldMaxBytes int64 `json:"hold_max_bytes"`
}

// threat is a limit that will take a segment. left is negative if that cannot be told.
type threat struct {
	setting string
	limit   int64
	left    time.Duration
}

// HasLost leaves out the one offset at the end of an emptied log, which is as a rule a transaction's marker.
func (b Backlog) HasLost() bool {
	return b.Committed >= 0 && b.Committed < b.Start && (b.Start < b.End || b.Committed < b.Start-1)
}

// IsAtRisk reports whether retention is about to take the group's next record.
func (b Backlog) IsAtRisk(now time.Time) bool { return b.threat(now).setting != "" }

func (b Backlog) threat(now time.Time) (soonest threat) {
	s := b.Segment
	if s == nil {
		return soonest
	}
	isNear := func(value, limit int64) bool { return limit >= 0 && value > 0 && value >= limit-limit/4 }
	if isNear(s.HeldBytes, s.HoldMaxBytes) {
		return threat{"retention.hold.max.bytes", s.HoldMaxBytes, -1}
	}
	age := max(now.Sub(s.Newest), 0)
	consider := func(setting string, limit int64, leftMs float64) {
		if left := millis(int64(max(leftMs, 0))); leftMs <= float64(lossNotice.Milliseconds()) && (soonest.setting == "" || left < soonest.left) {
			soonest = threat{setting, limit, left}
		}
	}
	if isNear(age.Milliseconds(), s.RetentionMs) {
		consider("retention.ms", s.RetentionMs, float64(s.RetentionMs-age.Milliseconds()))
	}
	if isNear(s.BytesAfter, s.RetentionBytes) { // At the rate at which those bytes came.
		consider("retention.bytes", s.RetentionBytes, float64(s.RetentionBytes-s.BytesAfter)/float64(s.BytesAfter)*float64(age.Milliseconds()))
	}
	return soonest
}

func judgeBacklogs(backlogs []Backlog, now time.Time) (findings []Finding) {
	backlogs = inOrder(backlogs)
	slices.SortStableFunc(backlogs, func(a, b Backlog) int { return cmp.Compare(a.Group, b.Group) })
	groupAndTopic := func(b Backlog) [2]string { return [2]string{b.Group, b.Topic} }
	for _, lot := range gather(where(backlogs, Backlog.HasLost), groupAndTopic) {
		findings = append(findings, judgeLost(lot))
	}
	for _, lot := range gather(where(backlogs, func(b Backlog) bool { return b.IsAtRisk(now) }), groupAndTopic) {
		findings = append(findings, judgeLosing(lot, now))
	}
	return findings
}

func forget(b Backlog) Fix {
	return advise("If the group no longer reads %s, delete its offsets there.", b.Topic).by("group delete", b.Group, "--topic", b.Topic).losing()
}

func judgeLost(lot []Backlog) Finding {
	first := lot[0]
	f := Finding{
		Kind: GroupLostRecords, Severity: Critical, Subject: Subject{OnGroup, first.Group},
		Summary: fmt.Sprintf("Group %s has lost %s of %s that it had not read", shown(first.Group),
			phrase.Count(sum(lot, func(b Backlog) int64 { return b.Start - b.Committed }), "offset"), first.Topic),
		Details: append(linesOf(lot, func(b Backlog) string {
			return fmt.Sprintf("It is at offset %d of %s, which starts at %d.", b.Committed, b.Partition, b.Start)
		}), "Its consumers will go by auto.offset.reset, and with latest they skip the rest too."),
	}
	if slices.ContainsFunc(lot, func(b Backlog) bool { return b.Kept < b.Start }) {
		f.Fixes = []Fix{advise("Bring back the records that are only detached.").by("retention attach", first.Topic)}
	}
	f.Fixes = append(f.Fixes,
		advise("Stop its consumers, and have it go on from the oldest record that is left.").by("group reset", first.Group, "--topic", first.Topic, "--shift", "0"),
		forget(first))
	return f
}

func judgeLosing(lot []Backlog, now time.Time) Finding {
	slices.SortStableFunc(lot, func(a, b Backlog) int { return cmp.Compare(a.threat(now).left, b.threat(now).left) })
	first, t := lot[0], lot[0].threat(now)
	severity, when := Critical, "at retention's next check"
	switch {
	case t.left < 0:
		when = "once its hold yields"
	case t.left > lossAlarm:
		severity = Warning
		fallthrough
	case t.left > 0:
		when = fmt.Sprintf("in %s, at about %s", span(t.left), moment(now.Add(t.left)))
	}
	// Twice what is used, since the limit may be passed already.
	room := 2 * max(t.limit, map[string]int64{
		"retention.ms": now.Sub(first.Segment.Newest).Milliseconds(), "retention.bytes": first.Segment.BytesAfter,
		"retention.hold.max.bytes": first.Segment.HeldBytes,
	}[t.setting])
	return Finding{
		Kind: GroupLosingRecords, Severity: severity, Subject: Subject{OnGroup, first.Group},
		Summary: fmt.Sprintf("Group %s will lose unread records of %s %s", shown(first.Group), first.Topic, when),
		Details: linesOf(lot, func(b Backlog) string {
			return fmt.Sprintf("It is %s behind in %s, where %s is about to take offset %d.", phrase.Count(b.End-b.Committed, "offset"), b.Partition, b.threat(now).setting, b.Committed)
		}),
		Fixes: []Fix{
			advise("Start its consumers, or add some."),
			advise("Give it more time, if the disks have room.").by("topic alter", first.Topic, "--set", set(t.setting, room)),
			forget(first),
		},
	}
}
