package log

import (
	"math/rand/v2"
	"time"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/segment"
)

// Roll seals the active segment and starts another, unless it is empty.
func (l *Log) Roll() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.usable(); err != nil {
		return err
	}
	return l.roll(l.end.offset)
}

// rollFor rolls if the active segment should not take b. mu is held.
func (l *Log) rollFor(b batch.Batch, config *Config) error {
	if l.end.position == 0 {
		return nil
	}
	active := l.segments.active
	limits := segment.Limits{Bytes: min(config.SegmentBytes, segment.MaxBytes), IndexBytes: config.SegmentIndexBytes}
	if !active.Fits(int64(len(b)), b.LastOffset(), limits) {
		return l.roll(l.end.offset)
	}
	first, err := active.FirstTimestamp()
	if err != nil {
		return err
	}
	ageMs := b.MaxTimestamp() - first
	if first < 0 {
		ageMs = l.now().Sub(l.activeSince).Milliseconds()
	}
	maxAge := config.SegmentAge
	if config.Compact {
		maxAge = min(maxAge, config.MaxCompactionLag)
	}
	if ageMs > milliseconds(maxAge)-l.jitter.Milliseconds() {
		return l.roll(l.end.offset)
	}
	return nil
}

// isBeyondIndex reports whether not even a new segment at the log's end could index a batch. mu is held.
func (l *Log) isBeyondIndex(b batch.Batch) bool {
	return b.LastOffset()-l.end.offset > index.MaxRelativeOffset || l.end.position == 0 && b.LastOffset()-l.end.base > index.MaxRelativeOffset
}

// rollAcrossGap starts a segment at such a batch. To
// recovery, a gap between segments looks like a lost tail, so it is told that all before is synced.
// It is called under lockAll.
func (l *Log) rollAcrossGap(b batch.Batch) error {
	if !l.isBeyondIndex(b) {
		return nil
	}
	if err := l.roll(b.BaseOffset()); err != nil {
		return err
	}
	if err := l.reincarnate(l.end); err != nil {
		return l.volume.Fence(err)
	}
	return nil
}

// roll makes the log go on in a new segment at baseOffset. Nothing is synced: the next commit does
// that. After an error the old segment is still active. mu is held.
func (l *Log) roll(baseOffset int64) error {
	if baseOffset == l.end.base {
		return nil
	}
	if err := l.segments.active.Seal(); err != nil {
		return err
	}
	if err := l.snapshotProducers(baseOffset); err != nil {
		return err
	}
	s, err := l.createSegment(baseOffset)
	if err != nil {
		return err
	}
	set := l.segments.with(nil, s)
	l.stateMu.Lock()
	l.segments, l.end = set, mark{offset: baseOffset, base: baseOffset}
	l.stateMu.Unlock()
	l.activate()
	if l.changed = true; l.slot != nil {
		l.slot.AddedFile()
	}
	l.logger.Debug("rolled a segment", "partition", l.name, "base_offset", baseOffset)
	return nil
}

func (l *Log) createSegment(baseOffset int64) (*segment.Segment, error) {
	options := l.segmentOptions()
	options.NoTxnIndex = true
	if config := l.config.Load(); config.Preallocate {
		options.PreallocateBytes = min(config.SegmentBytes, segment.MaxBytes)
	}
	return segment.Create(l.dir.Path(""), baseOffset, options)
}

// activate starts the active segment's clock.
func (l *Log) activate() {
	l.activeSince, l.jitter = l.now(), 0
	config := l.config.Load()
	if limit := min(config.SegmentJitter, config.SegmentAge); limit > 0 {
		l.jitter = rand.N[time.Duration](limit)
	}
}

// noteChange makes the next checkpoint describe the log afresh. mu is held.
func (l *Log) noteChange() {
	l.changed = true
	if l.slot != nil {
		l.slot.Changed()
	}
}
