package volume

import (
	"errors"
	"io"
	"io/fs"
	"time"

	"github.com/cordwood/cordwood/internal/vfs"
)

// File is a file whose descriptor the Cache opens and closes as needed. It is safe for concurrent use.
// After Close its methods fail with fs.ErrClosed, unless somebody holds it.
type File struct {
	dirtiness
	dir  *Dir
	name string // Guarded by dir.names.

	// Guarded by the cache's mutex.
	descriptor   vfs.File
	pins         int // Operations in progress, which keep the descriptor open.
	holds        int // Readers who may use the file even after Close.
	closed       bool
	idle         *idleList
	older, newer *File
}

// Path returns the file's present path.
func (f *File) Path() string {
	f.dir.names.RLock()
	defer f.dir.names.RUnlock()
	return f.dir.Path(f.name)
}

func (f *File) errClosed() error { return &fs.PathError{Op: "use", Path: f.Path(), Err: fs.ErrClosed} }

// pin returns an open descriptor that stays open until unpin.
func (f *File) pin(mode vfs.Mode) (vfs.File, error) {
	cache := f.dir.volume.cache
	cache.mu.Lock()
	descriptor := f.descriptor
	if f.closed && descriptor == nil {
		cache.mu.Unlock()
		return nil, f.errClosed()
	}
	f.pins++
	if f.idle != nil {
		f.idle.remove(f)
	}
	cache.mu.Unlock()
	if descriptor != nil {
		return descriptor, nil
	}
	descriptor, err := f.open(mode)
	if err != nil {
		f.unpin()
		return nil, err
	}
	cache.evict()
	return descriptor, nil
}

// open gives a pinned file its descriptor.
func (f *File) open(mode vfs.Mode) (vfs.File, error) {
	f.dir.names.RLock()
	opened, err := f.dir.volume.Open(f.dir.Path(f.name), mode)
	f.dir.names.RUnlock()

	cache := f.dir.volume.cache
	cache.mu.Lock()
	descriptor := f.descriptor
	if descriptor == nil && !f.closed {
		if err == nil {
			f.descriptor = opened
			cache.open++
		}
		cache.mu.Unlock()
		return opened, err
	}
	cache.mu.Unlock()
	// Another goroutine opened the file first, or closed it: then the name may be another file's by now.
	if err == nil {
		_ = opened.Close() // Nothing was written through it.
	}
	if descriptor == nil {
		return nil, f.errClosed()
	}
	return descriptor, nil
}

func (f *File) unpin() {
	cache := f.dir.volume.cache
	cache.mu.Lock()
	defer cache.mu.Unlock()
	f.pins--
	f.settle()
}

// settle closes or lists a descriptor that nobody is using. The cache's mutex is held.
func (f *File) settle() {
	if f.idle != nil {
		f.idle.remove(f)
	}
	cache := f.dir.volume.cache
	switch {
	case f.pins > 0 || f.descriptor == nil:
	case f.closed:
		if f.holds == 0 {
			f.closeDescriptor()
		}
	case f.IsDirty():
		cache.dirty.push(f)
	default:
		cache.clean.push(f)
	}
}

// closeDescriptor is called with the cache's mutex held, and releases it meanwhile: closing the last
// descriptor of an unlinked file frees its blocks, which is slow.
func (f *File) closeDescriptor() {
	if f.closed && f.holds > 0 {
		return
	}
	cache, descriptor := f.dir.volume.cache, f.descriptor
	f.descriptor = nil
	cache.open--
	cache.mu.Unlock()
	_ = descriptor.Close() // What had to be durable was synced; close has nothing to add.
	cache.mu.Lock()
}

// Hold keeps the file readable until Release, even if it is closed and unlinked meanwhile.
func (f *File) Hold() error {
	cache := f.dir.volume.cache
	cache.mu.Lock()
	closed := f.closed
	if !closed {
		f.holds++
	}
	cache.mu.Unlock()
	if closed {
		return f.errClosed()
	}
	return nil
}

// Release ends a Hold.
func (f *File) Release() {
	cache := f.dir.volume.cache
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if f.holds--; f.closed {
		f.settle()
	}
}

// Close gives up the file without syncing it.
func (f *File) Close() {
	cache := f.dir.volume.cache
	cache.mu.Lock()
	if !f.closed && f.holds > 0 && f.descriptor == nil {
		// The name is about to go, so this is the holders' last chance of a descriptor.
		cache.mu.Unlock()
		if _, err := f.pin(vfs.ReadWrite); err == nil {
			defer f.unpin()
		}
		cache.mu.Lock()
	}
	f.closed = true
	f.settle()
	cache.mu.Unlock()
}

// Rename gives the file another name in its directory.
func (f *File) Rename(newName string) error {
	f.dir.names.Lock()
	defer f.dir.names.Unlock()
	if err := f.dir.Rename(f.name, newName); err != nil {
		return err
	}
	f.name = newName
	return nil
}

// Stat describes the file without opening it.
func (f *File) Stat() (vfs.Info, error) {
	f.dir.names.RLock()
	info, err := f.dir.volume.Stat(f.dir.Path(f.name))
	f.dir.names.RUnlock()
	cache := f.dir.volume.cache
	cache.mu.Lock()
	closed := f.closed
	cache.mu.Unlock()
	if closed {
		return vfs.Info{}, f.errClosed()
	}
	return info, err
}

// SetModTime sets the file's modification time.
func (f *File) SetModTime(t time.Time) error { return f.dir.volume.SetModTime(f.Path(), t) }

func (f *File) use(operation func(vfs.File) error) error {
	descriptor, err := f.pin(vfs.ReadWrite)
	if err != nil {
		return err
	}
	defer f.unpin()
	return operation(descriptor)
}

// change is use for an operation that writes, so that a failure to open the file counts as the write's.
func (f *File) change(operation func(vfs.File) error) error {
	err := f.use(operation)
	if errors.Is(err, fs.ErrClosed) {
		return err
	}
	return f.dir.volume.judge(err)
}

// ReadAt implements io.ReaderAt.
func (f *File) ReadAt(data []byte, offset int64) (n int, err error) {
	err = f.use(func(d vfs.File) (err error) {
		n, err = d.ReadAt(data, offset)
		return err
	})
	return n, err
}

// WriteAt implements io.WriterAt.
func (f *File) WriteAt(data []byte, offset int64) (n int, err error) {
	err = f.change(func(d vfs.File) (err error) {
		defer f.MarkDirty()
		n, err = d.WriteAt(data, offset)
		return err
	})
	return n, err
}

// Truncate is vfs.File.Truncate.
func (f *File) Truncate(size int64) error {
	return f.change(func(d vfs.File) error {
		defer f.MarkDirty()
		return d.Truncate(size)
	})
}

// Allocate is vfs.File.Allocate, subject to Volume.Admit.
func (f *File) Allocate(offset, length int64) error {
	return f.change(func(d vfs.File) error { return d.Allocate(offset, length) })
}

// SendTo is vfs.File.SendTo.
func (f *File) SendTo(w io.Writer, offset, length int64) (n int64, err error) {
	err = f.use(func(d vfs.File) (err error) {
		n, err = d.SendTo(w, offset, length)
		return err
	})
	return n, err
}

// StartWriteback is vfs.File.StartWriteback.
func (f *File) StartWriteback(offset, length int64) {
	_ = f.use(func(d vfs.File) error { // Only a hint: the next Sync meets the same error.
		d.StartWriteback(offset, length)
		return nil
	})
}

// StartRead is vfs.File.StartRead.
func (f *File) StartRead(offset, length int64) {
	_ = f.use(func(d vfs.File) error { // Only a hint: the read meets the same error.
		d.StartRead(offset, length)
		return nil
	})
}

// Sync makes every finished write durable. It costs nothing if there was none.
func (f *File) Sync() error {
	if !f.IsDirty() {
		return nil
	}
	return f.change(func(d vfs.File) error { return f.cover(d.Sync) })
}
