package logmanager_test

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/logmanager"
)

// newMovable has offsets 1 to 4 of p0 in two segments in /a.
func newMovable(t *testing.T, disk *crashfs.FS) *fixture {
	f := fixtureOn(t, disk, "/a", "/b").warmUp() // So that commits in /b go to its journal.
	f.produce(p0, 3)
	f.must(f.log(p0).Roll())
	f.produce(p0, 2)
	_, err := f.log(p0).DeleteRecords(1)
	f.must(err)
	return f
}

func (f *fixture) wantIn(dir string) {
	f.t.Helper()
	for _, info := range f.Dirs() {
		for _, p := range info.Partitions {
			if p.Partition == p0 && (info.Path != dir || p.Future) {
				f.t.Fatalf("%s has %+v\n%s", info.Path, p, f.logged.String())
			}
		}
		for _, text := range []string{"-future", "-stray", "unclaimed"} {
			f.wantNames(info.Path, text, 0)
		}
	}
}

func TestAPartitionIsServedWhileItMoves(t *testing.T) {
	f := newMovable(t, crashfs.New(1))
	f.must(f.Move(p0, "/b"))
	f.on(crashfs.Sync, "-future/00000000000000000003.log", func() error {
		f.produce(p0, 1)
		f.config.RetentionBytes = 1 << 30
		f.must(f.SetConfig(p0, f.config))
		if copied := f.Dirs()[1].Partitions[0]; !copied.Future || copied.OffsetLag != 3 || copied.Size != 3*batchBytes {
			t.Errorf("the copy is described as %+v", copied)
		}
		return nil
	})
	f.step("move")
	f.wantIn("/b")
	wantEqual(t, "the settings", f.log(p0).Config(), f.config)
	f.produce(p0, 1)
	f.must(f.Move(p0, "/a"))
	f.step("move")
	f.produce(p0, 1)
	f.cutPower()
	f.wantIn("/a")
	f.want(p0, 1, 8)
}

func TestEveryCrashOfAMoveLeavesOneWholePartition(t *testing.T) {
	var f *fixture
	var acknowledged int64
	for after := range crashfs.EveryCrash(seeds(3), func(disk *crashfs.FS) func() {
		f, acknowledged = newMovable(t, disk), 5
		return func() {
			f.must(f.Move(p0, "/b"))
			f.step("move")
			if l, err := f.Log(p0); err == nil {
				if _, err := f.tryAdd(l); err == nil && l.Commit(t.Context(), 6) == nil {
					acknowledged = 6
				}
			}
		}
	}) {
		f.start(after.FS)
		resumed := len(f.Dirs()[1].Partitions) == 2
		if f.step("move"); resumed || after.Finished {
			f.wantIn("/b")
		}
		f.want(p0, 1, max(acknowledged, f.log(p0).Offsets().End))
	}
}

func TestAMoveThatHasBegunGoesOnAfterAPowerCut(t *testing.T) {
	f := newMovable(t, crashfs.New(1))
	f.must(f.Move(p0, "/b"))
	var next *crashfs.FS
	f.on(crashfs.Create, "-future/", func() error {
		next = f.disk.PowerCutLosingAll()
		return nil
	})
	f.step("move")
	f.start(next)
	f.step("move")
	f.wantIn("/b")
}

func TestAFutureIsNotPromotedWhileItsSourceMayBeOffline(t *testing.T) {
	f := newMovable(t, crashfs.New(1))
	f.must(f.Move(p0, "/b"))
	f.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Rename && op.Path == "/a/orders-0" {
			return syscall.EIO
		}
		return nil
	})
	f.step("move")
	f.disk = f.disk.Kill()
	f.failOnce(crashfs.List, "/a", syscall.EIO)
	f.start(f.disk)
	if _, err := f.Log(p0); !errors.Is(err, logmanager.ErrUnknownPartition) {
		t.Fatalf("the partition gives %v", err)
	}
	f.cutPower()
	f.step("move")
	f.wantIn("/b")
	f.want(p0, 1, 5)
}

func TestAMoveThatFailsOrIsCancelledLeavesThePartitionWhereItWas(t *testing.T) {
	for name, interfere := range map[string]func(f *fixture){
		"no room at first": func(f *fixture) { f.failOnce(crashfs.Allocate, "-future/", syscall.ENOSPC) },
		"an error at last": func(f *fixture) { f.failOnce(crashfs.Create, "-future/partition.metadata", syscall.EMFILE) },
		"cancelled early":  func(f *fixture) { f.on(crashfs.Create, "-future/", func() error { return f.Move(p0, "/a") }) },
		"cancelled late": func(f *fixture) {
			f.on(crashfs.Create, "-future/partition.metadata", func() error { return f.Move(p0, "/a") })
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newMovable(t, crashfs.New(1))
			f.must(f.Move(p0, "/b"))
			interfere(f)
			f.step("move")
			f.produce(p0, 1)
			f.cutPower()
			f.wantIn("/a")
			f.want(p0, 1, 6)
		})
	}
}

func TestMovesThatCannotWorkAreRefused(t *testing.T) {
	f := newMovable(t, crashfs.New(1))
	long := logmanager.Partition{Topic: strings.Repeat("x", 249)}
	f.must(f.Create(f.spec(long, [16]byte{2})))
	for want, err := range map[error]error{
		kerr.LogDirNotFound:            f.Move(p0, "/c"),
		kerr.InvalidTopicException:     f.Move(long, "/b"),
		logmanager.ErrUnknownPartition: f.Move(logmanager.Partition{Topic: "unknown"}, "/b"),
	} {
		if !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestACopyThatACrashLeavesToBePromotedKnowsItsOffsets(t *testing.T) {
	f := newMovable(t, crashfs.New(1))
	f.must(errors.Join(f.Close(), f.disk.Remove("/a/orders-0/cordwood-start-1"))) // As Kafka leaves it.
	f.start(f.disk)
	f.must(f.Move(p0, "/b"))
	var next *crashfs.FS
	f.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Rename && strings.HasSuffix(op.Path, "-future") {
			next = f.disk.PowerCutLosingAll()
		}
		return nil
	})
	f.step("move")
	f.disk = next
	f.must(next.Corrupt("/b/"+f.names("/b", "-future")[0]+"/00000000000000000003.log", batchBytes+100, []byte{0xff}))
	f.start(next)
	f.produce(p0, 1)
	f.want(p0, 1, 4, 5, 6)
}

func TestTheOriginalIsKeptWhileItsCopyCannotBeFound(t *testing.T) {
	f := newMovable(t, crashfs.New(1))
	f.options.DeleteDelay = -1
	f.must(f.Move(p0, "/b"))
	f.step("move")
	f.disk = f.disk.Kill()
	f.failOnce(crashfs.List, "/b", syscall.EIO)
	f.start(f.disk)
	f.step("sweep")
	f.wantNames("/a", "-delete", 1)

	f.options.Dirs = []string{"/a"} // The operator gives the disk up.
	f.cutPower()
	f.step("sweep")
	f.wantNames("/a", "-stray", 1)
}

func TestACopyThatHasItsTopicIDIsWhole(t *testing.T) {
	for seed := range uint64(32) {
		f := newMovable(t, crashfs.New(seed))
		f.must(f.Move(p0, "/b"))
		var next *crashfs.FS
		named := false
		f.disk.SetHook(func(op crashfs.Op) error {
			if named && next == nil {
				next = f.disk.PowerCut()
			}
			named = named || op.Kind == crashfs.Rename && strings.HasSuffix(op.NewPath, "-future/partition.metadata")
			return nil
		})
		f.step("move")
		f.options.Dirs = []string{"/b"} // The original's disk is lost too.
		f.start(next)
		if _, err := f.Log(p0); err == nil {
			f.want(p0, 1, 5)
			f.wantNames("/b/orders-0", ".log", 2)
		}
	}
}
