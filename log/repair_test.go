package log_test

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/testkit"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
)

// harm damages a stopped log that has segments of five batches at 0, 5 and 10.
type harm struct {
	do func(f *fixture)
	// The offsets from first until next are lost.
	first, next int64
}

func overwrite(base, position int64, data ...byte) func(*fixture) {
	return func(f *fixture) { f.must(f.disk.Corrupt(path(base, ".log"), position, data)) }
}

func shorten(base, size int64) func(*fixture) {
	return func(f *fixture) { f.writeFile(path(base, ".log"), f.readFile(path(base, ".log"))[:size]) }
}

var harms = map[string]harm{
	"a flipped bit in a value":         {overwrite(5, 2*batchBytes+90, 0xff), 7, 8},
	"a wrong length":                   {overwrite(5, 2*batchBytes+9, 0x7f), 7, 8},
	"a wrong base offset":              {overwrite(5, 2*batchBytes+6, 0x01), 7, 8},
	"a huge last base offset":          {overwrite(5, 4*batchBytes+2, 0x01), 9, 10},
	"zeros over three batches":         {overwrite(5, batchBytes+50, make([]byte, 2*batchBytes)...), 6, 9},
	"the first batch":                  {overwrite(0, 16, 9), 0, 1},
	"a sealed file cut inside a batch": {shorten(5, 3*batchBytes+20), 8, 10},
	"a sealed file cut between two":    {shorten(5, 3*batchBytes), 8, 10},
	"a sealed file that is gone":       {func(f *fixture) { f.removeFiles(path(5, ".log")) }, 5, 10},
	"the middle of the active segment": {overwrite(10, batchBytes+90, 0xff), 11, 12},
	"the very last batch":              {overwrite(10, 4*batchBytes+90, 0xff), 14, 15},
	"a huge base offset at the end":    {overwrite(10, 4*batchBytes+2, 0x01), 14, 15},
	"the active file cut short":        {shorten(10, 2*batchBytes), 12, 15},
	"the active file emptied":          {shorten(10, 0), 10, 15},
	"the active file gone":             {func(f *fixture) { f.removeFiles(path(10, ".log")) }, 10, 15},
}

func newHarmed(t *testing.T, disk *crashfs.FS, clean bool, do func(*fixture)) *fixture {
	f := fixtureOn(t, disk, func(c *log.Config) { c.IndexIntervalBytes = 150 })
	f.fillSegments(5, 5)
	f.fill(5)
	if f.must(f.Sync()); clean {
		f.stop()
	} else {
		f.Abandon()
	}
	do(f)
	return f
}

func TestDamageIsKeptNamedAndPassed(t *testing.T) {
	for name, h := range harms {
		for _, how := range []string{"after a clean stop", "after a crash", "without indexes"} {
			t.Run(name+" "+how, func(t *testing.T) {
				f := newHarmed(t, crashfs.New(1), how != "after a crash", h.do)
				if how == "without indexes" {
					for _, base := range []int64{0, 5, 10} {
						f.removeFiles(path(base, ".index"), path(base, ".timeindex"))
					}
				}
				f.open(f.disk)
				wantEqual(t, "the end", f.Offsets().End, 15)
				if f.verify() == nil {
					t.Fatal("the damage was not found")
				}
				f.wantOffsets(span(0, h.first, h.next, 15))
				f.must(f.Repair(t.Context()))
				if report := fmt.Sprintf("first_offset=%d last_offset=%d", h.first, h.next-1); !strings.Contains(f.logged.String(), report) {
					t.Fatalf("the log lacks %s:\n%s", report, f.logged.String())
				}
				f.cutPower()
				f.checkRepaired(h)
			})
		}
	}
}

func (f *fixture) checkRepaired(h harm) {
	f.t.Helper()
	f.must(f.verify())
	if losses := f.Losses(); len(losses) != 1 || losses[0].FirstOffset != h.first || losses[0].NextOffset != h.next {
		f.t.Fatalf("the losses are %+v", losses)
	}
	// A consumer in the gap is given a batch that takes it to the other side.
	wantEqual(f.t, "the end of the batch in the gap", f.firstBatch(h.first).LastOffset(), h.next-1)
	f.fill(1)
	f.wantOffsets(span(0, h.first, h.next, 16))
	f.wantFiles("suspect")
}

func TestTheDamagedBytesSurviveEveryCrashOfARepair(t *testing.T) {
	for _, name := range []string{"a flipped bit in a value", "the very last batch"} {
		h := harms[name]
		var f *fixture
		var damaged []byte
		for after := range crashfs.EveryCrash(seeds(3), func(disk *crashfs.FS) func() {
			f = newHarmed(t, disk, false, h.do)
			damaged = f.readFile(path(h.first/5*5, ".log"))[h.first%5*batchBytes:][:batchBytes]
			return func() {
				if f.tryOpen(disk) == nil {
					_ = f.verify()
					_ = f.Repair(t.Context())
				}
			}
		}) {
			f.open(after.FS)
			_ = f.verify()
			f.must(f.Repair(t.Context()))
			if len(f.Losses()) == 0 {
				t.Fatalf("%s: no loss is listed\n%s", after.Name, f.logged.String())
			}
			f.checkRepaired(h)
			if !bytes.Equal(f.readFile(f.Losses()[0].Path), damaged) {
				t.Fatalf("%s: the kept bytes are not the damaged ones", after.Name)
			}
		}
	}
}

func TestDamageThatRecoveryFoundIsRememberedThroughASecondCrash(t *testing.T) {
	h := harms["the middle of the active segment"]
	f := newHarmed(t, crashfs.New(1), false, h.do)
	f.open(f.disk)
	f.must(f.Roll())
	f.must(f.Sync())
	f.cutPower()
	f.must(f.Repair(t.Context()))
	f.checkRepaired(h)
}

func TestWrongIndexesAreRebuiltWithNoLoss(t *testing.T) {
	for name, harm := range map[string]func(*fixture){
		"zero padding": func(f *fixture) {
			f.writeFile(path(5, ".timeindex"), append(f.readFile(path(5, ".timeindex")), make([]byte, 24)...))
		},
		"an odd length": func(f *fixture) { f.writeFile(path(5, ".index"), f.readFile(path(5, ".index"))[:11]) },
		"a wrong entry": func(f *fixture) { f.must(f.disk.Corrupt(path(5, ".index"), 7, []byte{1})) },
	} {
		t.Run(name, func(t *testing.T) {
			suspected := false
			f := newHarmed(t, crashfs.New(1), true, func(*fixture) {})
			original := slices.Concat(f.readFile(path(5, ".index")), f.readFile(path(5, ".timeindex")))
			harm(f)
			f.options.OnSuspect = func() { suspected = true }
			f.open(f.disk)
			for offset := range int64(15) {
				wantEqual(t, "the batch that a read finds", f.firstBatch(offset).BaseOffset(), offset)
			}
			f.must(f.Repair(t.Context()))
			f.must(f.verify())
			if !suspected || len(f.Losses()) > 0 || !bytes.Equal(slices.Concat(f.readFile(path(5, ".index")), f.readFile(path(5, ".timeindex"))), original) {
				t.Errorf("suspected %v, losses %v\n%s", suspected, f.Losses(), f.logged.String())
			}
		})
	}
}

func TestATruncationInTheMiddleOfAScrubIsNoDamage(t *testing.T) {
	for _, sealed := range []bool{false, true} {
		for cut := range int64(8) {
			f := newFixture(t, func(c *log.Config) { c.IndexIntervalBytes = 1 })
			if f.fill(8); sealed {
				f.must(f.Roll())
			}
			batches := int64(0)
			next, err := f.Verify(0, func(int64) error {
				if batches++; batches == 3 {
					f.must(f.TruncateTo(cut))
				}
				return nil
			})
			if err != nil || next != -1 || batches != 3+cut || f.Damaged() {
				t.Errorf("sealed %v, cut at %d: %d batches, then offset %d, error %v and damage %v", sealed, cut, batches, next, err, f.Damaged())
			}
		}
	}
}

func TestABackupDoesNotReadWhatIsBeingTruncated(t *testing.T) {
	for name, read := range map[string]func(*log.Log, log.Still, log.Extent) error{
		"its extents": func(_ *log.Log, still log.Still, _ log.Extent) error {
			_, err := still.Extents()
			return err
		},
		"its bytes": func(l *log.Log, _ log.Still, e log.Extent) error {
			slice, err := l.ReadExtent(e.Base, e.Stamp, 0, e.Bytes)
			slice.Release()
			return err
		},
		"a position": func(l *log.Log, _ log.Still, e log.Extent) error {
			_, err := l.LocateInExtent(e.Base, e.Stamp, 7)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, func(c *log.Config) { c.IndexIntervalBytes = 1 })
			f.fill(8)
			still, err := f.Still()
			f.must(err)
			extents, err := still.Extents()
			f.must(err)
			result := make(chan error, 1)
			f.disk.SetHook(func(op crashfs.Op) error {
				if op.Kind == crashfs.Truncate && strings.HasSuffix(op.Path, ".log") {
					f.disk.SetHook(nil)
					go func() { result <- read(f.Log, still, extents[0]) }()
					testkit.Eventually(t, "the reader waits or ends", func() bool { return len(result) > 0 || waitsForReadLock() })
					if len(result) > 0 {
						t.Error("the reader did not wait for the truncation")
					}
				}
				return nil
			})
			f.must(f.TruncateTo(2))
			if err := <-result; f.Damaged() || err != nil && !errors.Is(err, kerr.OffsetNotAvailable) {
				t.Errorf("got %v, and damage %v", err, f.Damaged())
			}
		})
	}
}

// waitsForReadLock reports whether any goroutine does.
func waitsForReadLock() bool {
	stacks := make([]byte, 1<<20)
	return bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("[sync.RWMutex.RLock"))
}

func TestDamageFoundDuringARepairAsksForAnother(t *testing.T) {
	asked := 0
	f := newHarmed(t, crashfs.New(1), true, harms["the first batch"].do)
	f.options.OnSuspect = func() { asked++ }
	f.open(f.disk)
	_ = f.verify() // It marks the first segment.
	f.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Create && strings.Contains(op.Path, "cordwood-damaged") {
			f.disk.SetHook(nil)
			harms["the middle of the active segment"].do(f)
			_, _ = f.Verify(10, func(int64) error { return nil })
			f.must(f.Roll())
			asked = 0
		}
		return nil
	})
	f.must(f.Repair(t.Context()))
	wantEqual(t, "the requests for a repair after the first", asked, 1)
	f.must(f.Repair(t.Context()))
	f.must(f.verify())
	f.wantOffsets(span(1, 11, 12, 15))
}

func TestRecordsNeverYieldsADamagedRecord(t *testing.T) {
	h := harms["the first batch"]
	f := newHarmed(t, crashfs.New(1), true, overwrite(0, 90, 0xff))
	f.open(f.disk)
	f.wantOffsets(span(1, 15))
	f.must(f.Repair(t.Context()))
	f.checkRepaired(h)
}
