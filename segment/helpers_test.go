package segment_test

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/internal/volume"
	"github.com/cordwood/cordwood/segment"
)

// The segment under test starts at base. Its batches have two records each and are all of one size.
const (
	base     = 1000
	interval = 400
)

var batchBytes = int64(len(nth(0)))

func offsetOf(n int) int64    { return base + 2*int64(n) }
func timestampOf(n int) int64 { return 5000 + 10*int64(n) }

func build(fields batch.Fields, timestamp int64, valueBytes int) batch.Batch {
	builder := batch.NewBuilder(fields)
	builder.Add(timestamp, nil, []byte("first"))
	builder.Add(timestamp, nil, bytes.Repeat([]byte{'v'}, valueBytes))
	built, err := builder.Build()
	if err != nil {
		panic(err)
	}
	return built
}

func plain(offset, timestamp int64, valueBytes int) batch.Batch {
	fields := batch.Plain()
	fields.BaseOffset, fields.LeaderEpoch = offset, 3
	return build(fields, timestamp, valueBytes)
}

func nth(n int) batch.Batch { return plain(offsetOf(n), timestampOf(n), 100) }

// span returns the bytes of the batches from number first to just before end.
func span(first, end int) (data []byte) {
	for n := first; n < end; n++ {
		data = append(data, nth(n)...)
	}
	return data
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// machine is a simulated disk that holds one segment in its root.
type machine struct {
	t        testing.TB
	disk     *crashfs.FS
	dir      *volume.Dir
	options  segment.Options
	suspects int
}

func newMachine(t testing.TB, seed uint64) *machine {
	m := &machine{t: t}
	m.options = segment.Options{IndexIntervalBytes: interval, OnSuspect: func() { m.suspects++ }}
	m.boot(crashfs.New(seed))
	return m
}

func (m *machine) boot(disk *crashfs.FS) {
	m.disk, m.dir = disk, volume.New("/", volume.Options{FS: disk}).Dir("/")
	m.options.Dir = m.dir
}

func (m *machine) open() *segment.Segment { return segment.Open("/", base, m.options) }

// create returns an active segment with count batches.
func (m *machine) create(count int) *segment.Segment {
	m.t.Helper()
	s, err := segment.Create("/", base, m.options)
	must(m.t, err)
	must(m.t, m.dir.Sync())
	appendSpan(m.t, s, 0, count)
	return s
}

// store leaves a sealed segment of count batches on the disk.
func (m *machine) store(count int) {
	m.t.Helper()
	m.finish(m.create(count))
}

func (m *machine) finish(s *segment.Segment) {
	m.t.Helper()
	must(m.t, s.Seal())
	must(m.t, s.Sync())
	must(m.t, m.dir.Sync())
	s.Close()
}

func path(extension string) string { return "/" + segment.FileName(base, extension) }

func (m *machine) file(extension string) []byte {
	m.t.Helper()
	data, err := vfs.ReadFile(m.disk, path(extension), math.MaxInt32)
	must(m.t, err)
	return data
}

func (m *machine) setFile(extension string, data []byte) {
	m.t.Helper()
	must(m.t, vfs.ReplaceFile(m.disk, path(extension), data))
}

func (m *machine) flip(extension string, position int64, bits byte) {
	m.t.Helper()
	must(m.t, m.disk.Corrupt(path(extension), position, []byte{m.file(extension)[position] ^ bits}))
}

func (m *machine) names() (names []string) {
	entries, err := m.disk.List("/")
	must(m.t, err)
	for _, entry := range entries {
		_, extension, _ := segment.ParseFileName(entry.Name)
		names = append(names, extension)
	}
	return names
}

func (m *machine) forbidChanges() {
	m.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind.Mutates() {
			m.t.Errorf("unexpected %s of %s", op.Kind, op.Path)
		}
		return nil
	})
}

func appendSpan(t testing.TB, s *segment.Segment, first, end int) {
	t.Helper()
	for n := first; n < end; n++ {
		must(t, s.Append(nth(n)))
	}
}

func from(offset int64) segment.Range {
	return segment.Range{From: offset, Until: math.MaxInt64, MaxBytes: math.MaxInt32}
}

func read(t testing.TB, s *segment.Segment, r segment.Range) (data []byte, more bool) {
	t.Helper()
	slice, more, err := s.Read(r)
	must(t, err)
	defer slice.Release()
	data, err = slice.AppendTo(nil)
	must(t, err)
	return data, more
}

// checkSpan requires that the segment is exactly count batches, with indexes that lead to each.
func checkSpan(t testing.TB, s *segment.Segment, count int) {
	t.Helper()
	all := span(0, count)
	for n := range count + 1 {
		if got, _ := read(t, s, from(offsetOf(n)+1)); !bytes.Equal(got, all[int64(n)*batchBytes:]) {
			t.Fatalf("from batch %d of %d: read %d bytes", n, count, len(got))
		}
	}
	info, err := s.Info()
	if err != nil || info.Bytes != int64(len(all)) || info.NextOffset != offsetOf(count) || count > 0 && info.MaxTimestamp != timestampOf(count-1) {
		t.Fatalf("%d batches: got %+v, %v", count, info, err)
	}
}

func verify(s *segment.Segment, count int) error {
	return s.Verify(offsetOf(count), true, func([]byte) error { return nil })
}

// appendAborted adds an aborted transaction of one batch, in the place of batches n and n+1.
func appendAborted(t testing.TB, s *segment.Segment, n int) index.AbortedTxn {
	t.Helper()
	data := build(batch.Fields{BaseOffset: offsetOf(n), ProducerID: 7, Transactional: true}, timestampOf(n), 10)
	marker := batch.NewMarker(7, 0, batch.Marker{}, timestampOf(n))
	marker.SetBaseOffset(offsetOf(n + 1))
	txn, _, _ := findAborts(marker)
	must(t, s.Append(data))
	must(t, s.Append(marker))
	must(t, s.AppendAborted(txn))
	return txn
}

func findAborts(data []byte) (index.AbortedTxn, bool, error) {
	b := batch.Batch(data)
	at := b.BaseOffset()
	return index.AbortedTxn{ProducerID: b.ProducerID(), FirstOffset: at - 2, LastOffset: at, LastStableOffset: at + 1}, b.IsControl(), nil
}

func checkAborted(t testing.TB, s *segment.Segment, offset int64, want ...index.AbortedTxn) {
	t.Helper()
	var got []index.AbortedTxn
	for txn, err := range s.Aborted(offset) {
		must(t, err)
		got = append(got, txn)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("aborted from %d: got %+v, want %+v", offset, got, want)
	}
}
