package metadata

import (
	"errors"
	"maps"
	"strings"
	"syscall"
	"testing"

	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

var twoDirs = threeDirs[:2]

func replaceDisk(t *testing.T, disk vfs.FS, dir string) {
	must(t, vfs.RemoveAll(disk, dir))
	must(t, vfs.MkdirAll(disk, dir))
}

// wantEverywhere starts the store, cuts the power, and checks each copy by itself.
func wantEverywhere(t *testing.T, disk *crashfs.FS, dirs []string, want string) {
	t.Helper()
	wantImage(t, optionsFor(disk, dirs...), want)
	disk = disk.PowerCutLosingAll()
	for _, dir := range dirs {
		if image, problems := Verify(disk, dir); len(problems) > 0 || describe(t, image) != want {
			t.Errorf("%s has problems %v, or another image", dir, problems)
		}
	}
}

func TestNewDirectoryGetsACopy(t *testing.T) {
	disk := newDisk(t, 1)
	want := fill(t, optionsFor(disk, "/second"), 11)
	wantEverywhere(t, disk, threeDirs, want)
}

func TestCommitsGoOnWithoutAFailedCopy(t *testing.T) {
	for _, test := range []struct {
		kind  crashfs.Kind
		err   error
		later int
	}{{crashfs.Sync, syscall.EIO, 1}, {crashfs.Write, syscall.ENOSPC, 4}, {crashfs.Write, syscall.EIO, 30}} {
		disk := newDisk(t, 1)
		fill(t, optionsFor(disk, twoDirs...), 5)
		store := open(t, optionsFor(disk, twoDirs...))
		failOn(disk, test.kind, testDir, test.err)
		for range test.later {
			_, err := store.Commit(nextTopic(store))
			must(t, err)
			disk.SetHook(nil)
		}
		if behind := store.Behind(); len(behind) != 1 || !errors.Is(behind[0], test.err) || disk.OpenFiles() != 1 {
			t.Errorf("behind: %v, with %d files open", behind, disk.OpenFiles())
		}
		wantEverywhere(t, disk.PowerCut(), twoDirs, describe(t, store.Image()))
	}
}

func TestCommitInDoubtFencesEvenCopiesThatAreOnlyFull(t *testing.T) {
	disk := newDisk(t, 1)
	fill(t, optionsFor(disk, twoDirs...), 1)
	store := open(t, optionsFor(disk, twoDirs...))
	disk.SetHook(func(op crashfs.Op) error {
		switch {
		case op.Kind == crashfs.Sync:
			return syscall.EIO
		case op.Kind == crashfs.Write && strings.HasPrefix(op.Path, "/second"):
			return syscall.ENOSPC
		}
		return nil
	})
	if _, err := store.Commit(nextTopic(store)); !errors.Is(err, ErrFenced) {
		t.Errorf("got %v", err)
	}
}

func TestOfflineDirectoryIsNotTouched(t *testing.T) {
	disk := newDisk(t, 1)
	fill(t, optionsFor(disk, twoDirs...), 1)
	options, offline := optionsFor(disk, twoDirs...), map[string]error{}
	options.Offline = func(dir string) error { return offline[dir] }
	store := open(t, options)

	offline[testDir] = syscall.EIO
	disk.SetHook(func(op crashfs.Op) error {
		if strings.HasPrefix(op.Path, testDir) {
			t.Errorf("%v of %s", op.Kind, op.Path)
		}
		return nil
	})
	_, err := store.Commit(nextTopic(store))
	must(t, errors.Join(err, store.Close()))
	if got := fill(t, options, 1); !strings.HasPrefix(got, "3 ") {
		t.Errorf("after a restart: %s", got)
	}
}

func TestUnreadableDirectoryIsNotTakenForAnEmptyOne(t *testing.T) {
	disk := newDisk(t, 1)
	fill(t, optionsFor(disk), 1)
	failOn(disk, crashfs.List, testDir, syscall.EIO)
	if _, err := Open(optionsFor(disk, twoDirs...)); !errors.Is(err, syscall.EIO) {
		t.Errorf("got %v", err)
	}
}

func TestDamagedCopyIsKeptAsideAndReplaced(t *testing.T) {
	disk := newDisk(t, 1)
	want := fill(t, optionsFor(disk, twoDirs...), 11)
	must(t, overwrite(8, journalSuffix, sectorBytes)(disk))
	name := fileName(8, journalSuffix)
	damaged := files(t, disk)[name]
	wantImage(t, optionsFor(disk, twoDirs...), want)
	if files(t, disk)[name+damagedSuffix] != damaged {
		t.Error("the damaged journal is gone")
	}
	wantEverywhere(t, disk, twoDirs, want)
}

func TestCopiesThatWentSeparateWaysStopTheStart(t *testing.T) {
	for _, commitsInSecond := range []int{1, 2, 5} {
		disk := newDisk(t, 1)
		fill(t, optionsFor(disk, twoDirs...), 5)
		want := fill(t, optionsFor(disk, "/second"), commitsInSecond)
		alone := open(t, optionsFor(disk))
		_, err := alone.Commit(createTopic("other", 100, 1))
		must(t, errors.Join(err, alone.Close()))

		before := files(t, disk)
		if _, err := Open(optionsFor(disk, twoDirs...)); err == nil || !strings.Contains(err.Error(), "separate ways") {
			t.Errorf("got %v", err)
		}
		if !maps.Equal(files(t, disk), before) {
			t.Error("the files changed")
		}
		replaceDisk(t, disk, testDir)
		wantEverywhere(t, disk, twoDirs, want)
	}
}

func TestRepairedCopyStillAgreesWithTheOthers(t *testing.T) {
	disk := newDisk(t, 1)
	fill(t, optionsFor(disk, twoDirs...), 11)
	must(t, overwrite(4, snapshotSuffix, 0)(disk))
	must(t, Repair(disk, testDir))
	disk = disk.PowerCutLosingAll()
	image, problems := Verify(disk, testDir)
	if image.TopicCount() != 11 || len(problems) > 0 {
		t.Errorf("the repair left %s, with %v", describe(t, image), problems)
	}
	wantImage(t, optionsFor(disk, twoDirs...), describe(t, image))
}
