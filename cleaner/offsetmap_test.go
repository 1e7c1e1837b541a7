package cleaner

import (
	"crypto/md5"
	"encoding/binary"
	"encoding/hex"
	"testing"

	"pgregory.net/rapid"
)

func numberedKey(n int) []byte { return binary.BigEndian.AppendUint32(nil, uint32(n)) }

func TestOffsetMapAgreesWithAGoMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		slots := rapid.IntRange(0, 3000).Draw(t, "slots")
		loadFactor := rapid.SampledFrom([]float64{0.001, 0.5, 0.9, 1}).Draw(t, "load factor")
		keys := rapid.IntRange(1, 1500).Draw(t, "keys")
		room := max(min(int(float64(slots)*loadFactor), slots-1), 1)

		m, want := newOffsetMap(int64(slots)*slotBytes, loadFactor), map[int]int64{}
		for offset := range 2 * keys {
			key := offset * 7 % keys
			_, known := want[key]
			if fits := known || len(want) < room; m.put(numberedKey(key), int64(offset)) != fits {
				t.Fatalf("with %d keys and room for %d, put must report %t", len(want), room, fits)
			} else if fits {
				want[key] = int64(offset)
			}
		}
		for key := range keys {
			offset, known := want[key]
			if got := m.newest(numberedKey(key)); known && got != offset || !known && got != -1 {
				t.Fatalf("key %d has offset %d, want %d (known: %t)", key, got, offset, known)
			}
		}
		if len(m.slots) > max(slots, 2) {
			t.Fatalf("the map has grown to %d slots", len(m.slots))
		}
	})
}

func TestOffsetMapTakesOnlyTheMemoryItNeeds(t *testing.T) {
	m := newOffsetMap(defaultDedupeBufferBytes, defaultLoadFactor)
	for key := range 1000 {
		m.put(numberedKey(key), int64(key))
	}
	if bytes := len(m.slots) * slotBytes; bytes > 128<<10 {
		t.Errorf("1,000 keys take %d bytes", bytes)
	}
	key := numberedKey(1)
	if allocations := testing.AllocsPerRun(100, func() { m.put(key, m.newest(key)+1) }); allocations > 0 {
		t.Errorf("a record costs %v allocations", allocations)
	}
}

// md5Twins returns the two messages with one MD5 digest that Wang and Yu published in 2005. As keys in
// Kafka, the later one removes the earlier.
func md5Twins(t *testing.T) (a, b []byte) {
	a, err := hex.DecodeString("d131dd02c5e6eec4693d9a0698aff95c2fcab58712467eab4004583eb8fb7f89" +
		"55ad340609f4b30283e488832571415a085125e8f7cdc99fd91dbdf280373c5b" +
		"d8823e3156348f5bae6dacd436c919c6dd53e2b487da03fd02396306d248cda0" +
		"e99f33420f577ee8ce54b67080a80d1ec69821bcb6a8839396f9652b6ff72a70")
	b = append(b, a...)
	for _, at := range []int{19, 45, 59, 83, 109, 123} {
		b[at] ^= 0x80
	}
	if err != nil || md5.Sum(a) != md5.Sum(b) {
		t.Fatalf("the messages do not collide: %v", err)
	}
	return a, b
}

func TestDigestsCannotBeKnownBeforehand(t *testing.T) {
	key := []byte("key")
	if d := newOffsetMap(0, 1).digestOf(key); d == newOffsetMap(0, 1).digestOf(key) {
		t.Errorf("two rounds both give the digest %x", d)
	}
}

func BenchmarkOffsetMapPut(b *testing.B) {
	m, key, offset := newOffsetMap(defaultDedupeBufferBytes, defaultLoadFactor), make([]byte, 20), int64(0)
	for b.Loop() {
		offset++
		binary.BigEndian.PutUint64(key, uint64(offset%1_000_000))
		m.put(key, offset)
	}
}
