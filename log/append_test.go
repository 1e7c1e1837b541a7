package log_test

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/internal/volume"
	"github.com/cordwood/cordwood/log"
)

func TestTheTopicsSettingsDecideWhatIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		configure func(*log.Config)
		ageMs     int64
		want      error
	}{
		"max.message.bytes": {configure: func(c *log.Config) { c.MaxMessageBytes = batchBytes - 1 }, want: kerr.MessageTooLarge},
		"segment.bytes":     {configure: func(c *log.Config) { c.SegmentBytes = batchBytes - 1 }, want: kerr.RecordListTooLarge},
		"too old":           {configure: func(c *log.Config) { c.TimestampBeforeMax = time.Second }, ageMs: 1001, want: kerr.InvalidTimestamp},
		"too new":           {ageMs: -time.Hour.Milliseconds() - 1, want: kerr.InvalidTimestamp},
		"ancient":           {ageMs: epochMs},
		"at both limits":    {configure: func(c *log.Config) { c.MaxMessageBytes, c.SegmentBytes = batchBytes, batchBytes }},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, c.configure)
			_, err := f.Append(f.build(batch.Plain(), epochMs-c.ageMs))
			wantError(t, err, c.want)
			wantEqual(t, "whether it was appended", f.Offsets().End == 1, c.want == nil)
		})
	}
}

func TestACompactedLogRefusesRecordsWithoutKeys(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.Compact = true })
	_, err := f.AppendRecords(t.Context(), log.Record{Value: []byte("v")})
	wantError(t, err, kerr.InvalidRecord)
}

func (f *fixture) firstBatch(offset int64) batch.Batch {
	f.t.Helper()
	fetched, err := f.Read(offset, log.ReadOptions{AtLeastOneBatch: true})
	f.must(err)
	defer fetched.Batches.Release()
	data, err := fetched.Batches.AppendTo(nil)
	f.must(err)
	return data
}

func TestBatchesAreStoredWithTheTopicsCodec(t *testing.T) {
	for compression, want := range map[log.Compression]batch.Codec{
		log.CompressionProducer: batch.Snappy, log.CompressionNone: batch.None, log.CompressionGzip: batch.Gzip,
		log.CompressionSnappy: batch.Snappy, log.CompressionLZ4: batch.LZ4, log.CompressionZstd: batch.Zstd,
	} {
		f := newFixture(t, func(c *log.Config) { c.Compression = compression })
		fields := batch.Plain()
		fields.Codec = batch.Snappy
		f.commit(f.build(fields, epochMs, epochMs))
		wantEqual(t, "the codec", f.firstBatch(0).Codec(), want)
		f.wantOffsets(span(0, 2))
	}
}

func TestLogAppendTimeIsTheSameForARetry(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.LogAppendTime = true })
	b := f.build(idempotent(7, 0), 5)
	wantEqual(t, "the append", f.commit(slices.Clone(b)), log.Appended{NextOffset: 1, AppendTime: epochMs})
	f.now = f.now.Add(time.Minute)
	wantEqual(t, "the retry", f.commit(b), log.Appended{NextOffset: 1, AppendTime: epochMs, Duplicate: true})
	wantEqual(t, "the stored time", f.firstBatch(0).MaxTimestamp(), epochMs)
}

func TestRolls(t *testing.T) {
	t.Run("by size", func(t *testing.T) {
		f := newFixture(t, func(c *log.Config) { c.SegmentBytes = 3 * batchBytes })
		f.fill(7)
		f.wantBases(0, 3, 6)
		f.wantFiles(".snapshot", "3.snapshot", "6.snapshot")
	})
	t.Run("by the age of the first batch", func(t *testing.T) {
		f := newFixture(t, func(c *log.Config) { c.SegmentAge = time.Second })
		for _, ms := range []int64{0, 1000, 1001, 2001} {
			f.commit(f.build(batch.Plain(), epochMs+ms))
		}
		f.wantBases(0, 2)
	})
	t.Run("by the clock if batches have no time", func(t *testing.T) {
		f := newFixture(t, func(c *log.Config) { c.SegmentAge = time.Second })
		for range 3 {
			f.commit(f.build(batch.Plain(), -1))
			f.now = f.now.Add(600 * time.Millisecond)
		}
		f.wantBases(0, 2)
	})
	t.Run("by the maximum compaction lag", func(t *testing.T) {
		f := newFixture(t, func(c *log.Config) { c.Compact, c.MaxCompactionLag = true, time.Second })
		f.commit(f.build(batch.Plain(), epochMs))
		f.commit(f.build(batch.Plain(), epochMs+1001))
		f.wantBases(0, 1)
	})
	t.Run("when an index is full", func(t *testing.T) {
		f := newFixture(t, func(c *log.Config) { c.IndexIntervalBytes, c.SegmentIndexBytes = 0, 4*8+4 })
		f.fill(6)
		f.wantBases(0, 5)
	})
	t.Run("before offsets overflow", func(t *testing.T) {
		f := newFixture(t, nil)
		for _, offset := range []int64{5, math.MaxInt32, math.MaxInt32 + 1, 1 << 40} {
			fields := batch.Plain()
			fields.BaseOffset = offset
			f.replicate(offset, f.build(fields, epochMs))
		}
		f.cutPower()
		f.wantBases(0, math.MaxInt32+1, 1<<40)
		f.wantOffsets([]int64{5, math.MaxInt32, math.MaxInt32 + 1, 1 << 40})
	})
}

func TestJitterSpreadsRollsWithinItsLimit(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.SegmentAge, c.SegmentJitter = 20*time.Second, 10*time.Second })
	for range 600 {
		f.fill(1)
		f.now = f.now.Add(time.Second)
	}
	lengths, all := map[int64]bool{}, f.Segments()
	for i := range all[1:] {
		length := all[i+1].BaseOffset() - all[i].BaseOffset()
		if lengths[length] = true; length <= 10 || length > 21 {
			t.Errorf("a segment spans %d seconds", length)
		}
	}
	if len(lengths) < 2 {
		t.Errorf("every segment is as long as the others: %v", lengths)
	}
}

func TestPreallocationIsTrimmedOnRollAndClose(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.Preallocate, c.SegmentBytes = true, 1<<16 })
	f.fillSegments(2)
	f.fill(1)
	wantEqual(t, "the sealed file's size", len(f.readFile(path(0, ".log"))), 2*batchBytes)
	wantEqual(t, "the active file's size", len(f.readFile(path(2, ".log"))), 1<<16)
	f.stop()
	wantEqual(t, "the closed file's size", len(f.readFile(path(2, ".log"))), batchBytes)
}

type watcher chan struct{}

func (w watcher) Changed() { w <- struct{}{} }

func TestOnlyWhatIsDurableIsCommittedOrShown(t *testing.T) {
	f := newFixture(t, nil)
	b := f.build(idempotent(1, 0), epochMs)
	changed := make(watcher, 16)
	f.Watch(changed)
	_, err := f.Append(slices.Clone(b))
	f.must(err)
	retry, err := f.Append(b)
	f.must(err)
	if !retry.Duplicate || f.Offsets().HighWatermark >= retry.NextOffset || len(changed) > 0 {
		t.Fatalf("before any sync the retry is %+v and the offsets are %+v", retry, f.Offsets())
	}
	f.wantOffsets(nil)
	f.must(f.Commit(t.Context(), retry.NextOffset))
	wantEqual(t, "the number of notifications", len(changed), 1)
	f.cutPower()
	f.wantOffsets(span(0, 1))
}

func TestPageCacheSyncsOnlyAsKafkasFlushSettingsSay(t *testing.T) {
	f := newFixture(t, func(c *log.Config) {
		c.Durability, c.FlushMessages, c.FlushAge = log.DurabilityPageCache, 3, time.Second
	})
	f.fill(5)
	f.must(f.SyncIfDue())
	wantEqual(t, "the offsets", f.Offsets(), log.Offsets{LastStable: 5, HighWatermark: 5, Durable: 3, End: 5})
	f.now = f.now.Add(time.Second)
	f.must(f.SyncIfDue())
	f.fill(1)
	f.cutPower()
	f.wantOffsets(span(0, 5))
}

func TestASwitchToDiskSyncsWhatWasAcknowledgedBefore(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.Durability = log.DurabilityPageCache })
	f.fillSegments(2, 2)
	f.must(f.SetConfig(log.DefaultConfig()))
	f.cutPower()
	f.wantOffsets(span(0, 4))
}

func TestTransactionalBatchesAreAlwaysDurable(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.Durability = log.DurabilityPageCache })
	f.beginTransaction(1)
	f.endTransaction(1, true)
	f.cutPower()
	wantEqual(t, "the end", f.Offsets().End, 2)
}

func TestCommitsThatWaitTogetherShareASync(t *testing.T) {
	const producers = 8
	f := newFixture(t, nil)
	var syncs atomic.Int64
	var appended, committed sync.WaitGroup
	appended.Add(producers)
	f.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Sync && syncs.Add(1) == 1 {
			appended.Wait()
		}
		return nil
	})
	for range producers {
		b := f.build(batch.Plain(), epochMs)
		committed.Go(func() {
			result, err := f.Append(b)
			if appended.Done(); err != nil || f.Commit(t.Context(), result.NextOffset) != nil {
				t.Errorf("a commit failed: %v", err)
			}
		})
	}
	committed.Wait()
	if syncs.Load() > 2 || f.Offsets().Durable != producers {
		t.Errorf("%d syncs made %d records durable", syncs.Load(), f.Offsets().Durable)
	}
}

func TestAFailedSyncIsNeverRetriedAndItsBytesAreWrittenAgain(t *testing.T) {
	for seed := range uint64(8) {
		f := fixtureOn(t, crashfs.New(seed), nil)
		f.fill(2)
		appended, err := f.Append(f.build(batch.Plain(), slices.Repeat([]int64{epochMs}, 50)...))
		f.must(err)
		f.failOnce(crashfs.Sync, ".log", syscall.EIO)
		wantError(t, f.Commit(context.Background(), appended.NextOffset), volume.ErrFenced)
		wantError(t, f.Commit(context.Background(), appended.NextOffset), volume.ErrFenced)

		f.open(f.disk.Kill()) // The page cache still has the batch, marked clean.
		f.wantOffsets(span(0, 52))
		f.cutPower()
		f.wantOffsets(span(0, 52))
	}
}

func TestAFullDiskRefusesAppendsUntilThereIsRoom(t *testing.T) {
	f := newFixture(t, nil)
	f.disk.SetCapacity(128 << 10)
	var err error
	for err == nil {
		_, err = f.AppendRecords(t.Context(), log.Record{Value: valueAt(f.Offsets().End)})
	}
	wantError(t, err, syscall.ENOSPC)
	accepted := f.Offsets().End
	f.wantOffsets(span(0, accepted))
	f.disk.SetCapacity(1 << 30)
	f.fill(1)
	f.cutPower()
	f.wantOffsets(span(0, accepted+1))
}

func TestAWriteThatRunsOutOfSpaceHalfWayIsCutBack(t *testing.T) {
	f := newFixture(t, nil)
	f.fill(1)
	f.failOnce(crashfs.Write, ".log", syscall.ENOSPC)
	_, err := f.Append(f.build(idempotent(1, 0), epochMs, epochMs, epochMs))
	wantError(t, err, syscall.ENOSPC)
	wantEqual(t, "the file's size", len(f.readFile(path(0, ".log"))), batchBytes)
	wantEqual(t, "the retry", f.commit(f.build(idempotent(1, 0), epochMs)), log.Appended{FirstOffset: 1, NextOffset: 2, AppendTime: -1})
}

func TestReplicatedBatchesMustBeWholeAndInOrder(t *testing.T) {
	f := newFixture(t, nil)
	f.must(f.BeginEpoch(3))
	f.fill(2)
	next := func(offset int64, epoch int32) batch.Batch {
		b := f.build(batch.Plain(), epochMs)
		b.SetBaseOffset(offset)
		b.SetLeaderEpoch(epoch)
		return b
	}
	wantError(t, f.AppendReplicated(next(1, 3)), kerr.OffsetOutOfRange)
	wantError(t, f.AppendReplicated(next(2, 2)), kerr.FencedLeaderEpoch)
	wantError(t, f.AppendReplicated(append(next(2, 4), next(3, 4)[:batchBytes-1]...)), kerr.CorruptMessage)
	wantEqual(t, "the end", f.Offsets().End, 3)
	wantEqual(t, "the epoch", f.LatestEpoch(), 4)
}

func TestAClosedLogSaysSo(t *testing.T) {
	f := newFixture(t, nil)
	appended, err := f.Append(f.build(batch.Plain(), epochMs))
	f.must(err)
	f.stop()
	f.must(f.Commit(t.Context(), appended.NextOffset))
	_, err = f.Append(f.build(batch.Plain(), epochMs))
	wantError(t, err, kerr.NotLeaderForPartition)
	_, err = f.Read(0, log.ReadOptions{})
	wantError(t, err, log.ErrClosed)
	wantEqual(t, "the number of open files", f.disk.OpenFiles(), 0)
}
