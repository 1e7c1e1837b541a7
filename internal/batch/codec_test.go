package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAClientDecompressesWhatWeCompress(t *testing.T) {
	plain := newSent(700).encode()
	want := plain[HeaderBytes:]
	for _, codec := range allCodecs[1:] {
		for _, levels := range []Levels{{}, {Gzip: 1, LZ4: 1, Zstd: -5}, {Gzip: 9, LZ4: 17, Zstd: 9}} {
			for range 2 { // The second time, the encoder is a used one.
				rules := lenientRules()
				rules.Recompress, rules.Codec, rules.Levels = true, codec, levels
				b := must(Validate(plain, rules))
				got, err := kgo.DefaultDecompressor().Decompress(b[HeaderBytes:], kgo.CompressionCodecType(codec))
				if err != nil || !bytes.Equal(got, want) || len(b) > len(want)/4 {
					t.Errorf("%s at %+v: %d bytes decompress to %d of %d: %v", codec, levels, len(b), len(got), len(want), err)
				}
			}
		}
	}
}

func TestRecordsLargerThanTheWindow(t *testing.T) {
	value := make([]byte, 3*windowBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value[:windowBytes/2])
	for _, c := range compressions {
		t.Run(c.name, func(t *testing.T) {
			s, rules := newSent(4).with(c), lenientRules()
			s.records[1].Value, s.records[2].Key = value, value
			s.records[2].Headers = []kmsg.Header{{Key: "large", Value: value}, {Key: "null"}}
			expectRecords(t, must(Validate(s.encode(), rules)), s.decoded())

			s.records[1].Key, rules.RequireKeys = nil, true
			_, err := Validate(s.encode(), rules)
			if refusal, ok := errors.AsType[*RecordsError](err); !ok || len(refusal.Records) != 1 || refusal.Records[0].Index != 1 {
				t.Errorf("got %v, want record 1 refused for its null key", err)
			}
		})
	}
}

func TestDamagedCompressionIsRefused(t *testing.T) {
	for _, c := range compressions[1:] {
		for name, damage := range map[string]func([]byte) []byte{
			"empty":       func([]byte) []byte { return nil },
			"cut in half": func(data []byte) []byte { return data[:len(data)/2] },
			"a byte less": func(data []byte) []byte { return data[:len(data)-1] },
			"a byte more": func(data []byte) []byte { return append(data, 1) },
			"twice":       func(data []byte) []byte { return append(data, data...) },
			"noise":       func([]byte) []byte { return bytes.Repeat([]byte{0xa5}, 99) },
		} {
			t.Run(c.name+"/"+name, func(t *testing.T) {
				s := newSent(20).with(c)
				s.afterCompression = damage
				_, err := Validate(s.encode(), lenientRules())
				expectCode(t, err, kerr.InvalidRecord)
				_, err = decode(s.encode())
				expectCode(t, err, kerr.CorruptMessage)

				// The pooled decoder must be none the worse for it.
				s.afterCompression = nil
				expectRecords(t, s.encode(), s.decoded())
			})
		}
	}
}

// A batch that only this broker's libraries can read would stop every Java consumer at its offset.
func TestWhatKafkasClientsCannotReadIsRefused(t *testing.T) {
	changed := func(c compression, change func([]byte) []byte) compression {
		return compression{codec: c.codec, compress: func(data []byte) []byte { return change(c.compress(data)) }}
	}
	for name, c := range map[string]compression{
		"codec 5": {codec: 5, compress: bytes.Clone},
		"S2 extensions": {codec: Snappy, compress: func(data []byte) []byte {
			return s2.EncodeBest(nil, data) //nolint:staticcheck // It is the format that must be refused.
		}},
		"xerial version 0": changed(xerialSnappy, func(data []byte) []byte {
			binary.BigEndian.PutUint32(data[len(xerialMagic):], 0)
			return data
		}),
		"dependent LZ4 blocks": changed(lz4Frame, func(data []byte) []byte {
			data[len(lz4Magic)] &^= lz4IndependentFlag
			return fixLZ4HeaderChecksum(data)
		}),
		"an empty LZ4 block": changed(lz4Frame, func(data []byte) []byte {
			return slices.Insert(data, lz4MinHeaderBytes, 0, 0, 0, 0x80)
		}),
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Validate(newSent(500).with(c).encode(), lenientRules())
			expectCode(t, err, kerr.InvalidRecord)
		})
	}
}

func TestLZ4FrameOptionsAreAccepted(t *testing.T) {
	s := newSent(1000).with(compression{codec: LZ4, compress: func(data []byte) []byte {
		var out bytes.Buffer
		w := lz4.NewWriter(&out)
		must(0, w.Apply(lz4.BlockChecksumOption(true), lz4.ChecksumOption(true), lz4.SizeOption(uint64(len(data)))))
		must(w.Write(data))
		must(0, w.Close())
		return out.Bytes()
	}})
	expectRecords(t, must(Validate(s.encode(), lenientRules())), s.decoded())
}

func allocatedBytes(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestDecompressionIsBounded(t *testing.T) {
	const recordBytes, budgetBytes = 1 << 20, 16 << 20
	expanding := func(codec Codec, records int) Batch {
		f := Plain()
		f.Codec = codec
		builder, value := NewBuilder(f), make([]byte, recordBytes)
		for range records {
			builder.Add(nowMs, nil, value)
		}
		return must(builder.Build())
	}
	for _, codec := range allCodecs[1:] {
		t.Run(codec.String(), func(t *testing.T) {
			b := expanding(codec, MaxDecompressedBytes/recordBytes)
			var err error
			if used := allocatedBytes(func() { _, err = Validate(b, lenientRules()) }); used > budgetBytes {
				t.Errorf("refusing it took %d bytes", used)
			}
			if expectCode(t, err, kerr.InvalidRecord); !errors.Is(err, ErrExpandsTooFar) {
				t.Errorf("got %v, want %v", err, ErrExpandsTooFar)
			}
		})
	}
	_, err := Validate(expanding(Zstd, MaxDecompressedBytes/recordBytes-1), lenientRules())
	expectCode(t, err, nil)
}

func TestClaimedLengthsAreNotAllocated(t *testing.T) {
	const claimedBytes, budgetBytes = 100 << 20, 16 << 20
	block := newSent(1).with(rawSnappy)
	block.afterCompression = func([]byte) []byte { return append(binary.AppendUvarint(nil, claimedBytes), 0, 0) }
	record := newSent(1).with(gzipped)
	record.beforeCompression = func(data []byte) []byte { return append(binary.AppendVarint(nil, claimedBytes), data...) }

	for name, s := range map[string]*sent{"snappy block": block, "record": record} {
		b := s.encode()
		var validateErr, readErr error
		used := allocatedBytes(func() {
			_, validateErr = Validate(b, lenientRules())
			_, readErr = decode(b)
		})
		if validateErr == nil || readErr == nil || used > budgetBytes {
			t.Errorf("%s: got errors %v and %v, using %d bytes", name, validateErr, readErr, used)
		}
	}
}

func TestNoAllocationPerRecord(t *testing.T) {
	const records = 2000
	for _, c := range compressions {
		b, rules := newSent(records).with(c).encode(), lenientRules()
		allocations := testing.AllocsPerRun(10, func() {
			must(Validate(b, rules))
			for r, err := range b.Records() {
				must(r, err)
			}
		})
		// A codec may allocate a little for each batch, and more if its pooled state was dropped.
		if c.codec == None && allocations > 0 || allocations > records/20 {
			t.Errorf("%s: %v allocations for %d records", c.name, allocations, records)
		}
	}
}
