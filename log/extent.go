package log

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/segment"
)

// errReplaced says that a segment is no longer the one that an Extent describes.
var errReplaced = fmt.Errorf("%w: the segment has been removed, rewritten or opened again", kerr.OffsetNotAvailable)

// Extent is the committed part of a segment at one moment. For this module only.
type Extent struct {
	Base, Bytes int64
	// Stamp stays the same only while the segment does nothing but grow. It does not outlast the Log.
	Stamp uint64
}

// Still is a log as it was at one moment. For this module only.
type Still struct {
	Offsets
	FirstDirty int64
	log        *Log
	view       view
}

// Still returns the log as it is now. It does no I/O, so that many logs can be caught in quick succession.
// For this module only.
func (l *Log) Still() (Still, error) {
	v, err := l.view()
	return Still{Offsets: v.Offsets, FirstDirty: l.FirstDirtyOffset(), log: l, view: v}, err
}

// Extents lists the segments that had bytes between the start offset and the high watermark.
func (s *Still) Extents() ([]Extent, error) {
	s.log.truncation.RLock()
	defer s.log.truncation.RUnlock()
	var extents []Extent
	for each := range s.view.segments.from(s.Start) {
		size, err := s.view.committedBytes(each)
		if err != nil {
			return nil, replacedIfGone(err)
		}
		if size > 0 {
			extents = append(extents, Extent{Base: each.BaseOffset(), Bytes: size, Stamp: s.view.stamp(each)})
		}
	}
	return extents, nil
}

func (v *view) committedBytes(s *segment.Segment) (int64, error) {
	switch {
	case v.highWatermark.base == unknownBase && v.segments.limit(s) > v.HighWatermark:
		return bytesBefore(s, v.HighWatermark)
	case v.highWatermark.base == unknownBase, s.BaseOffset() < v.highWatermark.base:
		return s.Size()
	case s.BaseOffset() == v.highWatermark.base:
		return v.highWatermark.position, nil
	}
	return 0, nil
}

func bytesBefore(s *segment.Segment, offset int64) (int64, error) {
	batches, _, err := s.Read(segment.Range{From: s.BaseOffset(), Until: offset, MaxBytes: segment.MaxBytes})
	defer batches.Release()
	return int64(batches.Len()), err
}

// stamp takes in the era, since a truncation keeps the Segment.
func (v *view) stamp(s *segment.Segment) uint64 { return s.Stamp() + v.era }

// ReadExtent returns bytes of the segment that has the given base offset and stamp, unchecked. They need
// not be whole batches. The caller must release them. For this module only.
func (l *Log) ReadExtent(base int64, stamp uint64, position, length int64) (segment.Slice, error) {
	l.truncation.RLock()
	defer l.truncation.RUnlock()
	v, s, err := l.stamped(base, stamp)
	if err != nil {
		return segment.Slice{}, err
	}
	size, err := v.committedBytes(s)
	if err != nil {
		return segment.Slice{}, replacedIfGone(err)
	}
	if position < 0 || length < 0 || length > size-position {
		return segment.Slice{}, fmt.Errorf("%w: %d bytes from %d are not within the segment's %d", kerr.InvalidRequest, length, position, size)
	}
	// The caller will want the next range too. Left to sendfile, the disk would get one small request at a time.
	s.StartRead(position, min(2*length, size-position))
	slice, err := s.Slice(position, length)
	return slice, replacedIfGone(err)
}

// LocateInExtent returns how many committed bytes of such a segment lie before an offset. For this module only.
func (l *Log) LocateInExtent(base int64, stamp uint64, offset int64) (int64, error) {
	l.truncation.RLock()
	defer l.truncation.RUnlock()
	v, s, err := l.stamped(base, stamp)
	if err != nil || offset <= base {
		return 0, err
	}
	position, err := bytesBefore(s, min(offset, v.HighWatermark))
	return position, replacedIfGone(err)
}

func (l *Log) stamped(base int64, stamp uint64) (view, *segment.Segment, error) {
	v, err := l.view()
	if err != nil {
		return v, nil, err
	}
	s := v.segments.holding(base)
	if s.BaseOffset() != base || v.stamp(s) != stamp {
		return v, nil, errReplaced
	}
	return v, s, nil
}

func replacedIfGone(err error) error {
	if errors.Is(err, fs.ErrClosed) || errors.Is(err, fs.ErrNotExist) {
		return errReplaced
	}
	return err
}
