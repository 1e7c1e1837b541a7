package batch

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func legacyEntry(magic, attributes int8, offset, timestamp int64, key, value []byte) Batch {
	data := (&kmsg.MessageV0{Offset: offset, Attributes: attributes, Key: key, Value: value}).AppendTo(nil)
	if magic == 1 {
		data = (&kmsg.MessageV1{Offset: offset, Magic: 1, Attributes: attributes, Timestamp: timestamp, Key: key, Value: value}).AppendTo(nil)
	}
	binary.BigEndian.PutUint32(data[8:], uint32(len(data)-12))
	binary.BigEndian.PutUint32(data[12:], crc32.ChecksumIEEE(data[16:]))
	return data
}

// legacyWrapper returns a compressed entry with the offsets 100, 101 and 104, and its records.
func legacyWrapper(magic int8, c compression) (Batch, []decoded) {
	var inner []byte
	var records []decoded
	for _, delta := range []int64{0, 1, 4} {
		r := decoded{Offset: 100 + delta, Timestamp: -1, Key: fmt.Appendf(nil, "key-%d", delta), Value: []byte("value")}
		offset := r.Offset
		if magic == 1 {
			offset, r.Timestamp = delta, nowMs+delta
		}
		inner, records = append(inner, legacyEntry(magic, 0, offset, r.Timestamp, r.Key, r.Value)...), append(records, r)
	}
	value := c.compress(inner)
	if magic == 0 && c.codec == LZ4 {
		value[lz4MinHeaderBytes-1] = 0x1a // Kafka's writers of that time got this checksum wrong.
	}
	return legacyEntry(magic, int8(c.codec), 104, nowMs+4, nil, value), records
}

func TestLegacyEntriesLookLikeBatches(t *testing.T) {
	for magic, timestamp := range []int64{-1, nowMs} {
		b := legacyEntry(int8(magic), 0, 7, timestamp, []byte("key"), nil)
		b.SetLeaderEpoch(3)
		want := Plain()
		want.BaseOffset = 7
		if b.fields() != want || b.LastOffset() != 7 || b.Count() != 1 || b.MaxTimestamp() != timestamp || b.LastSequence() != -1 {
			t.Errorf("magic %d: got %+v", magic, b.fields())
		}
		expectRecords(t, b, []decoded{{Offset: 7, Timestamp: timestamp, Key: []byte("key")}})
		if b[len(b)-5]++; b.ChecksumOK() {
			t.Errorf("magic %d: a changed key passes the checksum", magic)
		}
	}
}

func TestCompressedLegacyEntriesAreReadAndConverted(t *testing.T) {
	for magic := range int8(2) {
		for _, c := range []compression{gzipped, rawSnappy, xerialSnappy, lz4Frame} {
			t.Run(fmt.Sprintf("magic %d/%s", magic, c.name), func(t *testing.T) {
				b, want := legacyWrapper(magic, c)
				expectRecords(t, b, want)

				converted := must(b.Filter(Filter{Keep: func(r Record) bool { return r.Offset != 104 }}))
				expectRecords(t, converted, want[:2])
				if converted.Magic() != 2 || converted.BaseOffset() != 100 || converted.LastOffset() != 104 || converted.Codec() != c.codec {
					t.Errorf("got %+v up to offset %d", converted.fields(), converted.LastOffset())
				}
			})
		}
	}
}

func TestLegacyLogAppendTimeStandsForEveryRecord(t *testing.T) {
	inner := slices.Concat(legacyEntry(1, 0, 0, 1, nil, nil), legacyEntry(1, 0, 1, 2, nil, nil))
	b := legacyEntry(1, int8(Gzip)|logAppendTimeBit, 11, nowMs, nil, gzipped.compress(inner))
	expectRecords(t, b, []decoded{{Offset: 10, Timestamp: nowMs}, {Offset: 11, Timestamp: nowMs}})
}

func TestMalformedLegacyEntriesAreErrors(t *testing.T) {
	nested, _ := legacyWrapper(1, gzipped)
	whole := legacyEntry(1, 0, 0, 0, nil, []byte("value"))
	for name, inner := range map[string][]byte{
		"compressed twice": nested,
		"another magic":    legacyEntry(0, 0, 0, 0, nil, nil),
		"a magic 2 batch":  newSent(1).encode(),
		"cut short":        whole[:len(whole)-1],
		"less than a head": whole[:10],
	} {
		t.Run(name, func(t *testing.T) {
			_, err := decode(legacyEntry(1, int8(Gzip), 0, 0, nil, gzipped.compress(inner)))
			expectCode(t, err, kerr.CorruptMessage)
		})
	}
}
