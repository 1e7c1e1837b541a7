package logmanager_test

// Each test here is a way in which a journaled log can lose or revive data.

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/cleaner"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/internal/volume"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

// eachSeed runs a test on disks whose power cuts keep different things.
func eachSeed(t *testing.T, test func(f *fixture)) {
	for seed := range uint64(16) {
		test(fixtureOn(t, crashfs.New(seed), "/a").warmUp())
	}
}

func TestOneSyncCommitsEveryPartitionAndLargeSharesSyncDirectly(t *testing.T) {
	f := newFixture(t).warmUp()
	var synced []string
	f.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Sync {
			synced = append(synced, op.Path)
		}
		return nil
	})
	f.add(p1, 2)
	f.produce(p0, 1)
	wantEqual(t, "the syncs of a small commit", strings.Join(synced, " "), journal0)
	synced = nil
	f.add(p1, 1)
	f.add(p0, 400)
	f.produce(p0, 1)
	wantEqual(t, "the syncs of a mixed commit", strings.Join(synced, " "), firstLog+" "+journal0)
	f.cutPower()
	f.want(p0, 0, 402)
	f.want(p1, 0, 4)
}

func TestAHoleUnderJournaledBytesDoesNotCostTheSegmentsAfterIt(t *testing.T) {
	eachSeed(t, func(f *fixture) {
		f.produce(p0, 6)
		f.must(f.log(p0).Roll())
		f.produce(p0, 2)
		disk := f.disk.PowerCut()
		f.must(disk.Corrupt(firstLog, 1024, make([]byte, 512)))
		f.start(disk)
		f.want(p0, 0, 8)
	})
}

func TestACommitCoversEveryRollBeforeIt(t *testing.T) {
	eachSeed(t, func(f *fixture) {
		for range 3 {
			f.add(p0, 2)
			f.must(f.log(p0).Roll())
		}
		f.produce(p0, 2)
		f.start(f.disk.PowerCut())
		f.want(p0, 0, 8)
	})
}

func TestReplayDoesNotUndoATruncation(t *testing.T) {
	eachSeed(t, func(f *fixture) {
		f.produce(p0, 3)
		f.step("checkpoint")
		f.produce(p0, 3)
		f.must(f.log(p0).TruncateTo(1))
		f.produce(p0, 1)
		f.start(f.disk.PowerCut())
		f.want(p0, 0, 2)
		wantEqual(t, "the end", f.log(p0).Offsets().End, 2)
	})
}

func TestALogThatWasTruncatedBelowItsStartKeepsWhatFollows(t *testing.T) {
	f := newFixture(t).warmUp()
	f.produce(p0, 4)
	_, err := f.log(p0).DeleteRecords(3)
	f.must(errors.Join(err, f.log(p0).TruncateTo(2)))
	f.produce(p0, 2)
	f.cutPower()
	f.want(p0, 2, 4)
}

func TestACheckpointClaimsNothingThatWasAppendedDuringIt(t *testing.T) {
	f := newFixture(t).warmUp()
	f.produce(p0, 2)
	f.on(crashfs.Sync, firstLog, func() error {
		f.add(p0, 1) // It stays in memory, so the sync misses it.
		return nil
	})
	f.step("checkpoint")
	f.cutPower()
	f.want(p0, 0, 2)
	wantEqual(t, "the end", f.log(p0).Offsets().End, 2)
}

func TestTheCleanerAndRetentionKeepOffSegmentsThatRecoveryNeeds(t *testing.T) {
	f := newFixture(t).warmUp()
	f.config.Compact, f.config.FileDeleteDelay = true, 0
	for _, p := range []logmanager.Partition{p0, p1} {
		f.must(f.SetConfig(p, f.config))
		f.produce(p, 4)
		f.must(f.log(p).Roll())
		f.produce(p, 1)
	}
	_, err := f.log(p1).DeleteRecords(5)
	f.must(err)
	f.step("sweep")
	f.wantNames("/a/orders-1", ".log", 2)
	f.must(cleaner.New(cleaner.Options{}).Clean(t.Context(), f.log(p0)))
	f.step("sweep")
	f.wantNames("/a/orders-1", ".log", 1)
	f.start(f.disk.Kill())
	f.want(p0, 3, 5)
	f.want(p1, 5, 6)
}

func TestARestartAfterAFailedSyncDoesNotTrustThePageCache(t *testing.T) {
	eachSeed(t, func(f *fixture) {
		f.produce(p0, 8)
		f.add(p0, 8)
		f.failOnce(crashfs.Sync, firstLog, syscall.EIO)
		f.step("checkpoint")
		wantError(t, f.Offline()["/a"], "input/output error")
		f.start(f.disk.Kill())
		f.want(p0, 0, 16)
		f.cutPower()
		f.want(p0, 0, 16)
	})
}

func TestADirtyFileIsSyncedBeforeItsDescriptorIsClosed(t *testing.T) {
	f := prepare(t, crashfs.New(1), "/a")
	f.options.MaxOpenFiles, f.config.Durability = 8, log.DurabilityPageCache
	f.begin().add(p0, 1)
	f.failOnce(crashfs.Sync, firstLog, syscall.EIO)
	for index := int32(2); len(f.Offline()) == 0; index++ {
		p := logmanager.Partition{Topic: "orders", Index: index}
		if index == 20 {
			t.Fatal("the failed writeback was never noticed")
		} else if f.Create(f.spec(p, ordersID)) == nil {
			_, _ = f.tryAdd(f.log(p))
		}
	}
}

func TestAWaiterFailsWhenTheLeaderEpochChanges(t *testing.T) {
	f := newFixture(t).warmUp()
	l := f.log(p0)
	f.on(crashfs.Sync, journal0, func() error { return l.BeginEpoch(1) })
	if err := l.Commit(t.Context(), f.add(p0, 1)); !errors.Is(err, kerr.NotLeaderForPartition) {
		t.Fatalf("the commit gave %v", err)
	}
}

func TestKafkaIsKeptOffADirectoryForAsLongAsItHasAJournal(t *testing.T) {
	var f *fixture
	for after := range crashfs.EveryCrash(seeds(6), func(disk *crashfs.FS) func() {
		f = fixtureOn(t, disk, "/a").warmUp()
		f.produce(p0, 3)
		return func() {
			if f.Close() == nil && f.tryStart(disk) == nil {
				_ = f.Close()
			}
		}
	}) {
		f.disk = after.FS
		ours := len(f.names("/a", "cordwood-journal")) + len(f.names("/a", "cordwood-snapshot")) - len(f.names("/a", "cordwood-snapshot.tmp")) - len(f.names("/a", "-copy.tmp"))
		guarded, clean := len(f.names("/a", "cordwood-running")) > 0, len(f.names("/a", "cleanshutdown")) > len(f.names("/a", "cleanshutdown.tmp"))
		if !guarded && (ours > 0 || len(f.read(firstLog)) != 3*batchBytes) || after.Finished && (guarded || !clean) {
			t.Fatalf("%s: the directory holds %v", after.Name, f.names("/a", ""))
		}
		f.start(after.FS)
		f.want(p0, 0, 3)
	}
}

func TestAJournalWithoutItsGuardIsNotReplayed(t *testing.T) {
	f := newFixture(t).warmUp()
	f.produce(p0, 1)
	disk := f.disk.Kill()
	f.must(disk.Remove("/a/cordwood-running"))
	wantError(t, f.tryStart(disk), "Kafka may have changed the logs", "create that directory again")
	f.must(disk.Mkdir("/a/cordwood-running"))
	f.start(disk)
	f.want(p0, 0, 1)
}

func TestARecreatedTopicInheritsNothing(t *testing.T) {
	eachSeed(t, func(f *fixture) {
		f.produce(p0, 5)
		_, err := f.log(p0).DeleteRecords(4)
		f.must(err)
		f.step("checkpoint")
		f.produce(p0, 2)
		f.must(f.Delete(p0))
		f.must(f.Create(f.spec(p0, [16]byte{2})))
		f.produce(p0, 1)
		f.start(f.disk.PowerCut())
		f.want(p0, 0, 1)
		f.wantNames("/a", "unclaimed", 0)
		wantEqual(t, "the start offsets", f.read("/a/log-start-offset-checkpoint"), "0\n2\norders 0 0\norders 1 0\n")
	})
}

func TestRecoveryCutsIndexesToTheirRecordedLengths(t *testing.T) {
	f := newFixture(t).warmUp()
	f.produce(p0, 20)
	f.disk = f.disk.Kill()
	for _, extension := range []string{".index", ".timeindex"} {
		f.write(strings.TrimSuffix(firstLog, ".log")+extension, strings.Repeat("\x00", 240))
	}
	f.start(f.disk)
	f.must(f.log(p0).Roll())
	f.step("scrub", "retention")
	f.want(p0, 0, 20)
	wantEqual(t, "the scrub's faults", f.metric("cordwood_scrub_faults_total", ""), 0)
}

func TestCommitsOfAnEarlierProcessAreNeverReplayedAgain(t *testing.T) {
	f := newFixture(t).warmUp()
	f.produce(p0, 6)
	f.disk = f.disk.PowerCutLosingAll()
	before := f.read(journal0)
	f.start(f.disk)
	f.must(f.log(p0).TruncateTo(0))
	f.must(f.Close()) // A clean stop begins the incarnations afresh, so only the generation can tell.
	f.start(f.disk)
	f.disk = f.disk.Kill()
	f.write(journal0, before)
	f.start(f.disk)
	f.want(p0)
}

func TestDamageInTheJournalDoesNotLookLikeItsEnd(t *testing.T) {
	for name, position := range map[string]int64{"a header": 2 * 4096, "a frame": 2*4096 + 300} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t).warmUp()
			f.produce(p0, 5)
			disk := f.disk.PowerCutLosingAll()
			f.must(disk.Corrupt(journal0, position, []byte{0xff}))
			f.start(disk)
			f.want(p0, 0, 2, 3, 5)
			f.step("repair")
			f.wantLogged("first_offset=2 last_offset=2")
			wantEqual(t, "the journal's faults", f.metric("cordwood_journal_faults_total", ""), 1)
		})
	}
}

func TestOffsetsOfADamagedLastCommitAreNotReusedOnceItHasSettled(t *testing.T) {
	f := newFixture(t).warmUp()
	f.produce(p0, 2)
	f.step("settle")
	disk := f.disk.PowerCutLosingAll()
	f.must(disk.Corrupt(journal0, 4096+300, []byte{0xff}))
	f.start(disk)
	f.produce(p0, 1)
	f.want(p0, 0, 1, 2, 3)
}

func TestDamageInDirectlySyncedDataDoesNotLookLikeATornTail(t *testing.T) {
	f := newFixture(t).warmUp()
	f.add(p0, 199)
	f.produce(p0, 1)
	f.produce(p1, 1)
	disk := f.disk.PowerCutLosingAll()
	f.must(disk.Corrupt(firstLog, 100*batchBytes+300, []byte{0xff}))
	f.start(disk)
	f.want(p0, 0, 100, 101, 200)
}

func TestASmallCommitWaitsForTheDirectSyncBeforeItAndOthersDoNot(t *testing.T) {
	f := prepare(t, crashfs.New(1), "/a")
	f.concurrent = true
	f.begin()
	eventually(t, "a journal file", func() bool {
		f.produce(p1, 1)
		return f.metric("cordwood_journal_commits_total", "") > 0
	})
	l, syncing, proceed := f.log(p0), make(chan struct{}), make(chan struct{})
	f.on(crashfs.Sync, firstLog, func() error {
		close(syncing)
		<-proceed
		return nil
	})
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	_ = l.Commit(impatient, f.add(p0, 400))
	<-syncing
	_ = l.Commit(impatient, f.add(p0, 1))
	f.produce(p1, 1)
	wantEqual(t, "the high watermark", l.Offsets().HighWatermark, 0)
	close(proceed)
	f.must(l.Commit(t.Context(), 401))
}

func TestCommitsGoOnWhenTheJournalFillsDuringACheckpoint(t *testing.T) {
	f := newFixture(t).warmUp()
	f.produce(p0, 1)
	f.on(crashfs.Create, "cordwood-snapshot", func() error {
		f.produce(p0, 100) // The journal has room for 64 commits.
		return syscall.ENOENT
	})
	f.step("checkpoint")
	if size := f.metric("cordwood_journal_size_bytes", ""); size != 256<<10 || f.metric("cordwood_direct_syncs_total", "") < 36 {
		t.Errorf("the journal has %v bytes", size)
	}
	f.cutPower()
	f.want(p0, 0, 101)
}

func TestBytesThatBypassTheJournalCountTowardACheckpoint(t *testing.T) {
	f := prepare(t, crashfs.New(1), "/a")
	f.concurrent, f.options.CheckpointBytes, f.config.Durability = true, 64<<10, log.DurabilityPageCache
	f.begin().add(p0, 400) // They count a quarter.
	eventually(t, "a checkpoint", func() bool { return f.log(p0).Offsets().RecoveryPoint > 0 })
}

func TestRollsCountTowardACheckpoint(t *testing.T) {
	f := prepare(t, crashfs.New(1), "/a")
	f.concurrent, f.options.CheckpointInterval, f.config.Durability = true, time.Hour, log.DurabilityPageCache
	f.begin()
	for range 512 {
		f.add(p0, 1)
		f.must(f.log(p0).Roll())
	}
	eventually(t, "a checkpoint", func() bool { return f.log(p0).Offsets().RecoveryPoint > 0 })
}

func TestNoSpaceInASyncFencesTheDirectory(t *testing.T) {
	f := newFixture(t).warmUp()
	f.failOnce(crashfs.Sync, journal0, syscall.ENOSPC)
	if err := f.log(p0).Commit(t.Context(), f.add(p0, 1)); !errors.Is(err, volume.ErrFenced) || errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("the commit gave %v", err)
	}
}

func TestACommitThatFindsNoDescriptorIsTriedAgain(t *testing.T) {
	f := newFixture(t).warmUp()
	l := f.log(p0)
	f.add(p0, 1)
	f.must(l.Roll())
	f.failOnce(crashfs.SyncDir, "/a/orders-0", syscall.EMFILE)
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	wantError(t, l.Commit(impatient, 1), "canceled")
	f.step("settle")
	wantEqual(t, "the high watermark", l.Offsets().HighWatermark, 1)
}

func TestReplayRestoresLeaderEpochs(t *testing.T) {
	f := newFixture(t).warmUp()
	for epoch := range int32(3) {
		f.must(f.log(p0).BeginEpoch(epoch))
		if f.produce(p0, 2); epoch == 0 {
			f.step("checkpoint")
		}
	}
	f.cutPower()
	f.step("checkpoint")
	wantEqual(t, "the epochs", f.read("/a/orders-0/leader-epoch-checkpoint"), "0\n3\n0 0\n1 2\n2 4\n")
}

// The first recovery cuts the tail only in the page cache. If the second takes that on trust, a power cut
// brings back an old batch right behind a new one.
func TestWhatAKilledRecoveryCutStaysCut(t *testing.T) {
	f := newFixture(t).warmUp()
	f.produce(p0, 1)
	f.step("checkpoint")
	f.add(p0, 2)
	f.must(f.log(p0).Sync())
	disk := f.disk.PowerCutLosingAll()
	f.must(disk.Corrupt(firstLog, batchBytes+300, []byte{0xff})) // As if that sector had not been written.
	f.disk = disk
	var next *crashfs.FS
	f.on(crashfs.Sync, firstLog, func() error {
		next = disk.Kill()
		return nil
	})
	wantError(t, f.tryStart(disk), "crashed")
	f.start(next)
	f.produce(p0, 1)
	f.cutPower()
	f.want(p0, 0, 2)
}
