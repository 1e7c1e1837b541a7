package log_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/log"
)

func TestReadsKeepWithinTheirLimits(t *testing.T) {
	f := newFixture(t, nil)
	f.fillSegments(3)
	f.fill(2)
	_, err := f.Append(f.build(batch.Plain(), epochMs))
	f.must(err)
	_, err = f.DeleteRecords(1)
	f.must(err)
	plenty := log.ReadOptions{MaxBytes: 1 << 20}
	for name, c := range map[string]struct {
		offset  int64
		options log.ReadOptions
		bytes   int
		more    bool
		err     error
	}{
		"below the start":         {offset: 0, options: plenty, err: kerr.OffsetOutOfRange},
		"to the segment's end":    {offset: 1, options: plenty, bytes: 2 * batchBytes, more: true},
		"to the high watermark":   {offset: 3, options: plenty, bytes: 2 * batchBytes},
		"at the high watermark":   {offset: 5, options: plenty},
		"at the end":              {offset: 6, options: plenty},
		"beyond the end":          {offset: 7, options: plenty, err: kerr.OffsetOutOfRange},
		"all":                     {offset: 3, options: log.ReadOptions{MaxBytes: 1 << 20, Isolation: log.ReadAll}, bytes: 3 * batchBytes},
		"less than a batch":       {offset: 3, options: log.ReadOptions{MaxBytes: 10}, more: true},
		"one batch all the same":  {offset: 3, options: log.ReadOptions{MaxBytes: 10, AtLeastOneBatch: true}, bytes: batchBytes, more: true},
		"a batch and part of one": {offset: 3, options: log.ReadOptions{MaxBytes: batchBytes + 10}, bytes: batchBytes + 10, more: true},
	} {
		t.Run(name, func(t *testing.T) {
			fetched, err := f.Read(c.offset, c.options)
			defer fetched.Batches.Release()
			wantError(t, err, c.err)
			if fetched.Batches.Len() != c.bytes || fetched.More != c.more || fetched.Offsets != f.Offsets() {
				t.Errorf("read %d bytes, more %v, offsets %+v", fetched.Batches.Len(), fetched.More, fetched.Offsets)
			}
		})
	}
}

func TestUncommittedBytesAreCopiedSoThatATruncationCannotChangeThem(t *testing.T) {
	f := newFixture(t, nil)
	b := f.build(batch.Plain(), epochMs)
	_, err := f.Append(b)
	f.must(err)
	fetched, err := f.Read(0, log.ReadOptions{MaxBytes: 1 << 20, Isolation: log.ReadAll})
	f.must(err)
	f.must(f.TruncateTo(0))
	f.commit(f.build(batch.Plain(), epochMs+1))
	if got, err := fetched.Batches.AppendTo(nil); err != nil || !slices.Equal(got, b) {
		t.Fatalf("the slice now reads %x, %v", got, err)
	}
}

func TestReadCommittedStopsAtOpenTransactionsAndListsAbortedOnes(t *testing.T) {
	f := newFixture(t, nil)
	f.beginTransaction(1)
	f.beginTransaction(2)
	f.must(f.Roll())
	f.endTransaction(1, false)
	f.endTransaction(2, true)
	f.beginTransaction(3)
	f.fill(1)
	check := func() {
		wantEqual(t, "the last stable offset", f.Offsets().LastStable, 4)
		for offset, want := range map[int64][]index.AbortedTxn{0: {{ProducerID: 1, LastOffset: 2, LastStableOffset: 1}}, 3: nil, 4: nil} {
			fetched, err := f.Read(offset, log.ReadOptions{MaxBytes: 1 << 20, Isolation: log.ReadCommitted})
			f.must(err)
			fetched.Batches.Release()
			if !slices.Equal(fetched.Aborted, want) || (fetched.Batches.Len() == 0) != (offset == 4) {
				t.Fatalf("from %d: %d bytes, aborted %+v", offset, fetched.Batches.Len(), fetched.Aborted)
			}
		}
	}
	check()
	f.cutPower()
	check()
	f.must(f.Roll())
	f.stop()
	f.removeFiles(path(2, ".index"), path(2, ".txnindex"))
	f.open(f.disk)
	check()
}

func TestLookupsByTimeAgreeWithAPlainSearch(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		f := newFixture(t, func(c *log.Config) { c.SegmentBytes, c.IndexIntervalBytes = 1500, 200 })
		var times []int64
		for i := range int64(40) {
			some := []int64{i + random.Int64N(30), i + random.Int64N(30), i + random.Int64N(30)}[:1+random.IntN(3)]
			appended, err := f.Append(f.build(batch.Plain(), some...))
			if f.must(err); i == 30 {
				f.must(f.Commit(t.Context(), appended.NextOffset))
			}
			times = append(times, some...)
		}
		start, err := f.DeleteRecords(random.Int64N(f.Offsets().HighWatermark))
		f.must(err)
		visible := times[start:f.Offsets().HighWatermark]
		first := func(atLeast int64) log.TimestampOffset {
			if i := slices.IndexFunc(visible, func(ms int64) bool { return ms >= atLeast }); i >= 0 {
				return log.TimestampOffset{Offset: start + int64(i), Timestamp: visible[i], LeaderEpoch: -1}
			}
			return log.TimestampOffset{Offset: -1, Timestamp: -1, LeaderEpoch: -1}
		}
		for ms := range int64(72) {
			got, err := f.OffsetForTime(ms, log.ReadUncommitted)
			f.must(err)
			wantEqual(t, "the first record at or after a time", got, first(ms))
		}
		got, err := f.OffsetOfMaxTimestamp(log.ReadUncommitted)
		f.must(err)
		wantEqual(t, "the record with the largest timestamp", got, first(slices.Max(visible)))
	}
}

func TestEpochEndsFollowKafkasRules(t *testing.T) {
	type end struct {
		epoch  int32
		offset int64
	}
	f := newFixture(t, nil)
	for _, epoch := range []int32{2, 3, 5, 8} {
		f.must(f.BeginEpoch(epoch))
		if epoch != 3 { // An epoch without records is forgotten.
			f.fill(2)
		}
	}
	wantError(t, f.BeginEpoch(7), kerr.FencedLeaderEpoch)
	check := func(want map[int32]end) {
		t.Helper()
		for epoch, want := range want {
			found, offset := f.EpochEnd(epoch)
			wantEqual(t, "an epoch's end", end{found, offset}, want)
		}
	}
	all := map[int32]end{-1: {-1, -1}, 1: {1, 0}, 2: {2, 2}, 3: {2, 2}, 5: {5, 4}, 7: {5, 4}, 8: {8, 6}, 9: {-1, -1}}
	check(all)
	f.cutPower()
	check(all)
	f.stop()
	f.writeFile(testDir+"/leader-epoch-checkpoint", []byte("0\n9\nnonsense"))
	f.open(f.disk)
	check(all)

	_, err := f.DeleteRecords(3)
	f.must(err)
	f.must(f.TruncateTo(4))
	f.restart()
	check(map[int32]end{2: {2, 3}, 5: {5, 4}, 8: {-1, -1}})
	wantEqual(t, "the file", string(f.readFile(testDir+"/leader-epoch-checkpoint")), "0\n1\n5 3\n")
}
