package crashfs

import (
	"io"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/cordwood/cordwood/internal/vfs"
)

var _ vfs.FS = (*FS)(nil)

// Open implements vfs.FS.
func (f *FS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	kind, find := Open, f.machine.findFile
	if mode.Creates() {
		kind, find = Create, f.machine.findOrCreateFile
	}
	var opened vfs.File
	err := f.do(Op{Kind: kind, Path: path}, func() error {
		n, err := find(path)
		if err != nil {
			return err
		}
		if mode.Creates() {
			f.machine.truncate(n, 0)
		}
		opened = f.open(&file{node: n, path: path, writable: mode != vfs.ReadOnly})
		return nil
	})
	return opened, err
}

// Lock implements vfs.FS.
func (f *FS) Lock(path string) (io.Closer, error) {
	var lock io.Closer
	err := f.do(Op{Kind: Create, Path: path}, func() error {
		n, err := f.machine.findOrCreateFile(path)
		if err != nil {
			return err
		}
		if n.locked {
			return vfs.ErrLocked
		}
		n.locked = true
		lock = f.open(&file{node: n, path: path, holdsLock: true})
		return nil
	})
	return lock, err
}

// Mkdir implements vfs.FS.
func (f *FS) Mkdir(path string) error {
	return f.do(Op{Kind: Mkdir, Path: path}, func() error {
		if _, err := f.machine.find(path); err == nil {
			return syscall.EEXIST
		}
		dir, base, err := f.machine.findParent(path)
		if err != nil {
			return err
		}
		n := newDirectory()
		n.modTime = f.machine.now()
		n.syncedModTime = n.modTime
		dir.change(nameChange{node: n, to: base})
		return nil
	})
}

// Remove implements vfs.FS.
func (f *FS) Remove(path string) error {
	return f.do(Op{Kind: Remove, Path: path}, func() error {
		dir, base, err := f.machine.findParent(path)
		if err != nil {
			return err
		}
		n := dir.names[base]
		switch {
		case n == nil:
			return syscall.ENOENT
		case n.directory != nil && len(n.directory.names) > 0:
			return syscall.ENOTEMPTY
		}
		dir.change(nameChange{node: n, from: base})
		f.machine.unlink(n)
		return nil
	})
}

// Rename implements vfs.FS. It refuses a move to another directory, for which package vfs promises
// nothing.
func (f *FS) Rename(oldPath, newPath string) error {
	return f.do(Op{Kind: Rename, Path: oldPath, NewPath: newPath}, func() error {
		dir, from, err := f.machine.findParent(oldPath)
		if err != nil {
			return err
		}
		newDir, to, err := f.machine.findParent(newPath)
		if err != nil {
			return err
		}
		n, replaced := dir.names[from], newDir.names[to]
		switch {
		case n == nil:
			return syscall.ENOENT
		case newDir != dir:
			return syscall.EXDEV
		case replaced == nil:
		case replaced.directory != nil:
			return syscall.EEXIST
		case replaced == n:
			return nil
		case n.directory != nil:
			return syscall.ENOTDIR
		default:
			f.machine.unlink(replaced)
		}
		dir.change(nameChange{node: n, from: from, to: to})
		return nil
	})
}

// List implements vfs.FS.
func (f *FS) List(path string) ([]vfs.Entry, error) {
	var entries []vfs.Entry
	err := f.do(Op{Kind: List, Path: path}, func() error {
		dir, err := f.machine.findDirectory(path)
		if err != nil {
			return err
		}
		entries = make([]vfs.Entry, 0, len(dir.names))
		for _, name := range slices.Sorted(maps.Keys(dir.names)) {
			entries = append(entries, vfs.Entry{Name: name, IsDir: dir.names[name].directory != nil})
		}
		return nil
	})
	return entries, err
}

// Stat implements vfs.FS.
func (f *FS) Stat(path string) (vfs.Info, error) {
	var info vfs.Info
	err := f.do(Op{Kind: Stat, Path: path}, func() error {
		n, err := f.machine.find(path)
		if err != nil {
			return err
		}
		info = vfs.Info{ModTime: n.modTime, IsDir: n.directory != nil}
		if n.contents != nil {
			info.Size = n.contents.size
		}
		return nil
	})
	return info, err
}

// SetModTime implements vfs.FS. The time is durable after the file's next Sync.
func (f *FS) SetModTime(path string, t time.Time) error {
	return f.do(Op{Kind: SetModTime, Path: path}, func() error {
		n, err := f.machine.find(path)
		if err == nil {
			n.modTime = t
		}
		return err
	})
}

// SyncDir implements vfs.FS.
func (f *FS) SyncDir(path string) error {
	return f.do(Op{Kind: SyncDir, Path: path}, func() error {
		dir, err := f.machine.findDirectory(path)
		if err == nil {
			dir.sync()
		}
		return err
	})
}

// Usage implements vfs.FS.
func (f *FS) Usage(path string) (vfs.Usage, error) {
	var usage vfs.Usage
	err := f.do(Op{Kind: Stat, Path: path}, func() error {
		_, err := f.machine.find(path)
		if err == nil {
			usage = vfs.Usage{TotalBytes: f.machine.capacityBytes, FreeBytes: f.machine.freeBlocks() * blockBytes}
		}
		return err
	})
	return usage, err
}
