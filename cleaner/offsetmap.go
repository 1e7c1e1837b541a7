package cleaner

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"math/bits"
)

const (
	slotBytes = 24
	// A map starts with fewer than growth*minSlots slots, and multiplies them by growth up to its limit.
	minSlots = 256
	growth   = 4
)

// offsetMap gives the newest offset of each key, in bounded memory.
//
// It holds a 128-bit digest in place of the key, so two keys with one digest would cost one of them
// its record. Kafka's digest is MD5, for which anyone can make such a pair. This one is SHA-256 of a
// random secret and the key. The secret lasts for one round and never leaves the process, so no choice
// of keys does better than chance, either at a collision or at crowding one part of the table.
type offsetMap struct {
	slots      []slot // Open addressing with linear probing. At least one slot is always free.
	keys       int
	maxSlots   int
	loadFactor float64

	secret [16]byte
	hash   hash.Hash
	sum    [sha256.Size]byte
}

type digest [2]uint64

type slot struct {
	digest digest
	// nextOffset is one more than the key's newest offset, so that zero marks a free slot.
	nextOffset int64
}

// newOffsetMap returns a map that grows to at most maxBytes. It always has room for one key, so that
// every round gets somewhere.
func newOffsetMap(maxBytes int64, loadFactor float64) *offsetMap {
	m := &offsetMap{maxSlots: int(max(maxBytes/slotBytes, 2)), loadFactor: loadFactor, hash: sha256.New()}
	_, _ = rand.Read(m.secret[:]) // It never returns an error.
	m.grow()
	return m
}

// put records an offset, which must be the key's highest so far. It reports false, and changes nothing,
// if the key is new and the map is full.
func (m *offsetMap) put(key []byte, offset int64) bool {
	d := m.digestOf(key)
	s := m.find(d)
	if s.nextOffset == 0 {
		for m.keys >= m.capacity() {
			if len(m.slots) == m.maxSlots {
				return false
			}
			m.grow()
			s = m.find(d)
		}
		m.keys++
	}
	*s = slot{digest: d, nextOffset: offset + 1}
	return true
}

// newest returns the offset last put for key, or -1.
func (m *offsetMap) newest(key []byte) int64 {
	if m.keys == 0 {
		return -1
	}
	return m.find(m.digestOf(key)).nextOffset - 1
}

func (m *offsetMap) capacity() int {
	return min(max(int(float64(len(m.slots))*m.loadFactor), 1), len(m.slots)-1)
}

// grow moves to the next larger of the sizes maxSlots, maxSlots/growth, and so on. Counting down from
// the limit keeps the table that the last step leaves behind to a quarter of it.
func (m *offsetMap) grow() {
	size := m.maxSlots
	for size/growth >= minSlots && size/growth > len(m.slots) {
		size /= growth
	}
	old := m.slots
	m.slots = make([]slot, size)
	for _, s := range old {
		if s.nextOffset != 0 {
			*m.find(s.digest) = s
		}
	}
}

// find returns the slot that holds d, or else the free one where it belongs.
func (m *offsetMap) find(d digest) *slot {
	at, _ := bits.Mul64(d[0], uint64(len(m.slots)))
	for {
		if s := &m.slots[at]; s.nextOffset == 0 || s.digest == d {
			return s
		}
		if at++; at == uint64(len(m.slots)) {
			at = 0
		}
	}
}

func (m *offsetMap) digestOf(key []byte) digest {
	m.hash.Reset()
	m.hash.Write(m.secret[:])
	m.hash.Write(key)
	sum := m.hash.Sum(m.sum[:0])
	return digest{binary.LittleEndian.Uint64(sum), binary.LittleEndian.Uint64(sum[8:])}
}
