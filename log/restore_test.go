package log_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
)

var errAway = errors.New("the replica is away")

// asReplica opens the log as one of several, with all of it committed.
func (f *fixture) asReplica(disk *crashfs.FS) *fixture {
	f.t.Helper()
	f.options.Config.Replicated, f.options.HighWatermark = true, math.MaxInt64-1
	f.open(disk)
	return f
}

// newReplica writes a history, cuts the power, does harm, and repairs that as far as a log can by itself.
func newReplica(t *testing.T, disk *crashfs.FS, history, harm func(*fixture)) *fixture {
	f := fixtureOn(t, disk, func(c *log.Config) { c.IndexIntervalBytes = 150 })
	f.must(f.BeginEpoch(1))
	history(f)
	f.must(f.Sync())
	f.Abandon()
	harm(f)
	_ = f.asReplica(disk).verify()
	f.must(f.Repair(t.Context()))
	return f
}

func threeSegments(f *fixture) {
	f.fillSegments(5, 5)
	f.fill(5)
}

func unharmed(*fixture) {}

// among asks replicas in turn. One that is nil is away.
func among(replicas ...*fixture) func(context.Context, log.Want) (log.Offer, error) {
	return func(_ context.Context, want log.Want) (log.Offer, error) {
		var undecided error
		lost := log.Offer{Until: want.Until}
		for i, other := range replicas {
			if other == nil {
				undecided = errAway
				continue
			}
			offer, err := other.Offer(want)
			if offer.Source = fmt.Sprint(i); err != nil || offer.Has {
				return offer, err
			}
			lost.Until = min(lost.Until, offer.Until)
		}
		return lost, undecided
	}
}

// copyAll is what a follower would be given.
func (f *fixture) copyAll() (all []byte, err error) {
	var cursor log.Cursor
	for from := int64(0); from < f.Offsets().End && err == nil; {
		all, err = f.ReadForFollower(all, &cursor, from, 2*batchBytes)
		for b := range batch.Whole(all) {
			from = b.LastOffset() + 1
		}
	}
	return all, err
}

func (f *fixture) wantSameAs(other *fixture) {
	f.t.Helper()
	f.must(f.verify())
	got, err := f.copyAll()
	f.must(err)
	want, _ := other.copyAll()
	if !bytes.Equal(got, want) || f.Damaged() || len(f.Losses()) > 0 {
		f.t.Fatalf("%d bytes for %d, holes %v, losses %v\n%s", len(got), len(want), f.Holes(), f.Losses(), f.logged.String())
	}
	wantEqual(f.t, "the producers", fmt.Sprint(f.Producers()), fmt.Sprint(other.Producers()))
	wantEqual(f.t, "the last stable offset", f.Offsets().LastStable, other.Offsets().LastStable)
	for offset := range f.Offsets().End {
		wantEqual(f.t, "an epoch", f.EpochAt(offset), other.EpochAt(offset))
	}
	wantEqual(f.t, "the aborted transactions", f.allAborted(), other.allAborted())
}

func (f *fixture) allAborted() string {
	r, err := f.BeginRewrite(f.t.Context())
	f.must(err)
	defer r.Close()
	aborted, err := r.Aborted(0, math.MaxInt64)
	f.must(err)
	return fmt.Sprint(aborted)
}

func ranges(losses []log.Loss) (bounds []int64) {
	for _, loss := range losses {
		bounds = append(bounds, loss.FirstOffset, loss.NextOffset)
	}
	slices.Sort(bounds)
	return bounds
}

func (f *fixture) wantRanges(holes, losses string) {
	f.t.Helper()
	wantEqual(f.t, "the holes and the losses", fmt.Sprint(ranges(f.Holes()), ranges(f.Losses())), holes+" "+losses)
}

func TestEveryKindOfDamageIsWithheldAndThenRestored(t *testing.T) {
	whole := newReplica(t, crashfs.New(1), threeSegments, unharmed)
	for name, h := range harms {
		t.Run(name, func(t *testing.T) {
			f := newReplica(t, crashfs.New(1), threeSegments, h.do)
			f.cutPower()
			f.wantRanges(fmt.Sprint([]int64{h.first, h.next}), "[]")
			copied, err := f.copyAll()
			wantError(t, err, log.ErrHole)
			wantEqual(t, "the bytes before the hole", int64(len(copied)), h.first*batchBytes)
			_, err = f.Read(h.next-1, log.ReadOptions{AtLeastOneBatch: true})
			wantError(t, err, log.ErrHole)
			_, err = f.Read(0, log.ReadOptions{AtLeastOneBatch: true, Isolation: log.ReadCommitted})
			wantError(t, err, log.ErrHole)

			wantError(t, f.Restore(t.Context(), among(nil)), errAway)
			f.must(f.Restore(t.Context(), among(nil, whole)))
			wantEqual(t, "the records restored", f.Restored()["1"], h.next-h.first)
			f.cutPower()
			f.wantSameAs(whole)
		})
	}
}

func TestACopyFindsDamageThatNobodyKnewOf(t *testing.T) {
	whole, _ := newReplica(t, crashfs.New(1), threeSegments, unharmed).copyAll()
	cases := map[string]func(*fixture){"a slightly wrong base offset": overwrite(5, batchBytes+7, 8), "a wrong epoch": overwrite(5, 13, 7)}
	for name, h := range harms {
		cases[name] = h.do
	}
	for name, do := range cases {
		f := fixtureOn(t, crashfs.New(1), nil)
		f.must(f.BeginEpoch(1))
		threeSegments(f)
		f.stop()
		do(f)
		copied, err := f.asReplica(f.disk).copyAll()
		if !bytes.HasPrefix(whole, copied) || (err == nil) != (len(copied) == len(whole)) || err != nil && !f.Damaged() {
			t.Errorf("%s: %d bytes were copied, damaged %v: %v", name, len(copied), f.Damaged(), err)
		}
	}
}

func TestOnlyWhatNoReplicaHasIsLost(t *testing.T) {
	zeros := func(first, count int64) func(*fixture) {
		return overwrite(5, (first-5)*batchBytes, make([]byte, count*batchBytes)...)
	}
	f, other := newReplica(t, crashfs.New(1), threeSegments, zeros(5, 4)), newReplica(t, crashfs.New(1), threeSegments, zeros(6, 2))
	wantError(t, f.Restore(t.Context(), among(other, nil)), errAway)
	f.cutPower()
	f.wantRanges("[6 9]", "[]")
	if strings.Contains(f.logged.String(), "records are lost") {
		t.Fatal(f.logged.String())
	}
	f.must(f.Restore(t.Context(), among(other)))
	f.must(other.Restore(t.Context(), among(f)))
	for _, each := range []*fixture{f, other} {
		each.cutPower()
		each.wantRanges("[]", "[6 8]")
		each.wantOffsets(span(0, 6, 8, 15))
		if !strings.Contains(each.logged.String(), "first_offset=6 last_offset=7") {
			t.Fatal(each.logged.String())
		}
	}
}

func TestALossWithinAHoleIsNamedAfterEveryCrashOfARestore(t *testing.T) {
	zeros := func(first, count int64) func(*fixture) {
		return overwrite(5, (first-5)*batchBytes, make([]byte, count*batchBytes)...)
	}
	other := newReplica(t, crashfs.New(1), threeSegments, zeros(6, 2))
	var f *fixture
	for after := range crashfs.EveryCrash(seeds(6), func(disk *crashfs.FS) func() {
		f = newReplica(t, disk, threeSegments, zeros(5, 4))
		return func() { _ = f.Restore(t.Context(), among(other)) }
	}) {
		f.open(after.FS)
		f.must(f.Restore(t.Context(), among(other)))
		f.wantRanges("[]", "[6 8]")
	}
}

func TestAnEpochThatARestoreFindsOutlastsAPowerCut(t *testing.T) {
	twoEpochs := func(f *fixture) {
		f.fill(2)
		f.must(f.BeginEpoch(2))
		f.fill(2)
	}
	whole := newReplica(t, crashfs.New(1), twoEpochs, unharmed)
	f := newReplica(t, crashfs.New(1), twoEpochs, func(f *fixture) {
		overwrite(0, 2*batchBytes, make([]byte, batchBytes)...)(f)
		f.removeFiles(testDir + "/leader-epoch-checkpoint")
	})
	f.must(f.Sync())
	wantEqual(t, "the epoch that recovery took the damage for", f.EpochAt(2), 1)
	f.must(f.Restore(t.Context(), among(whole)))
	f.cutPower()
	f.wantSameAs(whole)
}

func TestAnotherHistoryIsNotTaken(t *testing.T) {
	diverging := func(epoch int32) func(*fixture) {
		return func(f *fixture) {
			f.fillSegments(5)
			f.fill(2)
			f.must(f.BeginEpoch(epoch))
			f.fillSegments(3)
		}
	}
	f := newReplica(t, crashfs.New(1), diverging(3), overwrite(5, batchBytes, make([]byte, 3*batchBytes)...))
	wantError(t, f.Restore(t.Context(), among(newReplica(t, crashfs.New(1), diverging(2), unharmed), nil)), errAway)
	f.wantRanges("[7 9]", "[]")

	f.must(f.TruncateTo(7))
	f.cutPower()
	f.wantRanges("[]", "[]")
}

// transactions has a commit at 3, an abort at 4, and a transaction from 5 that is aborted a segment later.
func transactions(f *fixture) {
	f.fill(1)
	f.beginTransaction(1)
	f.beginTransaction(2)
	f.endTransaction(1, true)
	f.endTransaction(2, false)
	f.must(f.BeginEpoch(2))
	f.beginTransaction(3)
	f.commit(f.build(idempotent(4, 0), epochMs))
	f.fill(1)
}

func TestProducersAndEpochsAreRightAfterEveryCrashOfARestore(t *testing.T) {
	later := func(f *fixture) {
		f.must(f.Roll())
		f.endTransaction(3, false)
		f.fill(1)
	}
	whole, earlier := newReplica(t, crashfs.New(1), transactions, unharmed), newReplica(t, crashfs.New(1), transactions, unharmed)
	end := whole.Offsets().End
	whole.SetReplicated(math.MaxInt64)
	whole.must(whole.BeginEpoch(2))
	later(whole)
	rest, err := whole.ReadForFollower(nil, new(log.Cursor), end, 1<<20)
	whole.must(err)
	harm := func(f *fixture) {
		size := int64(len(f.readFile(path(0, ".log"))))
		overwrite(0, 3*batchBytes, make([]byte, size-4*batchBytes)...)(f)
		f.removeFiles(testDir + "/leader-epoch-checkpoint")
	}
	var f *fixture
	for after := range crashfs.EveryCrash(seeds(4), func(disk *crashfs.FS) func() {
		f = newReplica(t, disk, transactions, harm)
		f.must(f.AppendReplicated(rest))
		f.must(f.CommitLocally(t.Context()))
		if f.Offsets().LastStable != 1 || f.EpochAt(5) != 1 {
			t.Fatalf("the damage did not mislead recovery: %+v", f.Offsets())
		}
		return func() { _ = f.Restore(t.Context(), among(whole)) }
	}) {
		f.open(after.FS)
		f.must(f.Restore(t.Context(), among(whole)))
		f.wantSameAs(whole)
		f.cutPower()
		f.wantSameAs(whole)
		f.must(f.TruncateTo(end)) // This goes by the producers' snapshot there.
		wantEqual(t, "the producers of an earlier offset", fmt.Sprint(f.Producers()), fmt.Sprint(earlier.Producers()))
	}
}

func TestATruncationAtUnknownDamageIsRefusedUntilRepair(t *testing.T) {
	f := newHarmed(t, crashfs.New(1), true, overwrite(5, 2*batchBytes+9, 0x7f))
	if f.asReplica(f.disk).TruncateTo(8) == nil {
		t.Fatal("a damaged segment was truncated")
	}
	f.must(f.Repair(t.Context()))
	f.must(f.TruncateTo(8))
	f.wantRanges("[7 8]", "[]")
	f.must(f.Restore(t.Context(), among()))
	f.wantOffsets(span(0, 7))
}
