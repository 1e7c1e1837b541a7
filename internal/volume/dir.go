package volume

import (
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/cordwood/cordwood/internal/vfs"
)

// dirtiness counts changes, and how many of them a finished sync has covered.
type dirtiness struct {
	changes atomic.Uint64
	synced  atomic.Uint64
	syncMu  sync.Mutex
}

// IsDirty reports whether a Sync would have anything to do.
func (d *dirtiness) IsDirty() bool { return d.synced.Load() < d.changes.Load() }

// MarkDirty makes the next Sync reach the disk. Recovery needs it for what an earlier process wrote.
func (d *dirtiness) MarkDirty() { d.changes.Add(1) }

// cover returns once every change made before the call is durable.
func (d *dirtiness) cover(sync func() error) error {
	wanted := d.changes.Load()
	d.syncMu.Lock()
	defer d.syncMu.Unlock()
	if d.synced.Load() >= wanted {
		return nil
	}
	covered := d.changes.Load()
	if err := sync(); err != nil {
		return err
	}
	d.synced.Store(covered)
	return nil
}

// Dir is a partition's directory. It remembers whether any name in it has changed since its last sync.
type Dir struct {
	dirtiness
	volume *Volume
	path   string
	// names is held for writing while a File changes its name, and for reading while one is opened.
	names sync.RWMutex
}

// Dir returns the directory at path, which counts toward the volume's margin until Close.
func (v *Volume) Dir(path string) *Dir {
	v.space.partitions.Add(1)
	return &Dir{volume: v, path: path}
}

// Close ends the directory's claim on the margin. Call it once.
func (d *Dir) Close() { d.volume.space.partitions.Add(-1) }

// Volume returns the volume that holds the directory.
func (d *Dir) Volume() *Volume { return d.volume }

// Path returns the path of a name in the directory, or with "" of the directory itself.
func (d *Dir) Path(name string) string { return filepath.Join(d.path, name) }

// Sync makes every change of a name durable.
func (d *Dir) Sync() error {
	return d.cover(func() error { return d.volume.SyncDir(d.path) })
}

// Remove unlinks a name that may be gone already.
func (d *Dir) Remove(name string) error {
	defer d.MarkDirty()
	return vfs.RemoveIfExists(d.volume, d.Path(name))
}

// Rename renames a file that no File refers to.
func (d *Dir) Rename(oldName, newName string) error {
	defer d.MarkDirty()
	return d.volume.Rename(d.Path(oldName), d.Path(newName))
}

// Stage replaces a small file atomically. The new contents are durable after the next Sync.
func (d *Dir) Stage(name string, data []byte) error {
	defer d.MarkDirty()
	return vfs.StageFile(d.volume, d.Path(name), data)
}

// File returns a file that exists. It is not opened until it is used.
func (d *Dir) File(name string) *File { return &File{dir: d, name: name} }

// Create creates a file, or empties it.
func (d *Dir) Create(name string) (*File, error) {
	f := d.File(name)
	defer d.MarkDirty()
	if _, err := f.pin(vfs.Create); err != nil {
		return nil, err
	}
	f.unpin()
	return f, nil
}
