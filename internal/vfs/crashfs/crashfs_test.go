package crashfs_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

const (
	sector = 512
	block  = 4096
	seeds  = 2000
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, disk vfs.FS, path string, mode vfs.Mode) vfs.File {
	t.Helper()
	file, err := disk.Open(path, mode)
	check(t, err)
	return file
}

func write(file vfs.File, data string, offset int64) error {
	_, err := file.WriteAt([]byte(data), offset)
	return err
}

func read(t *testing.T, disk vfs.FS, path string) string {
	t.Helper()
	data, err := vfs.ReadFile(disk, path, 1<<20)
	check(t, err)
	return string(data)
}

// sectors expands each letter to a sector full of it.
func sectors(letters string) string {
	var text strings.Builder
	for _, letter := range letters {
		text.WriteString(strings.Repeat(string(letter), sector))
	}
	return text.String()
}

// describe lists the root's files as name=contents, with one letter for each sector and 0 for zeros.
func describe(t *testing.T, disk vfs.FS) string {
	t.Helper()
	entries, err := disk.List("/")
	check(t, err)
	var files []string
	for _, entry := range entries {
		text := entry.Name + "="
		for part := range slices.Chunk([]byte(read(t, disk, entry.Name)), sector) {
			if bytes.Count(part, part[:1]) != sector {
				t.Fatalf("%s has a torn sector: %q", entry.Name, part)
			}
			text += string(max(part[0], '0'))
		}
		files = append(files, text)
	}
	return strings.Join(files, " ")
}

func failing(kind crashfs.Kind, err error) func(crashfs.Op) error {
	return func(op crashfs.Op) error {
		if op.Kind == kind {
			return err
		}
		return nil
	}
}

// Each case starts from a durable file f of two sectors, and lists every state that a power cut may
// leave. All of them must occur, and no other.
func TestPowerCutOutcomes(t *testing.T) {
	cases := []struct {
		name string
		act  func(t *testing.T, disk *crashfs.FS, f vfs.File)
		want []string
	}{
		{"nothing unsynced", func(t *testing.T, _ *crashfs.FS, f vfs.File) {
			check(t, write(f, sectors("bb"), sector), f.Sync())
		}, []string{"f=abb"}},
		{"overwrite", func(t *testing.T, _ *crashfs.FS, f vfs.File) {
			check(t, write(f, sectors("bb"), 0))
		}, []string{"f=aa", "f=ab", "f=ba", "f=bb"}},
		{"append", func(t *testing.T, _ *crashfs.FS, f vfs.File) {
			check(t, write(f, sectors("bc"), 2*sector))
		}, []string{"f=aa", "f=aa0", "f=aab", "f=aa00", "f=aab0", "f=aa0c", "f=aabc"}},
		{"truncate", func(t *testing.T, _ *crashfs.FS, f vfs.File) {
			check(t, f.Truncate(sector))
		}, []string{"f=a", "f=aa", "f=a0"}},
		{"synced truncate does not come back", func(t *testing.T, _ *crashfs.FS, f vfs.File) {
			check(t, f.Truncate(sector), f.Sync(), write(f, sectors("b"), sector))
		}, []string{"f=a", "f=a0", "f=ab"}},
		{"synced file with an unsynced name", func(t *testing.T, disk *crashfs.FS, _ vfs.File) {
			g := open(t, disk, "g", vfs.Create)
			check(t, write(g, sectors("b"), 0), g.Sync())
		}, []string{"f=aa", "f=aa g=b"}},
		{"synced name of an unsynced file", func(t *testing.T, disk *crashfs.FS, _ vfs.File) {
			check(t, write(open(t, disk, "g", vfs.Create), sectors("b"), 0), disk.SyncDir("/"))
		}, []string{"f=aa g=", "f=aa g=0", "f=aa g=b"}},
		{"replace by rename", func(t *testing.T, disk *crashfs.FS, _ vfs.File) {
			check(t, vfs.StageFile(disk, "f", []byte(sectors("b"))))
		}, []string{"f=aa", "f=aa f.tmp=b", "f=b"}},
		{"names change in any order", func(t *testing.T, disk *crashfs.FS, _ vfs.File) {
			open(t, disk, "g", vfs.Create)
			check(t, disk.Remove("f"))
		}, []string{"", "f=aa", "g=", "f=aa g="}},
		{"a renamed file has one name", func(t *testing.T, disk *crashfs.FS, _ vfs.File) {
			check(t, disk.Rename("f", "g"), disk.Rename("g", "h"))
			open(t, disk, "f", vfs.Create)
		}, []string{"f=aa", "g=aa", "h=aa", "f= g=aa", "f= h=aa"}},
		{"a failed sync is not made good by the next", func(t *testing.T, disk *crashfs.FS, f vfs.File) {
			check(t, write(f, sectors("bb"), 0))
			disk.SetHook(failing(crashfs.Sync, syscall.EIO))
			if err := f.Sync(); !errors.Is(err, syscall.EIO) {
				t.Fatalf("Sync: %v", err)
			}
			disk.SetHook(nil)
			check(t, f.Sync())
		}, []string{"f=aa", "f=ab", "f=ba", "f=bb"}},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			run := func(seed uint64) string {
				disk := crashfs.New(seed)
				check(t, vfs.ReplaceFile(disk, "f", []byte(sectors("aa"))))
				c.act(t, disk, open(t, disk, "f", vfs.ReadWrite))
				rebooted := disk.Kill().PowerCut()
				found := describe(t, rebooted)
				if again := describe(t, rebooted.PowerCutLosingAll()); again != found {
					t.Fatalf("seed %d: a second cut turned %q into %q", seed, found, again)
				}
				return found
			}
			seen := map[string]bool{}
			for seed := range uint64(seeds) {
				outcome := run(seed)
				if seed < 100 && run(seed) != outcome {
					t.Fatalf("seed %d gave two outcomes", seed)
				}
				seen[outcome] = true
			}
			got, want := slices.Sorted(maps.Keys(seen)), slices.Sorted(slices.Values(c.want))
			if !slices.Equal(got, want) {
				t.Errorf("outcomes %q, want %q", got, want)
			}
		})
	}
}

func TestDirectoryNeedsItsParentSynced(t *testing.T) {
	disk := crashfs.New(1)
	check(t, vfs.MkdirAll(disk, "/kept/below"), disk.Mkdir("/lost"), vfs.ReplaceFile(disk, "/lost/f", nil))
	disk = disk.PowerCutLosingAll()
	_, err := disk.Stat("/kept/below")
	check(t, err)
	if _, err := disk.Stat("/lost"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Stat: %v", err)
	}
}

func TestKillKeepsTheCacheAndDropsLocks(t *testing.T) {
	disk := crashfs.New(1)
	file := open(t, disk, "f", vfs.Create)
	lock, err := disk.Lock(".lock")
	check(t, err, write(file, "cached", 0), disk.SyncDir("/"))
	if n := disk.OpenFiles(); n != 2 {
		t.Errorf("%d open files, want 2", n)
	}

	next := disk.Kill()
	for _, err := range []error{file.Sync(), file.Close(), lock.Close(), disk.Mkdir("d")} {
		if !errors.Is(err, crashfs.ErrCrashed) {
			t.Errorf("a call after Kill returned %v", err)
		}
	}
	_, err = next.Lock(".lock")
	check(t, err)
	if got := read(t, next, "f"); got != "cached" {
		t.Errorf("after Kill: %q", got)
	}
	if got := read(t, next.PowerCutLosingAll(), "f"); got != "" {
		t.Errorf("after the power cut: %q", got)
	}
}

func TestHookSeesOperationsAndMayCrash(t *testing.T) {
	disk := crashfs.New(1)
	var seen []string
	var next *crashfs.FS
	disk.SetHook(func(op crashfs.Op) error {
		seen = append(seen, fmt.Sprint(op.Kind, " ", op.Path, " ", op.Length))
		if op.Kind == crashfs.Rename {
			next = disk.Kill()
		}
		return nil
	})
	if err := vfs.ReplaceFile(disk, "f", []byte("new")); !errors.Is(err, crashfs.ErrCrashed) {
		t.Fatalf("ReplaceFile: %v", err)
	}
	_ = disk.SyncDir("/")
	if want := []string{"create f.tmp 0", "write f.tmp 3", "sync f.tmp 0", "rename f.tmp 0"}; !slices.Equal(seen, want) {
		t.Errorf("the hook saw %q, want %q", seen, want)
	}
	if got := read(t, next, "f.tmp"); got != "new" {
		t.Errorf("f.tmp holds %q", got)
	}
}

func TestFailedWriteStoresAPrefix(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(50) {
		disk := crashfs.New(seed)
		disk.SetHook(failing(crashfs.Write, syscall.EIO))
		n, err := open(t, disk, "f", vfs.Create).WriteAt([]byte("abc"), 0)
		got := read(t, disk, "f")
		if !errors.Is(err, syscall.EIO) || got != "abc"[:n] {
			t.Fatalf("WriteAt returned %d, %v and stored %q", n, err, got)
		}
		seen[got] = true
	}
	if got := slices.Sorted(maps.Keys(seen)); !slices.Equal(got, []string{"", "a", "ab"}) {
		t.Errorf("stored %q", got)
	}
}

func TestDropCachesShowsWhatAFailedSyncLost(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(50) {
		disk := crashfs.New(seed)
		file := open(t, disk, "f", vfs.Create)
		disk.SetHook(failing(crashfs.Sync, syscall.EIO))
		check(t, write(file, sectors("a"), 0))
		_ = file.Sync()
		check(t, write(file, sectors("b"), sector))
		if got := describe(t, disk); got != "f=ab" {
			t.Fatalf("from the cache: %s", got)
		}
		disk.DropCaches()
		seen[describe(t, disk)] = true
	}
	if got := slices.Sorted(maps.Keys(seen)); !slices.Equal(got, []string{"f=0b", "f=ab"}) {
		t.Errorf("from the device: %q", got)
	}
}

func TestCapacity(t *testing.T) {
	disk := crashfs.New(1)
	disk.SetCapacity(4 * block)
	wantFree := func(blocks int64) {
		t.Helper()
		usage, err := disk.Usage("/")
		if want := (vfs.Usage{TotalBytes: 4 * block, FreeBytes: blocks * block}); err != nil || usage != want {
			t.Fatalf("Usage = %+v, %v; want %+v", usage, err, want)
		}
	}
	reserve, data := open(t, disk, "reserve", vfs.Create), open(t, disk, "data", vfs.Create)
	check(t, reserve.Allocate(0, 2*block), reserve.Sync(), disk.SyncDir("/"))
	wantFree(2)
	if n, err := data.WriteAt(make([]byte, 3*block), 100); n != 2*block-100 || !vfs.IsFull(err) {
		t.Fatalf("WriteAt = %d, %v", n, err)
	}
	if err := data.Allocate(0, 3*block); !vfs.IsFull(err) {
		t.Fatalf("Allocate: %v", err)
	}
	check(t, write(reserve, "allocated space can be written", block), data.Truncate(1))
	wantFree(1)
	check(t, disk.Remove("reserve"))
	wantFree(1)
	check(t, reserve.Close())
	wantFree(3)
	disk = disk.PowerCutLosingAll()
	wantFree(2)
}

func TestCorruptReachesTheDevice(t *testing.T) {
	disk := crashfs.New(1)
	then := time.Unix(1000, 0)
	disk.SetClock(func() time.Time { return then })
	check(t, vfs.ReplaceFile(disk, "f", []byte("sound")), disk.Corrupt("f", 0, []byte("w")))
	if err := disk.Corrupt("f", 5, []byte("s")); err == nil {
		t.Error("Corrupt wrote past the end")
	}
	cached := read(t, disk, "f")
	disk = disk.PowerCutLosingAll()
	if stored := read(t, disk, "f"); cached != "wound" || stored != "wound" {
		t.Errorf("the cache has %q and the device %q", cached, stored)
	}
	if info, err := disk.Stat("f"); err != nil || !info.ModTime.Equal(then) {
		t.Errorf("Stat = %+v, %v", info, err)
	}
}

func TestPowerCutAmongConcurrentWriters(t *testing.T) {
	disk := crashfs.New(1)
	synced := make([]int, 4)
	var started, stopped sync.WaitGroup
	for i := range synced {
		file := open(t, disk, fmt.Sprint(i), vfs.Create)
		check(t, disk.SyncDir("/"))
		started.Add(1)
		stopped.Go(func() {
			for write(file, "x", int64(synced[i])) == nil && file.Sync() == nil {
				if synced[i]++; synced[i] == 100 {
					started.Done()
				}
			}
		})
	}
	started.Wait()
	rebooted := disk.PowerCut()
	stopped.Wait()
	for i, n := range synced {
		if got := read(t, rebooted, fmt.Sprint(i)); !strings.HasPrefix(got, strings.Repeat("x", n)) {
			t.Errorf("file %d has %d of %d synced bytes", i, len(got), n)
		}
	}
}
