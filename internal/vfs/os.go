package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	filePermissions    = 0o644
	privatePermissions = 0o600
	dirPermissions     = 0o755
)

// OS is the real disk.
type OS struct{}

// Open implements FS.
func (OS) Open(path string, mode Mode) (File, error) {
	var file *osFile
	var err error
	switch mode {
	case ReadOnly:
		file, err = open(path, unix.O_RDONLY, 0)
	case ReadWrite:
		file, err = open(path, unix.O_RDWR, 0)
	case Create:
		file, err = create(path, unix.O_RDWR|unix.O_TRUNC, filePermissions)
	case CreatePrivate:
		file, err = create(path, unix.O_RDWR|unix.O_TRUNC, privatePermissions)
	}
	if err != nil {
		return nil, err
	}
	return file, nil
}

// open avoids os.OpenFile, which spends five more system calls offering each file to the poller.
func open(path string, flags int, permissions uint32) (*osFile, error) {
	var fd int
	err := retryInterrupted(func() (err error) {
		fd, err = unix.Open(path, flags|unix.O_CLOEXEC, permissions)
		return err
	})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return &osFile{os.NewFile(uintptr(fd), path)}, nil
}

// Remove implements FS.
func (OS) Remove(path string) error { return os.Remove(path) }

// Rename implements FS.
func (OS) Rename(oldPath, newPath string) error { return os.Rename(oldPath, newPath) }

// List implements FS. A symbolic link counts as what it points to.
func (OS) List(dir string) ([]Entry, error) {
	found, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	entries := make([]Entry, len(found))
	for i, entry := range found {
		entries[i] = Entry{Name: entry.Name(), IsDir: entry.IsDir()}
		if entry.Type()&fs.ModeSymlink != 0 {
			target, err := os.Stat(filepath.Join(dir, entry.Name()))
			entries[i].IsDir = err == nil && target.IsDir()
		}
	}
	return entries, nil
}

// Stat implements FS.
func (OS) Stat(path string) (Info, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Info{}, err
	}
	return Info{Size: info.Size(), ModTime: info.ModTime(), IsDir: info.IsDir()}, nil
}

// SetModTime implements FS.
func (OS) SetModTime(path string, t time.Time) error { return os.Chtimes(path, time.Time{}, t) }

// SyncDir implements FS.
func (OS) SyncDir(dir string) error {
	file, err := open(dir, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.File.Sync(), file.Close())
}

// Lock implements FS.
func (OS) Lock(path string) (io.Closer, error) {
	lock, err := lockFile(path)
	if errors.Is(err, unix.EAGAIN) {
		return nil, &fs.PathError{Op: "lock", Path: path, Err: ErrLocked}
	}
	return lock, err
}

// lockWith opens path and takes a whole-file record lock with the given fcntl command. It returns
// EAGAIN if the lock is held.
func lockWith(path string, command int) (*osFile, error) {
	file, err := create(path, unix.O_RDWR, filePermissions)
	if err != nil {
		return nil, err
	}
	err = file.control("lock", func(fd int) error {
		err := unix.FcntlFlock(uintptr(fd), command, &unix.Flock_t{Type: unix.F_WRLCK})
		if errors.Is(err, unix.EACCES) {
			return unix.EAGAIN
		}
		return err
	})
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Usage implements FS.
func (OS) Usage(dir string) (Usage, error) {
	var stat unix.Statfs_t
	if err := retryInterrupted(func() error { return unix.Statfs(dir, &stat) }); err != nil {
		return Usage{}, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	blockBytes := uint64(stat.Bsize)
	return Usage{TotalBytes: int64(stat.Blocks * blockBytes), FreeBytes: int64(stat.Bavail * blockBytes)}, nil
}

type osFile struct{ *os.File }

func (f *osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// control runs a system call on the descriptor, which cannot be closed meanwhile.
func (f *osFile) control(op string, call func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var callErr error
	err = raw.Control(func(fd uintptr) {
		callErr = retryInterrupted(func() error { return call(int(fd)) })
	})
	if err == nil {
		err = callErr
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: f.Name(), Err: err}
	}
	return nil
}

func retryInterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
