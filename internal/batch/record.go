package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"

	"github.com/twmb/franz-go/pkg/kerr"
)

var (
	errMalformedRecord = errors.New("a record's fields do not add up to its length")
	errTooFewRecords   = errors.New("the batch ends before the last record that its header counts")
	errTrailingBytes   = errors.New("bytes follow the last record that the batch's header counts")
)

// Record is one record of a batch. A nil Key or Value is null, which differs from empty.
type Record struct {
	Offset    int64
	Timestamp int64
	Key       []byte
	Value     []byte

	// headers is the encoded count and list. It is nil for a record of magic 0 or 1.
	headers []byte
}

// Header is a record header. A nil Value is null.
type Header struct {
	Key   string
	Value []byte
}

// HeaderList decodes the record's headers. Their values are valid for as long as the record is.
func (r Record) HeaderList() []Header {
	count, at := varint(r.headers, 0, varintBits)
	if count <= 0 {
		return nil
	}
	list := make([]Header, count)
	for i := range list {
		var key []byte
		key, at = nullableBytes(r.headers, at)
		list[i].Key = string(key)
		list[i].Value, at = nullableBytes(r.headers, at)
	}
	return list
}

// Records iterates over the records of the whole batch, without checking its CRC. A record's slices
// are valid until the next record. An error, which wraps kerr.CorruptMessage, ends the iteration.
func (b Batch) Records() iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if err := b.visitRecords(nil, func(r Record) bool { return yield(r, nil) }); err != nil {
			yield(Record{}, fmt.Errorf("%w: batch at offset %d: %w", kerr.CorruptMessage, b.BaseOffset(), err))
		}
	}
}

// visitRecords calls visit until it returns false. lent is as for openPayload.
func (b Batch) visitRecords(lent *stream, visit func(Record) bool) error {
	switch {
	case len(b) < b.Size():
		return errTooFewRecords
	case b.isLegacy():
		return b.visitLegacyRecords(visit)
	case b.Count() == 0:
		return nil
	}
	p, err := openPayload(b.Codec(), b[HeaderBytes:b.Size()], lent)
	if err != nil {
		return err
	}
	defer p.close()

	baseOffset, baseTimestamp, appendTime := b.BaseOffset(), b.int64At(baseTimestampAt), b.LogAppendTime()
	for range b.Count() {
		length, err := p.recordLength()
		if err != nil {
			return err
		}
		body, err := p.take(length)
		if err != nil {
			return err
		}
		var r Record
		if !r.parse(body) {
			return errMalformedRecord
		}
		r.Offset += baseOffset
		r.Timestamp += baseTimestamp
		if appendTime {
			r.Timestamp = b.MaxTimestamp()
		}
		if !visit(r) {
			return nil
		}
	}
	return p.expectEnd()
}

// parse decodes what follows a record's length, and reports whether the fields fill body exactly.
// It leaves Offset and Timestamp as deltas from the batch's base values.
func (r *Record) parse(body []byte) bool {
	at := 1 // The attributes byte has no meaning yet.
	r.Timestamp, at = varint(body, at, varlongBits)
	r.Offset, at = varint(body, at, varintBits)
	r.Key, at = nullableBytes(body, at)
	r.Value, at = nullableBytes(body, at)
	if at < 0 {
		return false
	}
	r.headers = body[at:]
	count, at := varint(body, at, varintBits)
	for ; count > 0 && at >= 0; count-- {
		var key []byte
		if key, at = nullableBytes(body, at); key == nil {
			return false
		}
		_, at = nullableBytes(body, at)
	}
	return count == 0 && at == len(body)
}

// The payload bits in the longest encodings that Kafka's readers accept.
const (
	varintBits  = 7 * binary.MaxVarintLen32
	varlongBits = 7 * binary.MaxVarintLen64
)

// varint decodes the zigzag integer at data[at] and returns the position after it, or -1. Given -1
// it returns -1, so a run of fields needs one check at its end. Unlike binary.Varint it is inlined.
func varint(data []byte, at int, maxBits uint) (int64, int) {
	var zigzag uint64
	for shift := uint(0); uint(at) < uint(len(data)) && shift < maxBits; shift += 7 {
		c := data[at]
		at++
		zigzag |= uint64(c&0x7f) << (shift & 63)
		if c < 0x80 {
			return int64(zigzag>>1) ^ -int64(zigzag&1), at
		}
	}
	return 0, -1
}

// nullableBytes decodes a length and that many bytes. It treats positions as varint does.
func nullableBytes(data []byte, at int) ([]byte, int) {
	length, at := varint(data, at, varintBits)
	switch {
	case at < 0 || length < -1 || length > int64(len(data)-at):
		return nil, -1
	case length == -1:
		return nil, at
	}
	end := at + int(length)
	return data[at:end:end], end
}

func appendNullableBytes(dst, data []byte) []byte {
	if data == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(data))), data...)
}
