package batch

import (
	"errors"
	"fmt"
)

// An entry of magic 0 or 1 is: offset, length, CRC-32, magic, attributes, timestamp (magic 1 only),
// key and value, the last two with 4-byte lengths. A compressed entry holds further entries in its
// value.
const (
	legacyChecksumAt   = 12
	legacyAttributesAt = 17
	legacyTimestampAt  = 18

	// The sizes of entries whose key and value are null.
	legacyV0Bytes = 26
	legacyV1Bytes = 34
)

var errMalformedInnerEntry = errors.New("a compressed entry holds a malformed entry")

func (b Batch) visitLegacyRecords(visit func(Record) bool) error {
	outer, ok := b.legacyRecord()
	if !ok {
		return errMalformedRecord
	}
	if b.Codec() == None {
		visit(outer)
		return nil
	}
	compressed := outer.Value
	if b.Magic() == 0 && b.Codec() == LZ4 {
		compressed = fixLZ4HeaderChecksum(compressed)
	}

	// In magic 1 the inner offsets are relative, and the outer one is that of the last record.
	var shift int64
	if b.Magic() == 1 {
		err := b.visitInnerEntries(compressed, func(r Record) bool {
			shift = outer.Offset - r.Offset
			return true
		})
		if err != nil {
			return err
		}
	}
	return b.visitInnerEntries(compressed, func(r Record) bool {
		r.Offset += shift
		if b.LogAppendTime() {
			r.Timestamp = outer.Timestamp
		}
		return visit(r)
	})
}

func (b Batch) visitInnerEntries(compressed []byte, visit func(Record) bool) error {
	p, err := openPayload(b.Codec(), compressed, nil)
	if err != nil {
		return err
	}
	defer p.close()
	for {
		if err := p.fill(legacyV0Bytes); err != nil || len(p.unread) == 0 {
			return err
		}
		size, ok := Peek(p.unread)
		if !ok {
			return errMalformedInnerEntry
		}
		data, err := p.take(size)
		if err != nil {
			return err
		}
		inner := Batch(data)
		if inner.Magic() != b.Magic() || inner.Codec() != None {
			return fmt.Errorf("%w: magic %d, codec %s", errMalformedInnerEntry, inner.Magic(), inner.Codec())
		}
		r, ok := inner.legacyRecord()
		if !ok {
			return errMalformedInnerEntry
		}
		if !visit(r) {
			return nil
		}
	}
}

// legacyRecord decodes a whole entry, without looking inside its value.
func (b Batch) legacyRecord() (Record, bool) {
	r := Record{Offset: b.BaseOffset(), Timestamp: b.MaxTimestamp()}
	rest := b[legacyTimestampAt:b.Size()]
	if b.Magic() == 1 {
		rest = rest[8:]
	}
	for _, field := range [...]*[]byte{&r.Key, &r.Value} {
		if len(rest) < 4 {
			return Record{}, false
		}
		length := int(rest.int32At(0))
		if rest = rest[4:]; length > len(rest) {
			return Record{}, false
		}
		if length >= 0 {
			*field, rest = rest[:length:length], rest[length:]
		}
	}
	return r, len(rest) == 0
}
