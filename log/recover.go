package log

import (
	"errors"
	"io"
	"math"
	"slices"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/producer"
	"github.com/cordwood/cordwood/segment"
)

// recover replays and scans the segments from scanFrom on, and finds the end of the log.
func (l *loader) recover() error {
	scanned := slices.Collect(l.segments.from(l.scanFrom))
	resumed, err := l.resume(scanned[0])
	if err != nil || resumed && l.clean {
		return err
	}
	if !resumed {
		if err := l.replayer.advance(l.scanFrom); err != nil {
			return err
		}
	}
	for i, s := range scanned {
		limit := l.segments.limit(s)
		recovered, err := l.scan(s, limit)
		if err != nil {
			return err
		}
		size, err := s.Size()
		if err != nil {
			return err
		}
		l.end = mark{offset: recovered.NextOffset, base: s.BaseOffset(), position: size}
		if l.exact {
			l.stored.recovered = extended
		}
		if resumed && len(scanned) == 1 && recovered.CutBytes == 0 && l.end.offset == l.syncedOffset && !l.options.Interrupted && !s.Suspect() {
			l.stored.recovered = replayed
		}
		short := l.exact && l.end.offset < min(l.syncedOffset, limit) && min(l.syncedOffset, limit) > l.start
		if short || s.Suspect() {
			if err := l.markSuspect(s); err != nil {
				return err
			}
		}
		// Kafka's compaction leaves gaps between segments, so in its logs only a cut shows a lost tail.
		if l.end.offset < limit && l.end.offset >= l.syncedOffset && (l.exact || recovered.CutBytes > 0) || s == l.segments.active {
			return l.dropTorn(scanned[i+1:])
		}
		l.producers, l.lastSnapshot = l.replayer.state, -1
		if err := errors.Join(s.Seal(), l.snapshotProducers(limit)); err != nil {
			return err
		}
		l.replayer.snapshots = append(l.replayer.snapshots, limit)
	}
	return nil
}

// resume takes up the first segment to scan where a checkpoint or a clean stop left it. It reports
// false if the segment has to be read from its first byte.
func (l *loader) resume(s *segment.Segment) (bool, error) {
	var err error
	switch {
	case l.entry != nil:
		err = s.Resume(l.entry.Segment)
	case l.clean:
		err = s.Resume(nil)
	default:
		return false, nil
	}
	switch {
	case errors.Is(err, segment.ErrStale), errors.Is(err, segment.ErrOffsetOverflow):
		if size, _ := s.Size(); size > 0 {
			l.logger.Warn("reading the whole active segment", "partition", l.name, "base_offset", s.BaseOffset(), "reason", err)
		}
		return false, nil
	case err != nil:
		return false, err
	case l.entry != nil:
		l.replayer.state, err = producer.DecodeSnapshot(l.entry.Producers)
		return true, err
	}
	info, err := s.Info()
	if err != nil {
		return false, err
	}
	l.end = mark{offset: info.NextOffset, base: s.BaseOffset(), position: info.Bytes}
	return true, l.replayer.advance(l.end.offset)
}

func (l *loader) scan(s *segment.Segment, limit int64) (segment.Recovered, error) {
	recovery := segment.Recovery{
		SyncedOffset: l.syncedOffset, Exact: l.exact, Rewrite: l.exact, Unsynced: l.options.Interrupted,
		LeaderEpoch: l.epochs.before(l.syncedOffset).latest(),
		Replay:      func(file io.WriterAt) error { return l.history.Replay(s.BaseOffset(), file) },
		Visit: func(data []byte) (index.AbortedTxn, bool, error) {
			b := batch.Batch(data)
			l.epochs = l.epochs.with(b.LeaderEpoch(), b.BaseOffset())
			return l.replayer.findAbort(b)
		},
	}
	// Only old releases of Kafka let offsets overflow. Where that is ruled out, it is damage.
	indexable := s.BaseOffset() + index.MaxRelativeOffset + 1
	if l.exact || l.clean && l.syncedOffset > s.BaseOffset() && l.syncedOffset <= indexable {
		limit = min(limit, indexable)
	}
	if limit < math.MaxInt64 {
		recovery.LimitOffset = limit
	}
	recovered, err := s.Recover(recovery)
	if errors.Is(err, segment.ErrOffsetOverflow) {
		return recovered, &overflowError{segment: s}
	}
	if err == nil && recovered.CutBytes > 0 {
		l.logger.Info("cut off bytes that were never synced", "file", l.dir.Path(segment.FileName(s.BaseOffset(), segment.LogExtension)),
			"bytes", recovered.CutBytes, "next_offset", recovered.NextOffset)
	}
	return recovered, err
}

// dropTorn takes away the segments that follow a lost tail. They are kept aside unless our own records
// say that they were never synced.
func (l *loader) dropTorn(torn []*segment.Segment) error {
	for _, s := range slices.Backward(torn) {
		size, err := s.Size()
		if err != nil {
			return err
		}
		name := segment.FileName(s.BaseOffset(), segment.LogExtension)
		if size > 0 && l.exact {
			l.logger.Info("removing a segment that follows a torn tail and was never synced", "file", l.dir.Path(name), "bytes", size)
		} else if size > 0 {
			kept := layout.TornName(s.BaseOffset())
			l.logger.Warn("setting aside a segment that follows a torn tail", "file", l.dir.Path(name), "bytes", size, "kept_as", kept)
			if err := l.dir.Rename(name, kept); err != nil {
				return err
			}
		}
		if err := errors.Join(s.Remove(), l.unmark(s.BaseOffset())); err != nil {
			return err
		}
	}
	if len(torn) > 0 {
		l.segments = l.segments.with(torn)
	}
	return nil
}

// finish makes sure that no offset is used twice, and readies the log for appends.
func (l *loader) finish() error {
	l.producers = l.replayer.state
	lastTrusted := l.end.base // After a crash, one from the stop that it interrupted may be torn.
	if l.clean {
		lastTrusted = l.end.offset
	}
	if err := l.keepSnapshots(slices.Compact(slices.Sorted(slices.Values(l.replayer.snapshots))), lastTrusted); err != nil {
		return err
	}
	if l.end.offset < l.syncedOffset && l.syncedOffset > l.start {
		if err := l.markSuspect(l.segments.active); err != nil {
			return err
		}
	}
	if nextOffset := max(l.syncedOffset, l.start); l.end.offset < nextOffset {
		l.stored.recovered = unrecorded // The gap would look like a lost tail.
		if err := l.roll(nextOffset); err != nil {
			return err
		}
	}
	// Only a truncation that a crash interrupted, or damage, leaves the marker beyond the end. One that
	// seems to hide nothing has to stay, since the start offset may not be durable yet.
	if l.detachedUntil > l.end.offset {
		l.detachedUntil = l.end.offset
		if err := l.setMarker(&l.stored.detachedMarker, layout.DetachedMarker(l.end.offset)); err != nil {
			return err
		}
	}
	if l.stored.recovered == replayed && l.dir.IsDirty() {
		l.stored.recovered = extended
	}
	l.epochs = l.epochs.before(l.end.offset + 1).from(l.start)
	if l.firstDirty > l.end.offset {
		l.firstDirty = 0
	}
	l.stored.syncedBase, l.pinnedBase, l.changed, l.lastSync = l.scanFrom, l.scanFrom, true, l.now()
	l.activate()
	if l.following, l.replicated = l.config.Load().Replicated, math.MaxInt64; l.following {
		l.replicated = max(l.options.HighWatermark, l.start, l.detachedUntil, l.firstDirty)
	}
	l.restartAt(l.end)
	return l.clipLosses() // A crash may have interrupted a truncation.
}
