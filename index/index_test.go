package index_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"math"
	"slices"
	"sync"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/fuzzing"
)

const base = 1000

// memoryFile is an index.File that counts its reads and can run out of room.
type memoryFile struct {
	mu       sync.Mutex
	data     []byte
	reads    int
	capacity int // Zero is no limit.
}

func (f *memoryFile) ReadAt(p []byte, at int64) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reads++
	return bytes.NewReader(f.data).ReadAt(p, at)
}

func (f *memoryFile) WriteAt(p []byte, at int64) (n int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.capacity > 0 && int(at)+len(p) > f.capacity {
		p, err = p[:f.capacity-int(at)], syscall.ENOSPC
	}
	f.data = append(f.data, make([]byte, max(0, int(at)+len(p)-len(f.data)))...)
	return copy(f.data[at:], p), err
}

func (f *memoryFile) Truncate(size int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.data = f.data[:size]
	return nil
}

type failer interface {
	Helper()
	Fatal(args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open[E index.Entry[E]](t failer, file *memoryFile) *index.Index[E] {
	t.Helper()
	x, err := index.Open[E](file, int64(len(file.data)), base)
	must(t, err)
	return x
}

func collect[E index.Entry[E]](x *index.Index[E], first int) (entries []E, _ error) {
	for entry, err := range x.From(first) {
		if err != nil {
			return entries, err
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

func nth(n int) index.OffsetEntry {
	return index.OffsetEntry{Offset: base + int64(n)*10, Position: index.Position(n+1) * 100}
}

func encoded(count int) []byte {
	entries := make([]index.OffsetEntry, count)
	for n := range entries {
		entries[n] = nth(n)
	}
	return index.Encode(nil, entries, base)
}

func checkFormat[E interface {
	index.Entry[E]
	comparable
}](t *testing.T, entry E, want string) {
	t.Helper()
	data := index.Encode(nil, []E{entry}, base)
	if got := hex.EncodeToString(data); got != want {
		t.Errorf("%+v is encoded as %s, want %s", entry, got, want)
	}
	if got := index.Decode[E](append(data, 1, 2, 3), base); !slices.Equal(got, []E{entry}) {
		t.Errorf("%+v is decoded as %+v", entry, got)
	}
}

func TestEntriesHaveKafkasFormat(t *testing.T) {
	checkFormat(t, index.OffsetEntry{Offset: base + 0x0102, Position: 0x030405}, "00000102"+"00030405")
	checkFormat(t, index.TimeEntry{Timestamp: 0x0102030405, Offset: base + 7}, "0000000102030405"+"00000007")
	checkFormat(t, index.AbortedTxn{ProducerID: 1, FirstOffset: 2, LastOffset: 3, LastStableOffset: 4},
		"0000"+"0000000000000001"+"0000000000000002"+"0000000000000003"+"0000000000000004")
}

func checkRefused[E index.Entry[E]](t *testing.T, first E, refused map[string]E) {
	t.Helper()
	x := open[E](t, new(memoryFile))
	must(t, x.Append(first))
	for name, entry := range refused {
		if err := x.Append(entry); err == nil || x.Len() != 1 {
			t.Errorf("%s: got %v and %d entries", name, err, x.Len())
		}
	}
}

func TestAppendRefusesWhatTheFormatCannotHold(t *testing.T) {
	checkRefused(t, index.OffsetEntry{Offset: base + 5, Position: 50}, map[string]index.OffsetEntry{
		"same offset":       {Offset: base + 5, Position: 60},
		"same position":     {Offset: base + 6, Position: 50},
		"offset overflow":   {Offset: base + index.MaxRelativeOffset + 1, Position: 60},
		"position overflow": {Offset: base + 6, Position: math.MaxInt32 + 1},
	})
	checkRefused(t, index.TimeEntry{Timestamp: 50, Offset: base + 5}, map[string]index.TimeEntry{
		"same timestamp": {Timestamp: 50, Offset: base + 6},
		"lower offset":   {Timestamp: 60, Offset: base + 4},
	})
	checkRefused(t, index.AbortedTxn{FirstOffset: 3, LastOffset: base + 5}, map[string]index.AbortedTxn{
		"same marker":           {FirstOffset: 4, LastOffset: base + 5},
		"ends before it starts": {FirstOffset: base + 9, LastOffset: base + 8},
		"no producer":           {ProducerID: -1, LastOffset: base + 8},
	})
}

func TestOpenRefusesAFileThatNoWriterLeft(t *testing.T) {
	for name, c := range map[string]struct {
		data []byte
		size int64
	}{
		"partial entry":       {encoded(3), 20},
		"one entry of zeros":  {append(encoded(3), make([]byte, 8)...), 32},
		"preallocated":        {append(encoded(3), make([]byte, 800)...), 824},
		"shorter than stated": {encoded(3), 32},
		"negative length":     {nil, -8},
		"negative position":   {[]byte{0, 0, 0, 1, 0xff, 0, 0, 0}, 8},
	} {
		if _, err := index.Open[index.OffsetEntry](&memoryFile{data: c.data}, c.size, base); !errors.Is(err, index.ErrCorrupt) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	newer := index.Encode(nil, []index.AbortedTxn{{LastOffset: base}}, base)
	newer[1] = 1
	if _, err := index.Open[index.AbortedTxn](&memoryFile{data: newer}, int64(len(newer)), base); !errors.Is(err, index.ErrCorrupt) {
		t.Errorf("unknown version of a transaction entry: got %v", err)
	}
}

func TestFromStopsAtAnEntryOutOfOrder(t *testing.T) {
	file := &memoryFile{data: encoded(600)}
	clear(file.data[300*8:][:8])
	entries, err := collect(open[index.OffsetEntry](t, file), 0)
	if len(entries) != 300 || !errors.Is(err, index.ErrCorrupt) {
		t.Fatalf("got %d entries and %v", len(entries), err)
	}
}

func TestSearchOfALargeIndexTakesFewReads(t *testing.T) {
	const count = 1 << 16
	file := &memoryFile{data: encoded(count)}
	x := open[index.OffsetEntry](t, file)
	for _, want := range []int{0, 1, 255, 256, 257, count / 2, count - 2} {
		file.reads = 0
		n, entry, err := x.Search(func(e index.OffsetEntry) bool { return e.Offset <= nth(want).Offset+9 })
		if err != nil || n != want || entry != nth(want) || file.reads > 9 {
			t.Errorf("entry %d: got %d, %+v, %v in %d reads", want, n, entry, err, file.reads)
		}
	}
	file.reads = 0
	if n, _, _ := x.Search(func(index.OffsetEntry) bool { return true }); n != count-1 || file.reads != 0 {
		t.Errorf("the last entry: got %d in %d reads", n, file.reads)
	}
}

func TestFailedFlushKeepsItsEntriesAndLeavesNoneInTheFile(t *testing.T) {
	file := &memoryFile{data: encoded(2), capacity: 30}
	x := open[index.OffsetEntry](t, file)
	must(t, errors.Join(x.Append(nth(2)), x.Append(nth(3))))
	if err := x.Flush(); !errors.Is(err, syscall.ENOSPC) || len(x.Pending()) != 2 || !bytes.Equal(file.data, encoded(2)) {
		t.Fatalf("got %v, %d entries pending and %d bytes", err, len(x.Pending()), len(file.data))
	}
	file.capacity = 0
	if must(t, x.Flush()); !bytes.Equal(file.data, encoded(4)) {
		t.Fatalf("the file holds %x", file.data)
	}
}

func TestIndexBehavesAsASortedSlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		file := new(memoryFile)
		x := open[index.OffsetEntry](t, file)
		count := 0
		t.Repeat(map[string]func(*rapid.T){
			"append": func(t *rapid.T) {
				for range rapid.IntRange(1, 300).Draw(t, "entries") {
					must(t, x.Append(nth(count)))
					count++
				}
			},
			"flush and reopen": func(t *rapid.T) {
				if must(t, x.Flush()); !bytes.Equal(file.data, encoded(count)) || x.Size() != int64(len(file.data)) {
					t.Fatalf("the file has %d bytes for %d entries", len(file.data), count)
				}
				x = open[index.OffsetEntry](t, file)
			},
			"truncate": func(t *rapid.T) {
				count = rapid.IntRange(0, count).Draw(t, "kept")
				must(t, x.TruncateTo(nth(count).Offset))
			},
			"": func(t *rapid.T) {
				want := rapid.IntRange(-1, count-1).Draw(t, "entry")
				n, entry, err := x.Search(func(e index.OffsetEntry) bool { return e.Offset <= nth(want).Offset })
				if err != nil || n != want || n >= 0 && entry != nth(want) {
					t.Fatalf("Search: got %d, %+v, %v", n, entry, err)
				}
				rest, err := collect(x, want+1)
				if err != nil || !bytes.Equal(index.Encode(nil, rest, base), encoded(count)[(want+1)*8:]) {
					t.Fatalf("From: got %d entries and %v", len(rest), err)
				}
				if last, ok := x.Last(); x.Len() != count || ok != (count > 0) || ok && last != nth(count-1) {
					t.Fatalf("%d entries end with %+v, want %d", x.Len(), last, count)
				}
			},
		})
	})
}

func TestReadersSeeAWholePrefixWhileTheWriterFlushes(t *testing.T) {
	const count = 2000
	x := open[index.OffsetEntry](t, new(memoryFile))
	var readers sync.WaitGroup
	defer readers.Wait()
	readers.Go(func() {
		for range 200 {
			atLeast := x.Len()
			entries, err := collect(x, 0)
			if err != nil || len(entries) < atLeast || !bytes.Equal(index.Encode(nil, entries, base), encoded(len(entries))) {
				t.Errorf("got %d entries of at least %d, and %v", len(entries), atLeast, err)
			}
		}
	})
	for n := range count {
		if must(t, x.Append(nth(n))); n%7 == 0 {
			must(t, x.Flush())
		}
	}
}

// checkAnyBytes requires that whatever From accepts is what the file holds.
func checkAnyBytes[E index.Entry[E]](t *testing.T, data []byte, offset int64) {
	x, err := index.Open[E](&memoryFile{data: slices.Clone(data)}, int64(len(data)), base)
	if err == nil {
		var entries []E
		if entries, err = collect(x, 0); !bytes.HasPrefix(data, index.Encode(nil, entries, base)) {
			t.Fatalf("%+v is not what the file holds", entries)
		}
		err = errors.Join(err, x.TruncateTo(offset))
	}
	if errors.Is(err, io.EOF) || err != nil && !errors.Is(err, index.ErrCorrupt) {
		t.Fatal(err)
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(encoded(3), int64(base+10))
	f.Add(index.Encode(nil, []index.TimeEntry{{Timestamp: 5, Offset: base}, {Timestamp: 6, Offset: base + 1}}, base), int64(0))
	f.Add(index.Encode(nil, []index.AbortedTxn{{LastOffset: base}, {LastOffset: base + 1}}, base), int64(base+1))
	f.Fuzz(func(t *testing.T, data []byte, offset int64) {
		fuzzing.Bound(t, fuzzing.SmallBytes, data)
		checkAnyBytes[index.OffsetEntry](t, data, offset)
		checkAnyBytes[index.TimeEntry](t, data, offset)
		checkAnyBytes[index.AbortedTxn](t, data, offset)
	})
}
