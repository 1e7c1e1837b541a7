package segment

import (
	"errors"
	"io"
	"iter"
	"math"
	"sync"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/scan"
)

// headerWindowBytes covers the default index interval, so that a lookup usually takes one read.
const headerWindowBytes = defaultIndexIntervalBytes + 2*batch.HeaderBytes

var headerWindows = sync.Pool{New: func() any { return new([headerWindowBytes]byte) }}

// ReadAt implements io.ReaderAt over the .log file and the batches that wait to be written to it. For this module only.
func (s *Segment) ReadAt(data []byte, position int64) (int, error) {
	fromFile, fromTail := data, 0
	s.mu.RLock()
	if written := s.size - s.tailBytes; s.tailBytes > 0 && position+int64(len(data)) > written && position < s.size {
		fromFile = data[:max(0, written-position)]
		fromTail = copy(data[len(fromFile):], s.tail.Bytes[max(0, position-written):s.tailBytes])
	}
	s.mu.RUnlock()
	if len(fromFile) > 0 {
		if n, err := s.data.ReadAt(fromFile, position); n < len(fromFile) {
			return n, err
		}
	}
	if n := len(fromFile) + fromTail; n < len(data) {
		return n, io.EOF
	}
	return len(data), nil
}

// location is where a batch lies. Past the last batch its size is 0 and its base offset is the largest.
type location struct {
	position, size int64
	baseOffset     int64
	// floor is the least offset that the batch may hold, going by something other than its own header.
	floor int64
}

// find locates the first batch below end whose last offset is at least offset. It reads only headers.
func (s *Segment) find(offset, end int64) (location, error) {
	x, err := s.load()
	if err != nil {
		return location{}, err
	}
	n, entry, err := x.offsets.Search(func(e index.OffsetEntry) bool { return e.Offset <= offset && int64(e.Position) < end })
	if err != nil {
		return location{}, err
	}
	buffer, _ := headerWindows.Get().(*[headerWindowBytes]byte)
	defer headerWindows.Put(buffer)
	var window []byte
	nextOffset := s.baseOffset
	for position := int64(entry.Position); position < end; {
		if len(window) < batch.HeaderBytes && position+int64(len(window)) < end {
			if position < 0 {
				return location{}, s.corrupt(0, "an index entry has a negative position")
			}
			read, err := s.ReadAt(buffer[:min(headerWindowBytes, end-position)], position)
			if err != nil && !errors.Is(err, io.EOF) {
				return location{}, err
			}
			window = buffer[:read]
		}
		size, ok := batch.Peek(window)
		b := batch.Batch(window)
		if !ok || position+int64(size) > end || b.BaseOffset() < nextOffset ||
			n >= 0 && position == int64(entry.Position) && b.BaseOffset() > entry.Offset {
			return location{}, s.corrupt(position, "the expected batch header is not there")
		}
		if b.LastOffset() >= offset {
			if n >= 0 && b.LastOffset() == entry.Offset {
				nextOffset = b.BaseOffset()
			}
			return location{position: position, size: int64(size), baseOffset: b.BaseOffset(), floor: nextOffset}, nil
		}
		nextOffset = b.LastOffset() + 1
		position += int64(size)
		window = window[min(size, len(window)):]
	}
	return location{position: end, baseOffset: math.MaxInt64}, nil
}

func (s *Segment) corrupt(position int64, reason string) error {
	s.MarkSuspect()
	return &CorruptError{Path: s.data.Path(), Position: index.Position(position), Reason: reason}
}

// Range selects the batches for Read.
type Range struct {
	// From is an offset in the first batch wanted. In a gap, the next batch comes first.
	From int64
	// Until is the offset at which the range ends; a batch that holds it is left out. UntilPosition, if
	// it is above zero, is that batch's position, and saves a lookup.
	Until         int64
	UntilPosition index.Position
	// MaxBytes may cut the last batch short. If it is less than the first batch, nothing is read, unless
	// AtLeastOneBatch is set.
	MaxBytes        int64
	AtLeastOneBatch bool
}

// Read returns the batches in a range, and whether MaxBytes or damage kept any of them out.
func (s *Segment) Read(r Range) (slice Slice, more bool, err error) {
	if _, err := s.load(); err != nil {
		return Slice{}, false, err
	}
	if !s.Suspect() {
		if slice, more, err = s.readTrusting(r); !errors.Is(err, index.ErrCorrupt) && (err == nil || !s.Suspect()) {
			return slice, more, err
		}
		s.MarkSuspect()
	}
	return s.readChecking(r)
}

func (s *Segment) readTrusting(r Range) (Slice, bool, error) {
	e := s.currentExtent()
	end := e.size
	if r.UntilPosition > 0 {
		end = min(end, int64(r.UntilPosition))
	} else if r.Until < e.nextOffset {
		until, err := s.find(r.Until, end)
		if err != nil {
			return Slice{}, false, err
		}
		end = until.position
	}
	first, err := s.find(r.From, end)
	if err != nil || first.size == 0 {
		return Slice{}, false, err
	}
	length := min(end-first.position, r.MaxBytes)
	if length < first.size {
		if !r.AtLeastOneBatch {
			return Slice{}, true, nil
		}
		length = first.size
	}
	if err := s.data.Hold(); err != nil {
		return Slice{}, false, err
	}
	return Slice{segment: s, position: first.position, length: length}, first.position+length < end, nil
}

// readChecking copies out good batches only.
func (s *Segment) readChecking(r Range) (Slice, bool, error) {
	var good []byte
	for piece, err := range s.Pieces(r.From, math.MaxInt64) {
		if err != nil {
			return Slice{}, false, err
		}
		b := batch.Batch(piece.Batch)
		if b == nil {
			continue
		}
		if b.LastOffset() >= r.Until {
			break
		}
		if int64(len(good)+len(b)) > r.MaxBytes && (len(good) > 0 || !r.AtLeastOneBatch) {
			return Slice{copied: good}, true, nil
		}
		good = append(good, b...)
	}
	return Slice{copied: good}, false, nil
}

// Piece is a stretch of a .log file: one good batch, or damage up to the next good batch.
type Piece struct {
	Position index.Position
	Length   int64
	// Batch is nil for damage. It is valid until the next piece.
	Batch []byte
	// Reason says what is wrong with the first bytes of damage.
	Reason string
}

// Pieces walks the segment from the batch that holds offset from (or the first after it), checking each
// batch and going on past damage. A batch that reaches limitOffset counts as damage. From the base
// offset or below, it walks the whole file without the indexes.
func (s *Segment) Pieces(from, limitOffset int64) iter.Seq2[Piece, error] {
	return func(yield func(Piece, error) bool) {
		scanner, err := s.scannerAt(from)
		if err != nil {
			yield(Piece{}, err)
			return
		}
		defer scanner.Close()
		scanner.LimitOffset = limitOffset
		for {
			piece := Piece{Position: index.Position(scanner.Position)}
			b, err := scanner.Next()
			if err != nil {
				if errors.Is(err, io.EOF) {
					return
				}
				if damage, ok := errors.AsType[*scan.DamageError](err); ok {
					s.MarkSuspect()
					piece.Reason, err = damage.Reason, scanner.Skip()
				}
			} else if b.LastOffset() < from {
				continue
			}
			piece.Batch, piece.Length = b, scanner.Position-int64(piece.Position)
			if !yield(piece, err) || err != nil {
				return
			}
		}
	}
}

// scannerAt returns a scanner that starts at or before the batch that holds offset.
func (s *Segment) scannerAt(offset int64) (*scan.Scanner, error) {
	size, err := s.Size()
	if err != nil {
		return nil, err
	}
	var start location
	if offset > s.baseOffset {
		start, err = s.find(offset, size)
		if _, damaged := errors.AsType[*CorruptError](err); err != nil && !damaged && !errors.Is(err, index.ErrCorrupt) {
			return nil, err
		}
	}
	return scan.New(s, start.position, size, max(s.baseOffset, start.floor)), nil
}

// Batches yields every batch, checked. Each is valid until the next. It ends with a *CorruptError at damage.
func (s *Segment) Batches() iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for piece, err := range s.Pieces(s.baseOffset, math.MaxInt64) {
			if err == nil && piece.Batch == nil {
				err = s.corrupt(int64(piece.Position), piece.Reason)
			}
			if !yield(piece.Batch, err) || err != nil {
				return
			}
		}
	}
}

// FirstTimestamp returns the largest timestamp of the first batch, or -1. For this module only.
func (s *Segment) FirstTimestamp() (int64, error) {
	if timestamp := s.firstTimestamp.Load(); timestamp != unknown {
		return timestamp, nil
	}
	if size, err := s.Size(); err != nil || size == 0 {
		return noTimestamp, err
	}
	header := make([]byte, batch.HeaderBytes)
	n, err := s.ReadAt(header, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return noTimestamp, err
	}
	timestamp := int64(noTimestamp)
	if _, ok := batch.Peek(header[:n]); ok {
		timestamp = batch.Batch(header).MaxTimestamp()
	} else {
		s.MarkSuspect()
	}
	s.firstTimestamp.Store(timestamp)
	return timestamp, nil
}

// OffsetBefore returns an offset from which a scan finds the first record at or after timestamp.
func (s *Segment) OffsetBefore(timestamp int64) (int64, error) {
	return s.searchTimes(func(e index.TimeEntry) bool { return e.Timestamp <= timestamp })
}

// LargestBefore returns the offset of the last time entry below limit, or else the base offset. No
// batch before the one that holds it has a timestamp as large as that batch's. For this module only.
func (s *Segment) LargestBefore(limit int64) (int64, error) {
	return s.searchTimes(func(e index.TimeEntry) bool { return e.Offset < limit })
}

func (s *Segment) searchTimes(before func(index.TimeEntry) bool) (int64, error) {
	x, err := s.load()
	if err != nil {
		return 0, err
	}
	n, entry, err := x.times.Search(before)
	if errors.Is(err, index.ErrCorrupt) {
		s.MarkSuspect()
		return s.baseOffset, nil
	}
	if err != nil || n < 0 {
		return s.baseOffset, err
	}
	return entry.Offset, nil
}
