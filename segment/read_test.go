package segment_test

import (
	"bytes"
	"errors"
	"math"
	"sync"
	"testing"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/segment"
)

func TestReadKeepsToItsRange(t *testing.T) {
	const all = math.MaxInt32
	s := newMachine(t, 1).create(10)
	must(t, s.Append(nth(15)))
	for name, c := range map[string]struct {
		r    segment.Range
		want []byte
		more bool
	}{
		"below the base":       {segment.Range{Until: offsetOf(2), MaxBytes: all}, span(0, 2), false},
		"until mid-batch":      {segment.Range{From: offsetOf(4), Until: offsetOf(7) + 1, MaxBytes: all}, span(4, 7), false},
		"until a position":     {segment.Range{From: offsetOf(4), Until: offsetOf(7), UntilPosition: index.Position(7 * batchBytes), MaxBytes: all}, span(4, 7), false},
		"until the start":      {segment.Range{From: base, Until: base, MaxBytes: all}, nil, false},
		"from beyond until":    {segment.Range{From: offsetOf(8), Until: offsetOf(2), MaxBytes: all}, nil, false},
		"from a gap":           {from(offsetOf(12)), nth(15), false},
		"from the end":         {from(offsetOf(16)), nil, false},
		"cut by the limit":     {segment.Range{From: base, Until: all, MaxBytes: batchBytes + 9}, span(0, 2)[:batchBytes+9], true},
		"first batch too big":  {segment.Range{From: base, Until: all, MaxBytes: batchBytes - 1}, nil, true},
		"one batch regardless": {segment.Range{From: base, Until: all, AtLeastOneBatch: true}, nth(0), true},
	} {
		if got, more := read(t, s, c.r); !bytes.Equal(got, c.want) || more != c.more {
			t.Errorf("%s: got %d bytes and more=%v, want %d and %v", name, len(got), more, len(c.want), c.more)
		}
	}
}

func TestBufferedBatchesAreReadBeforeTheyAreWritten(t *testing.T) {
	m := newMachine(t, 1)
	s := m.create(2)
	m.forbidChanges()
	for n := 2; n < 20; n++ {
		must(t, s.AppendBuffered(nth(n)))
	}
	checkSpan(t, s, 20)
	slice, _, err := s.Read(from(offsetOf(1)))
	must(t, err)
	defer slice.Release()
	var sent bytes.Buffer
	if n, err := slice.WriteTo(&sent); err != nil || int(n) != slice.Len() || !bytes.Equal(sent.Bytes(), span(1, 20)) {
		t.Fatalf("sent %d bytes, %v", n, err)
	}

	writes := 0
	m.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Write {
			writes++
		}
		return nil
	})
	if must(t, s.Flush()); writes != 1 || !bytes.Equal(m.file(".log"), span(0, 20)) {
		t.Fatalf("%d writes left %d bytes", writes, len(m.file(".log")))
	}
}

func TestSliceOutlivesItsSegment(t *testing.T) {
	m := newMachine(t, 1)
	m.options.PreallocateBytes = 1 << 20
	s := m.create(3)
	must(t, s.AppendBuffered(nth(3)))
	slice, _, err := s.Read(from(base))
	must(t, errors.Join(err, s.Remove()))
	var sent bytes.Buffer
	if _, err := slice.WriteTo(&sent); err != nil || !bytes.Equal(sent.Bytes(), span(0, 4)) {
		t.Errorf("sent other bytes than were located, %v", err)
	}
	if slice.Release(); m.disk.OpenFiles() != 0 {
		t.Errorf("%d files are still open", m.disk.OpenFiles())
	}
}

func TestDetachedSliceIsNotChangedByTruncation(t *testing.T) {
	s := newMachine(t, 1).create(3)
	slice, _, err := s.Read(from(base))
	must(t, err)
	slice, err = slice.InMemory()
	must(t, errors.Join(err, s.TruncateTo(base), s.Append(plain(base, 1, 900))))
	if got, err := slice.AppendTo(nil); err != nil || !bytes.Equal(got, span(0, 3)) {
		t.Fatalf("got other bytes than were read, %v", err)
	}
}

func TestOffsetBoundIsAboveTheSliceAndNearIt(t *testing.T) {
	const count, batchesPerEntry = 20, 3
	s := newMachine(t, 1).create(count)
	for end := 1; end <= count; end++ {
		slice, _, err := s.Read(segment.Range{From: base, Until: offsetOf(end), MaxBytes: math.MaxInt32})
		must(t, err)
		if bound, err := slice.OffsetBound(); err != nil || bound < offsetOf(end) || bound > offsetOf(end+batchesPerEntry) {
			t.Errorf("a slice that ends at %d: got %d, %v", offsetOf(end), bound, err)
		}
		slice.Release()
	}
}

func TestTimestampsOutOfOrder(t *testing.T) {
	timestamps := []int64{50, 90, 10, 20, 30, 95, 40, 95, 60, 200, 70, 80, 100, 110}
	m := newMachine(t, 1)
	s := m.create(0)
	if first, err := s.FirstTimestamp(); first != -1 || err != nil {
		t.Errorf("the first timestamp of an empty segment: got %d, %v", first, err)
	}
	for n, timestamp := range timestamps {
		must(t, s.Append(plain(offsetOf(n), timestamp, 100)))
	}
	m.finish(s)
	s = m.open()
	first, err := s.FirstTimestamp()
	info, infoErr := s.Info()
	if must(t, errors.Join(err, infoErr, verify(s, len(timestamps)))); first != 50 || info.MaxTimestamp != 200 {
		t.Errorf("the first timestamp is %d and the largest %d", first, info.MaxTimestamp)
	}
	for timestamp, want := range map[int64]int64{0: base, 89: base, 90: offsetOf(1) + 1, 199: offsetOf(5) + 1, 200: offsetOf(9) + 1} {
		if got, err := s.OffsetBefore(timestamp); got != want || err != nil {
			t.Errorf("before %d: got %d, %v, want %d", timestamp, got, err, want)
		}
	}
}

func TestReadsRunBesideAppends(t *testing.T) {
	const count = 1500
	m := newMachine(t, 1)
	s, all := m.create(0), span(0, count)
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for n := range count {
			add := s.AppendBuffered
			if n%300 == 0 {
				add = s.Append
			}
			if err := add(nth(n)); err != nil {
				t.Error(err)
			}
		}
	})
	for n := 0; n < count && !t.Failed(); {
		got, _ := read(t, s, from(offsetOf(n)))
		if !bytes.HasPrefix(all[int64(n)*batchBytes:], got) || int64(len(got))%batchBytes != 0 || s.Suspect() {
			t.Fatalf("from batch %d: read %d wrong bytes", n, len(got))
		}
		n += len(got) / int(batchBytes)
	}
}
