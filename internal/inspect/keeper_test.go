package inspect

import (
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

func withFile(t *testing.T, seed uint64) *node {
	n := &node{t: t, disk: crashfs.New(seed)}
	n.check(vfs.MkdirAll(n.disk, root))
	n.replace("file", []byte("original"))
	return n
}

func (n *node) keeper() *keeper { return newKeeper(n.disk, func(string, string) {}) }

var changes = map[string]func(vfs.FS) error{
	"write":   func(fsys vfs.FS) error { return writePatches(fsys, path("file"), patch{data: []byte("new")}) },
	"replace": func(fsys vfs.FS) error { return vfs.ReplaceFile(fsys, path("file"), []byte("new")) },
	"remove":  func(fsys vfs.FS) error { return fsys.Remove(path("file")) },
	"create": func(fsys vfs.FS) error {
		_, err := fsys.Open(path("file"), vfs.Create)
		return err
	},
	"truncate": func(fsys vfs.FS) error {
		file, err := fsys.Open(path("file"), vfs.ReadWrite)
		if err != nil {
			return err
		}
		return errors.Join(file.Truncate(1), file.Sync())
	},
}

func TestAnOriginalOutlastsAPowerCutAtAnyMoment(t *testing.T) {
	for name, change := range changes {
		for count, finished := 0, false; !finished; count++ {
			for seed := range uint64(10) {
				n := withFile(t, seed)
				before, killed := n.files(), killAfter(n.disk, count)
				if err := change(n.keeper()); !killed() {
					n.check(err)
					finished = true
				}
				n.disk = n.disk.PowerCut()
				if n.expectKept(before); t.Failed() {
					t.Fatalf("%s, cut at change %d with seed %d", name, count, seed)
				}
			}
		}
	}
}

func TestEachRepairKeepsAFileOnce(t *testing.T) {
	n := withFile(t, 1)
	for range 2 {
		k := n.keeper()
		n.check(errors.Join(changes["write"](k), changes["replace"](k), changes["truncate"](k)))
	}
	want := []string{"cordwood-original-file.1", "cordwood-original-file.2", "file"}
	if got := n.named("*"); !slices.Equal(got, want) || string(n.read(want[0])) != "original" {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestNothingIsChangedWithoutRoomForTheOriginal(t *testing.T) {
	n := withFile(t, 1)
	n.disk.SetCapacity(4096)
	if err := changes["write"](n.keeper()); !errors.Is(err, syscall.ENOSPC) || len(n.files()) != 1 || string(n.read("file")) != "original" {
		t.Errorf("got %v and the files %q", err, n.files())
	}
}

func TestTheReadOnlyFileSystemRefusesEveryChange(t *testing.T) {
	n := withFile(t, 1)
	for name, change := range changes {
		if err := change(readOnly{n.disk}); err == nil || len(n.files()) != 1 || string(n.read("file")) != "original" {
			t.Errorf("%s gives %v and the files %q", name, err, n.files())
		}
	}
}
