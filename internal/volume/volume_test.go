package volume_test

import (
	"bytes"
	"errors"
	"log/slog"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/internal/volume"
)

const root = "/"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newVolume(options volume.Options) (*crashfs.FS, *volume.Volume, *volume.Dir) {
	disk := crashfs.New(1)
	options.FS = disk
	v := volume.New(root, options)
	return disk, v, v.Dir(root)
}

func create(t *testing.T, dir *volume.Dir, name, contents string) *volume.File {
	t.Helper()
	file, err := dir.Create(name)
	must(t, err)
	must(t, write(file, contents))
	return file
}

func write(file *volume.File, contents string) error {
	_, err := file.WriteAt([]byte(contents), 0)
	return err
}

func read(file *volume.File, length int) (string, error) {
	data := make([]byte, length)
	_, err := file.ReadAt(data, 0)
	return string(data), err
}

func checkFile(t *testing.T, disk vfs.FS, name, want string) {
	t.Helper()
	if got, err := vfs.ReadFile(disk, root+name, 1<<20); err != nil || string(got) != want {
		t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

func failOnce(disk *crashfs.FS, kind crashfs.Kind, cause error) {
	disk.SetHook(func(op crashfs.Op) error {
		if op.Kind != kind {
			return nil
		}
		disk.SetHook(nil)
		return cause
	})
}

func TestFailedChangeFencesTheVolumeButNotItsReads(t *testing.T) {
	changes := map[crashfs.Kind]func(*volume.Dir, *volume.File) error{
		crashfs.Write:      func(_ *volume.Dir, f *volume.File) error { return write(f, "data") },
		crashfs.Truncate:   func(_ *volume.Dir, f *volume.File) error { return f.Truncate(4) },
		crashfs.Allocate:   func(_ *volume.Dir, f *volume.File) error { return f.Allocate(0, 4096) },
		crashfs.Sync:       func(_ *volume.Dir, f *volume.File) error { return f.Sync() },
		crashfs.SetModTime: func(_ *volume.Dir, f *volume.File) error { return f.SetModTime(time.Now()) },
		crashfs.Rename:     func(_ *volume.Dir, f *volume.File) error { return f.Rename("b") },
		crashfs.SyncDir:    func(d *volume.Dir, _ *volume.File) error { return d.Sync() },
		crashfs.Remove:     func(d *volume.Dir, _ *volume.File) error { return d.Remove("a") },
		crashfs.Create:     func(d *volume.Dir, _ *volume.File) error { return d.Stage("c", nil) },
		crashfs.Mkdir:      func(d *volume.Dir, _ *volume.File) error { return d.Volume().Mkdir("/d") },
	}
	for failing, change := range changes {
		t.Run(failing.String(), func(t *testing.T) {
			disk, v, dir := newVolume(volume.Options{})
			file := create(t, dir, "a", "data")
			failOnce(disk, failing, syscall.EIO)
			if err := change(dir, file); !errors.Is(err, volume.ErrFenced) {
				t.Fatalf("got %v", err)
			}
			<-v.Fenced()
			for kind, change := range changes {
				if err := change(dir, file); !errors.Is(err, volume.ErrFenced) {
					t.Errorf("%s after the failure: got %v", kind, err)
				}
			}
			if got, err := read(file, 4); got != "data" {
				t.Errorf("read %q, %v", got, err)
			}
		})
	}
}

func TestSyncThatFindsTheDiskFullIsAFailureLikeAnyOther(t *testing.T) {
	disk, _, dir := newVolume(volume.Options{Reserve: true})
	file := create(t, dir, "a", "data")
	failOnce(disk, crashfs.Sync, syscall.ENOSPC)
	if err := file.Sync(); !errors.Is(err, volume.ErrFenced) || vfs.IsFull(err) {
		t.Fatalf("got %v", err)
	}
}

func TestErrorsThatLeaveTheDiskInAKnownStateDoNotFence(t *testing.T) {
	for _, cause := range []error{syscall.ENOSPC, syscall.EDQUOT, syscall.ENOENT, syscall.EEXIST, syscall.EMFILE} {
		disk, v, dir := newVolume(volume.Options{})
		failOnce(disk, crashfs.Create, cause)
		if _, err := dir.Create("a"); !errors.Is(err, cause) || v.Err() != nil {
			t.Errorf("%v: got %v, and the volume has %v", cause, err, v.Err())
		}
	}
}

func TestSyncsThatShareADescriptorBothSeeAFailure(t *testing.T) {
	disk, v, _ := newVolume(volume.Options{})
	file, err := v.Open("/a", vfs.Create)
	must(t, err)
	second := make(chan error)
	disk.SetHook(func(crashfs.Op) error {
		disk.SetHook(nil)
		go func() { second <- file.Sync() }()
		return syscall.EIO
	})
	if first, second := file.Sync(), <-second; first == nil || second == nil {
		t.Fatalf("got %v and %v", first, second)
	}
}

const (
	diskBytes   = 16 << 20
	marginBytes = diskBytes / 16
	stepBytes   = 64 << 10
)

// fill allocates as a segment does, first a large step and then a small one, until both are refused.
func fill(t *testing.T, file *volume.File) {
	t.Helper()
	for end := int64(0); ; {
		step := int64(9 * stepBytes)
		if file.Allocate(end, step) != nil {
			step = stepBytes
			if err := file.Allocate(end, step); vfs.IsFull(err) {
				return
			} else if err != nil {
				t.Fatal(err)
			}
		}
		end += step
	}
}

func TestFullDiskRefusesRecordsBeforeTheReserveIsTouchedAndResumes(t *testing.T) {
	var logged bytes.Buffer
	disk, v, dir := newVolume(volume.Options{Reserve: true, Logger: slog.New(slog.NewTextHandler(&logged, nil))})
	disk.SetCapacity(diskBytes)
	records := create(t, dir, "records", "")
	fill(t, records)
	usage, err := v.Usage(root)
	must(t, err)
	reserve, err := v.Stat(root + volume.ReserveFile)
	must(t, err)
	if !v.Full() || v.Err() != nil || reserve.Size != marginBytes || usage.FreeBytes < marginBytes || usage.FreeBytes >= marginBytes+stepBytes {
		t.Fatalf("full: %v, failure: %v, reserve: %d, free: %d", v.Full(), v.Err(), reserve.Size, usage.FreeBytes)
	}
	must(t, dir.Stage("checkpoint", nil))
	if must(t, v.Admit(0)); !v.Full() {
		t.Error("room for nothing ended the emergency")
	}

	must(t, records.Truncate(0))
	if must(t, records.Allocate(0, stepBytes)); v.Full() {
		t.Error("the volume is still full")
	}
	if got := logged.String(); strings.Count(got, "is full") != 1 || strings.Count(got, "room again") != 1 {
		t.Errorf("want one line each way, got:\n%s", got)
	}
}

func TestReserveCoversWritesOnADiskThatAnotherProgramFilled(t *testing.T) {
	disk, v, dir := newVolume(volume.Options{Reserve: true})
	disk.SetCapacity(diskBytes)
	must(t, v.Admit(0))
	stranger, err := disk.Open("/stranger", vfs.Create)
	must(t, err)
	must(t, stranger.Allocate(0, diskBytes-marginBytes))

	must(t, dir.Stage("checkpoint", []byte("still works")))
	if err := v.Admit(1); !vfs.IsFull(err) {
		t.Fatalf("records were admitted into the reserve: %v", err)
	}
	must(t, stranger.Truncate(0))
	must(t, v.Admit(1))
	if reserve, err := v.Stat(root + volume.ReserveFile); err != nil || reserve.Size != marginBytes {
		t.Fatalf("the reserve was not set aside again: %+v, %v", reserve, err)
	}
}

func TestReserveThatAPowerCutLeavesAtFullLengthHoldsItsSpace(t *testing.T) {
	for seed := range uint64(60) {
		disk := crashfs.New(seed)
		disk.SetCapacity(diskBytes)
		must(t, volume.New(root, volume.Options{FS: disk, Reserve: true}).Admit(0))
		disk = disk.PowerCut()
		usage, err := disk.Usage(root)
		must(t, err)
		if reserve, _ := disk.Stat(root + volume.ReserveFile); reserve.Size > usage.TotalBytes-usage.FreeBytes {
			t.Fatalf("seed %d: a reserve of %d bytes holds %d", seed, reserve.Size, usage.TotalBytes-usage.FreeBytes)
		}
	}
}

func TestOneHugeRequestDoesNotMakeTheDiskFull(t *testing.T) {
	disk, v, _ := newVolume(volume.Options{})
	disk.SetCapacity(diskBytes)
	if err := v.Admit(diskBytes); !vfs.IsFull(err) || v.Full() {
		t.Fatalf("got %v, full: %v", err, v.Full())
	}
}
