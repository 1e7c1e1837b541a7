package doctor

import (
	"fmt"
	"time"

	"github.com/cordwood/cordwood/internal/phrase"
)

// An active segment is reported once it has kept twice what retention allows, and at least this much more.
const (
	minExcessAge    = time.Hour
	minExcessBytes  = 100 << 20
	minSegmentBytes = 1 << 20
)

// Holder is a sort of thing that keeps records from retention.
type Holder string

// HeldByUnknown is a holder whose position cannot be told yet.
const (
	HeldByGroup       Holder = "group"
	HeldByBackup      Holder = "backup"
	HeldByReplica     Holder = "replica"
	HeldByLease       Holder = "lease"
	HeldByTransaction Holder = "transaction"
	HeldByUnknown     Holder = "unknown"
)

// HeldRecords are what retention would take but for a holder, which is the one that is furthest behind.
type HeldRecords struct {
	Partition
	Holder Holder `json:"holder"`
	// Name is that of a group or lease, or a broker's id. It is empty for a caller that may not know it.
	Name   string `json:"name,omitempty"`
	Offset int64  `json:"offset"`
	Bytes  int64  `json:"bytes"`
}

// DetachedRecords are hidden, and still on the disk.
type DetachedRecords struct {
	Partition
	Bytes int64 `json:"bytes"`
}

// ActiveSegment is one that retention cannot take while it is written to. Each limit is negative if a segment
// rolls before it is reached.
type ActiveSegment struct {
	Partition
	Oldest         time.Time `json:"oldest"`
	Bytes          int64     `json:"bytes"`
	RetentionMs    int64     `json:"retention_ms"`
	RetentionBytes int64     `json:"retention_bytes"`
}

// IdleCleaner is that of a broker with compacted topics. It is either paused or off.
type IdleCleaner struct {
	Node   int32 `json:"node"`
	Paused bool  `json:"paused,omitempty"`
}

// StalledReplica is one whose last round of compaction has failed, or has kept tombstones for replicas that are Missing.
type StalledReplica struct {
	Partition
	Node    int32   `json:"node"`
	Error   string  `json:"error,omitempty"`
	Missing []int32 `json:"missing,omitempty"`
}

func judgeHolds(held []HeldRecords) (findings []Finding) {
	for _, lot := range gather(inOrder(held), func(h HeldRecords) [3]string { return [3]string{h.Topic, string(h.Holder), h.Name} }) {
		h := lot[0]
		var who string
		fixes := []Fix{{}, advise("Have every hold on %s yield from now on.", h.Topic).by("topic alter", h.Topic, "--set", "retention.hold.max.bytes=0").losing()}
		switch h.Holder {
		case HeldByGroup:
			who, fixes[0] = "A group that you may not describe", advise("Let the group catch up, or take it out of retention.hold.groups.")
			if h.Name != "" {
				who = "Group " + shown(h.Name)
			}
		case HeldByBackup:
			who, fixes[0] = "The backup", advise(`Take a backup with "broker backup", which retention.hold.backup waits for.`)
		case HeldByReplica:
			who, fixes[0] = "The replica on broker "+h.Name, advise("Start that broker and let it catch up, which retention.hold.replicas waits for.")
		case HeldByLease:
			who, fixes[0] = "A running backup or replay", advise("Let it finish, or stop it. Its lease runs out within a minute.")
			if h.Name != "" {
				who += " (" + shown(h.Name) + ")"
			}
		case HeldByTransaction:
			who, fixes = "An open transaction", []Fix{advise("End the transaction. This shows whose it is.").by("transaction list", h.Topic)}
		default:
			who, fixes = "A holder whose position is unknown", []Fix{advise("Bring back the groups' coordinators, or wait a minute after a start. This names the holder.").by("retention plan", h.Topic)}
		}
		findings = append(findings, Finding{
			Kind: RetentionHeld, Severity: Warning, Subject: subjectOf(lot), Fixes: fixes,
			Summary: fmt.Sprintf("%s keeps retention from freeing %s of %s", who, phrase.Bytes(sum(lot, func(h HeldRecords) int64 { return h.Bytes })), h.Topic),
			Details: linesOf(lot, func(h HeldRecords) string {
				return fmt.Sprintf("It holds %s of %s, from offset %d.", phrase.Bytes(h.Bytes), h.Partition, h.Offset)
			}),
		})
	}
	return findings
}

func judgeDetached(detached []DetachedRecords) (findings []Finding) {
	for _, lot := range byTopic(detached) {
		topic := lot[0].Topic
		findings = append(findings, Finding{
			Kind: RetentionDetached, Severity: Warning, Subject: subjectOf(lot),
			Summary: fmt.Sprintf("Detached segments still take %s in %s", phrase.Bytes(sum(lot, func(d DetachedRecords) int64 { return d.Bytes })), partitionsOf(lot)),
			Fixes: []Fix{
				advise("If nobody has missed them, remove them.").by("retention purge", topic).losing(),
				advise("Otherwise bring them back.").by("retention attach", topic),
			},
		})
	}
	return findings
}

func (s ActiveSegment) isTooOld(now time.Time) bool {
	excess := now.Sub(s.Oldest) - millis(s.RetentionMs)
	return s.RetentionMs >= 0 && now.After(s.Oldest) && excess > max(millis(s.RetentionMs), minExcessAge)
}

// IsOverdue reports whether the segment keeps far more than retention allows.
func (s ActiveSegment) IsOverdue(now time.Time) bool {
	return s.isTooOld(now) || s.RetentionBytes >= 0 && s.Bytes-s.RetentionBytes > max(s.RetentionBytes, minExcessBytes)
}

func judgeActive(segments []ActiveSegment, now time.Time) (findings []Finding) {
	for _, lot := range byTopic(where(segments, func(s ActiveSegment) bool { return s.IsOverdue(now) })) {
		s := lot[0]
		limit, setting := "retention.bytes is "+phrase.Bytes(s.RetentionBytes), set("segment.bytes", max(s.RetentionBytes/2, minSegmentBytes))
		if s.isTooOld(now) {
			limit, setting = "retention.ms is "+span(millis(s.RetentionMs)), set("segment.ms", max(millis(s.RetentionMs)/2, minExcessAge/2).Milliseconds())
		}
		findings = append(findings, Finding{
			Kind: RetentionUnrolled, Severity: Warning, Subject: subjectOf(lot),
			Summary: fmt.Sprintf("Topic %s keeps more than it should, because its segments roll too seldom: %s", s.Topic, limit),
			Details: linesOf(lot, func(s ActiveSegment) string {
				return fmt.Sprintf("The active segment of %s has %s, and its first record is %s old.", s.Partition, phrase.Bytes(s.Bytes), span(now.Sub(s.Oldest)))
			}),
			Fixes: []Fix{advise("Roll sooner, from the next write on, so that retention can take what has expired.").by("topic alter", s.Topic, "--set", setting).losing()},
		})
	}
	return findings
}

func judgeCleaners(cleaners []IdleCleaner) (findings []Finding) {
	for _, c := range cleaners {
		f := Finding{
			Kind: CompactionOff, Severity: Warning, Subject: brokerSubject(c.Node),
			Summary: fmt.Sprintf("Broker %d has compacted topics, which grow without end because its cleaner is off", c.Node),
			Fixes:   []Fix{advise("Restart it with log.cleaner.enable=true and log.cleaner.threads above 0.")},
		}
		if c.Paused {
			f.Kind, f.Summary = CompactionPaused, fmt.Sprintf("A backup has paused compaction on broker %d", c.Node)
			f.Fixes = []Fix{advise("Let the backup finish, or stop it. The pause then ends within a minute.")}
		}
		findings = append(findings, f)
	}
	return findings
}

func judgeCompaction(replicas []StalledReplica) (findings []Finding) {
	for _, lot := range byTopic(where(replicas, func(r StalledReplica) bool { return r.Error != "" })) {
		findings = append(findings, Finding{
			Kind: CompactionFailing, Severity: Warning, Subject: subjectOf(lot),
			Summary: fmt.Sprintf("Topic %s cannot be compacted, and grows", lot[0].Topic),
			Details: linesOf(lot, func(r StalledReplica) string { return fmt.Sprintf("On broker %d, %s.", r.Node, r.Error) }),
			Fixes:   []Fix{advise("Remove the cause. The cleaner tries again by itself, within an hour.")},
		})
	}
	waiting := inOrder(where(replicas, func(r StalledReplica) bool { return r.Error == "" }))
	for _, lot := range gather(waiting, func(r StalledReplica) string { return fmt.Sprint(r.Missing) }) {
		findings = append(findings, Finding{
			Kind: CompactionAwaitsReplica, Severity: Warning, Subject: subjectOf(lot),
			Summary: fmt.Sprintf("Compaction keeps tombstones and markers in %s for the sake of %s", partitionsOf(lot), brokersOf(lot[0].Missing)),
			Fixes: []Fix{
				advise("Bring those replicas back in sync."),
				advise("If broker %d is gone for good, move its replicas.", lot[0].Missing[0]).by("cluster reassign", "", "--empty", fmt.Sprint(lot[0].Missing[0])),
			},
		})
	}
	return findings
}
