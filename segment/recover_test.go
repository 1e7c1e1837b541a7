package segment_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/fuzzing"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/segment"
)

func (m *machine) checkpoint(s *segment.Segment) []byte {
	m.t.Helper()
	must(m.t, s.Flush())
	state := s.AppendState(nil)
	must(m.t, errors.Join(s.Sync(), m.dir.Sync()))
	return state
}

func syncedUpTo(count int) segment.Recovery {
	return segment.Recovery{SyncedOffset: offsetOf(count), Exact: true}
}

func TestRecoverCutsOnlyWhatWasNeverSynced(t *testing.T) {
	bad := func(n int) []byte { return append(nth(n)[:batchBytes-1], 0xff) }
	withEpoch := func(n int, epoch int32) []byte {
		b := nth(n)
		b.SetLeaderEpoch(epoch)
		return b
	}
	for name, c := range map[string]struct {
		file     [][]byte
		recovery segment.Recovery
		next     int
		cut      int64
		suspect  bool
	}{
		"whole":                      {[][]byte{span(0, 4)}, segment.Recovery{}, 4, 0, false},
		"torn tail":                  {[][]byte{span(0, 4), nth(4)[:70]}, syncedUpTo(2), 4, 70, false},
		"padding":                    {[][]byte{span(0, 4), make([]byte, 9000)}, syncedUpTo(4), 4, 9000, false},
		"hole in the unsynced part":  {[][]byte{span(0, 3), bad(3), nth(4)}, syncedUpTo(2), 3, 2 * batchBytes, false},
		"damage in the synced part":  {[][]byte{nth(0), bad(1), span(2, 4)}, syncedUpTo(3), 4, 0, true},
		"last synced batch damaged":  {[][]byte{span(0, 2), bad(2)}, syncedUpTo(3), 2, 0, true},
		"no record, torn tail":       {[][]byte{span(0, 2), bad(2)}, segment.Recovery{}, 2, batchBytes, false},
		"no record, batch after":     {[][]byte{span(0, 2), bad(2), nth(3)}, segment.Recovery{}, 4, 0, true},
		"padding before the next":    {[][]byte{span(0, 2), make([]byte, 99)}, segment.Recovery{LimitOffset: offsetOf(2)}, 2, 99, false},
		"damage before the next":     {[][]byte{span(0, 2), bad(2)}, segment.Recovery{LimitOffset: offsetOf(3)}, 2, 0, true},
		"offsets fall":               {[][]byte{span(0, 3), nth(1)}, syncedUpTo(2), 3, batchBytes, false},
		"leader epoch falls":         {[][]byte{span(0, 2), withEpoch(2, 4), nth(3)}, syncedUpTo(2), 3, batchBytes, false},
		"synced batch moved too far": {[][]byte{span(0, 2), nth(9)}, syncedUpTo(3), 2, 0, true},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, 1)
			file := slices.Concat(c.file...)
			m.setFile(".log", file)
			s := m.open()
			got, err := s.Recover(c.recovery)
			if err != nil || got != (segment.Recovered{NextOffset: offsetOf(c.next), CutBytes: c.cut}) || s.Suspect() != c.suspect {
				t.Fatalf("got %+v, %v, suspect: %v", got, err, s.Suspect())
			}
			if !bytes.Equal(m.file(".log"), file[:int64(len(file))-c.cut]) {
				t.Error("the bytes that were kept have changed")
			}
		})
	}
}

func TestRecoverLeavesASegmentWhoseOffsetsOverflowAlone(t *testing.T) {
	m := newMachine(t, 1)
	file := slices.Concat(span(0, 2), plain(base+index.MaxRelativeOffset, 1, 1))
	m.setFile(".log", file)
	if _, err := m.open().Recover(segment.Recovery{}); !errors.Is(err, segment.ErrOffsetOverflow) || !bytes.Equal(m.file(".log"), file) {
		t.Fatalf("got %v and %d bytes", err, len(m.file(".log")))
	}
}

func TestPowerCutsKeepEveryCheckpointedBatch(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		m := newMachine(t, seed)
		m.options.IndexIntervalBytes, m.options.PreallocateBytes = -1, int64(seed%2)<<16
		s, count := m.create(0), 0
		grow := func() {
			for range random.IntN(80) {
				must(t, []func([]byte) error{s.Append, s.AppendBuffered}[random.IntN(2)](nth(count)))
				count++
			}
		}
		for range 3 {
			grow()
			state, synced := m.checkpoint(s), count
			grow()
			m.boot(m.disk.PowerCut())
			s = m.open()
			if err := s.Resume(state); err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
			found, err := s.Recover(syncedUpTo(synced))
			if err != nil || found.NextOffset < offsetOf(synced) || found.NextOffset > offsetOf(count) || s.Suspect() {
				t.Fatalf("seed %d: %d batches were synced; got %+v, %v", seed, synced, found, err)
			}
			count = int(found.NextOffset-base) / 2
		}
		m.finish(s)
		if err := verify(m.open(), count); err != nil || !bytes.Equal(m.file(".log"), span(0, count)) {
			t.Fatalf("seed %d: the segment is not %d batches: %v", seed, count, err)
		}
	}
}

func TestResumeReadsNothingThatItsStateCovers(t *testing.T) {
	m := newMachine(t, 1)
	s := m.create(10)
	txn := appendAborted(t, s, 10)
	state := m.checkpoint(s)
	size, err := s.Size()
	must(t, err)
	later := appendAborted(t, s, 12)
	m.boot(m.disk.Kill())
	m.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Read && op.Path == path(".log") && op.Offset < size {
			t.Errorf("read at position %d", op.Offset)
		}
		return nil
	})
	s = m.open()
	must(t, s.Resume(state))
	_, err = s.Recover(segment.Recovery{Visit: findAborts})
	must(t, err)
	checkAborted(t, s, 0, txn, later)
}

func TestWhatRecoverFindsInThePageCacheIsDurableAfterSync(t *testing.T) {
	for name, resume := range map[string]bool{"resumed": true, "from the start": false} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, 1)
			s := m.create(2)
			state := m.checkpoint(s)
			appendSpan(t, s, 2, 9)
			m.boot(m.disk.Kill())
			if s = m.open(); resume {
				must(t, s.Resume(state))
			}
			_, err := s.Recover(syncedUpTo(2))
			must(t, errors.Join(err, s.Sync()))
			if m.boot(m.disk.PowerCutLosingAll()); !bytes.Equal(m.file(".log"), span(0, 9)) {
				t.Fatalf("%d bytes are left", len(m.file(".log")))
			}
		})
	}
}

func TestRewriteRestoresPagesThatAFailedSyncMarkedClean(t *testing.T) {
	for seed := range uint64(10) {
		m := newMachine(t, seed)
		s := m.create(2)
		state := m.checkpoint(s)
		appendSpan(t, s, 2, 60)
		m.disk.SetHook(func(crashfs.Op) error { return syscall.EIO })
		if s.Sync() == nil {
			t.Fatal("the sync did not fail")
		}
		m.boot(m.disk.Kill())
		s = m.open()
		must(t, s.Resume(state))
		_, err := s.Recover(segment.Recovery{SyncedOffset: offsetOf(2), Exact: true, Rewrite: true})
		must(t, errors.Join(err, s.Sync()))
		if m.boot(m.disk.PowerCutLosingAll()); !bytes.Equal(m.file(".log"), span(0, 60)) {
			t.Fatalf("seed %d: the device lacks batches that recovery found", seed)
		}
	}
}

func TestReplayFillsAHoleBeforeTheScanCuts(t *testing.T) {
	m := newMachine(t, 1)
	m.setFile(".log", slices.Concat(nth(0), make([]byte, batchBytes), nth(2)))
	s := m.open()
	_, err := s.Recover(segment.Recovery{Exact: true, Replay: func(file io.WriterAt) error {
		_, err := file.WriteAt(nth(1), batchBytes)
		return err
	}})
	must(t, err)
	checkSpan(t, s, 3)
}

func TestSealedSegmentResumes(t *testing.T) {
	m := newMachine(t, 1)
	m.store(10)
	s := m.open()
	checkSpan(t, s, 10)
	must(t, s.Resume(nil))
	appendSpan(t, s, 10, 20)
	if m.finish(s); m.disk.OpenFiles() != 0 {
		t.Errorf("%d files are left open", m.disk.OpenFiles())
	}
	must(t, verify(m.open(), 20))
}

func TestStaleStateFallsBackToAFullRecovery(t *testing.T) {
	const count = 100
	for name, c := range map[string]struct {
		spoil func(m *machine, state []byte) []byte
		left  int
	}{
		"state cut short": {func(_ *machine, state []byte) []byte { return state[:len(state)-1] }, count},
		"never sealed":    {func(*machine, []byte) []byte { return nil }, count},
		"shorter log":     {func(m *machine, state []byte) []byte { m.setFile(".log", span(0, 5)); return state }, 5},
		"shorter index":   {func(m *machine, state []byte) []byte { m.setFile(".index", nil); return state }, count},
		"no time index":   {func(m *machine, state []byte) []byte { must(m.t, m.disk.Remove(path(".timeindex"))); return state }, count},
		"suspect already": {func(m *machine, _ []byte) []byte { m.setFile(".index", []byte{1}); return nil }, count},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, 1)
			m.options.IndexIntervalBytes = -1
			state := m.checkpoint(m.create(count))
			m.boot(m.disk.Kill())
			state = c.spoil(m, state)
			s := m.open()
			if name == "suspect already" {
				checkSpan(t, s, count)
			}
			if err := s.Resume(state); !errors.Is(err, segment.ErrStale) {
				t.Fatalf("got %v", err)
			}
			if size, err := s.Size(); err != nil || size != int64(c.left)*batchBytes {
				t.Errorf("the size is %d, %v", size, err)
			}
			_, err := s.Recover(segment.Recovery{})
			must(t, err)
			checkSpan(t, s, c.left)
			if m.finish(s); s.Suspect() || m.disk.OpenFiles() != 0 {
				t.Errorf("suspect: %v; %d files are left open", s.Suspect(), m.disk.OpenFiles())
			}
			must(t, verify(m.open(), c.left))
		})
	}
}

func FuzzResume(f *testing.F) {
	m := newMachine(f, 1)
	f.Add(m.checkpoint(m.create(8)))
	f.Add([]byte{1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}) // A negative size.
	f.Add([]byte{0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0}) // A negative index length.
	f.Fuzz(func(t *testing.T, state []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, state)
		m := newMachine(t, 1)
		m.store(8)
		s := m.open()
		if err := s.Resume(state); err != nil && !errors.Is(err, segment.ErrStale) {
			t.Fatal(err)
		}
		if size, err := s.Size(); err != nil || size < 0 || size > 8*batchBytes {
			t.Fatalf("the size is %d, %v", size, err)
		}
	})
}

func FuzzRecover(f *testing.F) {
	f.Add(slices.Concat(span(0, 3), span(3, 4)[:90], span(4, 5)), int64(base+4), true)
	f.Fuzz(func(t *testing.T, file []byte, syncedOffset int64, exact bool) {
		fuzzing.Bound(t, fuzzing.SmallBytes, file)
		m := newMachine(t, 1)
		m.setFile(".log", file)
		s := m.open()
		found, err := s.Recover(segment.Recovery{SyncedOffset: syncedOffset, Exact: exact})
		if errors.Is(err, segment.ErrOffsetOverflow) {
			return
		}
		must(t, err)
		if !bytes.Equal(m.file(".log"), file[:int64(len(file))-found.CutBytes]) {
			t.Fatal("recovery did more than cut the tail")
		}
		for b, err := range s.Batches() {
			if !s.Suspect() && (err != nil || batch.Batch(b).LastOffset() >= found.NextOffset) {
				t.Fatalf("a batch lies beyond offset %d, or %v", found.NextOffset, err)
			}
		}
	})
}
