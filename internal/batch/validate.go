package batch

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Rules is what a topic demands of a client's batch. Limits are taken as given: zero is not "none".
type Rules struct {
	// MaxBatchBytes bounds the batch as sent, and again if it is rebuilt.
	MaxBatchBytes int64
	// MaxRecordBytes bounds each record of a compressed batch after decompression.
	MaxRecordBytes int64
	RequireKeys    bool

	// With LogAppendTime the batch is stamped with NowMs. Without it, a record's own timestamp may
	// lie at most BeforeMaxMs before NowMs and AfterMaxMs after it.
	LogAppendTime bool
	NowMs         int64
	BeforeMaxMs   int64
	AfterMaxMs    int64

	// Recompress has the batch stored with Codec, whichever the client chose.
	Recompress bool
	Codec      Codec
	Levels     Levels
}

// maxRebuiltRecordBytes bounds a record of a batch that is encoded again, which holds it whole and twice,
// unless MaxBatchBytes is larger.
const maxRebuiltRecordBytes = 16 << 20

// Validate checks that data is exactly one batch that a client may append, and returns the batch to
// store. That is data itself, with the max timestamp and its type corrected in place, unless the
// codec must change or the records are not numbered 0, 1, 2...: then it is a new batch.
//
// An error wraps the *kerr.Error that Kafka answers with. If it is about particular records, it is a
// *RecordsError.
func Validate(data []byte, r Rules) (Batch, error) {
	b := Batch(data)
	if err := checkFraming(b); err != nil {
		return nil, err
	}
	if err := checkHeader(b, r.MaxBatchBytes); err != nil {
		return nil, err
	}
	codec := b.Codec()
	if r.Recompress {
		codec = r.Codec
	}
	if b.Codec() == None && codec == None {
		return validateRecords(b, codec, &r, nil)
	}
	return sharedLanes().run(len(b), func(lent *stream) (Batch, error) { return validateRecords(b, codec, &r, lent) })
}

func validateRecords(b Batch, codec Codec, r *Rules, lent *stream) (Batch, error) {
	found, err := scanRecords(b, r, lent)
	if err != nil {
		return nil, err
	}
	if r.LogAppendTime {
		b.stamp(logAppendTimeBit, r.NowMs)
	} else {
		b.stamp(0, found.maxTimestamp)
	}
	if codec == b.Codec() && !found.misnumbered {
		return b, nil
	}
	if limit := max(r.MaxBatchBytes, maxRebuiltRecordBytes); int64(found.largestBytes) > limit {
		return nil, fmt.Errorf("%w: a record of more than %d bytes cannot be compressed again; send it with compression %s, or raise max.message.bytes",
			kerr.MessageTooLarge, limit, codec)
	}
	return rebuild(b, codec, r, lent)
}

// checkFraming establishes that b is one magic 2 batch by its length.
func checkFraming(b Batch) error {
	const minLength = legacyV0Bytes - PrefixBytes
	switch {
	case len(b) >= PrefixBytes && b.int32At(lengthAt) < minLength:
		return fmt.Errorf("%w: the batch's length field is %d, below any batch's", kerr.CorruptMessage, b.int32At(lengthAt))
	case len(b) <= magicAt:
		return fmt.Errorf("%w: %d bytes hold no batch; send exactly one per partition", kerr.InvalidRecord, len(b))
	case b.Magic() < 0 || b.Magic() > CurrentMagic:
		return fmt.Errorf("%w: unknown magic %d", kerr.CorruptMessage, b.Magic())
	case b.isLegacy():
		return fmt.Errorf("%w: magic %d is no longer accepted; use a client that sends magic 2", kerr.InvalidRecord, b.Magic())
	case b.Size() != len(b):
		return fmt.Errorf("%w: got %d bytes where the batch has %d; send exactly one batch per partition",
			kerr.InvalidRecord, len(b), b.Size())
	case len(b) < HeaderBytes:
		return fmt.Errorf("%w: a batch of %d bytes is shorter than a header", kerr.CorruptMessage, len(b))
	}
	return nil
}

// checkHeader makes Kafka's checks in Kafka's order, since the first failure decides the code.
func checkHeader(b Batch, maxBytes int64) error {
	switch {
	case b.BaseOffset() != 0:
		return fmt.Errorf("%w: the base offset is %d; a client must send 0", kerr.InvalidRecord, b.BaseOffset())
	case int64(len(b)) > maxBytes:
		return fmt.Errorf("%w: the batch has %d bytes and max.message.bytes is %d", kerr.MessageTooLarge, len(b), maxBytes)
	case !b.ChecksumOK():
		return fmt.Errorf("%w: the batch's CRC does not match its bytes", kerr.CorruptMessage)
	case b.Count() <= 0:
		return fmt.Errorf("%w: the record count is %d; it must be positive", kerr.InvalidRecord, b.Count())
	case int64(b.Count()) != b.LastOffset()+1:
		return fmt.Errorf("%w: %d records cannot have a last offset delta of %d", kerr.InvalidRecord, b.Count(), b.LastOffset())
	case b.IsControl():
		return fmt.Errorf("%w: a client may not write control batches", kerr.InvalidRecord)
	case b.ProducerID() >= 0 && b.BaseSequence() < 0:
		return fmt.Errorf("%w: producer id %d comes with the negative sequence %d",
			kerr.InvalidRecord, b.ProducerID(), b.BaseSequence())
	}
	return nil
}

// stamp sets the timestamp type and the max timestamp. It also clears the delete horizon bit, which
// would let a client decide how long the cleaner keeps its tombstones.
func (b Batch) stamp(typeBit uint16, maxTimestamp int64) {
	attributes := b.attributes()&^(logAppendTimeBit|deleteHorizonBit) | typeBit
	if attributes != b.attributes() || maxTimestamp != b.MaxTimestamp() {
		b.setAttributes(attributes)
		b.putInt64(maxTimestampAt, maxTimestamp)
		b.seal()
	}
}

// rebuild encodes the records of a checked batch again, numbered from 0.
func rebuild(b Batch, codec Codec, r *Rules, lent *stream) (Batch, error) {
	fields := b.fields()
	fields.Codec, fields.Levels = codec, r.Levels
	builder := NewBuilder(fields)
	builder.header.setAttributes(b.attributes()&^codecMask | uint16(codec))
	fits := func() bool { return int64(builder.output.Len()) <= r.MaxBatchBytes }

	err := b.visitRecords(lent, func(record Record) bool {
		record.Offset = int64(builder.header.Count())
		builder.add(record)
		return fits()
	})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", kerr.InvalidRecord, err)
	}
	rebuilt, err := builder.Build()
	if err != nil {
		return nil, err
	}
	if !fits() {
		return nil, fmt.Errorf("%w: encoded again with compression %s, the batch exceeds max.message.bytes (%d)",
			kerr.MessageTooLarge, codec, r.MaxBatchBytes)
	}
	return rebuilt, nil
}
