package crashfs

import (
	"math/rand/v2"
	"slices"
)

const (
	sectorBytes = 512
	blockBytes  = 4096
)

// contents is a file's bytes, length and disk space, as the cache and the device have them.
type contents struct {
	cache, device    pages
	size, syncedSize int64
	// unsyncedSizes lists the lengths that the file has had since its last sync, oldest first.
	unsyncedSizes []int64
	// dirty holds the sectors that the next sync copies to the device. A sector that is not dirty
	// differs between cache and device only after a failed sync.
	dirty                bitset
	blocks, syncedBlocks bitset
}

// span returns the first unit that a range touches, and the one after the last.
func span(offset, length, unitBytes int64) (first, end int64) {
	return offset / unitBytes, (offset + length + unitBytes - 1) / unitBytes
}

// room returns how much of a range can be written by taking at most freeBlocks.
func (c *contents) room(offset, length, freeBlocks int64) int64 {
	first, end := span(offset, length, blockBytes)
	if end-first <= freeBlocks {
		return length
	}
	for block := first; block < end; block++ {
		if c.blocks.has(block) {
			continue
		}
		if freeBlocks--; freeBlocks < 0 {
			return max(block*blockBytes-offset, 0)
		}
	}
	return length
}

// allocate returns the number of blocks that it took.
func (c *contents) allocate(offset, length int64) int64 {
	return c.blocks.add(span(offset, length, blockBytes))
}

func (c *contents) write(p []byte, offset int64) {
	c.cache.write(p, offset)
	c.dirty.add(span(offset, int64(len(p)), sectorBytes))
	c.resize(max(c.size, offset+int64(len(p))))
}

// truncate returns the number of blocks that it freed.
func (c *contents) truncate(size int64) int64 {
	if stored := min(c.size, max(c.cache.extent(), c.device.extent())); size < stored {
		c.dirty.add(span(size, stored-size, sectorBytes))
	}
	c.cache.clearFrom(size)
	c.resize(size)
	_, end := span(0, size, blockBytes)
	return c.blocks.removeFrom(end)
}

func (c *contents) resize(size int64) {
	if size != c.size {
		c.size = size
		c.unsyncedSizes = append(c.unsyncedSizes, size)
	}
}

func (c *contents) sync() {
	for sector := range c.dirty.all() {
		c.device.copySector(c.cache, sector)
	}
	c.device.clearFrom(c.size)
	c.dirty = c.dirty[:0]
	c.syncedSize, c.unsyncedSizes = c.size, c.unsyncedSizes[:0]
	c.syncedBlocks = append(c.syncedBlocks[:0], c.blocks...)
}

// failSync marks about half of the dirty sectors clean, or all of them, without writing them.
func (c *contents) failSync(random *rand.Rand) {
	all := random.IntN(2) == 0
	for _, sector := range slices.Collect(c.dirty.all()) {
		if all || random.IntN(2) == 0 {
			c.dirty.remove(sector)
		}
	}
}

func (c *contents) dropCleanSectors() {
	reread := c.device.clone()
	for sector := range c.dirty.all() {
		reread.copySector(c.cache, sector)
	}
	reread.clearFrom(c.size)
	c.cache = reread
}
