package log_test

import (
	"context"
	"slices"
	"testing"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

// copyBatch appends and stores the record that fill would put at an offset.
func (f *fixture) copyBatch(offset int64, epoch int32) error {
	fields := batch.Plain()
	fields.BaseOffset = offset
	b := f.build(fields, f.now.UnixMilli())
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(epoch)
	if err := f.AppendReplicated(b); err != nil {
		return err
	}
	return f.CommitLocally(context.Background())
}

func TestEveryCrashOfARestartLeavesOldRecordsOrTheNewStart(t *testing.T) {
	var f *fixture
	for after := range crashfs.EveryCrash(seeds(6), func(disk *crashfs.FS) func() {
		f = fixtureOn(t, disk, nil)
		f.must(f.BeginEpoch(3))
		f.fillSegments(2, 2)
		f.fill(2)
		_, err := f.DeleteRecords(1)
		f.must(err)
		f.Follow()
		return func() { _ = f.ResetTo(100) }
	}) {
		f.open(after.FS)
		o, records := f.Offsets(), f.offsets()
		restarted := o.Start == 100 && o.End == 100 && f.EpochAt(99) == -1
		// A log that claimed to reach further than its records would never get those in between.
		if old := o.End <= 6 && slices.Equal(records, span(o.Start, o.End)) && !slices.Contains(records, 0); !restarted && (after.Finished || !old) {
			t.Fatalf("a %s left %+v with records %v", after.Name, o, records)
		}
		if !restarted {
			f.must(f.ResetTo(100))
		}
		f.must(f.copyBatch(100, 2))
		f.cutPower()
		f.wantOffsets([]int64{100})
		f.must(f.verify())
	}
}

func TestEveryCrashOfARestartLeavesAnEmptyLogWithoutAGap(t *testing.T) {
	var f *fixture
	for after := range crashfs.EveryCrash(seeds(20), func(disk *crashfs.FS) func() {
		f = fixtureOn(t, disk, nil)
		f.stop()
		f.open(disk)
		return func() { _ = f.ResetTo(100) }
	}) {
		if f.open(after.FS); f.Offsets().Start != f.Offsets().End {
			t.Fatalf("a %s left %+v", after.Name, f.Offsets())
		}
	}
}

func TestEveryCrashOfFollowStartKeepsWhatTheLeaderKeeps(t *testing.T) {
	for _, hiddenBefore := range []int64{0, 3, 5} {
		var f *fixture
		for after := range crashfs.EveryCrash(seeds(4), func(disk *crashfs.FS) func() {
			f = fixtureOn(t, disk, nil)
			f.fillSegments(2, 2)
			f.fill(2)
			f.must(f.FollowStart(0, hiddenBefore))
			return func() { _ = f.FollowStart(2, 4) }
		}) {
			f.open(after.FS)
			o := f.Offsets()
			done := o.Kept() == 2 && o.Start == 4
			if undone := o.Kept() <= 2 && o.Start == max(hiddenBefore, o.Kept()); o.End != 6 || !done && (after.Finished || !undone) {
				t.Fatalf("a %s left %+v of a log that hid %d records", after.Name, o, hiddenBefore)
			}
			f.must(f.FollowStart(2, 2))
			f.wantOffsets(span(2, 6))
		}
	}
}

func TestEveryCrashLetsABatchFollowALaterEpochThatGotNoRecords(t *testing.T) {
	var f *fixture
	for after := range crashfs.EveryCrash(seeds(6), func(disk *crashfs.FS) func() {
		f = fixtureOn(t, disk, nil)
		f.must(f.BeginEpoch(1))
		f.fill(2)
		f.must(f.BeginEpoch(5))
		f.must(f.Sync())
		f.Follow()
		return func() { _ = f.copyBatch(2, 3) }
	}) {
		f.open(after.FS)
		if f.Follow(); f.Offsets().End == 2 && !after.Finished {
			f.must(f.copyBatch(2, 3))
			f.cutPower()
		}
		f.wantOffsets(span(0, 3))
		if f.EpochAt(1) != 1 || f.EpochAt(2) != 3 || f.LatestEpoch() != 3 || len(f.Losses()) > 0 {
			t.Fatalf("a %s left epochs %d, %d and %d, and losses %v", after.Name, f.EpochAt(1), f.EpochAt(2), f.LatestEpoch(), f.Losses())
		}
	}
}
