package backup

import (
	"cmp"
	"slices"
	"time"
)

const (
	// maxSmallChunks is how many small chunks a segment may end in before some are copied again as one.
	maxSmallChunks = 8
	// recentTime is how long a generation that Keep.For covers stays even if its hour has another. It
	// is what a restore can count on beside a backup that keeps running.
	recentTime = time.Hour
)

// choose picks, from chunks known to hold a segment's present bytes, those that a generation uses for
// its first sizeBytes. They ascend and do not overlap, and may leave gaps.
func choose(known []chunk, sizeBytes, chunkBytes int64) (chosen []chunk) {
	slices.SortFunc(known, longestFirst)
	var end int64
	for _, c := range known {
		if c.position >= end && c.end() <= sizeBytes {
			chosen, end = append(chosen, c), c.end()
		}
	}
	small := 0
	for small < len(chosen) && chosen[len(chosen)-1-small].length < chunkBytes/2 {
		small++
	}
	if small < maxSmallChunks {
		return chosen
	}
	// Frequent backups would leave ever more chunks. A chunk is copied again only into one that is half
	// as large again, so no byte is copied often.
	for tail := sizeBytes - end; len(chosen) > 0; chosen = chosen[:len(chosen)-1] {
		last := chosen[len(chosen)-1]
		if last.length > 2*tail || sizeBytes-last.position > chunkBytes {
			break
		}
		tail = sizeBytes - last.position
	}
	return chosen
}

func longestFirst(a, b chunk) int {
	return cmp.Or(cmp.Compare(a.position, b.position), cmp.Compare(b.length, a.length), cmp.Compare(a.stamp, b.stamp))
}

// MinKeep is the fewest generations that a store is left with.
const MinKeep = 2

// Keep says which generations stay.
type Keep struct {
	// Last is how many of the newest stay, whatever their age: at least MinKeep.
	Last int
	// For keeps, of those that are younger than this, each one of the last hour and the first of every
	// earlier hour. Ages count from the newest generation.
	For time.Duration
}

// expired takes the usable generations, oldest first.
func (k Keep) expired(generations []Generation) (numbers []int64) {
	for i, g := range generations[:max(len(generations)-max(k.Last, MinKeep), 0)] {
		age := max(generations[len(generations)-1].Taken.Sub(g.Taken), 0)
		opensHour := i == 0 || !generations[i-1].Taken.Truncate(time.Hour).Equal(g.Taken.Truncate(time.Hour))
		if age >= k.For || age >= recentTime && !opensHour {
			numbers = append(numbers, g.Number)
		}
	}
	return numbers
}
