package vfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Root gives each file and directory that it creates to the owner of the directory that holds it. Otherwise one
// command under sudo would leave files that the broker's own user cannot open.
//
// That owner is not trusted. Only what is new changes hands, and only through descriptors, so no link that is put in
// the way can make root give away anything else.

// foreignDir is an open directory of another user than root.
type foreignDir struct {
	*osFile
	uid, gid int
}

// foreignParent returns the directory that holds path, if this process is root and that is another user's.
func foreignParent(path string) (foreignDir, bool) {
	if os.Geteuid() != 0 {
		return foreignDir{}, false
	}
	dir, err := open(filepath.Dir(filepath.Clean(path)), unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return foreignDir{}, false // The creation meets the same error.
	}
	var stat unix.Stat_t
	if err := dir.control("stat", func(fd int) error { return unix.Fstat(fd, &stat) }); err != nil || stat.Uid == 0 {
		_ = dir.Close()
		return foreignDir{}, false
	}
	return foreignDir{osFile: dir, uid: int(stat.Uid), gid: int(stat.Gid)}, true
}

// handOver opens a name and gives it to the directory's owner. Some file systems have no owners to change, so it may fail.
func (d foreignDir) handOver(name string, flags int, permissions uint32) {
	_ = d.control("chown", func(dir int) error {
		fd, err := unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, permissions)
		if err != nil {
			return err
		}
		_ = unix.Fchown(fd, d.uid, d.gid)
		return unix.Close(fd)
	})
}

// create is open, for a file that may not exist yet.
func create(path string, flags int, permissions uint32) (*osFile, error) {
	if dir, ok := foreignParent(path); ok {
		dir.handOver(filepath.Base(path), unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, permissions)
		_ = dir.Close()
	}
	return open(path, flags|unix.O_CREAT, permissions)
}

// Mkdir implements FS.
func (OS) Mkdir(path string) error {
	dir, ok := foreignParent(path)
	if !ok {
		return os.Mkdir(path, dirPermissions)
	}
	defer func() { _ = dir.Close() }()
	name := filepath.Base(path)
	if err := dir.control("mkdir", func(fd int) error { return unix.Mkdirat(fd, name, dirPermissions) }); err != nil {
		return &fs.PathError{Op: "mkdir", Path: path, Err: errors.Unwrap(err)}
	}
	dir.handOver(name, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	return nil
}
