package cleaner

import (
	"time"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/segment"
)

// span is a sealed segment and the offsets that it stands for.
type span struct {
	*segment.Segment
	// endOffset is the base offset of the next segment.
	endOffset int64
}

func spansOf(sealed []*segment.Segment, endOffset int64) []span {
	spans := make([]span, len(sealed))
	for i := len(sealed) - 1; i >= 0; i-- {
		spans[i] = span{Segment: sealed[i], endOffset: endOffset}
		endOffset = sealed[i].BaseOffset()
	}
	return spans
}

// position is what decides, at one moment, which segments of a log are dirty and which are off limits.
type position struct {
	config     log.Config
	firstDirty int64
	lastStable int64
	now        time.Time
}

func positionOf(l *log.Log, now time.Time) position {
	return position{config: l.Config(), firstDirty: l.FirstDirtyOffset(), lastStable: l.Offsets().LastStable, now: now}
}

func (p position) isDirty(s span) bool { return s.endOffset > p.firstDirty }

// cleanable returns the run of oldest segments that a round may change. A record above the last stable
// offset may yet be aborted or truncated away, so it must not take the place of an older one.
func (p position) cleanable(spans []span) ([]span, error) {
	for i, s := range spans {
		if s.endOffset > p.lastStable {
			return spans[:i], nil
		}
		if p.config.MinCompactionLag <= 0 || !p.isDirty(s) {
			continue
		}
		info, err := s.Info()
		if err != nil {
			return nil, err
		}
		newest := info.ModTime
		if info.MaxTimestamp >= 0 {
			newest = time.UnixMilli(info.MaxTimestamp)
		}
		if p.now.Sub(newest) < p.config.MinCompactionLag {
			return spans[:i], nil
		}
	}
	return spans, nil
}

// overdue returns how far the first batch of a segment is past the maximum compaction lag, or zero.
func (p position) overdue(s *segment.Segment) (time.Duration, error) {
	if p.config.MaxCompactionLag == log.Forever {
		return 0, nil
	}
	if size, err := s.Size(); err != nil || size == 0 {
		return 0, err
	}
	timestamp, err := s.FirstTimestamp()
	if err != nil {
		return 0, err
	}
	// A batch with no timestamp counts as old, since nothing shows that it is within the lag.
	age := p.now.Sub(time.UnixMilli(timestamp))
	return max(age, p.config.MaxCompactionLag) - p.config.MaxCompactionLag, nil
}

// need says how much a log would gain from a round.
type need struct {
	// dirtyRatio is the dirty share of the bytes that a round may change, in whole segments.
	dirtyRatio float64
	overdue    time.Duration
}

func (p position) need(spans []span) (need, error) {
	cleanable, err := p.cleanable(spans)
	if err != nil {
		return need{}, err
	}
	var n need
	var dirtyBytes, totalBytes int64
	for i, s := range spans {
		if i < len(cleanable) {
			size, err := s.Size()
			if err != nil {
				return need{}, err
			}
			if totalBytes += size; p.isDirty(s) {
				dirtyBytes += size
			}
		}
		if p.isDirty(s) {
			overdue, err := p.overdue(s.Segment)
			if err != nil {
				return need{}, err
			}
			n.overdue = max(n.overdue, overdue)
		}
	}
	if dirtyBytes > 0 {
		n.dirtyRatio = float64(dirtyBytes) / float64(totalBytes)
	}
	return n, nil
}

func (n need) callsForRound(config log.Config) bool {
	return n.dirtyRatio > config.MinCleanableDirtyRatio || n.dirtyRatio > 0 && n.overdue > 0
}

// group is a run of neighbouring segments that are rewritten into one.
type group struct {
	spans                                   []span
	bytes, offsetIndexBytes, timeIndexBytes int64
	// lastOffset is where the group's last batch ends.
	lastOffset int64
}

// groupsOf joins neighbours for as long as they would fit one segment even if nothing were removed.
func groupsOf(spans []span, config log.Config) ([]group, error) {
	var groups []group
	for _, s := range spans {
		info, err := s.Info()
		if err != nil {
			return nil, err
		}
		if len(groups) == 0 || !groups[len(groups)-1].takes(info, config) {
			groups = append(groups, group{lastOffset: -1})
		}
		g := &groups[len(groups)-1]
		g.spans = append(g.spans, s)
		g.bytes += info.Bytes
		g.offsetIndexBytes += info.OffsetIndexBytes
		g.timeIndexBytes += info.TimeIndexBytes
		if info.Bytes > 0 {
			g.lastOffset = info.NextOffset - 1
		}
	}
	return groups, nil
}

func (g *group) takes(next segment.Info, config log.Config) bool {
	return g.bytes+next.Bytes <= config.SegmentBytes &&
		g.offsetIndexBytes+next.OffsetIndexBytes <= config.SegmentIndexBytes &&
		g.timeIndexBytes+next.TimeIndexBytes <= config.SegmentIndexBytes &&
		(next.Bytes == 0 || next.NextOffset-1-g.spans[0].BaseOffset() <= index.MaxRelativeOffset)
}
