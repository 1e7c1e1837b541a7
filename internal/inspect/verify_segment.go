package inspect

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/scan"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/volume"
	"github.com/cordwood/cordwood/segment"
)

// segmentCheck is the check of one segment, which holds the offsets from base up to limit.
type segmentCheck struct {
	*partition
	path        string
	base, limit int64

	data *replayed
	size int64
	// nextOffset follows the last good batch, or the offsets that have been reported as lost.
	nextOffset    int64
	damaged, torn bool
}

// indexesPath stands for those of a segment's indexes that are at fault, where that is not known.
func indexesPath(dir string, base int64) string {
	return filepath.Join(dir, segment.FileName(base, ".*index"))
}

func (s *segmentCheck) settled() bool { return s.limit <= s.unsettledFrom && s.base < s.unsettledFrom }

// isFinal reports whether recovery leaves the segment as it is, up to an offset.
func (s *segmentCheck) isFinal(nextOffset int64) bool {
	return s.settled() || nextOffset <= s.describedUntil
}

func (s *segmentCheck) swapping() bool { return s.limit > s.swapFrom }

// run returns an error only if the segment cannot be read.
func (s *segmentCheck) run() (err error) {
	if s.data, err = openReplayed(s.dir.fs, s.path, s.history, s.base); err != nil {
		return err
	}
	defer s.data.close()
	s.size, s.nextOffset = s.data.size, s.base

	// A healthy segment is read once, against its indexes. Any other needs a scan that goes on past damage.
	complete := false
	if s.settled() && !s.swapping() && s.checkIndexFiles() {
		if complete, err = s.checkAgainstIndexes(); err != nil {
			return err
		}
	}
	if !complete {
		if err := s.scan(); err != nil {
			return err
		}
	}
	if s.limit == noLimit && s.stop == cleanStop {
		s.checkLastOffset()
	}
	if s.looksClosed() && s.checkIndexFiles() {
		if _, err := s.checkAgainstIndexes(); err != nil {
			return err
		}
	}
	s.checkReach()
	return nil
}

// looksClosed reports whether the last segment of a partition that is on its own was closed cleanly.
func (s *segmentCheck) looksClosed() bool {
	if s.stop != unknownStop || s.settled() || s.exact || s.damaged || s.torn || s.size == 0 || s.nextOffset != s.synced {
		return false
	}
	// Kafka pads the indexes of a segment that it has open.
	offsets, _ := vfs.ReadFile(s.dir.fs, s.segmentFile(s.base, segment.OffsetIndexExtension), maxSmallFileBytes)
	return !bytes.HasSuffix(offsets, make([]byte, 8))
}

// checkIndexFiles checks each index on its own, and reports whether all can be held against the batches.
func (s *segmentCheck) checkIndexFiles() bool {
	errs := map[string]error{
		segment.OffsetIndexExtension: checkIndexFile[index.OffsetEntry](s, segment.OffsetIndexExtension),
		segment.TimeIndexExtension:   checkIndexFile[index.TimeEntry](s, segment.TimeIndexExtension),
		segment.TxnIndexExtension:    checkIndexFile[index.AbortedTxn](s, segment.TxnIndexExtension),
	}
	usable := true
	for _, extension := range indexExtensions {
		switch path, err := s.segmentFile(s.base, extension), errs[extension]; {
		case err == nil, errors.Is(err, fs.ErrNotExist) && extension == segment.TxnIndexExtension:
			continue
		case !errors.Is(err, fs.ErrNotExist):
			s.add(path, s.base, unlessUnreadable(rebuildIndexes, err), "%v", err)
		case s.size > 0:
			s.add(path, s.base, rebuildIndexes, "the index is missing")
		}
		usable = false
	}
	return usable
}

var indexExtensions = [...]string{segment.OffsetIndexExtension, segment.TimeIndexExtension, segment.TxnIndexExtension}

func checkIndexFile[E index.Entry[E]](s *segmentCheck, extension string) (err error) {
	file, err := s.dir.fs.Open(s.segmentFile(s.base, extension), vfs.ReadOnly)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // It was only read.
	size, err := file.Size()
	if err != nil {
		return err
	}
	x, err := index.Open[E](file, size, s.base)
	if err != nil {
		return err
	}
	for _, err := range x.From(0) {
		if err != nil {
			return err
		}
	}
	return nil
}

// checkAgainstIndexes reports whether it got through all the batches.
func (s *segmentCheck) checkAgainstIndexes() (complete bool, _ error) {
	dir := volume.New(s.partition.path, volume.Options{FS: s.dir.fs}).Dir(s.partition.path)
	defer dir.Close()
	opened := segment.Open(s.partition.path, s.base, segment.Options{Dir: dir})
	defer opened.Close()
	var position int64
	err := opened.Verify(s.limit, true, func(b []byte) error {
		position += int64(len(b))
		return s.visit(b, position-int64(len(b)))
	})
	_, damaged := errors.AsType[*segment.CorruptError](err)
	switch {
	case damaged, errors.Is(err, segment.ErrOffsetOverflow):
		return false, nil
	case errors.Is(err, index.ErrCorrupt):
		cause := errors.Unwrap(err)
		if cause == nil {
			cause = err
		}
		s.add(indexesPath(s.partition.path, s.base), s.base, rebuildIndexes, "%v", firstOf(cause))
		return position == s.size, nil
	}
	return true, err
}

// firstOf returns the first of joined errors.
func firstOf(err error) error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return joined.Unwrap()[0]
	}
	return err
}

func (s *segmentCheck) visit(b batch.Batch, position int64) error {
	s.headers.visit(s, b, position)
	s.nextOffset = b.LastOffset() + 1
	s.progress(s.checkedBytes + position + int64(len(b)))
	return s.ctx.Err()
}

func (s *segmentCheck) scan() error {
	scanner := scan.New(s.data, 0, s.size, s.base)
	defer scanner.Close()
	scanner.LimitOffset, s.nextOffset = s.limit, s.base
	// damage is the bad bytes since the last good batch. What they cost shows at the next one.
	var damage *scan.DamageError
	for {
		position := scanner.Position
		b, err := scanner.Next()
		found, isDamage := errors.AsType[*scan.DamageError](err)
		switch {
		case isDamage && damage == nil && s.recoveryCutsHere():
			s.reportTorn(position)
			return nil
		case isDamage:
			if damage == nil {
				damage = found
			}
			err = scanner.Skip()
		case errors.Is(err, io.EOF):
			s.reportTail(damage)
			return nil
		case err == nil:
			if damage != nil {
				s.reportDamage(damage, position, b.BaseOffset())
			}
			damage, err = nil, s.visit(b, position)
		}
		if err != nil {
			return err
		}
	}
}

// recoveryCutsHere reports whether the records of what was synced say that all from here on was not.
func (s *segmentCheck) recoveryCutsHere() bool {
	recorded := s.exact || s.stop == uncleanStop && s.synced > 0
	return !s.settled() && (s.nextOffset >= s.limit || recorded && s.nextOffset >= s.synced)
}

func (s *segmentCheck) reportTorn(position int64) {
	s.torn = s.nextOffset < s.limit
	s.add(s.path, s.base, NotNeeded, "the %d bytes from position %d on were never synced (a torn tail, or preallocated space); "+
		"the next start cuts them off", s.size-position, position)
}

// reportTail deals with bad bytes that no good batch follows, if there are any.
func (s *segmentCheck) reportTail(damage *scan.DamageError) {
	switch {
	case damage == nil:
	case s.limit != noLimit:
		s.reportDamage(damage, s.size, s.limit)
	case !s.settled() && s.nextOffset >= s.synced:
		s.reportTorn(damage.Position)
	default:
		s.reportDamage(damage, s.size, max(s.nextOffset, s.synced))
	}
}

// reportDamage reports bad bytes that end at a position, where the log goes on with an offset.
func (s *segmentCheck) reportDamage(damage *scan.DamageError, until, resumeOffset int64) {
	first := s.nextOffset
	s.damaged, s.nextOffset = true, resumeOffset
	s.headers.skipTo(resumeOffset)
	if s.isFinal(resumeOffset) && s.reportMisplaced(damage.Position, until, first, resumeOffset) {
		return
	}
	cost := "no offsets are missing"
	if resumeOffset > first {
		cost = "this destroys " + offsetRange(first, resumeOffset)
	}
	s.add(s.path, s.base, mendSegment, "%d bytes at position %d are damaged (%s); %s", until-damage.Position, damage.Position, damage.Reason, cost)
}

// checkReach checks that the segment ends where the next begins, or where the log was synced to.
func (s *segmentCheck) checkReach() {
	due := s.limit
	if !s.settled() || s.limit == noLimit {
		due = min(s.limit, s.synced)
	}
	orphaned := s.stop != uncleanStop && slices.ContainsFunc(s.orphans, func(base int64) bool { return base >= s.nextOffset && base < due })
	isMarked := s.names[layout.SuspectMarker(s.base)]
	switch {
	case !s.damaged && s.nextOffset-1-s.base > index.MaxRelativeOffset:
		s.add(s.path, s.base, reopenLog, "offset %d is too far from the base offset to be indexed, so the segment has to be split", s.nextOffset-1)
	case s.nextOffset >= due:
		s.torn = s.torn || s.exact && !s.settled() && s.limit != noLimit && s.nextOffset < s.limit
	case due <= s.start, s.swapping() && s.settled():
	case s.limit == noLimit:
		s.add(s.path, s.base, fillGap, "the log ends here, but %s had been synced", offsetRange(s.nextOffset, due))
	case s.dense || orphaned || isMarked || s.exact && !s.settled():
		s.add(s.path, s.base, fillGap, "%s should follow, but the next segment begins at %d", offsetRange(s.nextOffset, due), s.limit)
	case s.stop == unknownStop:
		s.add(s.path, s.base, NotNeeded, "no batch has %s, which is right only if the topic is compacted", offsetRange(s.nextOffset, due))
	}
}
