package logmanager_test

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

func TestTwoManagersInOneProcessCannotShareADirectory(t *testing.T) {
	options := logmanager.Options{Dirs: []string{filepath.Join(t.TempDir(), "data")}}
	first, err := logmanager.Open(options)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := logmanager.Open(options); !errors.Is(err, vfs.ErrLocked) {
		t.Errorf("the second got %v", err)
	}
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}
}

func TestDirectoriesThatDoNotBelongTogetherAreRefusedByName(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(f *fixture)
		want    []string
	}{
		"one listed twice": {func(f *fixture) { f.options.Dirs = []string{"/a", "/b/../a/"} }, []string{"/a is listed twice"}},
		"another node":     {func(f *fixture) { f.options.NodeID = 7 }, []string{"/a belongs to node 1", "node.id says 7"}},
		"another cluster": {func(f *fixture) {
			f.write("/b/meta.properties", "version=1\nnode.id=1\ncluster.id=AAAAAAAAAAAAAAAAAAAAAg\n")
		}, []string{"/b belongs to cluster", "but /a"}},
		"a copy":             {func(f *fixture) { f.write("/b/meta.properties", f.read("/a/meta.properties")) }, []string{"/a and /b", "copy"}},
		"a damaged identity": {func(f *fixture) { f.write("/b/meta.properties", "version=1") }, []string{"/b/meta.properties", "restore"}},
		"a partition in two": {func(f *fixture) { f.copyDir("/a/orders-0", "/b/orders-0") }, []string{"orders-0 is in both /a and /b"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := fixtureOn(t, crashfs.New(1), "/a", "/b")
			f.must(f.Close())
			c.arrange(f)
			wantError(t, f.tryStart(f.disk), c.want...)
			f.wantNames("/a", "cleanshutdown", 1)
			wantEqual(t, "the number of open files", f.disk.OpenFiles(), 0)
		})
	}
}

func TestIdentityLastsAndReachesANewDirectory(t *testing.T) {
	f := prepare(t, crashfs.New(1), "/a")
	f.options.NodeID = 5
	cluster := f.begin().ClusterID()
	f.options.NodeID, f.options.Dirs = -1, []string{"/new/disk", "/a"}
	f.cutPower()
	if f.NodeID() != 5 || f.ClusterID() != cluster || !strings.Contains(f.read("/new/disk/meta.properties"), cluster) {
		t.Errorf("node %d of cluster %s has become node %d of %s", 5, cluster, f.NodeID(), f.ClusterID())
	}
}

func TestDirectoriesOfOthersAreLeftAlone(t *testing.T) {
	f := newFixture(t)
	f.must(f.Close())
	others := []string{"lost+found", "__cluster_metadata-0", "backup", "old-0.0123456789abcdef0123456789abcdef-stray"}
	for _, name := range others {
		f.must(f.disk.Mkdir("/a/" + name))
	}
	f.start(f.disk)
	f.step("sweep")
	for _, name := range others {
		f.wantNames("/a", name, 1)
	}
	wantEqual(t, "the number of warnings", strings.Count(f.logged.String(), "WARN"), 1)
	f.wantLogged("name=backup")
}

func TestDamagedCheckpointFilesCostNoRecords(t *testing.T) {
	for _, clean := range []bool{true, false} {
		f := newFixture(t).warmUp()
		f.produce(p0, 4)
		f.must(f.log(p0).Roll())
		f.produce(p0, 2)
		_, err := f.log(p0).DeleteRecords(1)
		if f.must(err); clean {
			f.must(f.Close())
		}
		f.disk = f.disk.PowerCutLosingAll()
		for _, name := range f.names("/a", "-checkpoint") {
			f.write("/a/"+name, "0\n7\nnonsense")
		}
		f.start(f.disk)
		f.want(p0, 1, 6)
		f.step("checkpoint")
		wantEqual(t, "the recovery points", f.read("/a/recovery-point-offset-checkpoint"), "0\n2\norders 0 6\norders 1 1\n")
	}
}

func TestEitherCopyOfTheSnapshotIsEnoughAndWithNeitherNothingIsTouched(t *testing.T) {
	for _, damaged := range [][]string{{"cordwood-snapshot"}, {"cordwood-snapshot-copy"}, {"cordwood-snapshot", "cordwood-snapshot-copy"}} {
		f := newFixture(t).warmUp()
		f.produce(p0, 3)
		f.disk = f.disk.PowerCutLosingAll()
		for _, name := range damaged {
			f.must(f.disk.Corrupt("/a/"+name, 20, []byte{0xff}))
		}
		if len(damaged) == 1 {
			f.start(f.disk)
			f.want(p0, 0, 3)
			continue
		}
		f.forbidChanges()
		wantError(t, f.tryStart(f.disk), "may hold acknowledged records", "broker repair")
	}
}

func (f *fixture) forbidChanges() {
	f.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind.Mutates() && op.Kind != crashfs.SyncDir && !strings.HasSuffix(op.Path, ".lock") {
			f.t.Errorf("%s %s", op.Kind, op.Path)
		}
		return nil
	})
}

func TestANewerFormatIsRefusedUntouched(t *testing.T) {
	newer := func(data []byte, checksumAt int) string {
		data[7] = 2
		binary.BigEndian.PutUint32(data[checksumAt:], crc32.Checksum(data[:checksumAt], crc32.MakeTable(crc32.Castagnoli)))
		return string(data)
	}
	for name, rewrite := range map[string]func([]byte) string{
		"cordwood-snapshot":  func(data []byte) string { return newer(data, len(data)-4) },
		"cordwood-journal-0": func(data []byte) string { return newer(data, 28) },
		"cordwood-scrub":     func([]byte) string { return "version 2\n" },
	} {
		f := fixtureOn(t, crashfs.New(1), "/a", "/b")
		f.produce(p0, 3)
		f.step("scrub")
		f.disk = f.disk.Kill()
		f.write("/a/"+name, rewrite([]byte(f.read("/a/"+name))))
		f.forbidChanges()
		wantError(t, f.tryStart(f.disk), name, "version 2", "newer")
	}
}

func TestJournaledRecordsOfADirectoryThatIsGoneAreKept(t *testing.T) {
	f := newFixture(t).warmUp()
	f.produce(p0, 5)
	f.step("checkpoint")
	f.must(f.log(p0).TruncateTo(1)) // So the frames have a later incarnation, and lower offsets, than the snapshot.
	f.produce(p0, 3)
	f.disk = f.disk.Kill()
	f.must(vfs.RemoveAll(f.disk, "/a/orders-0"))
	f.start(f.disk)
	f.cutPower()
	if _, err := f.Log(p0); !errors.Is(err, logmanager.ErrUnknownPartition) {
		t.Errorf("the partition gives %v", err)
	}
	f.wantNames("/a", "orders-0", 0)
	wantEqual(t, "the kept bytes", len(f.read("/a/"+f.names("/a", "cordwood-unclaimed")[0])), 3*batchBytes)
}

func TestAPartitionCopiedIntoACrashedDirectoryIsNotCutAtItsGaps(t *testing.T) {
	f := newFixture(t).warmUp()
	other := logmanager.Partition{Topic: "other", Index: 0}
	f.disk = f.disk.Kill()
	l, err := log.Open("/elsewhere/other-0", log.Options{FS: f.disk, TopicID: [16]byte{9}, Now: f.options.Now})
	f.must(err)
	for range 3 {
		_, err := f.tryAdd(l)
		f.must(errors.Join(err, l.Roll()))
	}
	f.must(errors.Join(l.Close(), f.disk.Remove("/elsewhere/other-0/00000000000000000001.log")))
	f.copyDir("/elsewhere/other-0", "/a/other-0")
	f.start(f.disk)
	f.want(other, 0, 1, 2, 3)
}

func TestAFirstSegmentThatVanishesIsReportedAsLost(t *testing.T) {
	for _, clean := range []bool{true, false} {
		f := newFixture(t).warmUp()
		f.produce(p0, 2)
		f.must(f.log(p0).Roll())
		f.produce(p0, 1)
		if f.step("checkpoint"); clean {
			f.must(f.Close())
		}
		f.disk = f.disk.Kill()
		f.must(f.disk.Remove(firstLog))
		f.start(f.disk)
		f.step("repair")
		f.want(p0, 2, 3)
		wantEqual(t, "the lost offsets", f.metric("cordwood_partition_lost_offsets", ""), 2)
	}
}

func TestRecoveryReadsOnlyWhatFollowsTheCheckpoint(t *testing.T) {
	f := newFixture(t).warmUp()
	for range 5 {
		f.must(f.log(p0).Roll())
		f.add(p0, 100)
	}
	f.step("checkpoint")
	f.produce(p0, 2)
	f.step("settle")
	f.disk = f.disk.Kill()
	var touched int64
	f.disk.SetHook(func(op crashfs.Op) error {
		if strings.HasSuffix(op.Path, ".log") && op.Kind == crashfs.Read {
			touched += op.Length
		} else if strings.Contains(op.Path, "orders-0/0") && !strings.Contains(op.Path, "00400.") {
			t.Errorf("a sealed segment was touched: %s %s", op.Kind, op.Path)
		}
		return nil
	})
	f.start(f.disk)
	wantEqual(t, "the bytes of batches that were read", touched, 2*batchBytes)
}

func TestKafka10471ACrashWhileLoadingAfterACleanStopIsRecovered(t *testing.T) {
	f := newFixture(t)
	f.produce(p0, 2)
	f.must(f.Close())
	var next *crashfs.FS
	f.on(crashfs.List, "/a/orders-0", func() error {
		next = f.disk.PowerCutLosingAll()
		return nil
	})
	wantError(t, f.tryStart(f.disk), "crashed")
	f.start(next)
	f.wantLogged("recovering after an unclean stop")
	f.want(p0, 0, 2)
}

func TestKafka15375AStopBeforeRecoveryEndsWritesNoMarker(t *testing.T) {
	f := newFixture(t).warmUp()
	f.produce(p0, 2)
	f.produce(p1, 2)
	f.must(f.open(f.disk.PowerCutLosingAll()))
	ctx, cancel := context.WithCancel(t.Context())
	f.on(crashfs.List, "/a/orders-0", func() error {
		cancel()
		return nil
	})
	wantError(t, f.Load(ctx, f.catalog), "canceled")
	f.must(f.Close())
	f.wantNames("/a", "cleanshutdown", 0)
	f.cutPower()
	f.want(p0, 0, 2)
	f.want(p1, 0, 3)
}

func TestKafka19221AFailedTrimMakesTheStopUnclean(t *testing.T) {
	f := newFixture(t)
	f.produce(p0, 2)
	f.failOnce(crashfs.Truncate, firstLog, syscall.EIO)
	wantError(t, f.Close(), "/a was not stopped cleanly")
	f.wantNames("/a", "cleanshutdown", 0)
	f.cutPower()
	f.want(p0, 0, 2)
}

func TestKafka16814ALogWithoutPartitionMetadataIsStray(t *testing.T) {
	f := newFixture(t)
	f.produce(p0, 1)
	f.must(errors.Join(f.Close(), f.disk.Remove("/a/orders-0/partition.metadata")))
	f.start(f.disk)
	f.wantNames("/a", "orders-0", 1)
	wantEqual(t, "the kept bytes", len(f.read("/a/"+f.names("/a", "-stray")[0]+"/00000000000000000000.log")), batchBytes)
	f.want(p1)
}

func TestACrashInCreateLeavesNoStray(t *testing.T) {
	var f *fixture
	for after := range crashfs.EveryCrash(seeds(6), func(disk *crashfs.FS) func() {
		f = prepare(t, disk, "/a")
		f.start(disk)
		return func() { _ = f.Create(f.spec(p0, ordersID)) }
	}) {
		f.start(after.FS)
		if strays := f.names("/a", "-stray"); len(strays) > 0 {
			t.Fatalf("%s: %v holds %v", after.Name, strays, f.names("/a/"+strays[0], ""))
		}
		f.must(f.Create(f.spec(p0, ordersID)))
		f.produce(p0, 1)
	}
}

func TestAnEmptyLogThatTellsOfAnOffsetIsStrayToo(t *testing.T) {
	f := newFixture(t)
	f.must(errors.Join(f.Close(), f.disk.Mkdir("/a/old-0")))
	f.write("/a/old-0/00000000000000000007.log", "")
	f.start(f.disk)
	f.wantNames("/a", "-stray", 1)
}

func TestKafka14616AnOldDirectoryIsToldFromItsSuccessorByTopicID(t *testing.T) {
	f := newFixture(t)
	f.produce(p0, 1)
	newID := [16]byte{2}
	wantError(t, f.Create(f.spec(p0, newID)), "another topic id")
	f.fates[ordersID] = logmanager.Discard
	f.cutPower()
	f.must(f.Create(f.spec(p0, newID)))
	f.want(p0)
	f.wantNames("/a", "-delete", 2)
}

func TestKafka4893And5232TheDeleteNameFitsAndParses(t *testing.T) {
	f := newFixture(t)
	for _, topic := range []string{strings.Repeat("x", 249), "a.b-1.c-delete"} {
		p := logmanager.Partition{Topic: topic, Index: 12345}
		f.must(f.Create(f.spec(p, [16]byte{2})))
		f.cutPower()
		f.want(p)
		f.must(f.Delete(p))
		if names := f.names("/a", "-12345."); len(names) != 1 || len(names[0]) > 255 {
			t.Fatalf("the directory is named %q", names)
		}
		f.options.DeleteDelay, f.fates[[16]byte{2}] = -1, logmanager.Discard
		f.cutPower()
		delete(f.fates, [16]byte{2})
		f.step("sweep")
		f.wantNames("/a", "-12345", 0)
	}
}

func TestAStartSyncsNoSegmentThatTheJournalCoversAndStillServesOnlyWhatIsDurable(t *testing.T) {
	eachSeed(t, func(f *fixture) {
		f.produce(p0, 3)
		f.failOnce(crashfs.Sync, journal0, syscall.EIO) // The commit stays in the page cache, marked clean.
		wantError(t, f.log(p0).Commit(t.Context(), f.add(p0, 4)), "offline")
		f.disk = f.disk.Kill()
		f.failOnce(crashfs.Sync, ".log", syscall.EIO)
		f.start(f.disk)
		f.want(p0, 0, 7)
		f.cutPower()
		f.want(p0, 0, 7)
	})
}

func TestRecordsAfterAGapThatRecoveryLeftSurviveASecondCrash(t *testing.T) {
	f := prepare(t, crashfs.New(1), "/a")
	f.config.Durability = log.DurabilityPageCache
	f.begin().step("checkpoint")
	_, err := f.log(p0).DeleteRecords(f.add(p0, 3))
	f.must(err)
	f.config.Durability = log.DurabilityDisk
	f.cutPower()
	f.produce(p0, 1)
	f.cutPower()
	f.want(p0, 3, 4)
}
