package browse

import (
	"bytes"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/extension"
)

const (
	// A key, a value, and all headers together are each cut to listedBytes, or in a single record to singleBytes.
	listedBytes = 8 << 10
	singleBytes = 1 << 20
	maxHeaders  = 100
	// foldBytes is how much a filter lowers the case of at a time.
	foldBytes = 32 << 10
)

// excerpt copies what it keeps.
func (s *scan) excerpt(b batch.Batch, r batch.Record, outcome extension.Outcome) extension.BrowsedRecord {
	room := listedBytes
	if s.request.Single {
		room = singleBytes
	}
	record := extension.BrowsedRecord{
		Partition: s.rest.Partition, Offset: r.Offset, Timestamp: r.Timestamp, Key: cut(r.Key, room), Value: cut(r.Value, room),
		Compression: b.Codec().String(), Transaction: outcome,
	}
	for key, value := range r.Headers() {
		if record.HeaderCount++; record.HeaderCount <= maxHeaders && room > 0 {
			record.Headers = append(record.Headers, extension.BrowsedHeader{Key: cut(key, room), Value: cut(value, max(room-len(key), 0))})
			room -= len(key) + len(value)
		}
	}
	return record
}

func cut(data []byte, maxBytes int) *extension.Excerpt {
	if data == nil {
		return nil
	}
	return &extension.Excerpt{Data: bytes.Clone(data[:min(len(data), maxBytes)]), Size: len(data)}
}

// filter looks for some bytes, in any case of their ASCII letters.
type filter struct{ wanted, scratch []byte }

func newFilter(wanted []byte) *filter { return &filter{wanted: appendLower(nil, wanted)} }

func (f *filter) passes(r batch.Record) bool {
	if len(f.wanted) == 0 || f.isIn(r.Key) || f.isIn(r.Value) {
		return true
	}
	for key, value := range r.Headers() {
		if f.isIn(key) || f.isIn(value) {
			return true
		}
	}
	return false
}

func (f *filter) isIn(data []byte) bool {
	for ; len(data) >= len(f.wanted); data = data[min(len(data), foldBytes):] {
		f.scratch = appendLower(f.scratch[:0], data[:min(len(data), foldBytes+len(f.wanted))])
		if bytes.Contains(f.scratch, f.wanted) {
			return true
		}
	}
	return false
}

// appendLower leaves all other bytes as they are, which bytes.ToLower does not for those that are no UTF-8.
func appendLower(dst, data []byte) []byte {
	for _, c := range data {
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		dst = append(dst, c)
	}
	return dst
}
