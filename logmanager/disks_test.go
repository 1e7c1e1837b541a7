package logmanager_test

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/internal/volume"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

func TestAFailedDirectoryGoesOfflineAndTheOthersServe(t *testing.T) {
	f := fixtureOn(t, crashfs.New(1), "/a", "/b")
	f.produce(p0, 3)
	f.failOnce(crashfs.Sync, "/a/", syscall.EIO)
	wantError(t, f.log(p0).Commit(t.Context(), f.add(p0, 1)), "offline", "input/output error")
	if _, err := f.Log(p0); !errors.Is(err, volume.ErrFenced) || f.Dirs()[0].Err == nil || f.Dirs()[1].Err != nil {
		t.Fatalf("the partition gives %v, and the directories are %+v", err, f.Dirs())
	}
	wantEqual(t, "the offline directories", f.metric("cordwood_log_dir_offline", ""), 1)
	f.step("sweep", "retention", "checkpoint", "settle", "scrub")
	f.produce(p1, 2)
	f.must(f.Create(f.spec(logmanager.Partition{Topic: "orders", Index: 2}, ordersID)))
	f.wantNames("/b", "orders-", 2)
	select {
	case <-f.Failed():
		t.Fatal("the manager has given up")
	default:
	}
	f.must(f.Close())
	f.wantNames("/a", "cleanshutdown", 0)
	f.wantNames("/b", "cleanshutdown", 1)
	f.cutPower()
	f.want(p0, 0, 3)
	f.want(p1, 0, 2)
}

func TestADirectoryThatCannotBeLoadedDoesNotStopTheOthers(t *testing.T) {
	for _, kind := range []crashfs.Kind{crashfs.Create, crashfs.List, crashfs.Read, crashfs.Sync} {
		f := fixtureOn(t, crashfs.New(1), "/a", "/b")
		f.produce(p1, 1)
		f.disk = f.disk.Kill()
		f.failOnce(kind, "/a", syscall.EIO)
		f.start(f.disk)
		wantError(t, f.Offline()["/a"], "input/output error")
		f.want(p1, 0, 1)
		f.failOnce(crashfs.Sync, "/b/", syscall.EIO)
		_ = f.log(p1).Commit(t.Context(), f.add(p1, 1))
		<-f.Failed()
	}
}

func TestAnIdleDirectoryThatFailsOrVanishesGoesOffline(t *testing.T) {
	for name, fail := range map[string]func(f *fixture){
		"a file cannot be opened": func(f *fixture) {
			f.failOnce(crashfs.Open, firstLog, syscall.EIO)
			_, _ = f.tryAdd(f.log(p0))
		},
		"the directory is removed": func(f *fixture) {
			f.failOnce(crashfs.Stat, "/a", syscall.ENOENT)
			f.step("sweep")
		},
	} {
		f := newFixture(t)
		f.cutPower()
		f.must(f.Close())
		f.start(f.disk)
		if fail(f); f.Offline()["/a"] == nil {
			t.Errorf("%s, and the directory is online", name)
		}
	}
}

func TestAPartitionThatAFailedDirectoryHadBegunToCreateIsNoDuplicate(t *testing.T) {
	for _, preallocate := range []bool{false, true} {
		for failing := 1; ; failing++ {
			f := prepare(t, crashfs.New(1), "/a", "/b")
			f.config.Preallocate, f.config.SegmentBytes = preallocate, 1<<20
			f.start(f.disk)
			changes := 0
			f.disk.SetHook(func(op crashfs.Op) error {
				if op.Kind.Mutates() && strings.HasPrefix(op.Path, "/a") {
					if changes++; changes >= failing {
						return syscall.EIO
					}
				}
				return nil
			})
			err := f.Create(f.spec(p0, ordersID))
			if err == nil && changes < failing {
				break
			}
			if wantError(t, f.Offline()["/a"], "input/output error"); strings.Contains(f.Offline()["/a"].Error(), "cordwood-reserve") {
				f.must(err) // The disk failed before it was chosen.
			} else {
				wantError(t, err, "offline")
			}
			f.must(f.Create(f.spec(p0, ordersID)))
			f.produce(p0, 1)
			f.start(f.disk.Kill())
			f.want(p0, 0, 1)
		}
	}
}

func TestADuplicateWhoseFirstBatchesAreZeroedStillStopsTheStart(t *testing.T) {
	f := fixtureOn(t, crashfs.New(1), "/a", "/b")
	f.produce(p0, 1)
	f.must(f.Close())
	f.must(f.disk.Mkdir("/b/orders-0"))
	f.write("/b/orders-0/partition.metadata", f.read("/a/orders-0/partition.metadata"))
	f.write("/b/orders-0/00000000000000000000.log", string(make([]byte, 200<<10))+f.read(firstLog))
	wantError(t, f.tryStart(f.disk), "orders-0 is in both /a and /b")
}

// fillDisk returns the number of records that p0 took.
func (f *fixture) fillDisk() int64 {
	f.t.Helper()
	for l := f.log(p0); ; {
		appended, err := f.tryAdd(l)
		if errors.Is(err, syscall.ENOSPC) {
			f.must(l.Commit(f.t.Context(), l.Offsets().End))
			return l.Offsets().End
		}
		if f.must(err); appended.NextOffset%20 == 0 {
			f.must(l.Commit(f.t.Context(), appended.NextOffset))
		}
	}
}

func TestAFullDiskRefusesProducersAndNothingElse(t *testing.T) {
	const capacity = 4 << 20
	f := prepare(t, crashfs.New(1), "/a")
	f.options.JournalBytes, f.config.SegmentBytes = 0, 256<<10
	f.disk.SetCapacity(capacity)
	f.begin().produce(p1, 500)
	end := f.fillDisk()
	reserve := len(f.read("/a/cordwood-reserve"))
	if overhead := int(f.metric("cordwood_journal_size_bytes", "")) + reserve; reserve == 0 || overhead > capacity/4 || !f.Dirs()[0].Full {
		t.Fatalf("the journal and the reserve take %d bytes, and the directory is %+v", overhead, f.Dirs()[0])
	}

	usage, err := f.disk.Usage("/a") // Another program takes all that is left.
	f.must(err)
	f.disk.SetCapacity(capacity - usage.FreeBytes)
	f.cutPower()
	f.step("checkpoint")
	f.want(p0, 0, end)
	end = f.fillDisk() // The power cut freed some space that was only reserved.
	_, err = f.tryAdd(f.log(p0))
	wantError(t, err, "is full", "lower retention")

	f.must(f.Delete(p1))
	f.config.RetentionBytes = 0
	f.must(f.SetConfig(p0, f.config))
	f.step("sweep", "retention", "checkpoint", "sweep", "sweep")
	f.wantNames("/a", "-delete", 0)
	if names := f.names("/a/orders-0", ".log"); len(names) > 2 { // The last may wait out its delay, now that there is room.
		t.Fatalf("the partition still has %v", names)
	}
	f.produce(p0, 1)
	f.want(p0, end, end+1)
	if f.Dirs()[0].Full || len(f.read("/a/cordwood-reserve")) == 0 {
		t.Error("the directory has not recovered its reserve")
	}
}

func TestTheReserveHoldsItsSpaceThroughAPowerCut(t *testing.T) {
	for seed := range uint64(32) {
		f := fixtureOn(t, crashfs.New(seed), "/a")
		f.start(f.disk.PowerCut())
		f.step("sweep")
		usage, err := f.disk.Usage("/a")
		if f.must(err); usage.TotalBytes-usage.FreeBytes < usage.TotalBytes/16 {
			t.Fatalf("with seed %d only %d bytes are in use", seed, usage.TotalBytes-usage.FreeBytes)
		}
	}
}

func TestDeletionIsDurableAndRemovesOnlyItsOwnDirectoryAfterTheDelay(t *testing.T) {
	f := newFixture(t).warmUp()
	f.produce(p0, 1)
	f.must(f.Delete(p0, logmanager.Partition{Topic: "unknown"}))
	f.deleted = p0
	f.cutPower()
	f.step("sweep")
	f.wantNames("/a", "orders-0.", 1)
	f.failOnce(crashfs.List, "-delete", syscall.EMFILE)
	for range 2 { // The first attempt fails.
		f.now = f.now.Add(time.Minute)
		f.step("sweep")
	}
	f.wantNames("/a", "orders-0", 0)
	f.want(p1, 0, 1)
}

func TestADeletionWhoseCheckpointFailsIsDurableBeforeItsFilesGo(t *testing.T) {
	for seed := range uint64(16) {
		f := prepare(t, crashfs.New(seed), "/a")
		f.options.DeleteDelay = -1
		f.begin().produce(p0, 1)
		f.failOnce(crashfs.Create, "cordwood-snapshot", syscall.EMFILE)
		wantError(t, f.Delete(p0), "too many open files")
		f.start(f.disk.PowerCut())
		if _, err := f.Log(p0); !errors.Is(err, logmanager.ErrUnknownPartition) {
			t.Fatalf("with seed %d the partition gives %v", seed, err)
		}
	}
}

func TestAnIdleDirectoryStaysSmallAndQuiet(t *testing.T) {
	f := prepare(t, crashfs.New(1), "/a")
	f.start(f.disk)
	f.step("sweep", "settle", "checkpoint", "scrub")
	wantEqual(t, "a new directory", strings.Join(f.names("/a", ""), " "), ".lock cordwood-running meta.properties")

	f.must(f.Create(f.spec(p0, ordersID)))
	f.produce(p0, 40)
	jobs := []string{"settle", "checkpoint", "checkpoint", "sweep", "scrub", "retention", "flush", "repair", "high-watermark-checkpoint"}
	f.step(jobs...)
	f.wantNames("/a", "cordwood-journal", 1)
	f.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind.Mutates() {
			t.Errorf("while idle: %s %s", op.Kind, op.Path)
		}
		return nil
	})
	f.step(jobs...)
}

// takeAllRoom is another program that fills the disk.
func (f *fixture) takeAllRoom() {
	usage, err := f.disk.Usage("/a")
	f.must(err)
	f.disk.SetCapacity(usage.TotalBytes - usage.FreeBytes)
}

func TestWritesThatCanWaitLeaveTheReserveAlone(t *testing.T) {
	f := newFixture(t).warmUp()
	f.produce(p0, 1)
	f.takeAllRoom()
	f.step("high-watermark-checkpoint", "start-offset-checkpoint", "scrub")
	f.wantNames("/a", "cordwood-reserve", 1)
}

func TestAStartWithNoRoomAndNoReserveUsesThatOfDeletedPartitions(t *testing.T) {
	f := newFixture(t).warmUp()
	f.produce(p0, 250)
	f.must(f.Delete(p0))
	f.produce(p1, 1)
	f.ReleaseReserve("/a")
	f.takeAllRoom()
	f.deleted = p0
	f.start(f.disk.Kill())
	f.want(p1, 0, 2)
}

func TestRetentionFreesSealedSegmentsEvenIfNothingCanBeWritten(t *testing.T) {
	f := newFixture(t)
	for range 3 {
		f.must(f.log(p0).Roll())
		f.produce(p0, 1)
	}
	f.step("checkpoint")
	f.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Write {
			return syscall.ENOSPC
		}
		return nil
	})
	f.now = f.now.Add(f.config.RetentionAge + time.Second)
	f.step("retention")
	f.wantNames("/a/orders-0", ".log", 1)
}

func TestRunningOutOfDescriptorsTakesNothingOffline(t *testing.T) {
	f := prepare(t, crashfs.New(1), "/a")
	f.options.MaxOpenFiles = 8
	f.begin().warmUp().produce(p0, 2)
	for index := range int32(8) { // These push the segment out of the cache, with its batches still buffered.
		p := logmanager.Partition{Topic: "other", Index: index}
		f.must(f.Create(f.spec(p, [16]byte{2})))
	}
	f.failOnce(crashfs.Open, firstLog, syscall.EMFILE)
	f.step("settle", "checkpoint")
	wantEqual(t, "the number of offline directories", len(f.Offline()), 0)
	f.cutPower()
	f.want(p0, 0, 2)
}

func TestDirtyFilesLeaveTheCacheSeveralAtATime(t *testing.T) {
	f := prepare(t, crashfs.New(1), "/a")
	f.options.MaxOpenFiles, f.config.Durability = 64, log.DurabilityPageCache
	f.start(f.disk)
	var ids []logmanager.Partition
	for index := range int32(65) {
		ids = append(ids, logmanager.Partition{Topic: "orders", Index: index})
		f.must(f.Create(f.spec(ids[index], ordersID)))
	}
	syncs := 0
	f.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Sync && strings.HasSuffix(op.Path, ".log") {
			syncs++
		}
		return nil
	})
	for _, p := range ids {
		f.add(p, 1)
	}
	wantEqual(t, "the number of syncs", syncs, 64/16)
	wantEqual(t, "the open files", f.metric("cordwood_open_segment_files", ""), 64)
}
