package volume

import (
	"sync"
	"sync/atomic"
)

// BufferBytes is the size of the largest write-behind buffer.
const BufferBytes = 32 << 10

// bufferClasses bounds write-behind memory to 32 MiB for the first 1,024 busy partitions, and 40 MiB
// for the next 10,240. A small buffer still saves most writes, and the journal a read of each batch.
var bufferClasses = [...]struct{ sizeBytes, most int }{{BufferBytes, 1024}, {4 << 10, 10240}}

// Buffer gathers small batches on their way to a segment.
type Buffer struct {
	Bytes []byte
	pool  *bufferPool
}

type bufferPool struct {
	free sync.Pool
	lent atomic.Int64
}

// TakeBuffer lends the largest write-behind buffer that the budget allows, or returns nil if that would
// be smaller than minBytes.
func (v *Volume) TakeBuffer(minBytes int) *Buffer {
	for i, class := range bufferClasses {
		if class.sizeBytes < minBytes {
			break
		}
		pool := &v.cache.buffers[i]
		if pool.lent.Add(1) > int64(class.most) {
			pool.lent.Add(-1)
			continue
		}
		if buffer, ok := pool.free.Get().(*Buffer); ok {
			return buffer
		}
		return &Buffer{Bytes: make([]byte, class.sizeBytes), pool: pool}
	}
	return nil
}

// Return gives back a buffer that nobody refers to any more.
func (b *Buffer) Return() {
	pool := b.pool
	pool.free.Put(b)
	pool.lent.Add(-1)
}
