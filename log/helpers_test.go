package log_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/segment"
)

const (
	testDir = "/data/orders-0"
	// epochMs is the time at which each test begins.
	epochMs = 1 << 40
)

// fixture is a log on a disk that can crash, with a clock of its own.
type fixture struct {
	*log.Log
	t       *testing.T
	disk    *crashfs.FS
	options log.Options
	now     time.Time
	logged  bytes.Buffer
}

func newFixture(t *testing.T, configure func(*log.Config)) *fixture {
	t.Helper()
	return fixtureOn(t, crashfs.New(1), configure)
}

func fixtureOn(t *testing.T, disk *crashfs.FS, configure func(*log.Config)) *fixture {
	t.Helper()
	f := &fixture{t: t, now: time.UnixMilli(epochMs)}
	clock := func() time.Time { return f.now }
	disk.SetClock(clock)
	f.options = log.Options{Config: log.DefaultConfig(), Now: clock, Logger: slog.New(slog.NewTextHandler(&f.logged, nil))}
	if configure != nil {
		configure(&f.options.Config)
	}
	f.open(disk)
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatalf("%v\n%s", err, f.logged.String())
	}
}

func (f *fixture) tryOpen(disk *crashfs.FS) (err error) {
	f.disk, f.options.FS = disk, disk
	f.Log, err = log.Open(testDir, f.options)
	f.options.CleanShutdown, f.options.RecoveryPoint = false, 0
	return err
}

func (f *fixture) open(disk *crashfs.FS) {
	f.t.Helper()
	f.must(f.tryOpen(disk))
}

// stop closes the log, and has the next open told so.
func (f *fixture) stop() {
	f.t.Helper()
	f.must(f.Close())
	f.options.CleanShutdown, f.options.RecoveryPoint = true, f.Offsets().End
}

func (f *fixture) restart() {
	f.t.Helper()
	f.stop()
	f.open(f.disk.PowerCutLosingAll())
}

func (f *fixture) cutPower() {
	f.t.Helper()
	f.open(f.disk.PowerCutLosingAll())
}

// valueAt is the value of the record that fill puts at an offset.
func valueAt(offset int64) []byte { return fmt.Appendf(nil, "%032d", offset) }

// build makes a batch with a record for each timestamp, whose values suit the log's end.
func (f *fixture) build(fields batch.Fields, timestamps ...int64) batch.Batch {
	f.t.Helper()
	builder, first := batch.NewBuilder(fields), max(fields.BaseOffset, f.Offsets().End)
	for i, timestamp := range timestamps {
		builder.Add(timestamp, []byte("key"), valueAt(first+int64(i)))
	}
	b, err := builder.Build()
	f.must(err)
	return b
}

func (f *fixture) commit(b []byte) log.Appended {
	f.t.Helper()
	appended, err := f.Append(b)
	f.must(err)
	f.must(f.Commit(context.Background(), appended.NextOffset))
	return appended
}

// fill commits batches of one record each.
func (f *fixture) fill(count int) {
	f.t.Helper()
	for range count {
		f.commit(f.build(batch.Plain(), f.now.UnixMilli()))
	}
}

// fillSegments makes sealed segments of the given numbers of batches.
func (f *fixture) fillSegments(counts ...int) {
	f.t.Helper()
	for _, count := range counts {
		f.fill(count)
		f.must(f.Roll())
	}
}

// batchBytes is the size of a batch from fill.
const batchBytes = 103

func idempotent(id int64, sequence int32) batch.Fields {
	fields := batch.Plain()
	fields.ProducerID, fields.ProducerEpoch, fields.BaseSequence = id, 0, sequence
	return fields
}

// replicate commits a batch at an offset, as a follower does.
func (f *fixture) replicate(offset int64, b batch.Batch) {
	f.t.Helper()
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(max(b.LeaderEpoch(), f.LatestEpoch()))
	f.must(f.AppendReplicated(b))
	f.must(f.Commit(context.Background(), b.LastOffset()+1))
}

func (f *fixture) beginTransaction(id int64) {
	f.t.Helper()
	fields := idempotent(id, 0)
	fields.Transactional = true
	f.replicate(f.Offsets().End, f.build(fields, f.now.UnixMilli()))
}

func (f *fixture) endTransaction(id int64, commit bool) {
	f.t.Helper()
	f.replicate(f.Offsets().End, batch.NewMarker(id, 0, batch.Marker{Commit: commit}, f.now.UnixMilli()))
}

// offsets returns those of the readable records, having checked their values.
func (f *fixture) offsets() []int64 {
	f.t.Helper()
	var offsets []int64
	for r, err := range f.Records(f.Offsets().Start) {
		f.must(err)
		if !bytes.Equal(r.Value, valueAt(r.Offset)) {
			f.t.Fatalf("offset %d holds %q", r.Offset, r.Value)
		}
		offsets = append(offsets, r.Offset)
	}
	return offsets
}

// span returns the offsets from one until another, for each pair of bounds.
func span(bounds ...int64) (offsets []int64) {
	for pair := range slices.Chunk(bounds, 2) {
		for offset := pair[0]; offset < pair[1]; offset++ {
			offsets = append(offsets, offset)
		}
	}
	return offsets
}

func (f *fixture) wantOffsets(want []int64) {
	f.t.Helper()
	if got := f.offsets(); !slices.Equal(got, want) {
		f.t.Fatalf("the log holds %v, want %v\n%s", got, want, f.logged.String())
	}
}

func (f *fixture) wantBases(want ...int64) {
	f.t.Helper()
	var got []int64
	for _, s := range f.Segments() {
		got = append(got, s.BaseOffset())
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("the segments begin at %v, want %v", got, want)
	}
}

func (f *fixture) verify() error {
	var errs []error
	for offset := int64(0); offset >= 0; {
		var err error
		offset, err = f.Verify(offset, func(int64) error { return nil })
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func path(offset int64, extension string) string {
	return testDir + "/" + segment.FileName(offset, extension)
}

// files returns the names in the log's directory that contain a text, with their leading zeros dropped.
func (f *fixture) files(text string) (names []string) {
	f.t.Helper()
	entries, err := f.disk.List(testDir)
	f.must(err)
	for _, entry := range entries {
		if offset, extension, ok := segment.ParseFileName(entry.Name); ok {
			entry.Name = fmt.Sprint(offset, extension)
		}
		if strings.Contains(entry.Name, text) {
			names = append(names, entry.Name)
		}
	}
	return names
}

func (f *fixture) wantFiles(text string, want ...string) {
	f.t.Helper()
	if got := f.files(text); !slices.Equal(got, want) {
		f.t.Fatalf("the files with %q in their names are %v, want %v", text, got, want)
	}
}

func (f *fixture) readFile(path string) []byte {
	f.t.Helper()
	data, err := vfs.ReadFile(f.disk, path, 1<<24)
	f.must(err)
	return data
}

func (f *fixture) writeFile(path string, data []byte) {
	f.t.Helper()
	f.must(vfs.ReplaceFile(f.disk, path, data))
}

func (f *fixture) removeFiles(paths ...string) {
	f.t.Helper()
	for _, path := range paths {
		f.must(f.disk.Remove(path))
	}
	f.must(f.disk.SyncDir(testDir))
}

// failOnce fails the next operation of a kind on a path that has the given end.
func (f *fixture) failOnce(kind crashfs.Kind, suffix string, err error) {
	f.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind != kind || !strings.HasSuffix(op.Path, suffix) {
			return nil
		}
		f.disk.SetHook(nil)
		return err
	})
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("the error is %v, want %v", got, want)
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %+v, want %+v", what, got, want)
	}
}

// seeds returns how many seeded power cuts to try at each step of an action.
func seeds(count uint64) uint64 {
	if testing.Short() {
		return 0
	}
	return count
}
