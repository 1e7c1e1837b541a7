package log

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/segment"
)

// A swap takes Kafka's steps. A power cut may keep any of the renames since the last sync of the
// directory, so there is a sync wherever the order matters:
//
//  1. The new segments are written as .cleaned, and synced with their names.
//  2. They are renamed to .swap, the lowest last. Until all its files are, recovery drops them all.
//  3. The old segments are removed. Recovery finishes that from the offsets of the .swap files.
//  4. The new ones lose their suffix, one by one: recovery would take one between two .swap files for old.
//     That is durable before the next swap begins, whose .cleaned files would condemn this one's.

// replace swaps drafts in. They get the modification time that retention may go by.
func (r *Rewrite) replace(old, drafts []*segment.Segment, modTime time.Time) error {
	l := r.log
	for _, s := range drafts {
		if err := s.Seal(); err != nil {
			return err
		}
		if err := errors.Join(s.SetModTime(modTime), s.Sync()); err != nil {
			return err
		}
	}
	if err := errors.Join(l.dir.Sync(), r.ctx.Err()); err != nil {
		return err
	}
	r.drafts = nil
	r.segments = slices.DeleteFunc(r.segments, func(s *segment.Segment) bool { return slices.Contains(old, s) })
	if err := l.swap(old, drafts); err != nil {
		// Only recovery can tell how far it got.
		err = l.volume.Fence(fmt.Errorf("swap segments of %s: %w", l.name, err))
		for _, s := range drafts {
			s.Close()
		}
		return err
	}
	return nil
}

func (l *Log) swap(old, drafts []*segment.Segment) error {
	for _, step := range [...][]*segment.Segment{drafts[1:], drafts[:1]} {
		for _, s := range step {
			if err := s.Rename(layout.SwapSuffix); err != nil {
				return err
			}
		}
		if err := l.dir.Sync(); err != nil {
			return err
		}
	}
	l.mu.Lock()
	l.replaceSegments(old, drafts...)
	l.mu.Unlock()
	if err := l.retire(old, drafts); err != nil {
		return err
	}
	for _, s := range drafts {
		if err := l.dir.Sync(); err != nil {
			return err
		}
		if err := s.Rename(""); err != nil {
			return err
		}
	}
	return l.dir.Sync()
}

// settleSwaps drops the swaps that a crash caught before the end of step 2, and finishes the others.
func (l *Log) settleSwaps(found listing) error {
	l.dir.MarkDirty() // The last process may have been killed before it synced the names that are seen here.
	lowestCleaned := int64(math.MaxInt64)
	for _, file := range found.cleaned {
		lowestCleaned = min(lowestCleaned, file.offset)
	}
	complete := 0
	for complete < len(found.swapped) && found.swapped[complete].offset < lowestCleaned {
		complete++
	}
	// The .cleaned files are what condemns the incomplete swaps, so they go last.
	for _, step := range [...][]namedFile{found.swapped[complete:], found.cleaned} {
		if err := l.dir.Sync(); err != nil {
			return err
		}
		for _, file := range step {
			if err := l.dir.Remove(file.name); err != nil {
				return err
			}
		}
	}
	if complete == 0 {
		return nil
	}
	l.logger.Info("finishing an interrupted swap of segments", "partition", l.name, "base_offset", found.swapped[0].offset)
	return l.finishSwap(found, found.swapped[:complete])
}

// finishSwap takes steps 3 and 4. An index that has lost its suffix already is removed with the old
// ones, and then rebuilt.
func (l *Log) finishSwap(found listing, swapped []namedFile) error {
	low, high := int64(math.MaxInt64), int64(0)
	for _, file := range swapped {
		if file.name == segment.FileName(file.offset, segment.LogExtension+layout.SwapSuffix) {
			nextOffset, err := l.swapEnd(file.offset)
			if err != nil {
				return err
			}
			low, high = min(low, file.offset), max(high, nextOffset, file.offset+1)
		}
	}
	for _, file := range found.plain {
		if file.offset >= low && file.offset < high {
			if err := l.dir.Remove(file.name); err != nil {
				return err
			}
		}
	}
	for _, file := range swapped { // By name, so a .log file comes before its .txnindex file.
		if err := l.dir.Sync(); err != nil {
			return err
		}
		if err := l.dir.Rename(file.name, strings.TrimSuffix(file.name, layout.SwapSuffix)); err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) swapEnd(baseOffset int64) (int64, error) {
	s := segment.Open(l.dir.Path(""), baseOffset, segment.Options{Suffix: layout.SwapSuffix, Dir: l.dir})
	defer s.Close()
	nextOffset := baseOffset
	for piece, err := range s.Pieces(baseOffset, math.MaxInt64) {
		if err != nil {
			return 0, err
		}
		if piece.Batch != nil {
			nextOffset = batch.Batch(piece.Batch).LastOffset() + 1
		}
	}
	return nextOffset, nil
}
