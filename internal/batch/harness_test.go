package batch

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"reflect"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The batches that these tests feed in are encoded by kmsg and the codecs' own libraries, so that a
// mistake in this package cannot cancel itself out.

const nowMs = 1_700_000_000_000

var allCodecs = []Codec{None, Gzip, Snappy, LZ4, Zstd}

// compression is one of the ways in which clients compress a batch.
type compression struct {
	name     string
	codec    Codec
	compress func([]byte) []byte
}

var (
	uncompressed = compression{"none", None, bytes.Clone}
	gzipped      = compression{"gzip", Gzip, streaming(func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) })}
	rawSnappy    = compression{"snappy block", Snappy, func(data []byte) []byte { return snappy.Encode(nil, data) }}
	xerialSnappy = compression{"snappy xerial", Snappy, xerialFrames}
	lz4Frame     = compression{"lz4", LZ4, streaming(func(w io.Writer) io.WriteCloser {
		writer := lz4.NewWriter(w)
		must(0, writer.Apply(lz4.BlockSizeOption(lz4.Block64Kb)))
		return writer
	})}
	zstdEncoder = must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1)))
	zstdFrame   = compression{"zstd", Zstd, func(data []byte) []byte { return zstdEncoder.EncodeAll(data, nil) }}

	compressions = []compression{uncompressed, gzipped, rawSnappy, xerialSnappy, lz4Frame, zstdFrame}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func streaming(open func(io.Writer) io.WriteCloser) func([]byte) []byte {
	return func(data []byte) []byte {
		var out bytes.Buffer
		w := open(&out)
		must(w.Write(data))
		must(0, w.Close())
		return out.Bytes()
	}
}

func xerialFrames(data []byte) []byte { return xerial.Encode(nil, data) }

// sent is a batch as a client would send it, open to any change before it is encoded.
type sent struct {
	kmsg.RecordBatch
	records     []kmsg.Record
	compression compression
	// beforeCompression and afterCompression may change the encoded records.
	beforeCompression, afterCompression func([]byte) []byte
}

// newSent returns a valid batch whose record i has the key "key-i" and the timestamp nowMs+i.
func newSent(count int) *sent {
	s := &sent{compression: uncompressed, RecordBatch: kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		LastOffsetDelta: int32(count - 1), NumRecords: int32(count),
		FirstTimestamp: nowMs, MaxTimestamp: nowMs + int64(count-1),
	}}
	for i := range count {
		s.records = append(s.records, kmsg.Record{
			TimestampDelta64: int64(i), OffsetDelta: int32(i),
			Key: fmt.Appendf(nil, "key-%d", i), Value: fmt.Appendf(nil, "value-%094d", i),
		})
	}
	return s
}

func (s *sent) with(c compression) *sent {
	s.compression = c
	return s
}

func (s *sent) encode() Batch {
	var payload []byte
	for _, r := range s.records {
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		payload = r.AppendTo(payload)
	}
	if s.beforeCompression != nil {
		payload = s.beforeCompression(payload)
	}
	if payload = s.compression.compress(payload); s.afterCompression != nil {
		payload = s.afterCompression(payload)
	}
	header := s.RecordBatch
	header.Attributes |= int16(s.compression.codec)
	header.Records = payload
	return resealed(header.AppendTo(nil))
}

// resealed gives data the length and the checksum that make it one batch.
func resealed(data []byte) Batch {
	binary.BigEndian.PutUint32(data[8:], uint32(len(data)-12))
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

// decoded is a copy of a record that can be compared.
type decoded struct {
	Offset, Timestamp int64
	Key, Value        []byte
	Headers           []Header
}

func (s *sent) decoded() []decoded {
	var all []decoded
	for _, r := range s.records {
		d := decoded{Offset: s.FirstOffset + int64(r.OffsetDelta), Timestamp: s.FirstTimestamp + r.TimestampDelta64, Key: r.Key, Value: r.Value}
		for _, h := range r.Headers {
			d.Headers = append(d.Headers, Header{Key: h.Key, Value: h.Value})
		}
		all = append(all, d)
	}
	return all
}

func decode(b Batch) ([]decoded, error) {
	var all []decoded
	for r, err := range b.Records() {
		if err != nil {
			return nil, err
		}
		d := decoded{Offset: r.Offset, Timestamp: r.Timestamp, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value)}
		for _, h := range r.HeaderList() {
			d.Headers = append(d.Headers, Header{Key: h.Key, Value: bytes.Clone(h.Value)})
		}
		all = append(all, d)
	}
	return all, nil
}

// fataler is what testing.T and rapid.T have in common.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func expectRecords(t fataler, b Batch, want []decoded) {
	t.Helper()
	if size, ok := Peek(b); !ok || size != len(b) || !b.ChecksumOK() {
		t.Fatalf("%d bytes are not one intact batch: size %d, plausible %t", len(b), size, ok)
	}
	got, err := decode(b)
	if err != nil || len(got) != len(want) {
		t.Fatalf("got %d records and error %v, want %d records", len(got), err, len(want))
	}
	for i := range want {
		if !reflect.DeepEqual(got[i], want[i]) {
			t.Fatalf("record %d is %.40v, want %.40v", i, got[i], want[i])
		}
	}
}

func lenientRules() Rules {
	return Rules{
		MaxBatchBytes: math.MaxInt32, MaxRecordBytes: math.MaxInt32,
		NowMs: nowMs, BeforeMaxMs: math.MaxInt64, AfterMaxMs: math.MaxInt64,
	}
}
