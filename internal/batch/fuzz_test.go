package batch

import (
	"bytes"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/fuzzing"
)

// FuzzValidate checks that what is accepted can be read back, and what is refused has a code.
func FuzzValidate(f *testing.F) {
	for i, c := range compressions {
		f.Add([]byte(newSent(3).with(c).encode()), uint8(i))
	}
	f.Fuzz(func(t *testing.T, data []byte, options uint8) {
		fuzzing.Bound(t, 4*MaxDecompressedBytes, data)
		if data = bytes.Clone(data); len(data) >= HeaderBytes {
			resealed(data) // Or else nothing would get past the checksum.
		}
		rules := lenientRules()
		rules.MaxBatchBytes, rules.RequireKeys, rules.LogAppendTime = 1<<20, options&8 != 0, options&16 != 0
		rules.Codec = Codec(options & codecMask)
		rules.Recompress = rules.Codec <= Zstd
		stored, err := Validate(data, rules)
		if err != nil {
			if _, ok := errors.AsType[*kerr.Error](err); !ok {
				t.Fatalf("%v has no code", err)
			}
			return
		}
		records, err := decode(stored)
		if err != nil || !stored.ChecksumOK() || len(records) != int(stored.Count()) {
			t.Fatalf("accepted a batch with %d of %d records: %v", len(records), stored.Count(), err)
		}
		for i, r := range records {
			if r.Offset != int64(i) || r.Timestamp > stored.MaxTimestamp() || rules.RequireKeys && r.Key == nil {
				t.Fatalf("accepted %+v as record %d", r, i)
			}
		}
	})
}

// FuzzRecords feeds the readers what a damaged disk might, in any magic.
func FuzzRecords(f *testing.F) {
	f.Add([]byte(NewMarker(1, 0, Marker{}, nowMs)))
	f.Add([]byte(legacyEntry(0, 0, 0, 0, []byte("key"), nil)))
	for _, c := range compressions {
		f.Add([]byte(newSent(3).with(c).encode()))
	}
	for magic := range int8(2) {
		for _, c := range []compression{gzipped, xerialSnappy, lz4Frame} {
			b, _ := legacyWrapper(magic, c)
			f.Add([]byte(b))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		fuzzing.Bound(t, 4*MaxDecompressedBytes, data)
		if _, ok := Peek(data); !ok {
			return
		}
		b := Batch(data)
		b.Marker()
		b.ChecksumOK()
		records, err := decode(b)
		if err != nil {
			expectCode(t, err, kerr.CorruptMessage)
			return
		}
		if copied, err := b.Filter(Filter{Keep: func(Record) bool { return true }}); err == nil {
			if b.LogAppendTime() {
				for i := range records {
					records[i].Timestamp = copied.MaxTimestamp()
				}
			}
			expectRecords(t, copied, records)
		}
	})
}
