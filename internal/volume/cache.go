package volume

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	// BufferBytes is the size of a write-behind buffer.
	BufferBytes = 32 << 10
	// maxBuffers bounds write-behind memory to 32 MiB.
	maxBuffers = 1024

	minOpenFiles = 8
	maxOpenFiles = 1 << 16
)

// Buffer gathers small batches on their way to a segment.
type Buffer [BufferBytes]byte

// Cache bounds the descriptors that Files hold open, and the memory of write-behind buffers. The
// descriptor limit can be passed only by files that are in use at that moment.
type Cache struct {
	limit int

	mu   sync.Mutex
	open int
	// Open files that nobody is using, least recently used first. Clean ones are closed first, since
	// a dirty one must be synced: an error in its writeback may be forgotten once it is closed.
	clean, dirty idleList

	buffers     sync.Pool
	buffersLent atomic.Int64
}

// NewCache returns a cache of at most limit descriptors. Zero means half of the process's limit, which
// leaves the other half to connections.
func NewCache(limit int) *Cache {
	if limit <= 0 {
		var rlimit unix.Rlimit
		if unix.Getrlimit(unix.RLIMIT_NOFILE, &rlimit) == nil {
			limit = int(min(rlimit.Cur/2, maxOpenFiles))
		}
	}
	return &Cache{limit: max(limit, minOpenFiles)}
}

// OpenFiles returns the number of descriptors held.
func (c *Cache) OpenFiles() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.open
}

// evict closes idle descriptors until the cache is within its limit.
func (c *Cache) evict() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.open > c.limit {
		victim := c.clean.oldest
		if victim == nil {
			victim = c.dirty.oldest
		}
		if victim == nil {
			return
		}
		victim.idle.remove(victim)
		if victim.isDirty() {
			victim.pins++
			c.mu.Unlock()
			err := victim.Sync() // A failure fences the victim's volume, which tells its owner.
			c.mu.Lock()
			if victim.pins--; victim.pins > 0 {
				continue
			}
			if err == nil && victim.isDirty() && !victim.closed {
				c.dirty.push(victim)
				continue
			}
		}
		victim.closeDescriptor()
	}
}

// TakeBuffer lends a write-behind buffer, or returns nil if the budget is spent.
func (v *Volume) TakeBuffer() *Buffer {
	if v.cache.buffersLent.Add(1) > maxBuffers {
		v.cache.buffersLent.Add(-1)
		return nil
	}
	if buffer, ok := v.cache.buffers.Get().(*Buffer); ok {
		return buffer
	}
	return new(Buffer)
}

// ReturnBuffer takes back a buffer that nobody refers to any more.
func (v *Volume) ReturnBuffer(buffer *Buffer) {
	v.cache.buffers.Put(buffer)
	v.cache.buffersLent.Add(-1)
}

// idleList links Files through their own fields, so that using a file allocates nothing.
type idleList struct{ oldest, newest *File }

func (l *idleList) push(f *File) {
	f.idle, f.older, f.newer = l, l.newest, nil
	if l.newest != nil {
		l.newest.newer = f
	} else {
		l.oldest = f
	}
	l.newest = f
}

func (l *idleList) remove(f *File) {
	if f.older != nil {
		f.older.newer = f.newer
	} else {
		l.oldest = f.newer
	}
	if f.newer != nil {
		f.newer.older = f.older
	} else {
		l.newest = f.older
	}
	f.idle, f.older, f.newer = nil, nil, nil
}
