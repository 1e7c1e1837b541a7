package vfs

import (
	"io"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// heldLocks lists the lock files of this process. A record lock belongs to the process here, so the
// kernel would grant it twice, and closing any descriptor of the file would drop it.
var heldLocks sync.Map

type processLock struct {
	file *osFile
	key  string
}

func lockFile(path string) (io.Closer, error) {
	dir, err := filepath.Abs(filepath.Dir(path))
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, err
	}
	key := filepath.Join(dir, filepath.Base(path))
	if _, held := heldLocks.LoadOrStore(key, true); held {
		return nil, unix.EAGAIN
	}
	file, err := lockWith(path, unix.F_SETLK)
	if err != nil {
		heldLocks.Delete(key)
		return nil, err
	}
	return &processLock{file: file, key: key}, nil
}

func (l *processLock) Close() error {
	defer heldLocks.Delete(l.key)
	return l.file.Close()
}

// Sync is promoted from os.File, which uses F_FULLFSYNC: a plain fsync leaves the bytes in the
// drive's cache.

func (f *osFile) Allocate(_, _ int64) error { return nil }

func (f *osFile) StartWriteback(_, _ int64) {}

func (f *osFile) StartRead(_, _ int64) {}

func (f *osFile) SendTo(w io.Writer, offset, length int64) (int64, error) {
	return CopyRange(w, f, offset, length)
}
