package examine

import (
	"math"
	"sort"
	"time"

	"github.com/cordwood/cordwood/internal/doctor"
	"github.com/cordwood/cordwood/internal/retention"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/segment"
)

// maxMarkers is the longest backlog that is read, to see whether it has nothing but transactions' markers.
const maxMarkers = 8

// Errors of segments are passed over here. Either the segment has just been removed, or its disk gets a finding.

func (o *observer) observeRetention(p retention.Outlook) {
	if held, isHeld := p.Held(); isHeld {
		o.Held = append(o.Held, held)
	}
	if p.Offsets.Detached > 0 {
		if proposal, err := p.Log.ProposePurge(); err == nil {
			cut := proposal.Approve(nil)
			o.Detached = append(o.Detached, doctor.DetachedRecords{Partition: p.Partition, Bytes: cut.Bytes + cut.HeldBytes})
		}
	}
	config := p.Log.Config()
	active := doctor.ActiveSegment{Partition: p.Partition, RetentionMs: -1, RetentionBytes: -1}
	if config.SegmentAge > max(config.RetentionAge, time.Hour) {
		active.RetentionMs = config.RetentionAge.Milliseconds()
	}
	if config.SegmentBytes > max(config.RetentionBytes, 1<<20) {
		active.RetentionBytes = config.RetentionBytes
	}
	if !config.Delete || active.RetentionMs < 0 && active.RetentionBytes < 0 || p.Offsets.Start == p.Offsets.End {
		return
	}
	segments := p.Log.Segments()
	if len(segments) == 0 {
		return
	}
	s := segments[len(segments)-1]
	active.Oldest = o.now
	if first, err := s.FirstTimestamp(); err == nil && first >= 0 {
		active.Oldest = time.UnixMilli(first)
	}
	if active.Bytes, _ = s.Size(); !active.IsOverdue(o.now) {
		return
	}
	// One that has expired as a whole goes at the next check.
	if newest, known := newestIn(s); known && o.now.Sub(newest) <= config.RetentionAge {
		o.Active = append(o.Active, active)
	}
}

func newestIn(s *segment.Segment) (_ time.Time, known bool) {
	info, err := s.Info()
	if info.MaxTimestamp < 0 {
		return info.ModTime, err == nil
	}
	return time.UnixMilli(info.MaxTimestamp), err == nil
}

func (o *observer) observeBacklogs(p retention.Outlook) {
	if len(p.Behind) == 0 {
		return
	}
	config, segments, described := p.Log.Config(), p.Log.Segments(), map[int]*doctor.UnreadSegment{}
	expires := config.Delete && (config.RetentionAge != log.Forever || config.RetentionBytes >= 0)
	for group, committed := range p.Behind {
		b := doctor.Backlog{
			Partition: p.Partition, Group: group, Committed: committed, Kept: p.Offsets.Kept(), Start: p.Offsets.Start, End: p.Offsets.HighWatermark,
		}
		i := sort.Search(len(segments), func(i int) bool { return segments[i].BaseOffset() > committed }) - 1
		switch {
		case committed < b.Start || !expires || i < 0:
		case p.IsHeldBy(group):
			if committed < p.Cut.Until {
				b.Segment = &doctor.UnreadSegment{RetentionMs: -1, RetentionBytes: -1, HeldBytes: bytesUntil(segments[i:], p.Cut.Until), HoldMaxBytes: config.HoldMaxBytes}
			}
		default:
			if described[i] == nil {
				described[i] = describeUnread(segments[i:], config)
			}
			b.Segment = described[i]
		}
		if b.HasLost() || b.IsAtRisk(o.now) && hasRecords(p.Log, committed, b.End) {
			o.Backlogs = append(o.Backlogs, b)
		}
	}
}

// describeUnread describes the first of some segments, which run to the end of their log.
func describeUnread(segments []*segment.Segment, config log.Config) *doctor.UnreadSegment {
	newest, known := newestIn(segments[0])
	if !known {
		return nil
	}
	unread := &doctor.UnreadSegment{Newest: newest, RetentionMs: -1, RetentionBytes: config.RetentionBytes, HoldMaxBytes: -1}
	if config.RetentionAge != log.Forever {
		unread.RetentionMs = config.RetentionAge.Milliseconds()
	}
	if config.RetentionBytes >= 0 {
		unread.BytesAfter = bytesUntil(segments[1:], math.MaxInt64)
	}
	return unread
}

func bytesUntil(segments []*segment.Segment, offset int64) (total int64) {
	for _, s := range segments {
		if s.BaseOffset() < offset {
			size, _ := s.Size()
			total += size
		}
	}
	return total
}

func hasRecords(l *log.Log, from, end int64) bool {
	if end-from > maxMarkers {
		return true
	}
	for range l.Records(from) {
		return true
	}
	return false
}
