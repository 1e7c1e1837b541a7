package vfs_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

func TestReplaceFile(t *testing.T) {
	onBothDisks(t, func(t *testing.T, d disk) {
		d.create("f"+vfs.TempSuffix, "a longer leftover")
		for _, data := range []string{"first", "2nd", ""} {
			check(t, vfs.ReplaceFile(d, d.path("f"), []byte(data)))
			d.wantContents("f", data)
			d.wantEntries(vfs.Entry{Name: "f"})
		}
	})
}

func TestReplaceFileIsAtomicAndDurable(t *testing.T) {
	const operations = 5 // Create, write, sync, rename, sync the directory.
	for seed := range uint64(600) {
		fsys := crashfs.New(seed)
		check(t, vfs.MkdirAll(fsys, "/a/b"), vfs.ReplaceFile(fsys, "/a/b/f", []byte("old")))
		left := int(seed % (operations + 1))
		fsys.SetHook(func(crashfs.Op) error {
			if left--; left < 0 {
				return syscall.EIO
			}
			return nil
		})
		replaceErr := vfs.ReplaceFile(fsys, "/a/b/f", []byte("newer"))
		got, err := vfs.ReadFile(fsys.PowerCut(), "/a/b/f", 100)
		if err != nil || string(got) != "newer" && (replaceErr == nil || string(got) != "old") {
			t.Fatalf("seed %d: ReplaceFile returned %v, and a power cut left %q, %v", seed, replaceErr, got, err)
		}
	}
}

func TestReplaceFileOnAFullDiskLeavesNothingBehind(t *testing.T) {
	fsys := crashfs.New(1)
	fsys.SetCapacity(8192)
	d := disk{fsys, t, "/"}
	check(t, vfs.ReplaceFile(d, "/f", []byte("old")))
	if err := vfs.ReplaceFile(d, "/f", make([]byte, 8192)); !vfs.IsFull(err) {
		t.Fatalf("ReplaceFile: %v", err)
	}
	d.wantEntries(vfs.Entry{Name: "f"})
	d.wantContents("f", "old")
	if vfs.IsFull(errors.New("no space left on device")) {
		t.Error("IsFull goes by the text")
	}
}

func TestMkdirAllFinishesWhatAKilledProcessBegan(t *testing.T) {
	disk := crashfs.New(1)
	check(t, disk.Mkdir("/a"))
	disk = disk.Kill()
	check(t, vfs.MkdirAll(disk, "/a/b"))
	_, err := disk.PowerCutLosingAll().Stat("/a/b")
	check(t, err)
}
