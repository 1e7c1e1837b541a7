package wire

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// budget bounds the requests and replies of all connections together. What it gives depends on how
// full it is:
//
//   - In the first half, a buffer grows step by step with the bytes that arrive, and there is memory for
//     what merely saves time, such as reading ahead.
//   - Beyond that, a request waits until it can have all that it still needs. Otherwise many half-read
//     ones would use the memory up, and wait for each other.
//   - The last quarter is for clients that have finished a request of a like size before, and
//     while connections are being evicted, for the addresses from which none has been.
//   - One connection at a time may overdraw, so that a request of any size gets its turn. The true bound
//     is therefore the limit plus one request.
//
// While anyone waits, the connections that sit on memory are closed; see evict. Waiters are served oldest
// first, except just after that has happened: the backlog is then likely to be more of the same, and must
// not hold up those who come after it.
type budget struct {
	limitBytes            int64
	maxWait, toleratedLag time.Duration

	mu sync.Mutex
	// usedBytes leaves out overdraftBytes, which overdrawn holds.
	usedBytes, overdraftBytes int64
	overdrawn                 *account
	holders                   []*account
	waiters                   []*waiter // oldest first
	// suspects holds when a connection from each address was last evicted, for suspicionTime.
	suspects    map[netip.Addr]time.Time
	evictionDue bool
}

// provenFactor times its largest frame is what a client is trusted with. It covers the memory that the
// partitions of a Fetch take once they are decoded.
const provenFactor = 16

// waiter is a call of account.take.
type waiter struct {
	account               *account
	stepBytes, wholeBytes int64
	// proven says that the client has finished a request of a like size.
	proven  bool
	granted chan int64
}

// account is one connection's share of a budget.
type account struct {
	budget  *budget
	ctx     context.Context //nolint:containedctx // It is the life of the connection.
	address netip.Addr
	drop    func(reason error)
	// input runs while the client owes the rest of a request, and output while it has a reply to read.
	input, output pace
	// largestFrameBytes belongs to the reader goroutine.
	largestFrameBytes int

	// These change only under the budget's lock.
	heldBytes atomic.Int64
	place     int // in holders, while heldBytes is positive
	evicted   bool
}

func (b *budget) open(ctx context.Context, address netip.Addr, drop func(reason error)) *account {
	a := &account{budget: b, ctx: ctx, address: address, drop: drop}
	a.input.heldBytes, a.output.heldBytes = &a.heldBytes, &a.heldBytes
	return a
}

func (b *budget) used() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.usedBytes + b.overdraftBytes
}

// finished notes that the client has sent a whole frame.
func (a *account) finished(frameBytes int) {
	a.largestFrameBytes = max(a.largestFrameBytes, frameBytes)
}

// tryTake pays for memory that the connection can do without, if there is plenty.
func (a *account) tryTake(sizeBytes int) bool {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiters) > 0 || b.usedBytes+int64(sizeBytes) > b.limitBytes/2 {
		return false
	}
	b.addLocked(a, int64(sizeBytes))
	return true
}

// charge pays for memory that is in use already, whether or not there is room.
func (a *account) charge(sizeBytes int) {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.addLocked(a, int64(sizeBytes))
	b.watchLocked()
}

// take waits until it can pay for the next step of a request or for the whole rest of it, and returns
// which amount it was. If that takes too long it drops the connection. Only the reader goroutine calls it.
func (a *account) take(stepBytes, wholeBytes int) (int, error) {
	b := a.budget
	asked := waiter{
		account: a, stepBytes: int64(stepBytes), wholeBytes: int64(wholeBytes),
		proven: wholeBytes <= provenFactor*a.largestFrameBytes,
	}
	b.mu.Lock()
	if taken := b.grantLocked(&asked); taken > 0 {
		b.mu.Unlock()
		return int(taken), nil
	}
	queued := asked // A copy, so that only a wait allocates.
	queued.granted = make(chan int64, 1)
	b.waiters = append(b.waiters, &queued)
	b.watchLocked()
	b.mu.Unlock()
	return a.await(&queued)
}

func (a *account) await(w *waiter) (int, error) {
	if a.input.end() { // The wait is not the client's doing.
		defer func() { a.input.begin(time.Now()) }()
	}
	b := a.budget
	timer := time.NewTimer(b.maxWait)
	defer timer.Stop()
	select {
	case taken := <-w.granted:
		return int(taken), nil
	case <-timer.C:
		a.drop(errNoMemory)
	case <-a.ctx.Done():
	}
	b.mu.Lock()
	b.waiters = slices.DeleteFunc(b.waiters, func(other *waiter) bool { return other == w })
	b.mu.Unlock()
	if len(w.granted) > 0 {
		a.giveBack(int(<-w.granted))
	}
	return 0, a.ctx.Err()
}

func (a *account) giveBack(sizeBytes int) {
	if sizeBytes == 0 {
		return
	}
	b, size := a.budget, int64(sizeBytes)
	b.mu.Lock()
	defer b.mu.Unlock()
	if a.heldBytes.Add(-size) == 0 {
		last := b.holders[len(b.holders)-1]
		b.holders[a.place], last.place = last, a.place
		b.holders = slices.Delete(b.holders, len(b.holders)-1, len(b.holders))
	}
	if b.overdrawn == a {
		repaid := min(size, b.overdraftBytes)
		if size, b.overdraftBytes = size-repaid, b.overdraftBytes-repaid; b.overdraftBytes == 0 {
			b.overdrawn = nil
		}
	}
	b.usedBytes -= size
	b.serveWaitersLocked()
}

func (b *budget) addLocked(a *account, sizeBytes int64) {
	if a.heldBytes.Add(sizeBytes) == sizeBytes {
		a.place, b.holders = len(b.holders), append(b.holders, a)
	}
	if b.overdrawn == a {
		b.overdraftBytes += sizeBytes
	} else {
		b.usedBytes += sizeBytes
	}
}

// grantLocked pays for what a waiter can have now, and returns that amount, or 0.
func (b *budget) grantLocked(w *waiter) int64 {
	ceiling, largest := b.limitBytes/4*3, b.limitBytes/16
	if _, suspect := b.suspects[w.account.address]; w.proven || len(b.suspects) > 0 && !suspect {
		ceiling, largest = b.limitBytes, b.limitBytes/4
	}
	taken := w.wholeBytes
	switch {
	case b.usedBytes+w.stepBytes <= b.limitBytes/2:
		taken = w.stepBytes
	case b.usedBytes+w.wholeBytes <= ceiling && w.wholeBytes <= largest:
	case b.overdrawn == nil || b.overdrawn == w.account:
		b.overdrawn = w.account
	default:
		return 0
	}
	b.addLocked(w.account, taken)
	return taken
}

func (b *budget) serveWaitersLocked() {
	if len(b.waiters) == 0 {
		return
	}
	if len(b.suspects) > 0 {
		slices.Reverse(b.waiters)
		defer func() { slices.Reverse(b.waiters) }()
	}
	b.waiters = slices.DeleteFunc(b.waiters, func(w *waiter) bool {
		taken := b.grantLocked(w)
		if taken > 0 {
			w.granted <- taken
		}
		return taken > 0
	})
}
