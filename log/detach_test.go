package log_test

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/internal/volume"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/segment"
)

func (f *fixture) cut(proposal log.Proposal, err error) error {
	if err != nil {
		return err
	}
	return f.Apply(proposal.Approve(nil))
}

func TestPositionsApproveACut(t *testing.T) {
	// Segments of two batches begin at 0, 2, 4 and 6, and size proposes the first three.
	at := func(offset int64) log.Hold { return log.Hold{Holder: fmt.Sprint("h", offset), Offset: offset} }
	for name, c := range map[string]struct {
		holds      []log.Hold
		maxBatches int64
		want       string
	}{
		"no holds":                      {nil, -1, "6 [] []"},
		"a hold at the proposal":        {[]log.Hold{at(6)}, -1, "6 [] []"},
		"rounded down to a segment":     {[]log.Hold{at(5)}, -1, "4 [{h5 5 false}] []"},
		"the lowest of several":         {[]log.Hold{at(7), at(4), at(3)}, -1, "2 [{h3 3 false} {h4 4 false}] []"},
		"exactly the limit is kept":     {[]log.Hold{at(0)}, 6, "0 [{h0 0 false}] []"},
		"it yields no more than needed": {[]log.Hold{at(0), at(2)}, 5, "2 [{h0 0 false} {h2 2 false}] [{h0 0 false}]"},
		"it yields altogether":          {[]log.Hold{at(1)}, 0, "6 [] [{h1 1 false}]"},
		"an unknown one never yields":   {[]log.Hold{{Holder: "u", Offset: 9, Unknown: true}}, 0, "0 [{u 0 true}] []"},
	} {
		f := newFixture(t, func(config *log.Config) {
			config.RetentionBytes, config.HoldMaxBytes = 2*batchBytes, c.maxBatches*batchBytes
		})
		f.fillSegments(2, 2, 2)
		f.fill(2)
		proposal, err := f.ProposeRetention()
		f.must(err)
		cut := proposal.Approve(c.holds)
		wantEqual(t, name, fmt.Sprint(cut.Approved, cut.Blockers, cut.Yielded), c.want)
		wantEqual(t, name+": the bytes", [2]int64{cut.Bytes, cut.HeldBytes}, [2]int64{cut.Approved * batchBytes, (6 - cut.Approved) * batchBytes})
		f.must(f.Apply(cut))
		f.wantOffsets(span(cut.Approved, 8))
	}
}

func TestRetentionStopsAtAnOpenTransaction(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.RetentionBytes, c.HoldMaxBytes = 0, 0 })
	f.fillSegments(2)
	f.beginTransaction(7)
	f.fillSegments(1)
	f.must(f.ApplyRetention())
	wantEqual(t, "the start", f.Offsets().Start, 2)
	f.endTransaction(7, true)
	f.must(f.ApplyRetention())
	wantEqual(t, "the start", f.Offsets().Start, f.Offsets().End)
}

func TestACrashLeavesRecordsDetachedOrNotAndLosesOnlyPurgedOnes(t *testing.T) {
	detach := func(f *fixture) error { return f.cut(f.ProposeDetach(5)) }
	for name, c := range map[string]struct {
		detached bool
		action   func(*fixture) error
		// The first offset that is kept and the first that is shown, before and after.
		before, after [2]int64
	}{
		"detach": {false, detach, [2]int64{0, 0}, [2]int64{0, 4}},
		"attach": {true, func(f *fixture) error { _, err := f.Attach(); return err }, [2]int64{0, 4}, [2]int64{0, 0}},
		"purge":  {true, func(f *fixture) error { _ = f.cut(f.ProposePurge()); return f.Sweep() }, [2]int64{0, 4}, [2]int64{4, 4}},
	} {
		var f *fixture
		for after := range crashfs.EveryCrash(seeds(2), func(disk *crashfs.FS) func() {
			f = fixtureOn(t, disk, func(c *log.Config) { c.Durability, c.FileDeleteDelay = log.DurabilityPageCache, 0 })
			f.fillSegments(2, 2)
			if f.fill(2); c.detached {
				f.must(detach(f))
			}
			return func() { _ = c.action(f) }
		}) {
			f.open(after.FS)
			o := f.Offsets()
			if got := [2]int64{o.Kept(), o.Start}; got != c.after && (got != c.before || after.Finished) || o.Start > 0 && o.End < 4 {
				t.Fatalf("%s, %s: the offsets are %+v", name, after.Name, o)
			}
			f.cutPower()
			wantEqual(t, name+": the start after a second crash", f.Offsets().Start, o.Start)
			f.must(f.Sweep())
			f.must(f.CheckDetached(t.Context()))
			_, err := f.Attach()
			f.must(err)
			f.wantOffsets(span(o.Kept(), o.End))
		}
	}
}

func TestASecondCrashAfterAnUnfinishedPurgeShowsNoDetachedRecord(t *testing.T) {
	var f *fixture
	for after := range crashfs.EveryCrash(seeds(16), func(disk *crashfs.FS) func() {
		f = fixtureOn(t, disk, nil)
		f.fillSegments(2, 2)
		f.must(f.cut(f.ProposeDetach(2)))
		f.failOnce(crashfs.SyncDir, "", syscall.EIO)
		wantError(t, f.cut(f.ProposePurge()), volume.ErrFenced)
		f.Abandon()
		return func() { _ = f.tryOpen(disk) }
	}) {
		f.open(after.FS)
		wantEqual(t, after.Name+": the start", f.Offsets().Start, 2)
	}
}

func TestDetachedRecordsAreHiddenFromReadersButNotFromDeletion(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.FileDeleteDelay = 0 })
	f.fillSegments(2, 2, 2)
	f.must(f.cut(f.ProposeDetach(6)))
	f.restart()
	_, err := f.Read(5, log.ReadOptions{MaxBytes: 1 << 20})
	wantError(t, err, kerr.OffsetOutOfRange)
	start, err := f.DeleteRecords(3)
	f.must(err)
	wantEqual(t, "the start", start, 6)

	stale, err := f.ProposePurge()
	f.must(err)
	_, err = f.Attach()
	f.must(err)
	wantError(t, f.Apply(stale.Approve(nil)), kerr.PolicyViolation)
	f.wantOffsets(span(3, 6))
	f.wantFiles("cordwood-detached")
}

func TestCheckingDetachedRecordsFindsDamageBeforeAndAfterItsRepair(t *testing.T) {
	f := newFixture(t, nil)
	f.fillSegments(2, 2)
	f.must(f.cut(f.ProposeDetach(4)))
	f.must(f.disk.Corrupt(path(2, segment.LogExtension), 70, []byte("????")))
	wantError(t, f.CheckDetached(t.Context()), log.ErrDetachedDamaged)
	f.must(f.Repair(t.Context()))
	wantError(t, f.CheckDetached(t.Context()), log.ErrDetachedDamaged)
	_, err := f.Attach()
	f.must(err)
	f.wantOffsets(span(0, 2, 3, 4))
}
