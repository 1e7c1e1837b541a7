package log_test

// Each test here is a situation in which Kafka once went wrong, named after its ticket.

import (
	"errors"
	"math"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/producer"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/internal/volume"
	"github.com/cordwood/cordwood/log"
)

func TestKafka10101TheRecoveryPointMovesOnlyWithASync(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.Durability = log.DurabilityPageCache })
	f.fillSegments(2, 2)
	wantEqual(t, "the recovery point before a sync", f.Offsets().RecoveryPoint, 0)
	f.open(f.disk.Kill())
	o := f.Offsets()
	wantEqual(t, "the recovery point", o.RecoveryPoint, o.End)
	f.cutPower()
	f.wantOffsets(span(0, 4))
}

func TestKafka3968ANewSegmentsNameIsSynced(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.SegmentBytes = batchBytes })
	f.fill(2)
	f.cutPower()
	f.wantOffsets(span(0, 2))
}

func TestKafka9892AProducerSnapshotIsSynced(t *testing.T) {
	f := newFixture(t, nil)
	f.commit(f.build(idempotent(1, 0), epochMs))
	f.must(f.Roll())
	f.must(f.Sync())
	f.disk = f.disk.PowerCutLosingAll()
	state, err := producer.DecodeSnapshot(f.readFile(path(1, ".snapshot")))
	f.must(err)
	wantEqual(t, "the number of producers", state.Len(), 1)
}

func TestKafka16541TheEpochFileIsSyncedBeforeItsRename(t *testing.T) {
	var f *fixture
	for after := range crashfs.EveryCrash(seeds(8), func(disk *crashfs.FS) func() {
		f = fixtureOn(t, disk, nil)
		f.must(errors.Join(f.BeginEpoch(1), f.Sync(), f.BeginEpoch(2)))
		return func() { _ = f.Sync() }
	}) {
		f.disk = after.FS
		if got := string(f.readFile(testDir + "/leader-epoch-checkpoint")); got != "0\n1\n2 0\n" && (after.Finished || got != "0\n1\n1 0\n") {
			t.Fatalf("%s: the file holds %q", after.Name, got)
		}
	}
}

func TestKafka10778NoAppendFollowsAFailedWrite(t *testing.T) {
	f := newFixture(t, nil)
	f.failOnce(crashfs.Write, ".log", syscall.EIO)
	for range 2 {
		_, err := f.Append(f.build(batch.Plain(), epochMs))
		wantError(t, err, volume.ErrFenced)
	}
	wantError(t, f.Close(), volume.ErrFenced)
}

func TestKafka7866AFailedTransactionIndexNeverShowsAbortedRecords(t *testing.T) {
	f := newFixture(t, nil)
	f.beginTransaction(1)
	f.endTransaction(1, false)
	f.failOnce(crashfs.Write, ".txnindex", syscall.EIO)
	wantError(t, f.Roll(), volume.ErrFenced)
	f.open(f.disk.Kill())
	fetched, err := f.Read(0, log.ReadOptions{MaxBytes: 1 << 20, Isolation: log.ReadCommitted})
	f.must(err)
	defer fetched.Batches.Release()
	if fetched.Offsets.End != 2 || len(fetched.Aborted) != 1 {
		t.Fatalf("the read gave %+v", fetched)
	}
}

func TestKafka6683ARollSnapshotLacksTheBatchThatCausedIt(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.SegmentBytes = batchBytes })
	f.fill(1)
	f.commit(f.build(idempotent(1, 0), epochMs))
	state, err := producer.DecodeSnapshot(f.readFile(path(1, ".snapshot")))
	f.must(err)
	wantEqual(t, "the number of producers", state.Len(), 0)
}

func TestKafka7190AProducerOutlivesItsRecords(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.RetentionBytes = 0 })
	f.commit(f.build(idempotent(1, 0), epochMs))
	f.must(f.ApplyRetention())
	f.cutPower()
	f.wantBases(1)
	_, err := f.Append(f.build(idempotent(1, 2), epochMs))
	wantError(t, err, kerr.OutOfOrderSequenceNumber)
}

func TestKafka10432RecoveryRecordsEpochZero(t *testing.T) {
	f := newFixture(t, nil)
	f.must(f.BeginEpoch(0))
	f.fill(1)
	f.cutPower()
	wantEqual(t, "the epoch", f.EpochAt(0), 0)
}

func TestKafka6264ASegmentWhoseOffsetsOverflowIsSplitThroughAnyCrash(t *testing.T) {
	offsets := []int64{0, 1, math.MaxInt32 + 1, math.MaxInt32 + 2, 3 * math.MaxInt32}
	for _, sealed := range []bool{true, false} {
		var f *fixture
		for after := range crashfs.EveryCrash(seeds(3), func(disk *crashfs.FS) func() {
			f = fixtureOn(t, disk, nil)
			var data []byte
			for _, offset := range offsets {
				fields := batch.Plain()
				fields.BaseOffset = offset
				data = append(data, f.build(fields, epochMs)...)
			}
			f.stop()
			if f.writeFile(path(0, ".log"), data); sealed {
				f.writeFile(path(3*math.MaxInt32+1, ".log"), nil)
			}
			return func() { _ = f.tryOpen(disk) }
		}) {
			f.open(after.FS)
			if got := f.offsets(); !slices.Equal(got, offsets) || f.Segments()[1].BaseOffset() != math.MaxInt32+1 || len(f.Losses()) > 0 {
				t.Fatalf("%s: the log holds %v in %v", after.Name, got, f.files(".log"))
			}
			f.must(f.verify())
		}
	}
}

func TestKafka6388RollingAnEmptySegmentDoesNotFail(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.SegmentIndexBytes = 4 }) // So small that it is always full.
	f.must(errors.Join(f.Roll(), f.Roll()))
	f.fill(2)
	f.wantBases(0, 1)
}

func TestKafka12875AReadNeverFindsTheLogWithoutASegment(t *testing.T) {
	f := newFixture(t, nil)
	done := make(chan struct{})
	var reader sync.WaitGroup
	reader.Go(func() {
		for {
			fetched, err := f.Read(1, log.ReadOptions{MaxBytes: 1 << 20})
			if fetched.Batches.Release(); err != nil && !errors.Is(err, kerr.OffsetOutOfRange) {
				t.Errorf("a read failed: %v", err)
			}
			select {
			case <-done:
				return
			default:
			}
		}
	})
	for range 100 {
		f.fillSegments(2, 2)
		_, err := f.DeleteRecords(1)
		f.must(errors.Join(err, f.TruncateTo(0)))
	}
	close(done)
	reader.Wait()
}

func TestKafka5634RetentionStopsAtTheHighWatermark(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.RetentionBytes, c.SegmentBytes = 0, 2*batchBytes })
	f.fill(3)
	for range 3 {
		_, err := f.Append(f.build(batch.Plain(), epochMs))
		f.must(err)
	}
	f.must(f.ApplyRetention())
	wantEqual(t, "the start", f.Offsets().Start, 2)
}

func TestKafka7400ACompactedLogLosesSegmentsBelowItsStart(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.Delete, c.Compact, c.FileDeleteDelay = false, true, 0 })
	f.fillSegments(2, 2)
	f.stop()
	f.options.StartOffset = 3
	f.open(f.disk)
	f.must(f.ApplyRetention())
	f.wantFiles(".log", "2.log", "4.log")
}

func TestKafka3802ClosingDoesNotDelayRetention(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.RetentionAge = time.Hour })
	f.commit(f.build(batch.Plain(), -1)) // With no timestamp, the file's time counts.
	for range 2 {
		f.now = f.now.Add(31 * time.Minute)
		f.restart()
	}
	f.must(f.ApplyRetention())
	wantEqual(t, "the start", f.Offsets().Start, 1)
}

func TestKafka5522ALookupByTimeStopsAtTheLastStableOffset(t *testing.T) {
	f := newFixture(t, nil)
	f.beginTransaction(1)
	for isolation, want := range map[log.Isolation]int64{log.ReadCommitted: -1, log.ReadUncommitted: 0} {
		found, err := f.OffsetForTime(epochMs, isolation)
		f.must(err)
		wantEqual(t, "the offset", found.Offset, want)
	}
}

func TestKafka16310TheMaxTimestampIsARecordsNotItsBatchs(t *testing.T) {
	f := newFixture(t, nil)
	f.commit(f.build(batch.Plain(), 5, 9, 9, 7))
	found, err := f.OffsetOfMaxTimestamp(log.ReadUncommitted)
	f.must(err)
	wantEqual(t, "the record", found, log.TimestampOffset{Offset: 1, Timestamp: 9, LeaderEpoch: -1})
}
