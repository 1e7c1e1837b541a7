package crashfs

import (
	"io"
	"io/fs"
	"syscall"

	"github.com/cordwood/cordwood/internal/vfs"
)

// file is an open file, or a lock.
type file struct {
	process   *FS
	node      *node
	path      string
	writable  bool
	holdsLock bool
	closed    bool // Guarded by the machine's lock.
}

// open and release need the machine locked.
func (f *FS) open(opened *file) *file {
	opened.process = f
	opened.node.opens++
	f.files[opened] = struct{}{}
	return opened
}

func (f *file) release() {
	f.closed = true
	delete(f.process.files, f)
	if f.holdsLock {
		f.node.locked = false
	}
	f.node.opens--
	f.process.machine.reclaim(f.node)
}

func (f *file) Close() error {
	f.process.machine.mu.Lock()
	defer f.process.machine.mu.Unlock()
	switch {
	case f.process.crashed():
		return &fs.PathError{Op: "close", Path: f.path, Err: ErrCrashed}
	case f.closed:
		return &fs.PathError{Op: "close", Path: f.path, Err: fs.ErrClosed}
	}
	f.release()
	return nil
}

// do is FS.doDespite after the checks that the kernel makes of a descriptor and a range.
func (f *file) do(kind Kind, offset, length int64, apply func(injected error) error) error {
	op := Op{Kind: kind, Path: f.path, Offset: offset, Length: length}
	return f.process.doDespite(op, func(injected error) error {
		switch {
		case f.closed:
			return fs.ErrClosed
		case !f.writable && kind.Mutates() && kind != Sync:
			return syscall.EBADF
		case offset < 0 || length < 0:
			return syscall.EINVAL
		case injected != nil && kind != Write && kind != Sync:
			return injected
		}
		return apply(injected)
	})
}

func (f *file) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.do(Read, offset, int64(len(p)), func(error) error {
		c := f.node.contents
		n = int(min(int64(len(p)), max(c.size-offset, 0)))
		c.cache.read(p[:n], offset)
		return nil
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *file) WriteAt(p []byte, offset int64) (n int, err error) {
	err = f.do(Write, offset, int64(len(p)), func(failure error) error {
		m, c := f.process.machine, f.node.contents
		n = len(p)
		if failure != nil && n > 0 {
			n = m.random.IntN(n)
		}
		if room := c.room(offset, int64(n), m.freeBlocks()); room < int64(n) {
			n, failure = int(room), syscall.ENOSPC
		}
		if n > 0 {
			m.usedBlocks += c.allocate(offset, int64(n))
			c.write(p[:n], offset)
			f.node.modTime = m.now()
		}
		return failure
	})
	return n, err
}

func (f *file) Size() (size int64, err error) {
	err = f.do(Stat, 0, 0, func(error) error {
		size = f.node.contents.size
		return nil
	})
	return size, err
}

func (f *file) Truncate(size int64) error {
	return f.do(Truncate, size, 0, func(error) error {
		f.process.machine.truncate(f.node, size)
		return nil
	})
}

func (m *machine) truncate(n *node, size int64) {
	m.usedBlocks -= n.contents.truncate(size)
	n.modTime = m.now()
}

func (f *file) Allocate(offset, length int64) error {
	return f.do(Allocate, offset, length, func(error) error {
		m, c := f.process.machine, f.node.contents
		switch {
		case length == 0:
			return syscall.EINVAL
		case c.room(offset, length, m.freeBlocks()) < length:
			return syscall.ENOSPC
		}
		m.usedBlocks += c.allocate(offset, length)
		return nil
	})
}

func (f *file) Sync() error {
	return f.do(Sync, 0, 0, func(injected error) error {
		if injected != nil {
			f.node.contents.failSync(f.process.machine.random)
			return injected
		}
		f.node.contents.sync()
		f.node.syncedModTime = f.node.modTime
		return nil
	})
}

// StartWriteback does nothing: a power cut may keep any unsynced sector as it is.
func (f *file) StartWriteback(_, _ int64) {}

func (f *file) StartRead(_, _ int64) {}

func (f *file) SendTo(w io.Writer, offset, length int64) (int64, error) {
	return vfs.CopyRange(w, f, offset, length)
}
