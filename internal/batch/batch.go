// Package batch reads, checks and builds Kafka's record batches, the unit in which records cross the
// network and lie in a segment. Batches are written in magic 2; the entries of magic 0 and 1 that
// old logs hold can be read.
//
// A magic 2 batch is a header of big-endian fields followed by its records, which are compressed as
// one stream if a codec is set:
//
//	 0  base offset            27  base timestamp, or delete horizon
//	 8  length of the rest     35  max timestamp
//	12  leader epoch           43  producer id
//	16  magic                  51  producer epoch
//	17  CRC-32C of 21..end     53  base sequence
//	21  attributes             57  record count
//	23  last offset delta      61  records
package batch

import (
	"encoding/binary"
	"hash/crc32"
	"iter"
	"math"
	"sync"
)

const (
	// HeaderBytes is the size of a magic 2 header, and so of a batch without records.
	HeaderBytes = 61
	// PrefixBytes is the size of the offset and length that start a batch of any magic.
	PrefixBytes = 12
	// CurrentMagic is the version of the format in which batches are written.
	CurrentMagic = 2
)

// Positions of the header's fields.
const (
	lengthAt          = 8
	leaderEpochAt     = 12
	magicAt           = 16
	checksumAt        = 17
	attributesAt      = 21
	lastOffsetDeltaAt = 23
	baseTimestampAt   = 27
	maxTimestampAt    = 35
	producerIDAt      = 43
	producerEpochAt   = 51
	baseSequenceAt    = 53
	countAt           = 57
)

// Bits of the attributes field.
const (
	codecMask        = 0x07
	logAppendTimeBit = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
	deleteHorizonBit = 0x40
)

// absent is Kafka's value for a missing timestamp, producer id, epoch or sequence.
const absent = -1

var castagnoli = sync.OnceValue(func() *crc32.Table { return crc32.MakeTable(crc32.Castagnoli) })

// Batch is a view of bytes that start at a batch. Its methods need only the header, which Peek must
// have accepted, unless they say that they need the whole batch. Bytes after the batch are ignored.
//
// An entry of magic 0 or 1 shows as a batch of one offset with no producer and no leader epoch. If
// it is compressed, that offset is the last of those inside.
type Batch []byte

// Peek reports whether data starts with a plausible header, and the size of the batch that it
// announces. data need not hold all of that batch.
func Peek(data []byte) (size int, ok bool) {
	if len(data) < legacyV0Bytes {
		return 0, false
	}
	b := Batch(data)
	length := b.int32At(lengthAt)
	if length < 0 || length > math.MaxInt32-PrefixBytes {
		return 0, false
	}
	switch size = b.Size(); b.Magic() {
	case 0:
		ok = size >= legacyV0Bytes && b.Codec() <= LZ4
	case 1:
		ok = size >= legacyV1Bytes && b.Codec() <= LZ4
	case CurrentMagic:
		ok = len(b) >= HeaderBytes && size >= HeaderBytes && b.Codec() <= Zstd &&
			b.int32At(lastOffsetDeltaAt) >= 0 && b.Count() >= 0
	}
	if !ok {
		return 0, false
	}
	return size, true
}

// Whole yields the batches at the start of data, up to the first that is cut short or that Peek
// refuses. It does not check their checksums.
func Whole(data []byte) iter.Seq[Batch] {
	return func(yield func(Batch) bool) {
		for rest := data; ; {
			size, ok := Peek(rest)
			if !ok || size > len(rest) || !yield(rest[:size:size]) {
				return
			}
			rest = rest[size:]
		}
	}
}

// Size is the length of the whole batch in bytes.
func (b Batch) Size() int { return PrefixBytes + int(b.int32At(lengthAt)) }

// Magic is the version of the format: 0, 1 or 2.
func (b Batch) Magic() int8 { return int8(b[magicAt]) }

// BaseOffset is the first offset that the batch covers. Compaction may have removed that record.
func (b Batch) BaseOffset() int64 { return b.int64At(0) }

// LastOffset is the last offset that the batch covers. Compaction may have removed that record.
func (b Batch) LastOffset() int64 {
	if b.isLegacy() {
		return b.BaseOffset()
	}
	return b.BaseOffset() + int64(b.int32At(lastOffsetDeltaAt))
}

// Count is the number of records. A magic 0 or 1 entry does not say, and counts as 1.
func (b Batch) Count() int32 {
	if b.isLegacy() {
		return 1
	}
	return b.int32At(countAt)
}

// LeaderEpoch is the epoch of the leader that appended the batch, or -1.
func (b Batch) LeaderEpoch() int32 {
	if b.isLegacy() {
		return absent
	}
	return b.int32At(leaderEpochAt)
}

// Codec says how the records are compressed.
func (b Batch) Codec() Codec { return Codec(b.attributes() & codecMask) }

// IsTransactional reports whether the batch is data or a marker of a transaction.
func (b Batch) IsTransactional() bool { return b.attributes()&transactionalBit != 0 }

// IsControl reports whether the batch was written by a broker for its own use, as markers are.
func (b Batch) IsControl() bool { return b.attributes()&controlBit != 0 }

// LogAppendTime reports whether MaxTimestamp is the broker's time and stands for every record's.
func (b Batch) LogAppendTime() bool { return b.attributes()&logAppendTimeBit != 0 }

// MaxTimestamp is the greatest timestamp of the records in milliseconds, or -1.
func (b Batch) MaxTimestamp() int64 {
	switch b.Magic() {
	case 0:
		return absent
	case 1:
		return b.int64At(legacyTimestampAt)
	default:
		return b.int64At(maxTimestampAt)
	}
}

// DeleteHorizon is the time in milliseconds from which compaction may remove the batch's tombstones
// or its marker. It is absent until the first compaction that keeps one.
func (b Batch) DeleteHorizon() (int64, bool) {
	if b.attributes()&deleteHorizonBit == 0 {
		return 0, false
	}
	return b.int64At(baseTimestampAt), true
}

// ProducerID is negative unless the producer was idempotent or transactional.
func (b Batch) ProducerID() int64 {
	if b.isLegacy() {
		return absent
	}
	return b.int64At(producerIDAt)
}

// ProducerEpoch is the epoch of the producer id, or -1.
func (b Batch) ProducerEpoch() int16 {
	if b.isLegacy() {
		return absent
	}
	return int16(binary.BigEndian.Uint16(b[producerEpochAt:]))
}

// BaseSequence is the producer's sequence number for BaseOffset, or -1.
func (b Batch) BaseSequence() int32 {
	if b.isLegacy() {
		return absent
	}
	return b.int32At(baseSequenceAt)
}

// LastSequence is the producer's sequence number for LastOffset, or -1. Sequences wrap from 2^31-1
// to 0, also within a batch.
func (b Batch) LastSequence() int32 {
	base := b.BaseSequence()
	if base < 0 {
		return absent
	}
	return (base + b.int32At(lastOffsetDeltaAt)) & math.MaxInt32
}

// SetBaseOffset moves the batch to other offsets. The checksum does not cover this field.
func (b Batch) SetBaseOffset(offset int64) { b.putInt64(0, offset) }

// SetLeaderEpoch stamps the batch. The checksum does not cover this field. It does nothing to a
// magic 0 or 1 entry, which has no such field.
func (b Batch) SetLeaderEpoch(epoch int32) {
	if !b.isLegacy() {
		b.putInt32(leaderEpochAt, epoch)
	}
}

// SetProducerID gives the whole magic 2 batch b to another producer, and so a new checksum.
func (b Batch) SetProducerID(id int64) {
	b.putInt64(producerIDAt, id)
	b.putInt32(checksumAt, int32(b.checksum()))
}

// ChecksumOK reports whether b holds the whole batch and its CRC matches.
func (b Batch) ChecksumOK() bool {
	switch {
	case len(b) < b.Size():
		return false
	case b.isLegacy():
		return uint32(b.int32At(legacyChecksumAt)) == crc32.ChecksumIEEE(b[magicAt:b.Size()])
	default:
		return uint32(b.int32At(checksumAt)) == b.checksum()
	}
}

func (b Batch) checksum() uint32 { return crc32.Checksum(b[attributesAt:b.Size()], castagnoli()) }

// seal sets the length and the checksum of a magic 2 batch that fills b exactly.
func (b Batch) seal() {
	b.putInt32(lengthAt, int32(len(b)-PrefixBytes))
	b.putInt32(checksumAt, int32(b.checksum()))
}

func (b Batch) isLegacy() bool { return b.Magic() < CurrentMagic }

// attributes gives the bits that the batch's magic defines. Old formats have a subset of today's.
func (b Batch) attributes() uint16 {
	switch b.Magic() {
	case 0:
		return uint16(b[legacyAttributesAt]) & codecMask
	case 1:
		return uint16(b[legacyAttributesAt]) & (codecMask | logAppendTimeBit)
	default:
		return binary.BigEndian.Uint16(b[attributesAt:])
	}
}

func (b Batch) setAttributes(bits uint16) { binary.BigEndian.PutUint16(b[attributesAt:], bits) }

func (b Batch) int32At(at int) int32 { return int32(binary.BigEndian.Uint32(b[at:])) }
func (b Batch) int64At(at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }

func (b Batch) putInt32(at int, v int32) { binary.BigEndian.PutUint32(b[at:], uint32(v)) }
func (b Batch) putInt64(at int, v int64) { binary.BigEndian.PutUint64(b[at:], uint64(v)) }
