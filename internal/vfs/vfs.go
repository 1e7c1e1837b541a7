// Package vfs is the one door to the disk. Everything that Cordwood stores goes through an FS, so
// that tests can put a disk behind it that crashes and fails on demand (package crashfs).
//
// The durability contract is the least that POSIX file systems give. A file's bytes and length are
// durable after File.Sync. A name (created, renamed or removed) is durable after FS.SyncDir on the
// directory that holds it. Anything else may or may not survive a power cut, in any combination,
// except that a rename within one directory is atomic.
package vfs

import (
	"errors"
	"io"
	"time"
)

// Mode says how FS.Open treats a file.
type Mode int

const (
	// ReadOnly opens a file that exists.
	ReadOnly Mode = iota
	// ReadWrite opens a file that exists.
	ReadWrite
	// Create opens a file for reading and writing, creating it or emptying it first.
	Create
	// CreatePrivate is Create for secrets: only its owner can read a file that is new.
	CreatePrivate
)

// Creates reports whether the mode creates or empties a file.
func (m Mode) Creates() bool { return m == Create || m == CreatePrivate }

// ErrLocked is returned by FS.Lock when this process or another one holds the lock.
var ErrLocked = errors.New("locked by another process")

// FS is a file system. Its errors are *fs.PathError or *os.LinkError values around a syscall.Errno,
// so they name the file and errors.Is works on them. It is safe for concurrent use.
type FS interface {
	Open(path string, mode Mode) (File, error)
	// Mkdir creates one directory. Its parent must exist.
	Mkdir(path string) error
	// Remove unlinks a file or an empty directory. An open file stays readable.
	Remove(path string) error
	// Rename gives a file or directory another name in the same directory, replacing a file there.
	Rename(oldPath, newPath string) error
	// List returns a directory's entries, sorted by name.
	List(dir string) ([]Entry, error)
	Stat(path string) (Info, error)
	SetModTime(path string, t time.Time) error
	// SyncDir makes the names in dir durable.
	SyncDir(dir string) error
	// Lock creates path if needed and takes an exclusive record lock on it, without waiting. The lock
	// excludes Kafka's, and other holders in this process.
	Lock(path string) (io.Closer, error)
	// Usage describes the volume that holds dir.
	Usage(dir string) (Usage, error)
}

// File is an open file. Reads and writes name their position, so it is safe for concurrent use.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	// Truncate sets the file's length and frees any space allocated beyond it.
	Truncate(size int64) error
	// Allocate reserves disk space for a range without changing the file's length, so that writing
	// there cannot run out of space. It does nothing where the file system cannot do that.
	Allocate(offset, length int64) error
	// Sync makes the file's bytes and length durable. After a failure the kernel may regard the
	// unwritten pages as clean: they stay readable for a while, and a second Sync succeeds without
	// writing them. So a failed Sync must never be retried.
	Sync() error
	// StartWriteback begins writing a range to the device. It promises nothing; a failure is
	// reported by the next Sync.
	StartWriteback(offset, length int64)
	// StartRead begins bringing a range into the page cache. It promises nothing.
	StartRead(offset, length int64)
	// SendTo writes exactly length bytes from offset to w, by sendfile where w is a socket.
	SendTo(w io.Writer, offset, length int64) (int64, error)
}

// Entry is a name in a directory.
type Entry struct {
	Name  string
	IsDir bool
}

// Info describes a file or directory.
type Info struct {
	Size    int64
	ModTime time.Time
	IsDir   bool
}

// Usage is the size of a volume and the space on it that an unprivileged process may still use.
type Usage struct {
	TotalBytes int64
	FreeBytes  int64
}
