package metadata

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

const (
	testDir = "/data"
	// everyFourCommits is a SnapshotAfterBytes for commits that fit in a sector.
	everyFourCommits = 5 * sectorBytes
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var threeDirs = []string{testDir, "/second", "/third"}

func newDisk(t testing.TB, seed uint64) *crashfs.FS {
	disk := crashfs.New(seed)
	for _, dir := range threeDirs {
		must(t, vfs.MkdirAll(disk, dir))
	}
	return disk
}

// optionsFor puts the store in dirs, or without any in testDir.
func optionsFor(disk vfs.FS, dirs ...string) Options {
	if len(dirs) == 0 {
		dirs = []string{testDir}
	}
	return Options{Dirs: dirs, FS: disk, SnapshotAfterBytes: everyFourCommits}
}

func open(t *testing.T, options Options) *Store {
	t.Helper()
	store, err := Open(options)
	must(t, err)
	return store
}

// nextTopic is an edit that any image of these tests accepts.
func nextTopic(store *Store) Edit {
	id := int(store.Image().Sequence()) + 1
	return createTopic(fmt.Sprint("t", id), id, 1)
}

// fill opens the store, makes some commits, closes it and describes its image.
func fill(t *testing.T, options Options, commits int) string {
	t.Helper()
	store := open(t, options)
	for range commits {
		_, err := store.Commit(nextTopic(store))
		must(t, err)
	}
	must(t, store.Close())
	return describe(t, store.Image())
}

func wantImage(t *testing.T, options Options, want string) {
	t.Helper()
	if got := fill(t, options, 0); got != want {
		t.Errorf("got image %s\nwant %s", got, want)
	}
}

// files returns the contents of the store's directory, by name.
func files(t *testing.T, disk vfs.FS) map[string]string {
	t.Helper()
	entries, err := disk.List(testDir)
	must(t, err)
	found := map[string]string{}
	for _, entry := range entries {
		data, err := vfs.ReadFile(disk, filepath.Join(testDir, entry.Name), maxFileBytes)
		must(t, err)
		found[entry.Name] = string(data)
	}
	return found
}

func failOn(disk *crashfs.FS, kind crashfs.Kind, inPath string, err error) {
	disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == kind && strings.Contains(op.Path, inPath) {
			return err
		}
		return nil
	})
}

func TestCommitsSurviveReopeningOnARealDisk(t *testing.T) {
	options := Options{Dirs: []string{t.TempDir()}, SnapshotAfterBytes: everyFourCommits}
	store := open(t, options)
	for _, edit := range everyKindOfEdit() {
		_, err := store.Commit(edit)
		must(t, err)
	}
	must(t, store.Close())
	wantImage(t, options, describe(t, store.Image()))
	if _, err := store.Commit(nextTopic(store)); !errors.Is(err, ErrClosed) {
		t.Errorf("a commit after Close gave %v", err)
	}
}

func TestNothingIsWrittenBeforeTheFirstChange(t *testing.T) {
	disk := newDisk(t, 1)
	store := open(t, optionsFor(disk))
	if _, err := store.Commit(DeleteTopic{TopicID: topicID(1)}); !errors.Is(err, kerr.UnknownTopicID) {
		t.Errorf("a refused edit gave %v", err)
	}
	image, err := store.Commit()
	must(t, errors.Join(err, store.Close()))
	if found := files(t, disk); len(found) > 0 || image.Sequence() != 0 {
		t.Errorf("sequence %d, files %v", image.Sequence(), slices.Collect(maps.Keys(found)))
	}
}

func TestTwoGenerationsAreKept(t *testing.T) {
	disk := newDisk(t, 1)
	must(t, vfs.ReplaceFile(disk, pathOf(3, snapshotSuffix)+vfs.TempSuffix, []byte("unfinished")))
	must(t, vfs.ReplaceFile(disk, testDir+"/meta.properties", nil))
	fill(t, optionsFor(disk), 14)
	want := []string{
		fileName(8, journalSuffix), fileName(8, snapshotSuffix),
		fileName(12, journalSuffix), fileName(12, snapshotSuffix), "meta.properties",
	}
	if got := slices.Sorted(maps.Keys(files(t, disk))); !slices.Equal(got, want) {
		t.Errorf("got files %v, want %v", got, want)
	}
	if disk.OpenFiles() != 0 {
		t.Errorf("%d files are still open", disk.OpenFiles())
	}
}

func TestConcurrentCommitsAreAllKept(t *testing.T) {
	disk := newDisk(t, 1)
	store := open(t, optionsFor(disk))
	var committers sync.WaitGroup
	for id := 1; id <= 50; id++ {
		committers.Go(func() {
			if _, err := store.Commit(createTopic(fmt.Sprint("t", id), id, 1)); err != nil {
				t.Error(err)
			}
		})
	}
	committers.Wait()
	if got := open(t, optionsFor(disk.PowerCutLosingAll())).Image().TopicCount(); got != 50 {
		t.Errorf("%d topics survived", got)
	}
}

func TestFullDiskFailsOneCommitOnly(t *testing.T) {
	for _, earlier := range []int{0, 2} {
		disk := newDisk(t, 1)
		before := fill(t, optionsFor(disk), earlier)
		store := open(t, optionsFor(disk))
		large := createTopic("large", 100, 200)

		disk.SetCapacity(0)
		if _, err := store.Commit(large); !vfs.IsFull(err) || store.Err() != nil {
			t.Fatalf("the commit gave %v, and the store %v", err, store.Err())
		}
		if after := describe(t, store.Image()); after != before {
			t.Errorf("the image changed to %s", after)
		}
		disk.SetCapacity(1 << 20)
		image, err := store.Commit(large)
		must(t, err)
		wantImage(t, optionsFor(disk.PowerCut()), describe(t, image))
	}
}

func TestFullDiskDrawsOnTheReserve(t *testing.T) {
	disk := newDisk(t, 1)
	options := optionsFor(disk)
	options.ReleaseReserve = func(dir string) bool {
		disk.SetCapacity(1 << 20)
		return dir == testDir
	}
	disk.SetCapacity(0)
	want := fill(t, options, 1)
	wantImage(t, optionsFor(disk.PowerCutLosingAll()), want)
}

func TestStoreOpensOnAFullDisk(t *testing.T) {
	disk := newDisk(t, 1)
	want := fill(t, optionsFor(disk), 6)
	disk.SetCapacity(0)
	wantImage(t, optionsFor(disk), want)
}

func TestSnapshotWaitsForRoom(t *testing.T) {
	disk := newDisk(t, 1)
	failOn(disk, crashfs.Write, snapshotSuffix, syscall.ENOSPC)
	fill(t, optionsFor(disk), 9)
	disk.SetHook(nil)
	want := fill(t, optionsFor(disk), 8)
	if dir, err := listDirectory(disk, testDir); err != nil || len(dir.snapshots) != 2 || len(dir.partial) > 0 {
		t.Errorf("snapshots %v, unfinished files %v, error %v", dir.snapshots, dir.partial, err)
	}
	wantImage(t, optionsFor(disk.PowerCutLosingAll()), want)
}

func TestFailedWriteOrSyncFencesTheStore(t *testing.T) {
	tests := []struct {
		kind crashfs.Kind
		err  error
	}{{crashfs.Write, syscall.EIO}, {crashfs.Sync, syscall.EIO}, {crashfs.Sync, syscall.ENOSPC}}
	for _, test := range tests {
		disk := newDisk(t, 1)
		before := fill(t, optionsFor(disk), 1)
		store := open(t, optionsFor(disk))
		failOn(disk, test.kind, journalSuffix, test.err)
		_, first := store.Commit(nextTopic(store))
		disk.SetHook(nil)
		_, second := store.Commit(nextTopic(store))
		for _, err := range []error{first, second, store.Err()} {
			if !errors.Is(err, ErrFenced) || !errors.Is(err, test.err) {
				t.Errorf("after %v in a %v: got %v", test.err, test.kind, err)
			}
		}
		if after := describe(t, store.Image()); after != before {
			t.Errorf("after %v in a %v the image is %s", test.err, test.kind, after)
		}
	}
}
