package brokertest

import (
	"io"
	"io/fs"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cordwood/cordwood/internal/vfs"
)

// disk is the real disk as one process sees it: once that is killed, it changes nothing more. Reading and
// closing go on working, so that the broker can give back its descriptors and locks.
type disk struct {
	os vfs.OS
	// changing is held for reading during each change.
	changing sync.RWMutex
	dead     atomic.Bool
}

// kill calls sever at a moment when no change is under way. Changes wait for it before they fail, so no client
// hears of the failure.
func (d *disk) kill(sever func()) {
	d.changing.Lock()
	defer d.changing.Unlock()
	d.dead.Store(true)
	sever()
}

func (d *disk) change(path string, do func() error) error {
	d.changing.RLock()
	defer d.changing.RUnlock()
	if d.dead.Load() {
		return &fs.PathError{Op: "change after the crash", Path: path, Err: syscall.EIO}
	}
	return do()
}

func (d *disk) Open(path string, mode vfs.Mode) (opened vfs.File, err error) {
	err = d.change(path, func() error {
		f, err := d.os.Open(path, mode)
		if err == nil {
			opened = &file{File: f, disk: d, path: path}
		}
		return err
	})
	return opened, err
}

func (d *disk) Lock(path string) (lock io.Closer, err error) {
	err = d.change(path, func() (err error) {
		lock, err = d.os.Lock(path)
		return err
	})
	return lock, err
}

func (d *disk) Mkdir(path string) error {
	return d.change(path, func() error { return d.os.Mkdir(path) })
}

func (d *disk) Remove(path string) error {
	return d.change(path, func() error { return d.os.Remove(path) })
}

func (d *disk) Rename(oldPath, newPath string) error {
	return d.change(oldPath, func() error { return d.os.Rename(oldPath, newPath) })
}

func (d *disk) SetModTime(path string, t time.Time) error {
	return d.change(path, func() error { return d.os.SetModTime(path, t) })
}

func (d *disk) SyncDir(dir string) error {
	return d.change(dir, func() error { return d.os.SyncDir(dir) })
}

func (d *disk) List(dir string) ([]vfs.Entry, error) { return d.os.List(dir) }
func (d *disk) Stat(path string) (vfs.Info, error)   { return d.os.Stat(path) }
func (d *disk) Usage(dir string) (vfs.Usage, error)  { return d.os.Usage(dir) }

type file struct {
	vfs.File
	disk *disk
	path string
}

func (f *file) WriteAt(data []byte, offset int64) (n int, err error) {
	err = f.disk.change(f.path, func() (err error) {
		n, err = f.File.WriteAt(data, offset)
		return err
	})
	return n, err
}

func (f *file) Truncate(size int64) error {
	return f.disk.change(f.path, func() error { return f.File.Truncate(size) })
}

func (f *file) Allocate(offset, length int64) error {
	return f.disk.change(f.path, func() error { return f.File.Allocate(offset, length) })
}

func (f *file) Sync() error { return f.disk.change(f.path, f.File.Sync) }
