package volume

import (
	"math"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/cordwood/cordwood/internal/task"
)

const (
	minOpenFiles = 8
	maxOpenFiles = 1 << 16
	// otherFiles is the allowance for descriptors outside the cache.
	otherFiles       = 512
	maxEvictionSyncs = 32
)

// Cache bounds the descriptors that Files hold open, and the memory of write-behind buffers. The
// descriptor limit can be passed only by files that are in use at that moment.
type Cache struct {
	limit int
	tasks *task.Runner

	mu   sync.Mutex
	open int
	// Open files that nobody is using, least recently used first. Clean ones are closed first, since
	// a dirty one must be synced: an error in its writeback may be forgotten once it is closed.
	clean, dirty idleList

	lentBuffers [len(bufferClasses)]atomic.Int64
}

// NewCache returns a cache of at most limit descriptors, or with zero its share by SplitDescriptors. With tasks
// it syncs several dirty files at once when it has to close one.
func NewCache(limit int, tasks *task.Runner) *Cache {
	if limit <= 0 {
		limit, _ = SplitDescriptors()
	}
	return &Cache{limit: max(limit, minOpenFiles), tasks: tasks}
}

// SplitDescriptors shares the process's descriptors out, half to the cache. The spare ones are those
// that connections may take without starving journals, checkpoints and files in use.
func SplitDescriptors() (cached, spare int) {
	rlimit := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &rlimit) // It fails only for an unknown resource.
	limit := int(min(rlimit.Cur, math.MaxInt32))
	cached = min(limit/2, maxOpenFiles)
	return cached, limit - cached - min(limit/4, otherFiles)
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
		if victim := c.clean.oldest; victim != nil {
			victim.idle.remove(victim)
			victim.closeDescriptor()
		} else if c.dirty.oldest == nil {
			return
		} else {
			c.syncOldest()
		}
	}
}

// syncOldest makes some dirty files clean, and releases mu meanwhile. Syncs that overlap cost far less
// than the same one by one, and the next evictions will need the others.
func (c *Cache) syncOldest() {
	var victims []*File
	for c.dirty.oldest != nil && (victims == nil || c.tasks != nil && len(victims) < min(c.limit/16, maxEvictionSyncs)) {
		victim := c.dirty.oldest
		c.dirty.remove(victim)
		victim.pins++
		victims = append(victims, victim)
	}
	c.mu.Unlock()
	failed := make([]bool, len(victims))
	syncOne := func(i int) error {
		failed[i] = victims[i].Sync() != nil // That has fenced the victim's volume, which tells its owner.
		return nil
	}
	if c.tasks == nil {
		_ = syncOne(0)
	} else {
		_ = c.tasks.Each(len(victims), len(victims), syncOne)
	}
	c.mu.Lock()
	for i, victim := range victims {
		if victim.pins--; failed[i] && victim.pins == 0 {
			victim.closeDescriptor()
		} else {
			victim.settle()
		}
	}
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
