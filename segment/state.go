package segment

import (
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/cordwood/cordwood/index"
)

// ErrStale says that the files of a segment are not as they were said to be, so it has to be recovered
// from its first byte. For this module only.
var ErrStale = errors.New("the segment's files do not match what was recorded")

// AppendState appends a record of the active segment to dst. If the segment is flushed first and synced
// afterwards, Resume can carry on from that record after any crash, without reading what it covers.
// For this module only.
func (s *Segment) AppendState(dst []byte) []byte {
	x := s.indexes.Load()
	for _, field := range [...]int64{s.size, s.nextOffset, s.largest.Timestamp, s.largest.Offset, s.bytesSinceEntry} {
		dst = kbin.AppendVarlong(dst, field)
	}
	dst = kbin.AppendBool(dst, s.spare || s.allocated > s.size)
	dst = appendIndexState(dst, x.offsets, s.baseOffset)
	dst = appendIndexState(dst, x.times, s.baseOffset)
	return appendIndexState(dst, x.aborts, s.baseOffset)
}

func appendIndexState[E index.Entry[E]](dst []byte, x *index.Index[E], baseOffset int64) []byte {
	pending := index.Encode(nil, x.Pending(), baseOffset)
	return kbin.AppendVarintBytes(kbin.AppendVarlong(dst, x.Size()-int64(len(pending))), pending)
}

// Resume makes a segment from Open active, in a state from AppendState, or with nil as Seal left it.
// After a crash, call Recover next. For this module only.
func (s *Segment) Resume(state []byte) error {
	resume := func() (*indexes, error) { return s.resumeFrom(state) }
	if state == nil {
		resume = s.resumeSealed
	}
	x, err := resume()
	if errors.Is(err, index.ErrCorrupt) {
		return fmt.Errorf("%w: %w", ErrStale, err)
	}
	if err == nil {
		s.indexes.Swap(x).close()
	}
	return err
}

func (s *Segment) resumeSealed() (*indexes, error) {
	x, e, err := s.openChecked()
	if err == nil {
		s.activate(e)
	}
	return x, err
}

func (s *Segment) resumeFrom(state []byte) (*indexes, error) {
	r := kbin.Reader{Src: state}
	e := extent{size: r.Varlong(), nextOffset: r.Varlong(), largest: index.TimeEntry{Timestamp: r.Varlong(), Offset: r.Varlong()}}
	bytesSinceEntry, spare := r.Varlong(), r.Bool()
	var lengths [len(indexExtensions)]int64
	var pending [len(indexExtensions)][]byte
	for kind := range indexExtensions {
		lengths[kind], pending[kind] = r.Varlong(), r.VarintBytes()
	}
	if err := r.Complete(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrStale, err)
	}
	if min(e.size, slices.Min(lengths[:])) < 0 {
		return nil, fmt.Errorf("%w: a recorded length is negative", ErrStale)
	}
	if size, err := s.Size(); err != nil {
		return nil, err
	} else if size < e.size {
		return nil, fmt.Errorf("%w: %s has %d bytes, but %d were synced", ErrStale, s.data.Path(), size, e.size)
	}
	x, err := s.openIndexes(lengths)
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		appendPending(x.offsets, pending[offsetFile], s.baseOffset),
		appendPending(x.times, pending[timeFile], s.baseOffset),
		appendPending(x.aborts, pending[txnFile], s.baseOffset))
	if last, ok := x.times.Last(); err == nil && ok && (last.Timestamp > e.largest.Timestamp || last.Offset >= e.nextOffset) {
		err = errors.New("the time index is ahead of the batches")
	}
	if last, ok := x.offsets.Last(); err == nil && ok && (int64(last.Position) >= e.size || last.Offset >= e.nextOffset) {
		err = errors.New("the offset index is ahead of the batches")
	}
	if err != nil {
		x.close()
		return nil, fmt.Errorf("%w: %w", ErrStale, err)
	}
	s.activate(e)
	s.bytesSinceEntry, s.spare = bytesSinceEntry, spare
	return x, nil
}

func appendPending[E index.Entry[E]](x *index.Index[E], data []byte, baseOffset int64) error {
	for _, entry := range index.Decode[E](data, baseOffset) {
		if err := x.Append(entry); err != nil {
			return err
		}
	}
	return nil
}
