package logmanager_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/task"
	"github.com/cordwood/cordwood/internal/testkit"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	p0 = logmanager.Partition{Topic: "orders", Index: 0}
	p1 = logmanager.Partition{Topic: "orders", Index: 1}

	ordersID = [16]byte{1}
)

const (
	firstLog = "/a/orders-0/00000000000000000000.log"
	journal0 = "/a/cordwood-journal-0"
	// batchBytes is the size of a batch from add.
	batchBytes = 674
)

// fixture is a manager on a disk that can crash. Its jobs run only when stepped, unless concurrent is set.
type fixture struct {
	*logmanager.Manager
	t          *testing.T
	disk       *crashfs.FS
	options    logmanager.Options
	config     log.Config
	concurrent bool
	// fates overrides Keep, by topic id.
	fates map[[16]byte]logmanager.Fate
	// deleted is a partition to discard, whatever its topic id.
	deleted logmanager.Partition
	now     time.Time
	logged  testkit.Transcript
	metrics *prometheus.Registry
}

func prepare(t *testing.T, disk *crashfs.FS, dirs ...string) *fixture {
	f := &fixture{t: t, disk: disk, config: log.DefaultConfig(), fates: map[[16]byte]logmanager.Fate{}, now: time.UnixMilli(1 << 40)}
	f.options = logmanager.Options{
		Dirs: dirs, NodeID: -1, JournalBytes: 256 << 10, DisableCleaner: true, ScrubBytesPerSecond: 1 << 40,
		Logger: slog.New(slog.NewTextHandler(&f.logged, nil)), Now: func() time.Time { return f.now },
	}
	disk.SetCapacity(64 << 20)
	return f
}

// newFixture has two partitions in /a.
func newFixture(t *testing.T) *fixture { return fixtureOn(t, crashfs.New(1), "/a") }

func fixtureOn(t *testing.T, disk *crashfs.FS, dirs ...string) *fixture {
	t.Helper()
	return prepare(t, disk, dirs...).begin()
}

func (f *fixture) begin() *fixture {
	f.t.Helper()
	f.start(f.disk)
	f.must(f.Create(f.spec(p0, ordersID), f.spec(p1, ordersID)))
	return f
}

func (f *fixture) spec(p logmanager.Partition, id [16]byte) logmanager.Spec {
	return logmanager.Spec{Partition: p, TopicID: id, Config: f.config}
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatalf("%v\n%s", err, f.logged.String())
	}
}

func (f *fixture) catalog(p logmanager.Partition, id [16]byte) (logmanager.Fate, log.Config, error) {
	if p == f.deleted && p.Topic != "" {
		return logmanager.Discard, log.Config{}, nil
	}
	return f.fates[id], f.config, nil
}

func (f *fixture) open(disk *crashfs.FS) error {
	f.disk, f.metrics = disk, prometheus.NewRegistry()
	f.options.FS, f.options.Metrics, f.options.Tasks = disk, f.metrics, task.NewStepped()
	if f.concurrent {
		f.options.Tasks = nil
	}
	m, err := logmanager.Open(f.options)
	if f.Manager = m; err == nil && f.concurrent {
		f.t.Cleanup(func() { _ = m.Close() })
	}
	return err
}

func (f *fixture) tryStart(disk *crashfs.FS) error {
	if err := f.open(disk); err != nil {
		return err
	}
	if err := f.Load(context.Background(), f.catalog); err != nil {
		return errors.Join(err, f.Close())
	}
	return nil
}

func (f *fixture) start(disk *crashfs.FS) {
	f.t.Helper()
	f.must(f.tryStart(disk))
}

func (f *fixture) cutPower() {
	f.t.Helper()
	f.start(f.disk.PowerCutLosingAll())
}

func (f *fixture) step(jobs ...string) {
	for _, job := range jobs {
		f.options.Tasks.Step(job)
	}
}

func (f *fixture) log(p logmanager.Partition) *log.Log {
	f.t.Helper()
	l, err := f.Log(p)
	f.must(err)
	return l
}

func valueAt(offset int64) []byte { return fmt.Appendf(nil, "%0601d", offset) }

// tryAdd appends a record whose value follows from its offset. It is for one producer at a time.
func (f *fixture) tryAdd(l *log.Log) (log.Appended, error) {
	builder := batch.NewBuilder(batch.Plain())
	builder.Add(f.now.UnixMilli(), []byte("key"), valueAt(l.Offsets().End))
	b, err := builder.Build()
	if err != nil {
		return log.Appended{}, err
	}
	return l.Append(b)
}

// add appends batches and returns the offset after them.
func (f *fixture) add(p logmanager.Partition, count int) (nextOffset int64) {
	f.t.Helper()
	for range count {
		appended, err := f.tryAdd(f.log(p))
		f.must(err)
		nextOffset = appended.NextOffset
	}
	return nextOffset
}

// produce appends batches and commits each on its own.
func (f *fixture) produce(p logmanager.Partition, count int) {
	f.t.Helper()
	for range count {
		f.must(f.log(p).Commit(context.Background(), f.add(p, 1)))
	}
}

// warmUp has the journal get its first file, at the cost of a record in p1.
func (f *fixture) warmUp() *fixture {
	f.t.Helper()
	f.produce(p1, 1)
	f.step("checkpoint")
	return f
}

func (f *fixture) offsets(p logmanager.Partition) (offsets []int64) {
	f.t.Helper()
	l := f.log(p)
	for r, err := range l.Records(l.Offsets().Start) {
		if f.must(err); !bytes.Equal(r.Value, valueAt(r.Offset)) {
			f.t.Fatalf("offset %d of %s holds %q", r.Offset, p, r.Value)
		}
		offsets = append(offsets, r.Offset)
	}
	return offsets
}

// want requires the offsets from one until another, for each pair of bounds.
func (f *fixture) want(p logmanager.Partition, bounds ...int64) {
	f.t.Helper()
	var want []int64
	for pair := range slices.Chunk(bounds, 2) {
		for offset := pair[0]; offset < pair[1]; offset++ {
			want = append(want, offset)
		}
	}
	if got := f.offsets(p); !slices.Equal(got, want) {
		f.t.Fatalf("%s holds %v, want %v\n%s", p, got, want, f.logged.String())
	}
}

// names returns the entries of a directory that contain a text.
func (f *fixture) names(dir, text string) (names []string) {
	f.t.Helper()
	entries, err := f.disk.List(dir)
	f.must(err)
	for _, entry := range entries {
		if strings.Contains(entry.Name, text) {
			names = append(names, entry.Name)
		}
	}
	return names
}

func (f *fixture) wantNames(dir, text string, count int) {
	f.t.Helper()
	if names := f.names(dir, text); len(names) != count {
		f.t.Fatalf("%s has %v, want %d names with %q", dir, names, count, text)
	}
}

func (f *fixture) read(path string) string {
	f.t.Helper()
	data, err := vfs.ReadFile(f.disk, path, 1<<24)
	f.must(err)
	return string(data)
}

func (f *fixture) write(path, contents string) {
	f.t.Helper()
	f.must(vfs.ReplaceFile(f.disk, path, []byte(contents)))
}

func (f *fixture) copyDir(from, to string) {
	f.t.Helper()
	f.must(vfs.MkdirAll(f.disk, to))
	for _, name := range f.names(from, "") {
		f.write(to+"/"+name, f.read(from+"/"+name))
	}
}

// metric returns the sum of the series of a counter or gauge whose labels contain the given text.
func (f *fixture) metric(name, labels string) (sum float64) {
	f.t.Helper()
	families, err := f.metrics.Gather()
	f.must(err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			var text []string
			for _, pair := range m.GetLabel() {
				text = append(text, pair.GetName()+"="+pair.GetValue())
			}
			if family.GetName() == name && strings.Contains(strings.Join(text, ","), labels) {
				sum += m.GetCounter().GetValue() + m.GetGauge().GetValue()
			}
		}
	}
	return sum
}

// on calls do before the next operation of a kind on a path that contains a text, which then fails with its result.
func (f *fixture) on(kind crashfs.Kind, text string, do func() error) {
	var once sync.Mutex
	f.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind != kind || !strings.Contains(op.Path, text) || !once.TryLock() {
			return nil
		}
		return do()
	})
}

func (f *fixture) failOnce(kind crashfs.Kind, text string, err error) {
	f.on(kind, text, func() error { return err })
}

func (f *fixture) wantLogged(text string) {
	f.t.Helper()
	if !strings.Contains(f.logged.String(), text) {
		f.t.Fatalf("the log lacks %q:\n%s", text, f.logged.String())
	}
}

func wantError(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Fatalf("the error is %v, want one with %q", err, text)
		}
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %+v, want %+v", what, got, want)
	}
}

var eventually = testkit.Eventually

// seeds returns how many seeded power cuts to try at each step of an action.
func seeds(count uint64) uint64 {
	if testing.Short() {
		return 0
	}
	return count
}
