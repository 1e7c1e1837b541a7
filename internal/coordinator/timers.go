package coordinator

import (
	"iter"
	"time"

	"github.com/google/btree"
)

// Timers holds one deadline for each key. The zero value is empty. Equal deadlines come due in the
// order in which they were set, so a machine behaves the same way each time.
type Timers[K comparable] struct {
	byKey    map[K]timer[K]
	ordered  *btree.BTreeG[timer[K]]
	sequence uint64
}

type timer[K comparable] struct {
	key      K
	deadline time.Time
	sequence uint64
}

func (t timer[K]) before(other timer[K]) bool {
	order := t.deadline.Compare(other.deadline)
	return order < 0 || order == 0 && t.sequence < other.sequence
}

// Set replaces the key's deadline.
func (t *Timers[K]) Set(key K, deadline time.Time) {
	if t.byKey == nil {
		const degree = 8
		t.byKey, t.ordered = map[K]timer[K]{}, btree.NewG(degree, timer[K].before)
	}
	t.Stop(key)
	t.sequence++
	entry := timer[K]{key: key, deadline: deadline, sequence: t.sequence}
	t.byKey[key] = entry
	t.ordered.ReplaceOrInsert(entry)
}

// Stop removes the key's deadline, if it has one.
func (t *Timers[K]) Stop(key K) {
	if entry, found := t.byKey[key]; found {
		delete(t.byKey, key)
		t.ordered.Delete(entry)
	}
}

// Next returns the earliest deadline, or zero if there is none.
func (t *Timers[K]) Next() time.Time {
	if len(t.byKey) == 0 {
		return time.Time{}
	}
	first, _ := t.ordered.Min()
	return first.deadline
}

// Due removes and yields the keys whose deadlines are not after now, earliest first. The loop may set
// and stop timers.
func (t *Timers[K]) Due(now time.Time) iter.Seq[K] {
	return func(yield func(K) bool) {
		for len(t.byKey) > 0 {
			first, _ := t.ordered.Min()
			if first.deadline.After(now) {
				return
			}
			if t.Stop(first.key); !yield(first.key) {
				return
			}
		}
	}
}
