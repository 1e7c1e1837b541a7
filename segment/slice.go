package segment

import (
	"errors"
	"io"
	"math"
	"slices"

	"github.com/cordwood/cordwood/index"
)

// Slice is a run of batches that has been located but not yet read. It stays readable until Release,
// even if its segment is deleted meanwhile. The zero Slice is empty.
type Slice struct {
	segment          *Segment
	position, length int64
	copied           []byte // Used when segment is nil.
}

// Slice returns a range of the segment's bytes, which the caller knows to be there. It looks at none of them.
// For this module only.
func (s *Segment) Slice(position, length int64) (Slice, error) {
	if err := s.data.Hold(); err != nil {
		return Slice{}, err
	}
	return Slice{segment: s, position: position, length: length}, nil
}

// StartRead begins bringing a range of the segment's bytes into the page cache. For this module only.
func (s *Segment) StartRead(position, length int64) { s.data.StartRead(position, length) }

// Stamp is a random number that tells this Segment from any other, such as one that replaces it. For this module only.
func (s *Segment) Stamp() uint64 { return s.stamp }

// Len returns the number of bytes.
func (s Slice) Len() int { return int(s.length) + len(s.copied) }

// AppendTo appends the bytes to dst.
func (s Slice) AppendTo(dst []byte) ([]byte, error) {
	if s.segment == nil {
		return append(dst, s.copied...), nil
	}
	grown := slices.Grow(dst, s.Len())[:len(dst)+s.Len()]
	_, err := s.segment.ReadAt(grown[len(dst):], s.position)
	if errors.Is(err, io.EOF) {
		err = s.segment.corrupt(s.position, "the file is shorter than it was")
	}
	if err != nil {
		return dst, err
	}
	return grown, nil
}

// WriteTo writes the bytes to w, by sendfile if w is a socket.
func (s Slice) WriteTo(w io.Writer) (int64, error) {
	var sent int64
	if s.segment != nil {
		s.segment.mu.RLock()
		inFile := min(s.length, s.segment.size-s.segment.tailBytes-s.position)
		s.segment.mu.RUnlock()
		if inFile > 0 {
			var err error
			if sent, err = s.segment.data.SendTo(w, s.position, inFile); err != nil || sent == s.length {
				return sent, err
			}
			s.position, s.length = s.position+sent, s.length-sent
		}
	}
	rest, err := s.AppendTo(nil)
	if err != nil {
		return sent, err
	}
	n, err := w.Write(rest)
	return sent + int64(n), err
}

// InMemory releases the slice and returns a copy of it in memory, which a truncation cannot change.
// For this module only.
func (s Slice) InMemory() (Slice, error) {
	defer s.Release()
	copied, err := s.AppendTo(nil)
	return Slice{copied: copied}, err
}

// OffsetBound returns an offset above all those in the slice, as low as the index can tell. For this module only.
func (s Slice) OffsetBound() (int64, error) {
	if s.segment == nil {
		return math.MaxInt64, nil
	}
	offsets := s.segment.indexes.Load().offsets
	n, _, err := offsets.Search(func(e index.OffsetEntry) bool { return int64(e.Position) < s.position+s.length })
	if err != nil {
		return 0, err
	}
	for entry, err := range offsets.From(n + 1) {
		return entry.Offset, err
	}
	return s.segment.currentExtent().nextOffset, nil
}

// Release ends the slice's hold on its file. Call it once.
func (s Slice) Release() {
	if s.segment != nil {
		s.segment.data.Release()
	}
}
