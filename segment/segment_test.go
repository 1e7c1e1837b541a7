package segment_test

import (
	"bytes"
	"errors"
	"io/fs"
	"math"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/segment"
)

func TestFileNames(t *testing.T) {
	if got := segment.FileName(42, ".log"); got != "00000000000000000042.log" {
		t.Errorf("got %s", got)
	}
	if offset, extension, ok := segment.ParseFileName("09223372036854775807.log.swap"); offset != math.MaxInt64 || extension != ".log.swap" || !ok {
		t.Errorf("got %d, %q, %v", offset, extension, ok)
	}
	for _, name := range []string{"", "42.log", "00000000000000000042", "09223372036854775808.log", "-0000000000000000042.log", "leader-epoch-checkpo.int"} {
		if _, _, ok := segment.ParseFileName(name); ok {
			t.Errorf("%q was accepted", name)
		}
	}
}

func TestSealedSegmentSurvivesAPowerCutInKafkasFormat(t *testing.T) {
	m := newMachine(t, 1)
	m.store(8)
	m.boot(m.disk.PowerCutLosingAll())
	// An entry is due once more than the interval has been written since the last: at every third batch.
	offsets := []index.OffsetEntry{
		{Offset: offsetOf(3) + 1, Position: index.Position(3 * batchBytes)},
		{Offset: offsetOf(6) + 1, Position: index.Position(6 * batchBytes)},
	}
	var times []index.TimeEntry
	for _, n := range []int{3, 6, 7} {
		times = append(times, index.TimeEntry{Timestamp: timestampOf(n), Offset: offsetOf(n) + 1})
	}
	for extension, want := range map[string][]byte{
		".log": span(0, 8), ".index": index.Encode(nil, offsets, base), ".timeindex": index.Encode(nil, times, base),
	} {
		if got := m.file(extension); !bytes.Equal(got, want) {
			t.Errorf("%s holds %x, want %x", extension, got, want)
		}
	}
	m.forbidChanges()
	s := m.open()
	if m.disk.OpenFiles() != 0 {
		t.Error("Open opened a file")
	}
	checkSpan(t, s, 8)
	must(t, verify(s, 8))
	if s.Close(); m.suspects != 0 || m.disk.OpenFiles() != 0 {
		t.Errorf("suspected %d times; %d files left open", m.suspects, m.disk.OpenFiles())
	}
}

func TestSegmentOnTheRealDisk(t *testing.T) {
	for _, preallocate := range []int64{0, 1 << 20} {
		dir := t.TempDir()
		s, err := segment.Create(dir, base, segment.Options{IndexIntervalBytes: -1, PreallocateBytes: preallocate})
		must(t, err)
		appendSpan(t, s, 0, 300)
		if info, err := (vfs.OS{}).Stat(dir + path(".log")); err != nil || info.Size != max(preallocate, 300*batchBytes) {
			t.Errorf("the active file: %+v, %v", info, err)
		}
		checkSpan(t, s, 300)
		must(t, errors.Join(s.Seal(), s.Sync()))
		s.Close()
		s = segment.Open(dir, base, segment.Options{})
		checkSpan(t, s, 300)
		must(t, errors.Join(verify(s, 300), s.Remove()))
	}
}

func TestAppendRefusesWhatDoesNotBelong(t *testing.T) {
	m := newMachine(t, 1)
	s := m.create(2)
	for name, data := range map[string][]byte{"nothing": nil, "part of a batch": nth(2)[:80], "two batches": span(2, 4), "a used offset": nth(1)} {
		if s.Append(data) == nil {
			t.Errorf("%s was appended", name)
		}
	}
	if err := s.Append(plain(base+index.MaxRelativeOffset, 1, 1)); !errors.Is(err, segment.ErrOffsetOverflow) {
		t.Errorf("an offset that no index can hold: got %v", err)
	}
	checkSpan(t, s, 2)
	m.finish(s)
	for name, s := range map[string]*segment.Segment{"closed": s, "sealed": m.open()} {
		if s.AppendBuffered(nth(2)) == nil || s.AppendAborted(index.AbortedTxn{LastOffset: base}) == nil {
			t.Errorf("a %s segment took an append", name)
		}
	}
}

func TestFits(t *testing.T) {
	s := newMachine(t, 1).create(7) // Two entries in each index.
	for name, c := range map[string]struct {
		lastOffset int64
		limits     segment.Limits
		want       bool
	}{
		"exactly":         {base + index.MaxRelativeOffset, segment.Limits{Bytes: 8 * batchBytes, IndexBytes: 48}, true},
		"one byte over":   {offsetOf(7), segment.Limits{Bytes: 8*batchBytes - 1, IndexBytes: 48}, false},
		"full time index": {offsetOf(7), segment.Limits{Bytes: 8 * batchBytes, IndexBytes: 47}, false},
		"offset overflow": {base + index.MaxRelativeOffset + 1, segment.Limits{Bytes: 8 * batchBytes, IndexBytes: 48}, false},
	} {
		if got := s.Fits(batchBytes, c.lastOffset, c.limits); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestSpaceIsReservedInStepsAndGivenBackBySeal(t *testing.T) {
	m := newMachine(t, 1)
	used := func() int64 {
		usage, err := m.disk.Usage("/")
		must(t, err)
		return usage.TotalBytes - usage.FreeBytes
	}
	s := m.create(0)
	if used() != 0 {
		t.Errorf("an empty segment takes %d bytes", used())
	}
	if appendSpan(t, s, 0, 1); used() <= 4096 || used() > 32<<10 {
		t.Errorf("one batch takes %d bytes", used())
	}
	lastAppend := time.Unix(1_000_000, 0)
	must(t, errors.Join(s.SetModTime(lastAppend), s.Seal()))
	if info, err := s.Info(); err != nil || !info.ModTime.Equal(lastAppend) || used() != 2*4096 {
		t.Errorf("sealed, it takes %d bytes: %+v, %v", used(), info, err)
	}
	appendSpan(t, s, 1, 9)
	m.finish(s)
	must(t, verify(m.open(), 9))
}

func TestDiskThatFillsInTheMiddleOfABatchLeavesTheSegmentUnchanged(t *testing.T) {
	for _, kind := range []crashfs.Kind{crashfs.Allocate, crashfs.Write} {
		m := newMachine(t, 1)
		s := m.create(3)
		m.disk.SetHook(func(op crashfs.Op) error {
			if op.Kind == kind {
				return syscall.ENOSPC
			}
			return nil
		})
		if err := s.Append(plain(offsetOf(3), 1, 64<<10)); !errors.Is(err, syscall.ENOSPC) || !bytes.Equal(m.file(".log"), span(0, 3)) {
			t.Fatalf("%s: got %v and a file of %d bytes", kind, err, len(m.file(".log")))
		}
		m.disk.SetHook(nil)
		appendSpan(t, s, 3, 6)
		checkSpan(t, s, 6)
	}
}

func TestCreateWorksWithoutRoomToPreallocate(t *testing.T) {
	m := newMachine(t, 1)
	m.disk.SetCapacity(1 << 20)
	m.options.PreallocateBytes = 1 << 30
	checkSpan(t, m.create(3), 3)
}

func TestFailedCreateLeavesNoSegmentAndNoDescriptor(t *testing.T) {
	m := newMachine(t, 1)
	m.disk.SetHook(func(op crashfs.Op) error {
		if op.Path == path(".timeindex") {
			return syscall.ENOSPC
		}
		return nil
	})
	if _, err := segment.Create("/", base, m.options); err == nil || slices.Contains(m.names(), ".log") || m.disk.OpenFiles() != 0 {
		t.Fatalf("got %v, files %v, %d of them open", err, m.names(), m.disk.OpenFiles())
	}
}

func TestWritebackGoesInSteps(t *testing.T) {
	s := newMachine(t, 1).create(1)
	if s.Writeback() != nil {
		t.Error("one small batch is written back")
	}
	must(t, s.Append(plain(offsetOf(1), 1, 1<<20)))
	if s.Writeback() == nil || s.Writeback() != nil {
		t.Error("a mebibyte is not written back exactly once")
	}
}

func TestTruncateToDropsWholeBatchesAndTheirEntries(t *testing.T) {
	const count = 12
	for kept := range count + 1 {
		m := newMachine(t, 1)
		m.store(count)
		s := m.open()
		must(t, errors.Join(s.TruncateTo(offsetOf(kept)+1), s.Sync()))
		checkSpan(t, s, kept)
		if m.boot(m.disk.PowerCutLosingAll()); !bytes.Equal(m.file(".log"), span(0, kept)) {
			t.Fatalf("the cut to %d batches was not durable", kept)
		}
	}
}

func TestTruncatedSegmentTakesAppends(t *testing.T) {
	m := newMachine(t, 1)
	s := m.create(4)
	kept := appendAborted(t, s, 4)
	appendAborted(t, s, 6)
	must(t, errors.Join(s.Seal(), s.AppendBuffered(plain(offsetOf(8), math.MaxInt32, 1)), s.TruncateTo(offsetOf(6))))
	appendSpan(t, s, 6, 20)
	m.finish(s)
	s = m.open()
	must(t, verify(s, 20))
	checkAborted(t, s, 0, kept)
}

func TestAbortedTransactionsAreFoundBeforeAndAfterTheyAreWritten(t *testing.T) {
	m := newMachine(t, 1)
	s := m.create(0)
	var all []index.AbortedTxn
	for n := 0; n < 200; n += 2 {
		all = append(all, appendAborted(t, s, n))
	}
	checkAborted(t, s, all[30].LastOffset, all[30:]...)
	m.finish(s)
	m.boot(m.disk.PowerCutLosingAll())
	checkAborted(t, m.open(), all[30].LastOffset+1, all[31:]...)
}

func TestRenameAndRemoveCoverEveryFile(t *testing.T) {
	for _, loaded := range []bool{false, true} {
		m := newMachine(t, 1)
		s := m.create(4)
		txn := appendAborted(t, s, 4)
		m.finish(s)
		if s = m.open(); loaded {
			checkAborted(t, s, 0, txn)
		}
		must(t, s.Rename(".swap"))
		if want := []string{".index.swap", ".log.swap", ".timeindex.swap", ".txnindex.swap"}; !slices.Equal(m.names(), want) {
			t.Errorf("got %v", m.names())
		}
		checkAborted(t, s, 0, txn)
		if must(t, s.Remove()); len(m.names()) != 0 || m.disk.OpenFiles() != 0 || m.suspects != 0 {
			t.Errorf("left %v and %d descriptors; suspected %d times", m.names(), m.disk.OpenFiles(), m.suspects)
		}
	}
}

func TestTransactionIndexNeverLosesItsSuffixBeforeTheBatchesDo(t *testing.T) {
	for seed := range uint64(60) {
		m := newMachine(t, seed)
		m.options.Suffix = ".swap"
		s := m.create(0)
		txn := appendAborted(t, s, 0)
		m.finish(s)
		if s = m.open(); seed%2 == 0 {
			checkAborted(t, s, 0, txn)
		}
		must(t, s.Rename(""))
		if m.boot(m.disk.PowerCut()); slices.Contains(m.names(), ".txnindex") && slices.Contains(m.names(), ".log.swap") {
			t.Fatalf("seed %d: the power cut left %v", seed, m.names())
		}
	}
}

func TestSyncBatchesMakesThemDurable(t *testing.T) {
	m := newMachine(t, 1)
	must(t, m.create(5).SyncBatches())
	if m.boot(m.disk.PowerCutLosingAll()); !bytes.Equal(m.file(".log"), span(0, 5)) {
		t.Fatalf("%d bytes are left", len(m.file(".log")))
	}
}

func TestRemovedSegmentIsClosedRatherThanSuspect(t *testing.T) {
	m := newMachine(t, 1)
	m.store(4)
	s := m.open()
	_, err := s.Size()
	must(t, errors.Join(err, s.Remove()))
	if _, _, err := s.Read(from(base)); !errors.Is(err, fs.ErrClosed) || m.suspects != 0 {
		t.Fatalf("got %v; suspected %d times", err, m.suspects)
	}
}
