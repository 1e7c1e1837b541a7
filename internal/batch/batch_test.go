package batch

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

func TestHeaderFields(t *testing.T) {
	s := newSent(3).with(gzipped)
	s.ProducerID, s.ProducerEpoch, s.FirstSequence, s.Attributes = 1<<40, 300, math.MaxInt32-1, transactionalBit
	b := s.encode()
	b.SetBaseOffset(1 << 33)
	b.SetLeaderEpoch(9)
	want := Fields{
		BaseOffset: 1 << 33, LeaderEpoch: 9, ProducerID: 1 << 40, ProducerEpoch: 300, BaseSequence: math.MaxInt32 - 1,
		Transactional: true, Codec: Gzip,
	}
	if b.fields() != want || b.LastOffset() != 1<<33+2 || b.Count() != 3 || b.MaxTimestamp() != nowMs+2 {
		t.Errorf("got %+v, want %+v", b.fields(), want)
	}
	if b.LastSequence() != 0 {
		t.Errorf("the last sequence is %d, want it wrapped to 0", b.LastSequence())
	}
	if !b.ChecksumOK() || b[:len(b)-1].ChecksumOK() || !append(b, 1).ChecksumOK() {
		t.Error("the checksum must cover exactly the batch, less its offset and leader epoch")
	}
}

func TestPeek(t *testing.T) {
	valid := newSent(2).encode()
	if size, ok := Peek(valid[:HeaderBytes]); !ok || size != len(valid) {
		t.Errorf("a header alone gives size %d and %t, want %d", size, ok, len(valid))
	}
	patched := func(at int, value ...byte) []byte {
		data := bytes.Clone(valid)
		copy(data[at:], value)
		return data
	}
	for name, data := range map[string][]byte{
		"part of a header": valid[:HeaderBytes-1],
		"zeros":            make([]byte, 100),
		"negative length":  patched(lengthAt, 0x80),
		"size over 2 GiB":  patched(lengthAt, 0x7f, 0xff, 0xff, 0xff),
		"length too small": patched(lengthAt, 0, 0, 0, HeaderBytes-PrefixBytes-1),
		"unknown magic":    patched(magicAt, 3),
		"unknown codec":    patched(attributesAt, 0, 5),
		"negative delta":   patched(lastOffsetDeltaAt, 0x80),
		"negative count":   patched(countAt, 0x80),
		"zstd in magic 1":  legacyEntry(1, int8(Zstd), 0, 0, nil, nil),
	} {
		if _, ok := Peek(data); ok {
			t.Errorf("%s passes for a header", name)
		}
	}
}

func drawSent(t *rapid.T) *sent {
	nullable := rapid.OneOf(rapid.Just([]byte(nil)), rapid.SliceOfN(rapid.Byte(), 0, 200))
	s := newSent(rapid.IntRange(1, 20).Draw(t, "count"))
	for i := range s.records {
		r := &s.records[i]
		r.Key, r.Value = nullable.Draw(t, "key"), nullable.Draw(t, "value")
		if i > 0 {
			r.TimestampDelta64 = rapid.Int64Range(-nowMs, nowMs).Draw(t, "timestamp")
		}
		for range rapid.IntRange(0, 2).Draw(t, "headers") {
			r.Headers = append(r.Headers, kmsg.Header{Key: rapid.String().Draw(t, "name"), Value: nullable.Draw(t, "header")})
		}
	}
	s.MaxTimestamp = maxTimestampOf(s.decoded())
	return s
}

func maxTimestampOf(records []decoded) (greatest int64) {
	for _, r := range records {
		greatest = max(greatest, r.Timestamp)
	}
	return greatest
}

func TestBuilderEncodesAsAClientDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, f := drawSent(t), Plain()
		f.Codec = rapid.SampledFrom(allCodecs).Draw(t, "codec")
		builder := NewBuilder(f)
		for _, r := range s.decoded() {
			builder.Add(r.Timestamp, r.Key, r.Value, r.Headers...)
		}
		built := must(builder.Build())
		expectRecords(t, built, s.decoded())
		if f.Codec == None && !bytes.Equal(built, s.encode()) {
			t.Fatalf("built %x, want %x", built, s.encode())
		}
	})
}

func TestBuilderRefusesWhatItCannotBuild(t *testing.T) {
	if _, err := NewBuilder(Plain()).Build(); err == nil {
		t.Error("a batch without records was built")
	}
	builder := NewBuilder(Fields{Codec: Gzip, Levels: Levels{Gzip: 99}})
	builder.Add(nowMs, nil, nil)
	if _, err := builder.Build(); err == nil {
		t.Error("a batch was built at gzip level 99")
	}
}

func TestFilterKeepsRecordsAndIdentity(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawSent(t).with(rapid.SampledFrom([]compression{uncompressed, rawSnappy, zstdFrame}).Draw(t, "compression"))
		s.FirstOffset, s.PartitionLeaderEpoch, s.ProducerID, s.ProducerEpoch, s.FirstSequence = 1000, 4, 7, 2, 50
		s.Attributes = transactionalBit
		original, want := s.encode(), s.decoded()

		b, wantHorizon := original, int64(0)
		for round := range int64(3) {
			want = slices.DeleteFunc(want, func(decoded) bool { return rapid.IntRange(0, 3).Draw(t, "drop") == 0 })
			f := Filter{SetDeleteHorizon: rapid.Bool().Draw(t, "horizon"), DeleteHorizonMs: nowMs + 1 + round}
			f.Keep = func(r Record) bool {
				return slices.ContainsFunc(want, func(d decoded) bool { return d.Offset == r.Offset })
			}
			b = must(b.Filter(f))
			expectRecords(t, b, want)
			if len(want) == 0 {
				return
			}
			if f.SetDeleteHorizon {
				wantHorizon = f.DeleteHorizonMs
			}
			if horizon, _ := b.DeleteHorizon(); horizon != wantHorizon || b.MaxTimestamp() != maxTimestampOf(want) {
				t.Fatalf("got horizon %d and max timestamp %d", horizon, b.MaxTimestamp())
			}
			if b.fields() != original.fields() || b.LastOffset() != original.LastOffset() || b.LastSequence() != original.LastSequence() {
				t.Fatalf("got %+v up to %d, want %+v", b.fields(), b.LastOffset(), original.fields())
			}
		}
	})
}

func TestEmptiedIsKafkasBareHeader(t *testing.T) {
	s := newSent(3).with(zstdFrame)
	s.FirstOffset, s.PartitionLeaderEpoch, s.ProducerID, s.ProducerEpoch, s.FirstSequence = 1000, 4, 7, 2, 50
	s.Attributes = transactionalBit | deleteHorizonBit
	emptied := s.encode().Emptied()

	s.with(uncompressed).records = nil
	s.Attributes, s.NumRecords, s.FirstTimestamp = transactionalBit, 0, -1
	if !bytes.Equal(emptied, s.encode()) {
		t.Errorf("got %x, want %x", emptied, s.encode())
	}
}

func TestEmptyCoversItsOffsets(t *testing.T) {
	b := Empty(5, 5+math.MaxInt32, 3)
	expectRecords(t, b, nil)
	if b.BaseOffset() != 5 || b.LastOffset() != 5+math.MaxInt32 || b.LeaderEpoch() != 3 || b.ProducerID() != -1 {
		t.Errorf("got %+v up to %d", b.fields(), b.LastOffset())
	}
}

func TestMarkers(t *testing.T) {
	for kind, m := range []Marker{{Commit: false, CoordinatorEpoch: 5}, {Commit: true, CoordinatorEpoch: 5}} {
		s := newSent(1)
		s.ProducerID, s.ProducerEpoch, s.Attributes = 7, 2, transactionalBit|controlBit
		s.records[0].Key, s.records[0].Value = []byte{0, 0, 0, byte(kind)}, []byte{0, 0, 0, 0, 0, 5}
		b := NewMarker(7, 2, m, nowMs)
		if len(b) != 78 || !bytes.Equal(b, s.encode()) {
			t.Errorf("got %x, want %x", b, s.encode())
		}
		if got, ok := b.Marker(); !ok || got != m {
			t.Errorf("got %+v and %t, want %+v", got, ok, m)
		}

		s.Attributes = transactionalBit
		data := s.encode()
		s.Attributes, s.records[0].Key = controlBit, []byte{0, 0, 0, 2}
		for name, other := range map[string]Batch{"data": data, "a leader change": s.encode(), "an emptied marker": b.Emptied()} {
			if _, ok := other.Marker(); ok {
				t.Errorf("%s passes for a marker", name)
			}
		}
	}
}
