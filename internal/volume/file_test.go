package volume_test

import (
	"errors"
	"io/fs"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/internal/volume"
)

const cacheLimit = 8

// crowd opens enough other files to push every idle descriptor out of the cache.
func crowd(t *testing.T, dir *volume.Dir) {
	t.Helper()
	for n := range 2 * cacheLimit {
		defer create(t, dir, "crowd"+strconv.Itoa(n), "x").Close()
	}
}

func TestSyncedFilesAndNamesSurviveAPowerCut(t *testing.T) {
	var dir *volume.Dir
	var file *volume.File
	steps := []struct {
		change     func() error
		name, want string
	}{
		{func() error { return nil }, "created", "old contents"},
		{func() error { return file.Truncate(3) }, "created", "old"},
		{func() error { return file.Rename("renamed") }, "renamed", "old"},
		{func() error { return dir.Stage("staged", []byte("new")) }, "staged", "new"},
	}
	for n, step := range steps {
		var disk *crashfs.FS
		disk, _, dir = newVolume(volume.Options{})
		file = create(t, dir, "created", "old contents")
		for _, earlier := range steps[:n+1] {
			must(t, errors.Join(earlier.change(), file.Sync(), dir.Sync()))
		}
		checkFile(t, disk.PowerCutLosingAll(), step.name, step.want)
	}
}

func TestSyncedRemovalSurvivesAPowerCut(t *testing.T) {
	disk, _, dir := newVolume(volume.Options{})
	create(t, dir, "a", "data").Close()
	must(t, errors.Join(dir.Sync(), dir.Remove("a"), dir.Remove("a"), dir.Sync()))
	if _, err := disk.PowerCutLosingAll().Stat("/a"); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("got %v", err)
	}
}

func TestSyncReachesTheDiskOnlyAfterAChange(t *testing.T) {
	syncs := 0
	_, _, dir := newVolume(volume.Options{OnSync: func(time.Duration) { syncs++ }})
	file := create(t, dir, "a", "data")
	if must(t, errors.Join(file.Sync(), dir.Sync(), file.Sync(), dir.Sync())); syncs != 2 {
		t.Fatalf("%d syncs, want 2", syncs)
	}
	file.MarkDirty()
	if must(t, file.Sync()); syncs != 3 {
		t.Fatalf("%d syncs, want 3", syncs)
	}
}

func TestWriteDuringASyncIsLeftForTheNextOne(t *testing.T) {
	var file *volume.File
	var once sync.Once
	disk, _, dir := newVolume(volume.Options{OnSync: func(time.Duration) { once.Do(func() { must(t, write(file, "new")) }) }})
	file = create(t, dir, "a", "old")
	must(t, errors.Join(file.Sync(), file.Sync(), dir.Sync()))
	checkFile(t, disk.PowerCutLosingAll(), "a", "new")
}

func TestDirtyFileIsSyncedBeforeItsDescriptorIsEvicted(t *testing.T) {
	disk, _, dir := newVolume(volume.Options{Cache: volume.NewCache(cacheLimit, nil)})
	create(t, dir, "a", "data")
	crowd(t, dir)
	must(t, dir.Sync())
	checkFile(t, disk.PowerCutLosingAll(), "a", "data")
}

func TestFailedSyncOfAnEvictedFileIsNotForgotten(t *testing.T) {
	disk, _, dir := newVolume(volume.Options{Cache: volume.NewCache(cacheLimit, nil)})
	file := create(t, dir, "a", "data")
	for n := range cacheLimit - 1 {
		create(t, dir, strconv.Itoa(n), "data")
	}
	failOnce(disk, crashfs.Sync, syscall.EIO)
	_, _ = dir.Create("one too many")
	if err := file.Sync(); !errors.Is(err, volume.ErrFenced) {
		t.Fatalf("got %v", err)
	}
}

func TestManyFilesShareFewDescriptors(t *testing.T) {
	cache := volume.NewCache(cacheLimit, nil)
	disk, _, dir := newVolume(volume.Options{Cache: cache})
	files := make([]*volume.File, 50)
	for n := range files {
		files[n] = create(t, dir, strconv.Itoa(n), string(rune('A'+n)))
	}
	var users sync.WaitGroup
	for user := range 4 {
		users.Go(func() {
			for step := range 500 {
				n := step * (2*user + 1) % len(files)
				want := string(rune('A' + n))
				got, err := read(files[n], 1)
				if err = errors.Join(err, write(files[n], want), files[n].Rename(strconv.Itoa(n)+"-"+strconv.Itoa(user))); err != nil || got != want {
					t.Errorf("file %d: got %q, %v", n, got, err)
					return
				}
			}
		})
	}
	users.Wait()
	if disk.OpenFiles() > cacheLimit || cache.OpenFiles() != disk.OpenFiles() {
		t.Errorf("%d descriptors are open, and the cache counts %d", disk.OpenFiles(), cache.OpenFiles())
	}
	for _, file := range files {
		file.Close()
	}
	if disk.OpenFiles() != 0 || cache.OpenFiles() != 0 {
		t.Errorf("%d descriptors are left, and the cache counts %d", disk.OpenFiles(), cache.OpenFiles())
	}
}

func TestHeldFileOutlivesItsName(t *testing.T) {
	for name, evicted := range map[string]bool{"open": false, "evicted": true} {
		t.Run(name, func(t *testing.T) {
			disk, _, dir := newVolume(volume.Options{Cache: volume.NewCache(cacheLimit, nil)})
			file := create(t, dir, "a", "old")
			if must(t, file.Hold()); evicted {
				crowd(t, dir)
			}
			file.Close()
			must(t, dir.Remove("a"))
			create(t, dir, "a", "new").Close()
			crowd(t, dir)
			var sent strings.Builder
			if _, err := file.SendTo(&sent, 0, 3); sent.String() != "old" {
				t.Errorf("sent %q, %v", sent.String(), err)
			}
			file.Release()
			_, readErr := read(file, 3)
			_, statErr := file.Stat()
			for _, err := range []error{readErr, statErr, file.Hold()} {
				if !errors.Is(err, fs.ErrClosed) {
					t.Errorf("after the release: got %v", err)
				}
			}
			if disk.OpenFiles() != 0 {
				t.Errorf("%d descriptors are left", disk.OpenFiles())
			}
		})
	}
}

func TestWriteBehindBuffersHaveOneBudget(t *testing.T) {
	cache := volume.NewCache(0, nil)
	first, second := volume.New("/a", volume.Options{Cache: cache}), volume.New("/b", volume.Options{Cache: cache})
	var large *volume.Buffer
	for range (32 << 20) / volume.BufferBytes {
		large = first.TakeBuffer(8 << 10)
	}
	if large == nil || second.TakeBuffer(8<<10) != nil {
		t.Fatal("the budget for large buffers is not 32 MiB")
	}
	smallBytes := 0
	for small := second.TakeBuffer(100); small != nil; small = second.TakeBuffer(100) {
		smallBytes += len(small.Bytes)
	}
	if smallBytes != 40<<20 {
		t.Fatalf("small buffers took %d bytes", smallBytes)
	}
	if large.Return(); len(second.TakeBuffer(100).Bytes) != volume.BufferBytes {
		t.Fatal("a returned buffer is not lent again")
	}
}
