package segment_test

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"syscall"
	"testing"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/fuzzing"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/segment"
)

func TestWrongIndexIsNoticedWorkedAroundAndRebuilt(t *testing.T) {
	const count = 30
	for name, spoil := range map[string]func(m *machine){
		"no offset index":     func(m *machine) { must(m.t, m.disk.Remove(path(".index"))) },
		"no time index":       func(m *machine) { must(m.t, m.disk.Remove(path(".timeindex"))) },
		"padded offset index": func(m *machine) { m.setFile(".index", append(m.file(".index"), make([]byte, 80)...)) },
		"padded time index":   func(m *machine) { m.setFile(".timeindex", append(m.file(".timeindex"), make([]byte, 12)...)) },
		"empty time index":    func(m *machine) { m.setFile(".timeindex", nil) },
		"short time index":    func(m *machine) { m.setFile(".timeindex", m.file(".timeindex")[:24]) },
		"torn entry":          func(m *machine) { m.setFile(".index", m.file(".index")[:13]) },
		"last position":       func(m *machine) { m.flip(".index", int64(len(m.file(".index")))-3, 1) },
		"middle position":     func(m *machine) { m.flip(".index", 3*8+7, 1) },
		"negative position":   func(m *machine) { m.flip(".index", 3*8+4, 0x80) },
		"middle offset":       func(m *machine) { m.flip(".index", 3*8+3, 0x10) },
		"middle timestamp":    func(m *machine) { m.flip(".timeindex", 3*12+7, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, 1)
			m.store(count)
			offsets, times := m.file(".index"), m.file(".timeindex")
			spoil(m)
			m.forbidChanges()
			s := m.open()
			checkSpan(t, s, count)
			if err := verify(s, count); !errors.Is(err, index.ErrCorrupt) || !s.Suspect() || m.suspects != 1 {
				t.Fatalf("got %v; suspected %d times", err, m.suspects)
			}

			m.disk.SetHook(nil)
			must(t, errors.Join(s.RebuildIndexes(nil), m.dir.Sync(), verify(s, count)))
			if checkSpan(t, s, count); s.Suspect() {
				t.Error("the segment is still suspect")
			}
			if m.boot(m.disk.PowerCutLosingAll()); !bytes.Equal(m.file(".index"), offsets) || !bytes.Equal(m.file(".timeindex"), times) {
				t.Error("the rebuilt indexes are not the original ones")
			}
		})
	}
}

func TestBatchesAroundDamageStayReadableFromEveryOffset(t *testing.T) {
	const count = 10
	type flip struct {
		at   int64
		bits byte
	}
	flips := map[string]flip{
		"record": {100, 1}, "length": {11, 4}, "huge length": {9, 1}, "magic": {16, 2}, "last offset delta": {26, 1},
		"base offset, too far to index": {1, 1}, "base offset, high bit": {5, 1}, "base offset, bit 0": {7, 1}, "base offset, bit 1": {7, 2},
		"base offset, bit 2": {7, 4}, "base offset, bit 3": {7, 8},
	}
	for name, f := range flips {
		for victim := range count {
			for _, indexed := range []bool{true, false} {
				m := newMachine(t, 1)
				m.store(count)
				if m.flip(".log", int64(victim)*batchBytes+f.at, f.bits); !indexed {
					must(t, m.disk.Remove(path(".index")))
				}
				s := m.open()
				corrupt, ok := errors.AsType[*segment.CorruptError](verify(s, count))
				if !ok || int64(corrupt.Position) != int64(victim)*batchBytes || corrupt.Path != path(".log") {
					t.Fatalf("%s of batch %d: got %v", name, victim, corrupt)
				}
				for n := range count {
					want := slices.Concat(span(n, victim), span(max(n, victim+1), count))
					if got, _ := read(t, s, segment.Range{From: offsetOf(n) + 1, Until: offsetOf(count), MaxBytes: math.MaxInt32}); !bytes.Equal(got, want) {
						t.Fatalf("%s of batch %d, index %v: from batch %d read %d bytes, want %d", name, victim, indexed, n, len(got), len(want))
					}
				}
			}
		}
	}
}

func TestSuspectSegmentKeepsToLimitsAndRefusesTruncation(t *testing.T) {
	m := newMachine(t, 1)
	m.store(6)
	m.flip(".log", batchBytes+16, 0x40)
	s := m.open()
	if got, more := read(t, s, segment.Range{From: offsetOf(1), Until: offsetOf(6), AtLeastOneBatch: true}); !bytes.Equal(got, nth(2)) || !more {
		t.Errorf("read %d bytes, more=%v", len(got), more)
	}
	if got, more := read(t, s, segment.Range{From: base, Until: offsetOf(6), MaxBytes: 9}); len(got) != 0 || !more {
		t.Errorf("read %d bytes, more=%v", len(got), more)
	}
	var errs []error
	for _, err := range s.Batches() {
		errs = append(errs, err)
	}
	if _, corrupt := errors.AsType[*segment.CorruptError](errs[len(errs)-1]); len(errs) != 2 || !corrupt {
		t.Errorf("Batches gave %v", errs)
	}
	if must(t, s.RebuildIndexes(nil)); !s.Suspect() || s.TruncateTo(offsetOf(4)) == nil {
		t.Error("new indexes made damaged batches good")
	}
}

func TestWrongTransactionIndexIsAnErrorUntilItIsRebuilt(t *testing.T) {
	m := newMachine(t, 1)
	s := m.create(2)
	first, second := appendAborted(t, s, 2), appendAborted(t, s, 4)
	m.finish(s)
	m.setFile(".txnindex", m.file(".txnindex")[:34])
	if err := verify(m.open(), 6); !errors.Is(err, index.ErrCorrupt) {
		t.Errorf("a lost entry: got %v", err)
	}

	m.setFile(".txnindex", m.file(".txnindex")[:20])
	s = m.open()
	var failure error
	for _, failure = range s.Aborted(0) { //nolint:revive // Only the last error matters.
	}
	if !errors.Is(failure, index.ErrCorrupt) {
		t.Errorf("a torn entry: got %v", failure)
	}
	must(t, errors.Join(s.RebuildIndexes(findAborts), verify(s, 6)))
	checkAborted(t, s, 0, first, second)
}

func TestReadErrorWhileLoadingIsNotTakenForDamage(t *testing.T) {
	for _, extension := range []string{".log", ".index", ".timeindex"} {
		m := newMachine(t, 1)
		m.store(10)
		m.disk.SetHook(func(op crashfs.Op) error {
			if op.Kind == crashfs.Read && op.Path == path(extension) {
				return syscall.EIO
			}
			return nil
		})
		s := m.open()
		if _, _, err := s.Read(from(base)); !errors.Is(err, syscall.EIO) || s.Suspect() {
			t.Fatalf("%s: got %v, suspect: %v", extension, err, s.Suspect())
		}
		m.disk.SetHook(nil)
		checkSpan(t, s, 10)
		if s.Close(); m.disk.OpenFiles() != 0 {
			t.Errorf("%s: %d files are left open", extension, m.disk.OpenFiles())
		}
	}
}

func TestFailedRebuildLeavesTheSegmentReadable(t *testing.T) {
	m := newMachine(t, 1)
	s := m.create(10)
	must(t, s.Seal())
	m.disk.SetCapacity(0)
	if err := s.RebuildIndexes(nil); !errors.Is(err, syscall.ENOSPC) || !s.Suspect() {
		t.Fatalf("got %v, suspect: %v", err, s.Suspect())
	}
	if checkSpan(t, s, 10); s.Seal() == nil {
		t.Error("Seal claims to have written indexes that have no files")
	}
}

func TestVerifyOfAnActiveSegmentStopsAtItsLimitAndWhenToldTo(t *testing.T) {
	s := newMachine(t, 1).create(10)
	var checked int64
	must(t, s.Verify(offsetOf(4), false, func(b []byte) error { checked += int64(len(b)); return nil }))
	if err := s.Verify(offsetOf(4), false, func([]byte) error { return syscall.EINTR }); !errors.Is(err, syscall.EINTR) || checked != 4*batchBytes || s.Suspect() {
		t.Fatalf("got %v after %d bytes, suspect: %v", err, checked, s.Suspect())
	}
}

// FuzzFiles requires that no contents of a segment's files stop it from being read and indexed anew.
func FuzzFiles(f *testing.F) {
	m := newMachine(f, 1)
	m.store(8)
	f.Add(m.file(".log"), m.file(".index"), m.file(".timeindex"), []byte{}, int64(base+5))
	f.Fuzz(func(t *testing.T, data, offsets, times, aborts []byte, offset int64) {
		fuzzing.Bound(t, fuzzing.SmallBytes, data, offsets, times, aborts)
		m := newMachine(t, 1)
		for extension, contents := range map[string][]byte{".log": data, ".index": offsets, ".timeindex": times, ".txnindex": aborts} {
			m.setFile(extension, contents)
		}
		s := m.open()
		if got, _ := read(t, s, from(offset)); len(got) > 0 && batch.Batch(got).LastOffset() < offset {
			t.Fatalf("a read from %d starts at %d", offset, batch.Batch(got).BaseOffset())
		}
		must(t, s.RebuildIndexes(nil))
		if err := s.Verify(base+index.MaxRelativeOffset+1, true, func([]byte) error { return nil }); errors.Is(err, index.ErrCorrupt) {
			t.Fatal(err)
		}
	})
}
