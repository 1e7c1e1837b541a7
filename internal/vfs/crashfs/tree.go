package crashfs

import (
	"path"
	"strings"
	"syscall"
	"time"
)

const maxNameBytes = 255

// node is a file or a directory: exactly one of contents and directory is set.
type node struct {
	contents  *contents
	directory *directory

	modTime, syncedModTime time.Time

	// A file's space is freed when it has no name and is not open.
	unlinked bool
	opens    int
	locked   bool
}

// directory keeps its names as the cache has them, as the device has them, and the changes that lead
// from the second to the first.
type directory struct {
	names, syncedNames map[string]*node
	unsynced           []nameChange
}

// nameChange moves a node between names. A creation has no from, and a removal no to.
type nameChange struct {
	node     *node
	from, to string
}

func newDirectory() *node {
	return &node{directory: &directory{names: map[string]*node{}, syncedNames: map[string]*node{}}}
}

func (c nameChange) applyTo(names map[string]*node) {
	delete(names, c.from)
	if c.to != "" {
		names[c.to] = c.node
	}
}

func (d *directory) change(c nameChange) {
	c.applyTo(d.names)
	d.unsynced = append(d.unsynced, c)
}

func (d *directory) sync() {
	for _, c := range d.unsynced {
		c.applyTo(d.syncedNames)
	}
	d.unsynced = nil
}

// walkFiles visits the files at and below n, in no fixed order.
func (n *node) walkFiles(visit func(*contents)) {
	if n.contents != nil {
		visit(n.contents)
		return
	}
	for _, child := range n.directory.names {
		child.walkFiles(visit)
	}
}

func (m *machine) find(name string) (*node, error) {
	n := m.root
	for part := range strings.SplitSeq(rooted(name), "/") {
		switch {
		case part == "":
			continue
		case n.directory == nil:
			return nil, syscall.ENOTDIR
		}
		if n = n.directory.names[part]; n == nil {
			return nil, syscall.ENOENT
		}
	}
	return n, nil
}

func (m *machine) findFile(name string) (*node, error) {
	n, err := m.find(name)
	if err == nil && n.contents == nil {
		return nil, syscall.EISDIR
	}
	return n, err
}

func (m *machine) findDirectory(name string) (*directory, error) {
	n, err := m.find(name)
	if err != nil {
		return nil, err
	}
	if n.directory == nil {
		return nil, syscall.ENOTDIR
	}
	return n.directory, nil
}

// findParent returns the directory that holds, or would hold, name, and the last element of name.
func (m *machine) findParent(name string) (*directory, string, error) {
	parent, base := path.Split(rooted(name))
	switch {
	case base == "":
		return nil, "", syscall.EBUSY
	case len(base) > maxNameBytes:
		return nil, "", syscall.ENAMETOOLONG
	}
	dir, err := m.findDirectory(parent)
	return dir, base, err
}

func (m *machine) findOrCreateFile(name string) (*node, error) {
	dir, base, err := m.findParent(name)
	if err != nil {
		return nil, err
	}
	if dir.names[base] == nil {
		now := m.now()
		dir.change(nameChange{node: &node{contents: &contents{}, modTime: now, syncedModTime: now}, to: base})
	}
	return m.findFile(name)
}

func (m *machine) unlink(n *node) {
	n.unlinked = true
	m.reclaim(n)
}

func (m *machine) reclaim(n *node) {
	if n.contents != nil && n.unlinked && n.opens == 0 {
		m.usedBlocks -= n.contents.blocks.count()
	}
}

func rooted(name string) string {
	if !path.IsAbs(name) {
		name = "/" + name
	}
	return path.Clean(name)
}
