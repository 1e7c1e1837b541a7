package vfs_test

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"testing"

	"github.com/cordwood/cordwood/internal/vfs"
)

const otherUser, otherGroup = 4321, 1234

func anotherUsersDisk(t *testing.T) disk {
	t.Helper()
	d := disk{vfs.OS{}, t, t.TempDir()}
	if err := os.Chown(d.root, otherUser, otherGroup); err != nil {
		t.Skipf("needs root: %v", err)
	}
	return d
}

func wantOwner(t *testing.T, path string, uid, gid uint32, permissions fs.FileMode) {
	t.Helper()
	info, err := os.Stat(path)
	check(t, err)
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || stat.Uid != uid || stat.Gid != gid || info.Mode().Perm()&^permissions != 0 {
		t.Errorf("%s is %v, %+v", path, info.Mode(), stat)
	}
}

func TestRootGivesWhatItCreatesToTheDirectorysOwner(t *testing.T) {
	d := anotherUsersDisk(t)
	check(t, vfs.MkdirAll(d, d.path("a/b")), d.Mkdir(d.path("c")+"/"))
	d.create("a/b/file", "text")
	secret, err := d.Open(d.path("secret"), vfs.CreatePrivate)
	check(t, err)
	lock, err := d.Lock(d.path("lock"))
	check(t, err)
	check(t, secret.Close(), lock.Close())
	for name, permissions := range map[string]fs.FileMode{"a": 0o755, "a/b": 0o755, "c": 0o755, "a/b/file": 0o644, "secret": 0o600, "lock": 0o644} {
		wantOwner(t, d.path(name), otherUser, otherGroup, permissions)
	}
	d.wantContents("a/b/file", "text")
}

func TestRootGivesAwayNothingThatWasThere(t *testing.T) {
	d, own := anotherUsersDisk(t), disk{vfs.OS{}, t, t.TempDir()}
	own.create("file", "")
	check(t, os.Symlink(own.path("file"), d.path("soft")), os.Link(own.path("file"), d.path("hard")))
	check(t, os.Symlink(own.path("missing"), d.path("dangling")), os.Symlink(own.root, d.path("dir")))
	for _, name := range []string{"soft", "hard", "dangling", "dir/new"} {
		d.create(name, "")
	}
	if err := d.Mkdir(d.path("dir")); !errors.Is(err, fs.ErrExist) {
		t.Errorf("making a directory over a link gave %v", err)
	}
	for _, name := range []string{"", "file", "missing", "new"} {
		wantOwner(t, own.path(name), 0, uint32(os.Getegid()), fs.ModePerm)
	}
}
