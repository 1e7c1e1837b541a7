package vfs_test

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

// disk is an empty directory on a file system under test.
type disk struct {
	vfs.FS
	t    *testing.T
	root string
}

// onBothDisks runs a test on the real disk and on crashfs, which keeps the second true to the first.
func onBothDisks(t *testing.T, test func(*testing.T, disk)) {
	t.Run("os", func(t *testing.T) { test(t, disk{vfs.OrOS(nil), t, t.TempDir()}) })
	t.Run("crashfs", func(t *testing.T) {
		d := disk{crashfs.New(1), t, "/data"}
		check(t, d.Mkdir(d.root))
		test(t, d)
	})
}

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func (d disk) path(name string) string { return filepath.Join(d.root, name) }

// create returns an open file that holds data.
func (d disk) create(name, data string) vfs.File {
	d.t.Helper()
	file, err := d.Open(d.path(name), vfs.Create)
	check(d.t, err)
	d.t.Cleanup(func() { _ = file.Close() })
	check(d.t, errorOf(file.WriteAt([]byte(data), 0)))
	return file
}

func (d disk) wantContents(name, want string) {
	d.t.Helper()
	if got, err := vfs.ReadFile(d, d.path(name), 1<<20); err != nil || string(got) != want {
		d.t.Errorf("%s holds %q, %v; want %q", name, got, err, want)
	}
}

func (d disk) wantEntries(want ...vfs.Entry) {
	d.t.Helper()
	if got, err := d.List(d.root); err != nil || !slices.Equal(got, want) {
		d.t.Errorf("List = %v, %v; want %v", got, err, want)
	}
}

func TestReadWriteTruncate(t *testing.T) {
	onBothDisks(t, func(t *testing.T, d disk) {
		file := d.create("f", "hello")
		check(t, errorOf(file.WriteAt([]byte("!"), 7)), file.Allocate(0, 1<<16), file.Sync())
		file.StartWriteback(0, 8)
		d.wantContents("f", "hello\x00\x00!")

		buffer := make([]byte, 4)
		if n, err := file.ReadAt(buffer, 4); n != 4 || err != nil {
			t.Errorf("reading to the end: %d, %v", n, err)
		}
		if n, err := file.ReadAt(buffer, 6); n != 2 || !errors.Is(err, io.EOF) {
			t.Errorf("reading across the end: %d, %v", n, err)
		}
		if n, err := file.ReadAt(buffer, 1<<20); n != 0 || !errors.Is(err, io.EOF) {
			t.Errorf("reading beyond the end: %d, %v", n, err)
		}

		check(t, file.Truncate(2), file.Truncate(4))
		d.wantContents("f", "he\x00\x00")
		d.create("f", "")
		d.wantContents("f", "")
	})
}

func TestOpenFileOutlivesItsName(t *testing.T) {
	onBothDisks(t, func(t *testing.T, d disk) {
		replaced, renamed := d.create("a", "old"), d.create("b", "new")
		check(t, d.Rename(d.path("b"), d.path("a")), errorOf(renamed.WriteAt([]byte("er"), 3)))
		d.wantEntries(vfs.Entry{Name: "a"})
		d.wantContents("a", "newer")
		check(t, d.Remove(d.path("a")), d.SyncDir(d.root))
		d.wantEntries()

		var got strings.Builder
		check(t, errorOf(replaced.SendTo(&got, 0, 3)), errorOf(renamed.SendTo(&got, 0, 5)))
		if got.String() != "oldnewer" {
			t.Errorf("read %q", got.String())
		}
	})
}

func TestDirectories(t *testing.T) {
	onBothDisks(t, func(t *testing.T, d disk) {
		check(t, vfs.MkdirAll(d, d.path("c/deep")), vfs.MkdirAll(d, d.path("c/deep")))
		d.create("b", "")
		d.create("c/deep/f", "moved")
		check(t, d.Rename(d.path("c"), d.path("a")))
		d.wantEntries(vfs.Entry{Name: "a", IsDir: true}, vfs.Entry{Name: "b"})
		d.wantContents("a/deep/f", "moved")
		check(t, vfs.RemoveAll(d, d.path("a")), vfs.RemoveAll(d, d.path("a")), vfs.RemoveIfExists(d, d.path("a")))
		d.wantEntries(vfs.Entry{Name: "b"})
	})
}

func TestStatAndUsage(t *testing.T) {
	onBothDisks(t, func(t *testing.T, d disk) {
		d.create("f", "12345")
		then := time.UnixMilli(1_700_000_000_123)
		check(t, d.SetModTime(d.path("f"), then))
		if info, err := d.Stat(d.path("f")); err != nil || info.Size != 5 || info.IsDir || !info.ModTime.Equal(then) {
			t.Errorf("Stat = %+v, %v", info, err)
		}
		if usage, err := d.Usage(d.root); err != nil || usage.FreeBytes <= 0 || usage.FreeBytes >= usage.TotalBytes {
			t.Errorf("Usage = %+v, %v", usage, err)
		}
	})
}

func TestErrorsNameThePath(t *testing.T) {
	onBothDisks(t, func(t *testing.T, d disk) {
		file, dir, missing := d.path("file"), d.path("dir"), d.path("missing")
		closed := d.create("file", "12345")
		check(t, closed.Close(), vfs.MkdirAll(d, d.path("dir/full")), d.Mkdir(d.path("other")))
		readOnly, err := d.Open(file, vfs.ReadOnly)
		check(t, err)
		defer func() { check(t, readOnly.Close()) }()

		for name, c := range map[string]struct{ got, want error }{
			"open missing":          {errorOf(d.Open(missing, vfs.ReadWrite)), fs.ErrNotExist},
			"create in missing":     {errorOf(d.Open(missing+"/f", vfs.Create)), fs.ErrNotExist},
			"create in a file":      {errorOf(d.Open(file+"/f", vfs.Create)), syscall.ENOTDIR},
			"create over a dir":     {errorOf(d.Open(dir, vfs.Create)), syscall.EISDIR},
			"mkdir twice":           {d.Mkdir(dir), fs.ErrExist},
			"mkdir with long name":  {d.Mkdir(d.path(strings.Repeat("n", 256))), syscall.ENAMETOOLONG},
			"mkdir all over a file": {vfs.MkdirAll(d, file), syscall.ENOTDIR},
			"remove missing":        {d.Remove(missing), fs.ErrNotExist},
			"remove a full dir":     {d.Remove(dir), syscall.ENOTEMPTY},
			"rename missing":        {d.Rename(missing, file), fs.ErrNotExist},
			"rename over a dir":     {d.Rename(dir, d.path("other")), fs.ErrExist},
			"rename dir over file":  {d.Rename(dir, file), syscall.ENOTDIR},
			"list missing":          {errorOf(d.List(missing)), fs.ErrNotExist},
			"list a file":           {errorOf(d.List(file)), syscall.ENOTDIR},
			"stat missing":          {errorOf(d.Stat(missing)), fs.ErrNotExist},
			"touch missing":         {d.SetModTime(missing, time.Now()), fs.ErrNotExist},
			"sync missing":          {d.SyncDir(missing), fs.ErrNotExist},
			"sync a file as a dir":  {d.SyncDir(file), syscall.ENOTDIR},
			"usage of missing":      {errorOf(d.Usage(missing)), fs.ErrNotExist},
			"write read-only":       {errorOf(readOnly.WriteAt([]byte("x"), 0)), syscall.EBADF},
			"read closed":           {errorOf(closed.ReadAt(make([]byte, 1), 0)), fs.ErrClosed},
			"close twice":           {closed.Close(), fs.ErrClosed},
			"read above the limit":  {errorOf(vfs.ReadFile(d, file, 4)), vfs.ErrTooLarge},
		} {
			if !errors.Is(c.got, c.want) || !strings.Contains(c.got.Error(), d.root) {
				t.Errorf("%s: got %v, want %v with the path", name, c.got, c.want)
			}
		}
	})
}

func TestLockExcludesTheSameProcess(t *testing.T) {
	onBothDisks(t, func(t *testing.T, d disk) {
		first, err := d.Lock(d.path(".lock"))
		check(t, err)
		// Twice, because closing the descriptor of a refused attempt must not drop the first lock.
		for range 2 {
			if _, err := d.Lock(d.path(".lock")); !errors.Is(err, vfs.ErrLocked) {
				t.Fatalf("Lock while held: %v", err)
			}
		}
		check(t, first.Close())
		second, err := d.Lock(d.path(".lock"))
		check(t, err)
		check(t, second.Close())
	})
}
