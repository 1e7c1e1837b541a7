package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"syscall"
)

// TempSuffix marks a file that ReplaceFile has not finished.
const TempSuffix = ".tmp"

// ErrTooLarge is returned by ReadFile for a file above the caller's limit.
var ErrTooLarge = errors.New("file is too large")

// OrOS returns fsys, or the real disk if fsys is nil.
func OrOS(fsys FS) FS {
	if fsys == nil {
		return OS{}
	}
	return fsys
}

// IsFull reports whether err says that a volume or a quota has no room left.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// IsOutOfDescriptors reports whether err says that a file could not be opened for now, and so is unchanged.
func IsOutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// ReadFile returns the contents of a file of at most maxBytes.
func ReadFile(fsys FS, path string, maxBytes int64) (_ []byte, err error) {
	file, err := fsys.Open(path, ReadOnly)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	if size > maxBytes {
		return nil, fmt.Errorf("%s has %d bytes, the limit is %d: %w", path, size, maxBytes, ErrTooLarge)
	}
	data := make([]byte, size)
	n, err := file.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return data[:n], nil
}

// ReplaceFile gives path the contents data, durably. After an error or a crash the file holds
// either its old contents or the new ones.
func ReplaceFile(fsys FS, path string, data []byte) error {
	if err := StageFile(fsys, path, data); err != nil {
		return err
	}
	return fsys.SyncDir(filepath.Dir(path))
}

// StageFile is ReplaceFile without the final SyncDir, for a caller that replaces several files in
// one directory and then syncs it once.
func StageFile(fsys FS, path string, data []byte) error { return stage(fsys, path, data, Create) }

// StagePrivateFile is StageFile for secrets.
func StagePrivateFile(fsys FS, path string, data []byte) error {
	return stage(fsys, path, data, CreatePrivate)
}

func stage(fsys FS, path string, data []byte, mode Mode) error {
	temp := path + TempSuffix
	file, err := fsys.Open(temp, mode)
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(data, 0); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		_ = fsys.Remove(temp) // Only frees space: the next attempt overwrites a leftover.
		return err
	}
	return fsys.Rename(temp, path)
}

// MkdirAll creates dir and any missing parents, durably.
func MkdirAll(fsys FS, dir string) error {
	info, err := fsys.Stat(dir)
	switch {
	case err == nil && info.IsDir:
		// A process may have been killed between making it and syncing its name. Not so in a parent
		// that we cannot even open, or whose file system has no sync.
		err := fsys.SyncDir(filepath.Dir(dir))
		if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EROFS) {
			return nil
		}
		return err
	case err == nil:
		return &fs.PathError{Op: "mkdir", Path: dir, Err: syscall.ENOTDIR}
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	parent := filepath.Dir(dir)
	if parent != dir {
		if err := MkdirAll(fsys, parent); err != nil {
			return err
		}
	}
	if err := fsys.Mkdir(dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return fsys.SyncDir(parent)
}

// RemoveIfExists removes a file or an empty directory that may be gone already.
func RemoveIfExists(fsys FS, path string) error {
	if err := fsys.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// RemoveAll removes a directory and all that it holds. The removal is not durable on return.
func RemoveAll(fsys FS, dir string) error {
	entries, err := fsys.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	for _, entry := range entries {
		remove := RemoveIfExists
		if entry.IsDir {
			remove = RemoveAll
		}
		if err := remove(fsys, filepath.Join(dir, entry.Name)); err != nil {
			return err
		}
	}
	return RemoveIfExists(fsys, dir)
}

// CopyRange is File.SendTo by way of a buffer.
func CopyRange(w io.Writer, file io.ReaderAt, offset, length int64) (int64, error) {
	n, err := io.CopyN(w, io.NewSectionReader(file, offset, length), length)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}
