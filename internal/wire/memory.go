package wire

import (
	"context"
	"math/bits"
	"sync"
)

// Read buffers come in powers of two. Those of the smallest size are outside the budget, so small
// requests are served even when it is spent; the limit on connections bounds them instead.
const (
	minBufferShift       = 12
	maxPooledBufferShift = 22
	minBufferBytes       = 1 << minBufferShift
	maxPooledBufferBytes = 1 << maxPooledBufferShift
)

// buffer wraps a slice so that pooling it does not allocate.
type buffer struct{ bytes []byte }

var buffers [maxPooledBufferShift + 1]sync.Pool

// bufferSize returns the size of the buffer that holds n bytes.
func bufferSize(n int) int {
	if n > maxPooledBufferBytes {
		return n
	}
	return 1 << max(bits.Len(uint(n-1)), minBufferShift)
}

// newBuffer takes a result of bufferSize.
func newBuffer(size int) *buffer {
	if size <= maxPooledBufferBytes {
		if b, ok := buffers[bits.TrailingZeros(uint(size))].Get().(*buffer); ok {
			return b
		}
	}
	return &buffer{make([]byte, size)}
}

func (b *buffer) release() {
	if size := len(b.bytes); size <= maxPooledBufferBytes {
		buffers[bits.TrailingZeros(uint(size))].Put(b)
	}
}

// budget bounds the read buffers of all connections together.
//
// Connections that each hold part of a request could wait for each other for ever, so one of them at
// a time may overdraw. The true bound is therefore the limit plus one request.
type budget struct {
	limitBytes int64

	mu        sync.Mutex
	usedBytes int64
	overdrawn *account
	freed     chan struct{} // closed when bytes are given back; nil while nobody waits
}

func (b *budget) used() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.usedBytes
}

// account is one connection's share of a budget. It pays for one buffer.
type account struct {
	budget    *budget
	heldBytes int64
}

// tryHold pays for a buffer of size bytes, if there is room that nobody is waiting for.
func (a *account) tryHold(size int) bool {
	if size <= minBufferBytes {
		return true
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.freed == nil && a.raiseLocked(size)
}

// hold pays for a buffer of size bytes in place of a smaller one, waiting for room.
func (a *account) hold(ctx context.Context, size int) error {
	b := a.budget
	for {
		b.mu.Lock()
		held := a.raiseLocked(size)
		if !held && b.overdrawn == nil {
			b.overdrawn = a
			held = a.raiseLocked(size)
		}
		if !held && b.freed == nil {
			b.freed = make(chan struct{})
		}
		freed := b.freed
		b.mu.Unlock()
		if held {
			return nil
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (a *account) raiseLocked(size int) bool {
	b, extra := a.budget, int64(size)-a.heldBytes
	if b.usedBytes+extra > b.limitBytes && b.overdrawn != a {
		return false
	}
	b.usedBytes += extra
	a.heldBytes += extra
	return true
}

func (a *account) release() {
	if a.heldBytes == 0 {
		return
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.usedBytes -= a.heldBytes
	a.heldBytes = 0
	if b.overdrawn == a {
		b.overdrawn = nil
	}
	if b.freed != nil {
		close(b.freed)
		b.freed = nil
	}
}
