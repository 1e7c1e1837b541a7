package index

import (
	"encoding/binary"
	"math"
	"slices"
)

// Position is a byte position in a segment's .log file.
type Position int64

// MaxRelativeOffset is the furthest that an offset may lie from its segment's base offset.
const MaxRelativeOffset = math.MaxInt32

// Entry is one of the three kinds of index entry.
type Entry[E any] interface {
	OffsetEntry | TimeEntry | AbortedTxn

	size() int
	offset() int64
	appendTo(dst []byte, baseOffset int64) []byte
	decode(src []byte, baseOffset int64) E
	// valid reports whether the entry can be stored in the index of a segment at baseOffset.
	valid(baseOffset int64) bool
	follows(previous E) bool
}

// Encode appends entries to dst in their file's format.
func Encode[E Entry[E]](dst []byte, entries []E, baseOffset int64) []byte {
	var entry E
	dst = slices.Grow(dst, len(entries)*entry.size())
	for _, entry = range entries {
		dst = entry.appendTo(dst, baseOffset)
	}
	return dst
}

// Decode is the inverse of Encode. It ignores a partial entry at the end, and checks nothing.
func Decode[E Entry[E]](data []byte, baseOffset int64) []E {
	var entry E
	entries := make([]E, len(data)/entry.size())
	for i := range entries {
		entries[i] = entry.decode(data[i*entry.size():], baseOffset)
	}
	return entries
}

func fitsSegment(offset, baseOffset int64) bool {
	return offset >= baseOffset && offset-baseOffset <= MaxRelativeOffset
}

func int32At(src []byte, at int) int64 { return int64(int32(binary.BigEndian.Uint32(src[at:]))) }
func int64At(src []byte, at int) int64 { return int64(binary.BigEndian.Uint64(src[at:])) }

// OffsetEntry is an entry of a .index file. It says that Position is the start of a batch, and a safe
// place to begin scanning for Offset or any later offset.
type OffsetEntry struct {
	Offset   int64
	Position Position
}

func (OffsetEntry) size() int       { return 8 }
func (e OffsetEntry) offset() int64 { return e.Offset }

func (e OffsetEntry) appendTo(dst []byte, baseOffset int64) []byte {
	dst = binary.BigEndian.AppendUint32(dst, uint32(e.Offset-baseOffset))
	return binary.BigEndian.AppendUint32(dst, uint32(e.Position))
}

func (OffsetEntry) decode(src []byte, baseOffset int64) OffsetEntry {
	return OffsetEntry{Offset: baseOffset + int32At(src, 0), Position: Position(int32At(src, 4))}
}

func (e OffsetEntry) valid(baseOffset int64) bool {
	return fitsSegment(e.Offset, baseOffset) && e.Position >= 0 && e.Position <= math.MaxInt32
}

func (e OffsetEntry) follows(previous OffsetEntry) bool {
	return e.Offset > previous.Offset && e.Position > previous.Position
}

// TimeEntry is an entry of a .timeindex file. It says that Timestamp is the largest in the segment up
// to the batch that holds Offset, and that this batch was the first to reach it.
type TimeEntry struct {
	Timestamp int64
	Offset    int64
}

func (TimeEntry) size() int       { return 12 }
func (e TimeEntry) offset() int64 { return e.Offset }

func (e TimeEntry) appendTo(dst []byte, baseOffset int64) []byte {
	dst = binary.BigEndian.AppendUint64(dst, uint64(e.Timestamp))
	return binary.BigEndian.AppendUint32(dst, uint32(e.Offset-baseOffset))
}

func (TimeEntry) decode(src []byte, baseOffset int64) TimeEntry {
	return TimeEntry{Timestamp: int64At(src, 0), Offset: baseOffset + int32At(src, 8)}
}

func (e TimeEntry) valid(baseOffset int64) bool {
	return fitsSegment(e.Offset, baseOffset) && e.Timestamp >= 0
}

func (e TimeEntry) follows(previous TimeEntry) bool {
	return e.Timestamp > previous.Timestamp && e.Offset >= previous.Offset
}

// AbortedTxn is an entry of a .txnindex file, which belongs to the segment that holds the marker.
type AbortedTxn struct {
	ProducerID  int64
	FirstOffset int64
	// LastOffset is the offset of the abort marker.
	LastOffset int64
	// LastStableOffset is the last stable offset once this transaction has ended.
	LastStableOffset int64
}

func (AbortedTxn) size() int       { return 34 }
func (e AbortedTxn) offset() int64 { return e.LastOffset }

func (e AbortedTxn) appendTo(dst []byte, _ int64) []byte {
	dst = binary.BigEndian.AppendUint16(dst, 0)
	for _, field := range [...]int64{e.ProducerID, e.FirstOffset, e.LastOffset, e.LastStableOffset} {
		dst = binary.BigEndian.AppendUint64(dst, uint64(field))
	}
	return dst
}

func (AbortedTxn) decode(src []byte, _ int64) AbortedTxn {
	if version := binary.BigEndian.Uint16(src); version != 0 {
		return AbortedTxn{ProducerID: -1, FirstOffset: -1, LastOffset: -1, LastStableOffset: -1}
	}
	return AbortedTxn{int64At(src, 2), int64At(src, 10), int64At(src, 18), int64At(src, 26)}
}

func (e AbortedTxn) valid(baseOffset int64) bool {
	return e.ProducerID >= 0 && e.FirstOffset >= 0 && e.FirstOffset <= e.LastOffset && e.LastOffset >= baseOffset
}

func (e AbortedTxn) follows(previous AbortedTxn) bool { return e.LastOffset > previous.LastOffset }
