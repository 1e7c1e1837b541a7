package crashfs

import (
	"maps"
	"math/rand/v2"
	"slices"
)

// loss decides what one power cut keeps. Each share is the chance that an unsynced change of that
// kind reached the device.
type loss struct {
	random                               *rand.Rand
	sectorShare, lengthShare, namesShare float64
}

// drawLoss draws the shares apart, because the telling cuts are the lopsided ones: every name but
// no data, every length but no sector.
func drawLoss(random *rand.Rand) loss {
	share := func() float64 { return [...]float64{0, 0.5, random.Float64(), 1}[random.IntN(4)] }
	if random.IntN(4) == 0 {
		same := share()
		return loss{random, same, same, same}
	}
	return loss{random, share(), share(), share()}
}

func (l loss) keeps(share float64) bool { return l.random.Float64() < share }

// survivor returns a copy of n as the next boot finds it, with nothing unsynced.
func (l loss) survivor(n *node) *node {
	next := &node{modTime: n.syncedModTime}
	if l.keeps(l.lengthShare) {
		next.modTime = n.modTime
	}
	next.syncedModTime = next.modTime
	if n.contents != nil {
		next.contents = l.survivingContents(n.contents)
		return next
	}
	names := l.survivingNames(n.directory)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		names[name] = l.survivor(names[name])
	}
	next.directory = &directory{names: names, syncedNames: maps.Clone(names)}
	return next
}

func (l loss) survivingNames(d *directory) map[string]*node {
	// If a name was used again, the change that vacated it survives too. Otherwise a renamed file
	// could end up with neither of its names.
	kept := make([]bool, len(d.unsynced))
	reused := map[string]bool{}
	for i, change := range slices.Backward(d.unsynced) {
		kept[i] = l.keeps(l.namesShare) || reused[change.from]
		if kept[i] && change.to != "" {
			reused[change.to] = true
		}
	}

	names := maps.Clone(d.syncedNames)
	nameOf := make(map[*node]string, len(names))
	for name, n := range names {
		nameOf[n] = name
	}
	for i, change := range d.unsynced {
		if !kept[i] {
			continue
		}
		// The node is not under the name it was moved from if an earlier change was lost.
		if change.from = nameOf[change.node]; names[change.from] != change.node {
			change.from = ""
		}
		change.applyTo(names)
		nameOf[change.node] = change.to
	}
	return names
}

func (l loss) survivingContents(c *contents) *contents {
	size := l.survivingSize(c)
	device := c.device.clone()
	for sector := range c.dirty.all() {
		if l.keeps(l.sectorShare) {
			device.copySector(c.cache, sector)
		}
	}
	device.clearFrom(size)

	blocks := slices.Clone(c.syncedBlocks)
	if size == c.size && l.keeps(l.lengthShare) {
		blocks = slices.Clone(c.blocks)
	}
	for i, p := range device {
		if p != nil && int64(i)*blockBytes < size {
			blocks.add(int64(i), int64(i)+1)
		}
	}
	return &contents{
		cache: device.clone(), device: device,
		size: size, syncedSize: size,
		blocks: blocks, syncedBlocks: slices.Clone(blocks),
	}
}

// survivingSize picks a length that the file has had since its last sync, or a sector boundary
// that a write was on its way through.
func (l loss) survivingSize(c *contents) int64 {
	switch {
	case len(c.unsyncedSizes) == 0 || l.keeps(l.lengthShare):
		return c.size
	case !l.keeps(l.lengthShare):
		return c.syncedSize
	}
	i := l.random.IntN(len(c.unsyncedSizes))
	before, after := c.syncedSize, c.unsyncedSizes[i]
	if i > 0 {
		before = c.unsyncedSizes[i-1]
	}
	if after < before || l.random.IntN(2) == 0 {
		return after
	}
	return max(before, (before+l.random.Int64N(after-before))/sectorBytes*sectorBytes)
}
