package logmanager_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

func TestTheScrubFindsDamageAndItsLossIsNamedInAMetricThatLasts(t *testing.T) {
	f := newFixture(t)
	f.produce(p0, 5)
	f.must(f.log(p0).Roll())
	f.produce(p1, 3)
	f.step("checkpoint")
	f.must(f.disk.Corrupt(firstLog, batchBytes+300, make([]byte, batchBytes)))
	f.must(f.disk.Corrupt(strings.Replace(firstLog, "-0", "-1", 1), 2*batchBytes+300, []byte{0xff})) // In an active segment.
	f.step("scrub", "repair")
	wantEqual(t, "the scrub's faults", f.metric("cordwood_scrub_faults_total", ""), 2)
	f.cutPower()
	f.produce(p1, 1)
	f.want(p0, 0, 1, 3, 5)
	f.want(p1, 0, 2, 3, 4)
	wantEqual(t, "the lost offsets", f.metric("cordwood_partition_lost_offsets", ""), 3)
	wantEqual(t, "the range", f.metric("cordwood_partition_lost_range_info", "first_offset=1,last_offset=2,partition=0,topic=orders"), 1)
}

func TestTheScrubResumesAfterARestartAndThenRests(t *testing.T) {
	f := newFixture(t)
	for range 4 {
		f.produce(p0, 1)
		f.must(f.log(p0).Roll())
	}
	var next *crashfs.FS
	f.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Read && strings.HasSuffix(op.Path, "03.log") {
			next = f.disk.Kill()
		}
		f.now = f.now.Add(time.Minute) // So that it saves its place after each segment.
		return nil
	})
	f.step("scrub")
	f.start(next)
	f.step("scrub", "scrub")
	wantEqual(t, "the bytes checked after the restart", f.metric("cordwood_scrub_read_bytes_total", ""), batchBytes)
	f.now = f.now.Add(7 * 24 * time.Hour)
	f.step("scrub")
	wantEqual(t, "the bytes checked after a week", f.metric("cordwood_scrub_read_bytes_total", ""), 5*batchBytes)
}

func TestOneUnreadablePartitionDoesNotStopAJobAndShowsInAMetric(t *testing.T) {
	f := prepare(t, crashfs.New(1), "/a")
	f.config.RetentionBytes = 0
	f.begin().produce(p0, 1)
	f.produce(p1, 1)
	f.failOnce(crashfs.Stat, firstLog, syscall.EIO)
	f.step("retention")
	f.want(p0, 0, 1)
	f.want(p1)
	wantEqual(t, "the failures", f.metric("cordwood_job_failures_total", "retention"), 1)
}

func TestTheJobsRunByThemselves(t *testing.T) {
	f := prepare(t, crashfs.New(1), "/a")
	f.concurrent, f.config.Compact, f.config.Durability, f.config.FlushAge = true, true, log.DurabilityPageCache, 0
	o := &f.options
	o.InitialTaskDelay, o.DisableCleaner, o.Cleaner.Backoff = -1, false, time.Millisecond
	o.RetentionCheckInterval, o.FlushCheckInterval = time.Millisecond, time.Millisecond
	o.HighWatermarkCheckpointInterval, o.StartOffsetCheckpointInterval = time.Millisecond, time.Millisecond
	f.begin().produce(p0, 3)
	eventually(t, "a flush", func() bool { return f.log(p0).Offsets().Durable == 3 })
	f.must(f.log(p0).Roll())
	f.config.RetentionBytes = 0
	f.must(f.SetConfig(p1, f.config))
	f.produce(p1, 2)
	for file, want := range map[string]string{
		"cleaner-offset-checkpoint":     "0\n1\norders 0 3\n",
		"log-start-offset-checkpoint":   "0\n2\norders 0 0\norders 1 2\n",
		"replication-offset-checkpoint": "0\n2\norders 0 3\norders 1 2\n",
	} {
		eventually(t, file, func() bool {
			return len(f.names("/a", file)) > len(f.names("/a", file+".tmp")) && f.read("/a/"+file) == want
		})
	}
	f.want(p0, 2, 3)
}

// The seeded model has one goroutine. Here producers, readers, checkpoints, retention, the cleaner, the
// scrub and moves overlap for real, until the power goes.
func TestNothingAcknowledgedIsLostWhenEverythingRunsAtOnce(t *testing.T) {
	const partitions = 6
	f := prepare(t, crashfs.New(1), "/a", "/b")
	f.concurrent, f.config.SegmentBytes, f.config.RetentionBytes, f.config.FileDeleteDelay = true, 20*batchBytes, 60*batchBytes, 0
	o := &f.options
	o.InitialTaskDelay, o.DeleteDelay, o.CheckpointBytes, o.MaxOpenFiles = -1, -1, 64<<10, 16
	o.RetentionCheckInterval, o.ScrubInterval, o.Now = 3*time.Millisecond, 10*time.Millisecond, nil
	o.DisableCleaner, o.Cleaner.Backoff, f.config.RetentionAge = false, 3*time.Millisecond, log.Forever
	f.start(f.disk)
	ids, safe := make([]logmanager.Partition, partitions), make([]atomic.Int64, partitions)
	for i := range ids {
		ids[i] = logmanager.Partition{Topic: "orders", Index: int32(i)}
		f.must(f.Create(f.spec(ids[i], ordersID)))
	}
	for round := range uint64(12) {
		compacted := f.config
		compacted.Compact = true
		f.must(f.SetConfig(ids[0], compacted))
		disk := f.runUntilPowerCut(rand.New(rand.NewPCG(round, 0)), ids, safe)
		f.concurrent = false // The audit wants a log that holds still.
		f.start(disk)
		for i, p := range ids {
			offsets, held := f.log(p).Offsets(), f.offsets(p)
			if offsets.End < safe[i].Load() || i > 0 && len(held) > 0 && int(offsets.End-held[0]) != len(held) {
				t.Fatalf("%s holds %v, with %d acknowledged", p, held, safe[i].Load())
			}
		}
		f.concurrent = true
		f.start(f.disk.Kill())
	}
	for line := range strings.Lines(f.logged.String()) {
		if strings.Contains(line, "level=ERROR") && !strings.Contains(line, crashfs.ErrCrashed.Error()) || strings.Contains(line, "rebuilt") {
			t.Error(line)
		}
	}
}

func (f *fixture) runUntilPowerCut(random *rand.Rand, ids []logmanager.Partition, safe []atomic.Int64) *crashfs.FS {
	var remaining atomic.Int64
	remaining.Store(500 + random.Int64N(1500))
	m, disk, next := f.Manager, f.disk, make(chan *crashfs.FS, 1)
	ctx, cancel := context.WithCancel(f.t.Context())
	defer cancel()
	disk.SetHook(func(op crashfs.Op) error {
		if op.Kind.Mutates() && remaining.Add(-1) == 0 {
			next <- disk.PowerCut()
			cancel()
		}
		return nil
	})
	var workers sync.WaitGroup
	for i, p := range ids {
		workers.Go(func() {
			for burst := 1; ctx.Err() == nil; burst = burst%3 + 1 {
				if err := f.produceAndRead(ctx, p, burst, &safe[i]); err != nil && !errors.Is(err, log.ErrClosed) && remaining.Load() > 0 {
					f.t.Errorf("%s: %v", p, err)
					return
				}
			}
		})
	}
	_ = m.Move(ids[1+random.IntN(len(ids)-1)], f.options.Dirs[random.IntN(2)])
	workers.Wait()
	_ = m.Close()
	return <-next
}

func (f *fixture) produceAndRead(ctx context.Context, p logmanager.Partition, burst int, safe *atomic.Int64) error {
	l, err := f.Log(p)
	if err != nil {
		return err
	}
	var appended log.Appended
	for range burst {
		if appended, err = f.tryAdd(l); err != nil {
			return err
		}
	}
	if err := l.Commit(ctx, appended.NextOffset); err != nil {
		return err
	}
	safe.Store(appended.NextOffset)
	for r, err := range l.Records(appended.FirstOffset) {
		if err != nil {
			return err
		} else if string(r.Value) != string(valueAt(r.Offset)) {
			return errors.New("a record was read at the wrong offset")
		}
	}
	return nil
}

func TestARepairThatFailsWaitsForItsNextTurn(t *testing.T) {
	f := newFixture(t)
	f.produce(p0, 1)
	f.must(f.Close())
	calls := 0
	l, err := log.Open("/a/orders-0", log.Options{FS: f.disk, OnSuspect: func() { calls++ }})
	f.must(errors.Join(err, l.Roll()))
	l.Segments()[0].MarkSuspect()
	f.failOnce(crashfs.Create, "timeindex.tmp", syscall.ENOSPC)
	wantError(t, l.Repair(t.Context()), "no space")
	wantEqual(t, "the calls for a repair", calls, 1)
	f.must(errors.Join(l.Repair(t.Context()), l.Close()))
	f.wantNames("/a/orders-0", ".tmp", 0)
}

func TestManyLogsTakeTurnsToBeSwept(t *testing.T) {
	f := newFixture(t)
	f.config.FileDeleteDelay = 0
	specs := make([]logmanager.Spec, 1100)
	for i := range specs {
		specs[i] = f.spec(logmanager.Partition{Topic: "many", Index: int32(i)}, [16]byte{0xee})
	}
	f.must(f.Create(specs...))
	ends := []logmanager.Partition{specs[0].Partition, specs[len(specs)-1].Partition}
	for _, p := range ends {
		f.produce(p, 1)
		f.must(f.log(p).Roll())
		_, err := f.log(p).DeleteRecords(1)
		f.must(err)
	}
	f.step("checkpoint", "sweep", "sweep")
	for _, p := range ends {
		f.wantNames("/a/"+p.String(), ".log", 1)
	}
}
