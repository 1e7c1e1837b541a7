package crashfs

import (
	"iter"
	"math/bits"
)

const wordBits = 64

// bitset is a set of sector or block numbers.
type bitset []uint64

func (s bitset) has(i int64) bool {
	return i/wordBits < int64(len(s)) && s[i/wordBits]&(1<<(i%wordBits)) != 0
}

// add puts in the numbers from first up to end, and returns how many were new.
func (s *bitset) add(first, end int64) (added int64) {
	if missing := (end+wordBits-1)/wordBits - int64(len(*s)); missing > 0 {
		*s = append(*s, make(bitset, missing)...)
	}
	for first < end {
		width := min(end-first, wordBits-first%wordBits)
		mask := ^uint64(0) >> (wordBits - width) << (first % wordBits)
		word := &(*s)[first/wordBits]
		added += int64(bits.OnesCount64(mask &^ *word))
		*word |= mask
		first += width
	}
	return added
}

// remove takes out a number that is in the set.
func (s bitset) remove(i int64) { s[i/wordBits] &^= 1 << (i % wordBits) }

// removeFrom takes out first and all above it, and returns how many there were.
func (s *bitset) removeFrom(first int64) int64 {
	before := s.count()
	if last := first / wordBits; last < int64(len(*s)) {
		(*s)[last] &= 1<<(first%wordBits) - 1
		*s = (*s)[:last+1]
	}
	return before - s.count()
}

func (s bitset) count() (n int64) {
	for _, word := range s {
		n += int64(bits.OnesCount64(word))
	}
	return n
}

// all yields the numbers in rising order.
func (s bitset) all() iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for i, word := range s {
			for ; word != 0; word &= word - 1 {
				if !yield(int64(i*wordBits + bits.TrailingZeros64(word))) {
					return
				}
			}
		}
	}
}
