// Package scan walks the batches of a .log file, checks them, and finds its way past damage.
package scan

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"sync"

	"github.com/cordwood/cordwood/internal/batch"
)

const (
	windowBytes = 256 << 10
	magicAt     = 16
)

var (
	windows    = sync.Pool{New: func() any { return new([windowBytes]byte) }}
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// DamageError says why the bytes at a position are not the next batch.
type DamageError struct {
	Position int64
	Reason   string
}

func (d *DamageError) Error() string { return fmt.Sprintf("at position %d: %s", d.Position, d.Reason) }

// Scanner reads batches in order. A batch counts only if it is whole, its checksum is right, and its
// offsets fit those around it; the checksum does not cover the base offset.
type Scanner struct {
	// Position is where the next batch should start.
	Position int64
	// NextOffset is the least offset that the next batch may hold.
	NextOffset int64
	// LimitOffset is above every offset that the next batch may hold.
	LimitOffset int64

	file      io.ReaderAt
	end       int64
	lastMagic int8

	pooled   *[windowBytes]byte
	window   []byte
	windowAt int64
}

// New returns a scanner of file from position to end. Close it.
func New(file io.ReaderAt, position, end, nextOffset int64) *Scanner {
	return &Scanner{Position: position, NextOffset: nextOffset, LimitOffset: math.MaxInt64, file: file, end: end, lastMagic: 2}
}

// Close frees the scanner's buffer, and with it the last batch returned.
func (s *Scanner) Close() {
	if s.pooled != nil {
		windows.Put(s.pooled)
	}
	s.pooled, s.window = nil, nil
}

// Next returns the next batch, which is valid until the next call. It returns io.EOF at the end, and a
// *DamageError, without moving, at bytes that are not the next batch. Any other error is the file's.
func (s *Scanner) Next() (batch.Batch, error) {
	if s.Position >= s.end {
		return nil, io.EOF
	}
	found, reason, err := s.batchAt(s.Position)
	if err != nil {
		return nil, err
	}
	if found == nil {
		return nil, &DamageError{Position: s.Position, Reason: reason}
	}
	s.Position += int64(len(found))
	s.NextOffset, s.lastMagic = found.LastOffset()+1, found.Magic()
	return found, nil
}

// Skip moves from damage to the next good batch, or to the end if there is none.
func (s *Scanner) Skip() error {
	// Most damage leaves the length field alone, and then the next batch is where that says.
	damaged, ok, err := s.headerAt(s.Position)
	if err != nil {
		return err
	}
	stated := s.Position + damaged.size
	if ok && stated < s.end {
		if next, ok, err := s.headerAt(stated); err != nil {
			return err
		} else if ok && next.base == s.NextOffset+damaged.last-damaged.base+1 {
			s.Position = stated
			return s.skipIfDamaged()
		}
	}
	return s.search(s.Position+1, stated)
}

func (s *Scanner) skipIfDamaged() error {
	found, _, err := s.batchAt(s.Position)
	if err != nil || found != nil {
		return err
	}
	return s.search(s.Position+1, -1)
}

// search tries every position from first on. A record's value may itself hold a batch, so a candidate
// counts only if it is where the damaged batch said, or is followed by another header or by nothing.
func (s *Scanner) search(first, stated int64) error {
	for position := first; position+magicAt < s.end; position++ {
		data, err := s.peek(position+magicAt, 1)
		if err != nil {
			return err
		}
		if s.lastMagic == 2 {
			ahead := bytes.IndexByte(data, 2)
			if ahead < 0 {
				position += int64(len(data)) - 1
				continue
			}
			position += int64(ahead)
		}
		candidate, ok, err := s.headerAt(position)
		if err != nil {
			return err
		}
		if !ok || s.misplaced(candidate, position) != "" {
			continue
		}
		if position != stated {
			if ok, err = s.boundaryAt(position + candidate.size); err != nil {
				return err
			} else if !ok {
				continue
			}
		}
		if found, _, err := s.batchAt(position); err != nil || found != nil {
			s.Position = position
			return err
		}
	}
	s.Position = s.end
	return nil
}

// boundaryAt reports whether a batch could end at position: at the end, at a header, or at padding.
func (s *Scanner) boundaryAt(position int64) (bool, error) {
	var buffer [batch.HeaderBytes]byte
	data := buffer[:min(batch.HeaderBytes, s.end-position)]
	if err := s.read(data, position); err != nil {
		return false, err
	}
	_, ok := batch.Peek(data)
	return ok || len(bytes.Trim(data, "\x00")) == 0, nil
}

type header struct {
	size, base, last int64
	magic            int8
}

func (s *Scanner) headerAt(position int64) (header, bool, error) {
	data, err := s.peek(position, min(batch.HeaderBytes, s.end-position))
	if err != nil {
		return header{}, false, err
	}
	size, ok := batch.Peek(data)
	if !ok {
		return header{}, false, nil
	}
	b := batch.Batch(data)
	return header{size: int64(size), base: b.BaseOffset(), last: b.LastOffset(), magic: b.Magic()}, true, nil
}

func (s *Scanner) misplaced(h header, position int64) string {
	switch {
	case position+h.size > s.end:
		return "the batch runs past the end of the file"
	case h.base < s.NextOffset:
		return "the batch's offsets are not above those before it"
	case h.last >= s.LimitOffset || h.last < h.base:
		return "the batch's offsets are beyond the end of the segment"
	}
	return ""
}

// batchAt returns the batch at position, or the reason why there is none.
func (s *Scanner) batchAt(position int64) (batch.Batch, string, error) {
	h, ok, err := s.headerAt(position)
	if err != nil || !ok {
		return nil, "there is no batch header", err
	}
	if reason := s.misplaced(h, position); reason != "" {
		return nil, reason, nil
	}
	if h.base > s.NextOffset && position+h.size < s.end {
		// Compaction leaves gaps, but so does a base offset with a flipped bit. The next batch tells which.
		next, ok, err := s.headerAt(position + h.size)
		if err != nil || ok && next.base > s.NextOffset && next.base <= h.last {
			return nil, "the batch's offsets are not below those after it", err
		}
	}
	const badChecksum = "the batch's checksum is wrong"
	if h.size > windowBytes {
		// A length field is not believed with an allocation until the checksum has confirmed it.
		if ok, err := s.checksumInPieces(h, position); err != nil || !ok {
			return nil, badChecksum, err
		}
	}
	data, err := s.peek(position, h.size)
	if err != nil {
		return nil, "", err
	}
	if found := batch.Batch(data[:h.size:h.size]); found.ChecksumOK() {
		return found, "", nil
	}
	return nil, badChecksum, nil
}

func (s *Scanner) checksumInPieces(h header, position int64) (bool, error) {
	checksumAt, table := int64(17), castagnoli
	if h.magic < 2 {
		checksumAt, table = 12, crc32.IEEETable
	}
	data, err := s.peek(position+checksumAt, 4)
	if err != nil {
		return false, err
	}
	want, sum := binary.BigEndian.Uint32(data), uint32(0)
	for at, end := position+checksumAt+4, position+h.size; at < end; at += int64(len(data)) {
		if data, err = s.peek(at, 1); err != nil {
			return false, err
		}
		data = data[:min(int64(len(data)), end-at)]
		sum = crc32.Update(sum, table, data)
	}
	return sum == want, nil
}

// peek returns the buffered bytes from position on, at least count of them.
func (s *Scanner) peek(position, count int64) ([]byte, error) {
	if position >= s.windowAt && position+count <= s.windowAt+int64(len(s.window)) {
		return s.window[position-s.windowAt:], nil
	}
	if s.pooled == nil {
		s.pooled, _ = windows.Get().(*[windowBytes]byte)
		s.window = s.pooled[:0]
	}
	size := min(max(count, windowBytes), s.end-position)
	if size > int64(cap(s.window)) {
		s.window = make([]byte, size)
	}
	s.window, s.windowAt = s.window[:size], position
	if err := s.read(s.window, position); err != nil {
		s.window = s.window[:0]
		return nil, err
	}
	return s.window, nil
}

// read fills data. Bytes that a shrunken file no longer has read as zeros, which is damage.
func (s *Scanner) read(data []byte, position int64) error {
	n, err := s.file.ReadAt(data, position)
	if errors.Is(err, io.EOF) {
		clear(data[n:])
		return nil
	}
	return err
}
