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

// freeBuffers is the process's, not a Cache's: the runtime keeps a pool, and all that surrounds it, alive
// for two collections after its last use.
var freeBuffers [len(bufferClasses)]sync.Pool

// Buffer gathers small batches on their way to a segment.
type Buffer struct {
	Bytes []byte
	class int
	// lent is the lender's count for the class, and nil while the buffer is free.
	lent *atomic.Int64
}

// TakeBuffer lends the largest write-behind buffer that the budget allows, or returns nil if that would
// be smaller than minBytes.
func (v *Volume) TakeBuffer(minBytes int) *Buffer {
	for i, class := range bufferClasses {
		if class.sizeBytes < minBytes {
			break
		}
		lent := &v.cache.lentBuffers[i]
		if lent.Add(1) > int64(class.most) {
			lent.Add(-1)
			continue
		}
		buffer, ok := freeBuffers[i].Get().(*Buffer)
		if !ok {
			buffer = &Buffer{Bytes: make([]byte, class.sizeBytes), class: i}
		}
		buffer.lent = lent
		return buffer
	}
	return nil
}

// Return gives back a buffer that nobody refers to any more.
func (b *Buffer) Return() {
	b.lent.Add(-1)
	b.lent = nil
	freeBuffers[b.class].Put(b)
}
