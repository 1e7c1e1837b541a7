package scan_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/fuzzing"
	"github.com/cordwood/cordwood/internal/scan"
)

// damage stands in a list of base offsets for a stretch that the scanner skipped.
const damage = -1

// build returns a batch of two records.
func build(baseOffset int64, value []byte) []byte {
	fields := batch.Plain()
	fields.BaseOffset = baseOffset
	builder := batch.NewBuilder(fields)
	builder.Add(1, nil, []byte("first"))
	builder.Add(2, nil, value)
	built, err := builder.Build()
	if err != nil {
		panic(err)
	}
	return built
}

func small(baseOffset int64) []byte { return build(baseOffset, []byte("value")) }

func magic1(offset int64) []byte {
	body := append([]byte{1, 0, 0, 0, 0, 0, 0, 0, 0, 9, 0xff, 0xff, 0xff, 0xff, 0, 0, 0, 5}, "value"...)
	entry := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, uint64(offset)), uint32(4+len(body)))
	return append(binary.BigEndian.AppendUint32(entry, crc32.ChecksumIEEE(body)), body...)
}

func flipped(data []byte, at int, bits byte) []byte {
	data = slices.Clone(data)
	data[at] ^= bits
	return data
}

func walk(t *testing.T, file []byte, limitOffset int64) (found []int64) {
	t.Helper()
	scanner := scan.New(bytes.NewReader(file), 0, int64(len(file)), 0)
	defer scanner.Close()
	scanner.LimitOffset = limitOffset
	for {
		position, nextOffset := scanner.Position, scanner.NextOffset
		b, err := scanner.Next()
		if errors.Is(err, io.EOF) {
			return found
		}
		if damaged, ok := errors.AsType[*scan.DamageError](err); ok && damaged.Position == position && scanner.Position == position {
			found, err = append(found, damage), scanner.Skip()
		} else if err == nil {
			if !b.ChecksumOK() || b.BaseOffset() < nextOffset || !bytes.Equal(b, file[position:scanner.Position]) {
				t.Fatalf("the batch at position %d should not have passed", position)
			}
			found = append(found, b.BaseOffset())
		}
		if err != nil || scanner.Position <= position || scanner.Position > int64(len(file)) {
			t.Fatalf("from position %d: got to %d with %v", position, scanner.Position, err)
		}
	}
}

func TestScannerFindsEveryGoodBatch(t *testing.T) {
	large := build(2, bytes.Repeat([]byte{2}, 600<<10))
	nested := build(2, append(small(3), "and more"...))
	for name, c := range map[string]struct {
		file [][]byte
		want []int64
	}{
		"empty":                       {nil, nil},
		"gaps left by compaction":     {[][]byte{small(4), small(10), small(20)}, []int64{4, 10, 20}},
		"larger than the window":      {[][]byte{small(0), large, small(4)}, []int64{0, 2, 4}},
		"old format, then new":        {[][]byte{magic1(0), magic1(1), small(2)}, []int64{0, 1, 2}},
		"damage in the old format":    {[][]byte{magic1(0), flipped(magic1(1), 10, 1), magic1(2)}, []int64{0, damage, 2}},
		"torn header":                 {[][]byte{small(0), small(2)[:30]}, []int64{0, damage}},
		"torn records":                {[][]byte{small(0), small(2)[:70]}, []int64{0, damage}},
		"padding":                     {[][]byte{small(0), make([]byte, 300<<10)}, []int64{0, damage}},
		"hole":                        {[][]byte{small(0), make([]byte, 300<<10), small(8)}, []int64{0, damage, 8}},
		"hole, batch, padding":        {[][]byte{make([]byte, 99), small(8), make([]byte, 99)}, []int64{damage, 8, damage}},
		"two damaged in a row":        {[][]byte{flipped(small(0), 70, 1), flipped(small(2), 70, 1), small(4)}, []int64{damage, 4}},
		"damage in a large batch":     {[][]byte{small(0), flipped(large, 500<<10, 1), small(4)}, []int64{0, damage, 4}},
		"repeated batch":              {[][]byte{small(0), small(2), small(2), small(4)}, []int64{0, 2, damage, 4}},
		"last batch beyond the limit": {[][]byte{small(0), small(99)}, []int64{0, damage}},
		"batch inside a damaged one":  {[][]byte{small(0), flipped(nested, 20, 1), small(4)}, []int64{0, damage, 4}},
		"the same, with a bad length": {[][]byte{small(0), flipped(nested, 9, 1), small(4)}, []int64{0, damage, 4}},
	} {
		t.Run(name, func(t *testing.T) {
			if got := walk(t, slices.Concat(c.file...), 100); !slices.Equal(got, c.want) {
				t.Errorf("got %v, want %v", got, c.want)
			}
		})
	}
}

func TestOneFlippedBitCostsOneBatch(t *testing.T) {
	const leaderEpochAt = 12 // Nothing in a file vouches for it.
	batches := [][]byte{small(0), small(2), small(4), small(6)}
	for victim, data := range batches {
		want := []int64{0, 2, 4, 6}
		want[victim] = damage
		for bit := range 8 * len(data) {
			if at := bit / 8; at >= leaderEpochAt && at < leaderEpochAt+4 {
				continue
			}
			file := flipped(slices.Concat(batches...), victim*len(data)+bit/8, 1<<(bit%8))
			if got := walk(t, file, 8); !slices.Equal(got, want) {
				t.Fatalf("bit %d of byte %d in batch %d: got %v, want %v", bit%8, bit/8, victim, got, want)
			}
		}
	}
}

func TestFalseLengthAllocatesNothing(t *testing.T) {
	const fileBytes = 64 << 20
	start := small(0)
	binary.BigEndian.PutUint32(start[8:], fileBytes-100)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	scanner := scan.New(bytes.NewReader(start), 0, fileBytes, 0)
	defer scanner.Close()
	_, err := scanner.Next()
	runtime.ReadMemStats(&after)
	if _, damaged := errors.AsType[*scan.DamageError](err); !damaged || after.TotalAlloc-before.TotalAlloc > 1<<20 {
		t.Fatalf("got %v after allocating %d bytes", err, after.TotalAlloc-before.TotalAlloc)
	}
}

type failingFile struct{}

func (failingFile) ReadAt([]byte, int64) (int, error) { return 0, syscall.EIO }

func TestReadErrorIsNotTakenForDamage(t *testing.T) {
	scanner := scan.New(failingFile{}, 0, 1000, 0)
	defer scanner.Close()
	if _, err := scanner.Next(); !errors.Is(err, syscall.EIO) {
		t.Errorf("Next: got %v", err)
	}
	if err := scanner.Skip(); !errors.Is(err, syscall.EIO) || scanner.Position != 0 {
		t.Errorf("Skip: got %v at position %d", err, scanner.Position)
	}
}

func FuzzScanner(f *testing.F) {
	f.Add(slices.Concat(small(0), small(2)[:40], small(4)))
	f.Add(slices.Concat(magic1(0), flipped(magic1(1), 20, 1), small(2)))
	f.Fuzz(func(t *testing.T, file []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, file)
		walk(t, file, math.MaxInt64)
	})
}
