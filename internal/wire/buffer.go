package wire

import (
	"math/bits"
	"sync"
)

// Buffers come in powers of two. A read buffer of the smallest size is outside the budget, so small
// requests are served even when that is spent; the limit on connections bounds them instead.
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
