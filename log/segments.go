package log

import (
	"iter"
	"math"

	"github.com/google/btree"

	"github.com/cordwood/cordwood/segment"
)

const treeDegree = 16

type treeEntry struct {
	baseOffset int64
	segment    *segment.Segment
}

// No node is ever freed, since readers may still be using it.
var noFreeNodes = btree.NewFreeListG[treeEntry](0)

// segments is a set of segments that never changes, so readers use it without a lock.
type segments struct {
	tree *btree.BTreeG[treeEntry]
	// active is the last one. An open log always has it.
	active *segment.Segment
}

// with returns the set without some segments and with others. The append lock is held.
func (set segments) with(removed []*segment.Segment, added ...*segment.Segment) segments {
	var tree *btree.BTreeG[treeEntry]
	if set.tree != nil {
		tree = set.tree.Clone()
	} else {
		tree = btree.NewWithFreeListG(treeDegree, func(a, b treeEntry) bool { return a.baseOffset < b.baseOffset }, noFreeNodes)
	}
	for _, s := range removed {
		tree.Delete(treeEntry{baseOffset: s.BaseOffset()})
	}
	for _, s := range added {
		tree.ReplaceOrInsert(treeEntry{baseOffset: s.BaseOffset(), segment: s})
	}
	last, _ := tree.Max()
	return segments{tree: tree, active: last.segment}
}

func (set segments) firstBase() int64 {
	first, _ := set.tree.Min()
	return first.baseOffset
}

// holding returns the last segment whose base offset is at most offset, or else the first.
func (set segments) holding(offset int64) *segment.Segment {
	found, _ := set.tree.Min()
	set.tree.DescendLessOrEqual(treeEntry{baseOffset: offset}, func(e treeEntry) bool {
		found = e
		return false
	})
	return found.segment
}

// from yields the segment that holds offset and those after it.
func (set segments) from(offset int64) iter.Seq[*segment.Segment] {
	return func(yield func(*segment.Segment) bool) {
		switch {
		case set.active == nil:
		case offset >= set.active.BaseOffset():
			yield(set.active)
		default:
			first := treeEntry{baseOffset: set.holding(offset).BaseOffset()}
			set.tree.AscendGreaterOrEqual(first, func(e treeEntry) bool { return yield(e.segment) })
		}
	}
}

// limit returns the base offset of the segment after s, or the largest offset if there is none.
func (set segments) limit(s *segment.Segment) int64 {
	limit := int64(math.MaxInt64)
	set.tree.AscendGreaterOrEqual(treeEntry{baseOffset: s.BaseOffset() + 1}, func(e treeEntry) bool {
		limit = e.baseOffset
		return false
	})
	return limit
}

// between returns the segments from the one that holds offset, as far as they end at or before limit.
func (set segments) between(offset, limit int64) []*segment.Segment {
	var found []*segment.Segment
	for s := range set.from(offset) {
		if set.limit(s) > limit {
			break
		}
		found = append(found, s)
	}
	return found
}

// Segments returns the segments from the one that holds Offsets.Kept. The last is the active one.
// They are the log's own: only read them, and expect fs.ErrClosed from one that has been removed since.
// For this module only.
func (l *Log) Segments() []*segment.Segment {
	v, err := l.view()
	if err != nil {
		return nil
	}
	return v.segments.between(v.Kept(), math.MaxInt64)
}

// Size returns the bytes of batches in all segments.
func (l *Log) Size() (int64, error) {
	return reading(l, func(v view) (total int64, _ error) {
		for s := range v.segments.from(0) {
			size, err := s.Size()
			if err != nil {
				return 0, err
			}
			total += size
		}
		return total, nil
	})
}

func (l *Log) segmentOptions() segment.Options {
	config := l.config.Load()
	options := segment.Options{IndexIntervalBytes: config.IndexIntervalBytes, OnSuspect: l.noteSuspect, Dir: l.dir, Essential: config.Essential}
	if options.IndexIntervalBytes == 0 {
		options.IndexIntervalBytes = -1
	}
	return options
}

// replaceSegments is called with mu held.
func (l *Log) replaceSegments(removed []*segment.Segment, added ...*segment.Segment) {
	set := l.segments.with(removed, added...)
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	l.segments = set
}
