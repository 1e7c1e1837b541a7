package log_test

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/segment"
)

// thin replaces a run of segments by ones that begin at the given offsets and lack the offsets to drop.
func thin(r *log.Rewrite, old []*segment.Segment, bases []int64, drop ...int64) error {
	var drafts []*segment.Segment
	for _, s := range old {
		for data, err := range s.Batches() {
			if err != nil {
				return err
			}
			offset := batch.Batch(data).BaseOffset()
			if slices.Contains(bases, offset) {
				draft, err := r.Create(offset)
				if err != nil {
					return err
				}
				drafts = append(drafts, draft)
			}
			if slices.Contains(drop, offset) {
				continue
			}
			if err := copyBatch(r, drafts[len(drafts)-1], data); err != nil {
				return err
			}
		}
	}
	return r.Replace(old, drafts...)
}

func copyBatch(r *log.Rewrite, draft *segment.Segment, b batch.Batch) error {
	aborted, err := r.Aborted(b.BaseOffset(), b.BaseOffset()+1)
	err = errors.Join(err, draft.Append(b))
	for _, txn := range aborted {
		if txn.LastOffset == b.BaseOffset() {
			err = errors.Join(err, draft.AppendAborted(txn))
		}
	}
	return err
}

// swapCase is a log of segments at 0, 4, 8 and 12 whose offsets 5 and 6 are an aborted transaction.
type swapCase struct {
	*fixture
	rewrite *log.Rewrite
}

var (
	unswapped = span(0, 6, 7, 13)
	dropped   = []int64{1, 4, 9}
	swapped   = span(0, 1, 2, 4, 5, 6, 7, 9, 10, 13)
)

func newSwapCase(t *testing.T, disk *crashfs.FS) swapCase {
	f := fixtureOn(t, disk, func(c *log.Config) { c.Compact, c.IndexIntervalBytes = true, 0 })
	f.fillSegments(4)
	f.fill(1)
	f.beginTransaction(1)
	f.endTransaction(1, false)
	f.fillSegments(1, 4)
	f.fill(1)
	r, err := f.BeginRewrite(t.Context())
	f.must(err)
	return swapCase{fixture: f, rewrite: r}
}

// check opens the log, and requires one of the given sets of offsets.
func (c swapCase) check(after crashfs.Aftermath, allowed ...[]int64) {
	c.t.Helper()
	c.open(after.FS)
	got := c.offsets()
	if !slices.ContainsFunc(allowed, func(want []int64) bool { return slices.Equal(got, want) }) {
		c.t.Fatalf("%s: the log holds %v\n%v", after.Name, got, c.files(""))
	}
	if err := c.verify(); err != nil {
		c.t.Fatalf("%s: %v", after.Name, err)
	}
	fetched, err := c.Read(5, log.ReadOptions{AtLeastOneBatch: true, Isolation: log.ReadCommitted})
	c.must(err)
	fetched.Batches.Release()
	if len(fetched.Aborted) != 1 {
		c.t.Fatalf("%s: the aborted transactions are %v", after.Name, fetched.Aborted)
	}
	c.wantFiles(".swap")
	c.wantFiles(".cleaned")
	c.wantFiles(".deleted")
}

var swapShapes = map[string][]int64{"three into one": {0}, "three into four": {0, 2, 5, 10}}

func TestACrashAtEachStepOfASwapLeavesTheOldSegmentsOrTheNew(t *testing.T) {
	for name, bases := range swapShapes {
		t.Run(name, func(t *testing.T) {
			var c swapCase
			for after := range crashfs.EveryCrash(seeds(8), func(disk *crashfs.FS) func() {
				c = newSwapCase(t, disk)
				return func() { _ = thin(c.rewrite, c.rewrite.Segments(), bases, dropped...) }
			}) {
				if after.Finished {
					c.check(after, swapped)
				} else {
					c.check(after, swapped, unswapped)
				}
			}
		})
	}
}

// The first crash is a kill, which leaves its last renames unsynced for the second to lose.
func TestACrashAtEachStepOfFinishingASwap(t *testing.T) {
	for _, killedAt := range []struct{ path, newPath string }{
		{"10.index.cleaned", ".swap"}, {"00.log.cleaned", ".swap"}, {"00.timeindex.cleaned", ".swap"}, {testDir, ""},
		{"04.log", ".deleted"}, {"00.log.swap", ".log"}, {"05.index.swap", ".index"},
	} {
		var c swapCase
		for after := range crashfs.EveryCrash(seeds(5), func(disk *crashfs.FS) func() {
			c = newSwapCase(t, disk)
			committed := false
			disk.SetHook(func(op crashfs.Op) error {
				reached := op.Kind == crashfs.Rename || op.Kind == crashfs.SyncDir && committed
				committed = committed || op.Kind == crashfs.Rename && strings.HasSuffix(op.Path, "00.timeindex.cleaned")
				if reached && strings.HasSuffix(op.Path, killedAt.path) && strings.HasSuffix(op.NewPath, killedAt.newPath) {
					return syscall.EIO // It fences the log, which for its files is the same as a kill.
				}
				return nil
			})
			if thin(c.rewrite, c.rewrite.Segments(), swapShapes["three into four"], dropped...) == nil {
				t.Fatalf("the swap never came to %v", killedAt)
			}
			return func() { _ = c.tryOpen(disk) }
		}) {
			c.check(after, swapped, unswapped)
		}
	}
}

func TestASwapIsDurableBeforeALowerOneBegins(t *testing.T) {
	var c swapCase
	for after := range crashfs.EveryCrash(seeds(16), func(disk *crashfs.FS) func() {
		c = newSwapCase(t, disk)
		c.must(thin(c.rewrite, c.rewrite.Segments()[2:], []int64{8}, 9))
		return func() { _, _ = c.rewrite.Create(0) }
	}) {
		c.check(after, span(0, 6, 7, 9, 10, 13))
	}
}

func TestReplaceRefusesWhatRecoveryCouldNotFinish(t *testing.T) {
	for name, replace := range map[string]func(*log.Rewrite, []*segment.Segment) error{
		"a gap in the run": func(r *log.Rewrite, all []*segment.Segment) error {
			return thin(r, []*segment.Segment{all[0], all[2]}, []int64{0})
		},
		"an early end": func(r *log.Rewrite, all []*segment.Segment) error { return thin(r, all, []int64{0}, 8, 9, 10, 11) },
		"another draft": func(r *log.Rewrite, all []*segment.Segment) error {
			_, err := r.Create(0)
			return errors.Join(err, thin(r, all[2:], []int64{8}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newSwapCase(t, crashfs.New(1))
			if replace(c.rewrite, c.rewrite.Segments()) == nil {
				t.Fatal("it was accepted")
			}
			c.rewrite.Close()
			c.wantFiles(".cleaned")
			c.wantOffsets(unswapped)
		})
	}
}

func TestARewriteGivesWayToATruncation(t *testing.T) {
	c := newSwapCase(t, crashfs.New(1))
	truncated := make(chan error)
	go func() { truncated <- c.TruncateTo(2) }()
	<-c.rewrite.Context().Done()
	if thin(c.rewrite, c.rewrite.Segments(), []int64{0}, dropped...) == nil {
		t.Error("a rewrite that was told to give way still replaced segments")
	}
	c.rewrite.Close()
	c.must(<-truncated)
	c.wantOffsets(span(0, 2))
}

func TestARewriteFirstMovesRecoveryPastItsSegments(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.Durability = log.DurabilityPageCache })
	f.fillSegments(3, 3)
	r, err := f.BeginRewrite(t.Context())
	f.must(err)
	f.must(thin(r, r.Segments()[1:], []int64{3}, 4))
	f.cutPower()
	f.wantOffsets(span(0, 4, 5, 6))
}
