package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
)

// pendingBytes is how much a Builder gathers before it calls the encoder.
const pendingBytes = 64 << 10

// pendingBuffer has room for the record that takes a Builder past pendingBytes, unless that is a large one.
type pendingBuffer [2 * pendingBytes]byte

var pendingBuffers = sync.Pool{New: func() any { return new(pendingBuffer) }}

// Fields are the parts of a header that do not follow from the records. Start from Plain.
type Fields struct {
	BaseOffset    int64
	LeaderEpoch   int32
	ProducerID    int64
	ProducerEpoch int16
	BaseSequence  int32
	Transactional bool
	Codec         Codec
	Levels        Levels
}

// Plain returns the fields of an uncompressed batch with no producer id and no leader epoch.
func Plain() Fields {
	return Fields{LeaderEpoch: absent, ProducerID: absent, ProducerEpoch: absent, BaseSequence: absent}
}

// fields returns the Fields that would build b's header again, at default levels.
func (b Batch) fields() Fields {
	return Fields{
		BaseOffset:    b.BaseOffset(),
		LeaderEpoch:   b.LeaderEpoch(),
		ProducerID:    b.ProducerID(),
		ProducerEpoch: b.ProducerEpoch(),
		BaseSequence:  b.BaseSequence(),
		Transactional: b.IsTransactional(),
		Codec:         b.Codec(),
	}
}

// header returns an unsealed batch with these fields, no records and no timestamps.
func (f Fields) header() Batch {
	b := make(Batch, HeaderBytes)
	b[magicAt] = CurrentMagic
	b.SetBaseOffset(f.BaseOffset)
	b.SetLeaderEpoch(f.LeaderEpoch)
	b.setAttributes(uint16(f.Codec))
	if f.Transactional {
		b.setAttributes(b.attributes() | transactionalBit)
	}
	b.putInt64(baseTimestampAt, absent)
	b.putInt64(maxTimestampAt, absent)
	b.putInt64(producerIDAt, f.ProducerID)
	binary.BigEndian.PutUint16(b[producerEpochAt:], uint16(f.ProducerEpoch))
	b.putInt32(baseSequenceAt, f.BaseSequence)
	return b
}

// Empty returns a batch without records or producer that covers the given offsets, which must be
// less than 2^31 apart.
func Empty(firstOffset, lastOffset int64, leaderEpoch int32) Batch {
	f := Plain()
	f.BaseOffset, f.LeaderEpoch = firstOffset, leaderEpoch
	b := f.header()
	b.putInt32(lastOffsetDeltaAt, int32(lastOffset-firstOffset))
	b.seal()
	return b
}

// Builder makes one batch, compressing as records are added. It may be dropped unfinished.
type Builder struct {
	header   Batch
	encoding encoding
	encoder  encoder // nil until there is something to compress
	output   bytes.Buffer
	pending  []byte // records that are not in output yet
	pooled   *pendingBuffer
	headers  []byte // scratch space for one record's headers
	err      error
}

// NewBuilder starts a batch.
func NewBuilder(f Fields) *Builder {
	b := &Builder{header: f.header(), encoding: encodingOf(f.Codec, f.Levels)}
	b.pooled = pendingBuffers.Get().(*pendingBuffer)
	b.pending = b.pooled[:0]
	b.output.Write(b.header) // Build overwrites it.
	return b
}

// Add copies a record into the batch, at the next offset. A nil key or value is null. Any error is
// left for Build to report.
func (b *Builder) Add(timestamp int64, key, value []byte, headers ...Header) {
	b.headers = binary.AppendVarint(b.headers[:0], int64(len(headers)))
	for _, h := range headers {
		b.headers = append(binary.AppendVarint(b.headers, int64(len(h.Key))), h.Key...)
		b.headers = appendNullableBytes(b.headers, h.Value)
	}
	offset := b.header.BaseOffset() + int64(b.header.Count())
	b.add(Record{Offset: offset, Timestamp: timestamp, Key: key, Value: value, headers: b.headers})
}

// add copies r into the batch at r's own offset.
func (b *Builder) add(r Record) {
	h := b.header
	if _, hasHorizon := h.DeleteHorizon(); h.Count() == 0 && !hasHorizon {
		h.putInt64(baseTimestampAt, r.Timestamp)
	}
	timestampDelta, offsetDelta := r.Timestamp-h.int64At(baseTimestampAt), r.Offset-h.BaseOffset()
	if offsetDelta != int64(int32(offsetDelta)) {
		b.err = fmt.Errorf("offset %d is too far from the base offset %d", r.Offset, h.BaseOffset())
	}
	h.putInt64(maxTimestampAt, max(h.MaxTimestamp(), r.Timestamp))
	h.putInt32(lastOffsetDeltaAt, int32(offsetDelta))
	h.putInt32(countAt, h.Count()+1)

	if r.headers == nil {
		r.headers = []byte{0}
	}
	length := 1 + varintBytes(timestampDelta) + varintBytes(offsetDelta) +
		nullableBytesSize(r.Key) + nullableBytesSize(r.Value) + len(r.headers)
	b.pending = append(binary.AppendVarint(b.pending, int64(length)), 0)
	b.pending = binary.AppendVarint(binary.AppendVarint(b.pending, timestampDelta), offsetDelta)
	b.pending = appendNullableBytes(appendNullableBytes(b.pending, r.Key), r.Value)
	if b.pending = append(b.pending, r.headers...); len(b.pending) >= pendingBytes {
		b.flush()
	}
}

func (b *Builder) flush() {
	pending := b.pending
	b.pending = b.pending[:0]
	if b.err != nil {
		return
	}
	if b.encoding.codec == None {
		b.output.Write(pending)
		return
	}
	if b.encoder == nil {
		if b.encoder, b.err = b.encoding.acquire(&b.output); b.err != nil {
			return
		}
	}
	_, b.err = b.encoder.Write(pending)
}

// Build returns the batch, which must have a record. The Builder cannot be used afterwards.
func (b *Builder) Build() (Batch, error) {
	if b.header.Count() == 0 {
		return nil, errors.New("a batch needs at least one record")
	}
	b.flush()
	pendingBuffers.Put(b.pooled)
	b.pooled, b.pending = nil, nil
	if b.err == nil && b.encoder != nil {
		b.err = b.encoder.Close()
		b.encoding.release(b.encoder)
		b.encoder = nil
	}
	if b.err != nil {
		return nil, fmt.Errorf("building a batch with codec %s: %w", b.encoding.codec, b.err)
	}
	if b.output.Len() > math.MaxInt32 {
		return nil, fmt.Errorf("%w: a batch cannot have %d bytes", kerr.MessageTooLarge, b.output.Len())
	}
	built := Batch(b.output.Bytes())
	copy(built, b.header)
	built.seal()
	return built, nil
}

func varintBytes(v int64) int {
	var buffer [binary.MaxVarintLen64]byte
	return binary.PutVarint(buffer[:], v)
}

// nullableBytesSize needs no case for null: the lengths -1 and 0 both take one byte.
func nullableBytesSize(data []byte) int { return varintBytes(int64(len(data))) + len(data) }
