package wire

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// A client keeps pace if it moves as much as its connection holds in paceInterval, or else
	// enoughBytesPerSecond.
	paceInterval         = 5 * time.Second
	enoughBytesPerSecond = 1 << 20
	// defaultToleratedLag is how far it may fall behind that. It outlasts one retransmission on a near link.
	defaultToleratedLag = 250 * time.Millisecond
	// parkingAllowance is added for a long poll or a throttle. It outlasts the usual fetch.max.wait.ms.
	parkingAllowance = 500 * time.Millisecond

	evictionInterval = 25 * time.Millisecond
	suspicionTime    = 2 * time.Second
)

// clockStart makes times into positive numbers.
var clockStart = time.Now().Add(-time.Second)

// pace measures how far behind a client is in one direction. Bytes buy time but no credit, so neither a
// trickle nor an early burst hides a stall. One goroutine at a time changes it, and any may read it.
type pace struct {
	heldBytes *atomic.Int64
	// paidUntil counts from clockStart. It is 0 while nothing is asked of the client.
	paidUntil atomic.Int64
}

// begin does nothing if the pace is being measured already.
func (p *pace) begin(from time.Time) { p.paidUntil.CompareAndSwap(0, int64(from.Sub(clockStart))) }

// end reports whether the pace was being measured.
func (p *pace) end() bool { return p.paidUntil.Swap(0) != 0 }

func (p *pace) advance(movedBytes int) {
	if until := p.paidUntil.Load(); until != 0 {
		bytesPerSecond := min(float64(p.heldBytes.Load()+1)/paceInterval.Seconds(), enoughBytesPerSecond)
		bought := float64(movedBytes) / bytesPerSecond * float64(time.Second)
		p.paidUntil.Store(int64(min(float64(until)+bought, float64(time.Since(clockStart)))))
	}
}

func (p *pace) lag(now time.Time) time.Duration {
	if until := p.paidUntil.Load(); until != 0 {
		return now.Sub(clockStart) - time.Duration(until)
	}
	return 0
}

func (b *budget) isSuspect(address netip.Addr) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, found := b.suspects[address]
	return found
}

func (b *budget) isShortLocked() bool { return len(b.waiters) > 0 || b.usedBytes > b.limitBytes }

// watchLocked has evict run for as long as memory is short or anyone is suspect.
func (b *budget) watchLocked() {
	if !b.evictionDue && (b.isShortLocked() || len(b.suspects) > 0) {
		b.evictionDue = true
		time.AfterFunc(evictionInterval, b.evict)
	}
}

func (b *budget) evict() {
	var victims []*account
	b.mu.Lock()
	now := time.Now()
	if b.isShortLocked() {
		victims = b.victimsLocked(now)
	}
	maps.DeleteFunc(b.suspects, func(_ netip.Addr, evicted time.Time) bool { return now.Sub(evicted) > suspicionTime })
	for _, victim := range victims {
		b.suspects[victim.address] = now
	}
	b.evictionDue = false
	b.watchLocked()
	b.mu.Unlock()
	for _, victim := range victims {
		victim.drop(errEvicted)
	}
}

// victimsLocked chooses among the clients that are behind. They may keep an eighth of the budget between
// them, but not the overdraft. Those that have wasted most, in bytes times seconds, go first.
func (b *budget) victimsLocked(now time.Time) (victims []*account) {
	type laggard struct {
		account *account
		waste   float64
	}
	var laggards []laggard
	var laggingBytes int64
	for _, a := range b.holders {
		switch lag, held := max(a.input.lag(now), a.output.lag(now)), a.heldBytes.Load(); {
		case a.evicted || lag <= b.toleratedLag:
		case a == b.overdrawn:
			victims, a.evicted = append(victims, a), true
		default:
			laggards, laggingBytes = append(laggards, laggard{a, float64(held) * lag.Seconds()}), laggingBytes+held
		}
	}
	slices.SortFunc(laggards, func(x, y laggard) int { return cmp.Compare(y.waste, x.waste) })
	for _, worst := range laggards {
		if laggingBytes <= b.limitBytes/8 {
			break
		}
		victims, worst.account.evicted = append(victims, worst.account), true
		laggingBytes -= worst.account.heldBytes.Load()
	}
	return victims
}
