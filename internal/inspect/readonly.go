package inspect

import (
	"io"
	"io/fs"
	"syscall"
	"time"

	"github.com/cordwood/cordwood/internal/vfs"
)

// readOnly is the only file system that Verify and Dump see, so neither can write by mistake, and both
// work on files that the user may not write. It names every method, so that one added to vfs.FS has to
// be considered here.
type readOnly struct{ disk vfs.FS }

var _ vfs.FS = readOnly{}

func refuse(op, path string) error { return &fs.PathError{Op: op, Path: path, Err: syscall.EROFS} }

// Open gives a descriptor that cannot write, also to a caller that asks for one that can.
func (r readOnly) Open(path string, mode vfs.Mode) (vfs.File, error) {
	if mode.Creates() {
		return nil, refuse("create", path)
	}
	return r.disk.Open(path, vfs.ReadOnly)
}

func (r readOnly) List(dir string) ([]vfs.Entry, error) { return r.disk.List(dir) }
func (r readOnly) Stat(path string) (vfs.Info, error)   { return r.disk.Stat(path) }
func (r readOnly) Usage(dir string) (vfs.Usage, error)  { return r.disk.Usage(dir) }

func (readOnly) Mkdir(path string) error                   { return refuse("mkdir", path) }
func (readOnly) Remove(path string) error                  { return refuse("remove", path) }
func (readOnly) Rename(path, _ string) error               { return refuse("rename", path) }
func (readOnly) SetModTime(path string, _ time.Time) error { return refuse("utimes", path) }
func (readOnly) SyncDir(dir string) error                  { return refuse("sync", dir) }
func (readOnly) Lock(path string) (io.Closer, error)       { return nil, refuse("lock", path) }
