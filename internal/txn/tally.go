package txn

import (
	"sync"
	"time"
)

// countedIDBytes is the length beyond which an id counts again toward transactional.id.max.count, so
// that the limit bounds memory.
const countedIDBytes = 256

func countOf(id string) int { return (len(id) + countedIDBytes - 1) / countedIDBytes }

// tally is what may be known of a machine without its lock, and so without waiting for its disk.
type tally struct {
	mu  sync.Mutex
	ids int
	// openSinceMs has the start of each open transaction.
	openSinceMs map[string]int64
}

func newTally() *tally { return &tally{openSinceMs: map[string]int64{}} }

func (t *tally) update(id string, latest *transaction, isNew bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if isNew {
		t.ids += countOf(id)
	}
	if latest.open() {
		t.openSinceMs[id] = latest.startedMs
	} else {
		delete(t.openSinceMs, id)
	}
}

func (t *tally) remove(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ids -= countOf(id)
	delete(t.openSinceMs, id)
}

// census has the tally of each partition's latest machine. A partition that has gone offline keeps its
// tally, since its transactions are no less open.
type census struct {
	mu      sync.Mutex
	tallies map[int32]*tally
}

func (c *census) enrol(partition int32, t *tally) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tallies == nil {
		c.tallies = map[int32]*tally{}
	}
	c.tallies[partition] = t
}

func (c *census) each(visit func(*tally)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.tallies {
		t.mu.Lock()
		visit(t)
		t.mu.Unlock()
	}
}

func (c *census) countedIDs() (count int) {
	c.each(func(t *tally) { count += t.ids })
	return count
}

func (c *census) openTransactions() (count int) {
	c.each(func(t *tally) { count += len(t.openSinceMs) })
	return count
}

// oldestAge is 0 if no transaction is open.
func (c *census) oldestAge(now time.Time) time.Duration {
	oldestMs := now.UnixMilli()
	c.each(func(t *tally) {
		for _, sinceMs := range t.openSinceMs {
			oldestMs = min(oldestMs, sinceMs)
		}
	})
	return time.Duration(now.UnixMilli()-oldestMs) * time.Millisecond
}
