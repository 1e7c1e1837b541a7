package inspect

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/task"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
	"github.com/cordwood/cordwood/segment"
)

// The test data has batches of one size with two records each, ten batches to a segment.
const (
	root       = "/data"
	batchBytes = 103
	timestamp  = 1_700_000_000_000
)

var (
	orders = checkpoint.Partition{Topic: "orders"}
	prices = checkpoint.Partition{Topic: "prices"} // Compacted.

	topicIDs = map[checkpoint.Partition][16]byte{orders: [16]byte([]byte("id of the orders")), prices: [16]byte([]byte("ID-OF-THE-PRICES"))}
)

// node is the storage of a broker, on a disk that can be damaged and crashed.
type node struct {
	t     *testing.T
	disk  *crashfs.FS
	tasks *task.Runner
	logs  *logmanager.Manager
	// acknowledged is the offset after the last committed record of orders.
	acknowledged int64
}

func (n *node) check(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func configOf(id checkpoint.Partition) log.Config {
	config := log.DefaultConfig()
	config.SegmentBytes, config.IndexIntervalBytes, config.RetentionAge = 10*batchBytes, 2*batchBytes, log.Forever
	config.Compact, config.Delete = id == prices, id != prices
	return config
}

// newNode starts a node with two empty topics, whose metadata has two generations of snapshots.
func newNode(t *testing.T, seed uint64) *node {
	n := &node{t: t, disk: crashfs.New(seed)}
	n.start()
	store, err := metadata.Open(metadata.Options{Dirs: []string{root}, FS: n.disk, SnapshotAfterBytes: 1})
	n.check(err)
	for _, id := range []checkpoint.Partition{orders, prices} {
		_, err := store.Commit(metadata.CreateTopic{
			Name: id.Topic, ID: topicIDs[id], Settings: map[string]string{"cleanup.policy": map[bool]string{true: "compact", false: "delete"}[id == prices]},
			Partitions: []metadata.Partition{{Replicas: []int32{0}, ISR: []int32{0}}},
		})
		n.check(err)
		n.check(n.logs.Create(logmanager.Spec{Partition: id, TopicID: topicIDs[id], Config: configOf(id)}))
		n.check(n.log(id).BeginEpoch(3))
	}
	n.check(store.Close())
	store, err = metadata.Open(metadata.Options{Dirs: []string{root}, FS: n.disk})
	n.check(err)
	_, err = store.Commit(metadata.AllocateProducerIDs{Count: 1000})
	n.check(errors.Join(err, store.Close()))
	return n
}

func (n *node) start() {
	n.t.Helper()
	n.startWith(task.NewStepped())
}

func (n *node) startWith(tasks *task.Runner) {
	n.t.Helper()
	logs, err := logmanager.Open(logmanager.Options{
		Dirs: []string{root}, FS: n.disk, Tasks: tasks, JournalBytes: 512 << 10, CheckpointBytes: 8 << 10, DisableCleaner: true, DisableScrub: true,
	})
	n.check(err)
	n.t.Cleanup(func() { _ = logs.Close() }) // It fails if the disk has crashed.
	n.logs, n.tasks = logs, tasks
	n.check(logs.Load(n.t.Context(), func(id logmanager.Partition, _ [16]byte) (logmanager.Fate, log.Config, error) {
		return logmanager.Keep, configOf(id), nil
	}))
}

func (n *node) log(id checkpoint.Partition) *log.Log {
	n.t.Helper()
	l, err := n.logs.Log(id)
	n.check(err)
	return l
}

func valueAt(offset int64) []byte { return fmt.Appendf(nil, "value-%06d", offset) }

func (n *node) tryWrite(id checkpoint.Partition) error {
	l, err := n.logs.Log(id)
	if err != nil {
		return err
	}
	var records []log.Record
	for offset := l.Offsets().End; len(records) < 2; offset++ {
		records = append(records, log.Record{Key: fmt.Appendf(nil, "k%d", offset%7), Value: valueAt(offset), Timestamp: time.UnixMilli(timestamp + offset)})
	}
	appended, err := l.AppendRecords(n.t.Context(), records...)
	if err == nil && id == orders {
		n.acknowledged = appended.NextOffset
	}
	return err
}

func (n *node) write(id checkpoint.Partition, batches int) {
	for range batches {
		n.check(n.tryWrite(id))
	}
}

// abort writes an aborted transaction to prices, which gives its segment a transaction index.
func (n *node) abort() {
	l := n.log(prices)
	builder := batch.NewBuilder(batch.Fields{ProducerID: 7, Transactional: true})
	builder.Add(timestamp, []byte("k0"), []byte("aborted"))
	data, err := builder.Build()
	n.check(err)
	appended, err := l.Append(data)
	n.check(err)
	marker := batch.NewMarker(7, 0, batch.Marker{}, timestamp)
	marker.SetBaseOffset(appended.NextOffset)
	marker.SetLeaderEpoch(l.LatestEpoch())
	n.check(l.AppendReplicated(marker))
	n.check(l.Commit(n.t.Context(), appended.NextOffset+1))
}

// filled returns a running node whose orders has the segments 0, 20, 40 and 60, and ends at 76. The last
// checkpoint was at offset 68, and only the journal has the offsets from there on.
func filled(t *testing.T) *node {
	n := newNode(t, 1)
	n.abort()
	n.write(prices, 15)
	n.write(orders, 34)
	n.tasks.Step("checkpoint")
	n.write(orders, 4)
	return n
}

func stopped(t *testing.T) *node {
	n := filled(t)
	n.check(n.logs.Close())
	n.disk = n.disk.PowerCutLosingAll()
	return n
}

func crashed(t *testing.T) *node {
	n := filled(t)
	n.disk = n.disk.PowerCutLosingAll()
	return n
}

// path gives the path of a name in the log directory.
func path(name string) string { return filepath.Join(root, name) }

// ordersFile names a file of one of the segments of orders.
func ordersFile(base int64, extension string) string {
	return "orders-0/" + segment.FileName(base, extension)
}

func (n *node) read(name string) []byte {
	n.t.Helper()
	data, err := vfs.ReadFile(n.disk, path(name), maxSmallFileBytes)
	n.check(err)
	return data
}

func (n *node) replace(name string, data []byte) { n.check(vfs.ReplaceFile(n.disk, path(name), data)) }

func (n *node) overwrite(name string, position int64, data ...byte) {
	n.t.Helper()
	n.check(n.disk.Corrupt(path(name), position, data))
}

func (n *node) flip(name string, position int64) {
	n.t.Helper()
	n.overwrite(name, position, n.read(name)[position]^0x10)
}

func (n *node) truncate(name string, size int64) { n.replace(name, n.read(name)[:size]) }

func (n *node) remove(names ...string) {
	for _, name := range names {
		n.check(n.disk.Remove(path(name)))
		n.check(n.disk.SyncDir(filepath.Dir(path(name))))
	}
}

// files returns the contents of every file, by its name in the log directory.
func (n *node) files() map[string][]byte {
	files := map[string][]byte{}
	var walk func(dir string)
	walk = func(dir string) {
		entries, err := n.disk.List(path(dir))
		n.check(err)
		for _, entry := range entries {
			if name := filepath.Join(dir, entry.Name); entry.IsDir {
				walk(name)
			} else if entry.Name != "cordwood-reserve" {
				files[name] = n.read(name)
			}
		}
	}
	walk("")
	return files
}

// named returns the names of the files that match a pattern, in order.
func (n *node) named(pattern string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(n.files())), func(name string) bool {
		matches, _ := filepath.Match(pattern, name)
		return !matches
	})
}

// withoutWrites fails the test if work so much as tries to change the disk.
func (n *node) withoutWrites(work func()) {
	n.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind.Mutates() {
			n.t.Errorf("%s of %s", op.Kind, op.Path)
		}
		return nil
	})
	open := n.disk.OpenFiles()
	work()
	if n.disk.SetHook(nil); n.disk.OpenFiles() != open {
		n.t.Errorf("%d files were left open", n.disk.OpenFiles()-open)
	}
}

// verify returns the problems with a name in the log directory, a line each.
func (n *node) verify(name string) (problems string) {
	n.t.Helper()
	n.withoutWrites(func() {
		summary, err := Verify(n.t.Context(), path(name), Options{FS: n.disk, Report: func(f Finding) {
			if f.IsProblem() {
				problems += f.String() + "\n"
			}
		}})
		if n.check(err); summary.Problems != strings.Count(problems, "\n") {
			n.t.Errorf("the summary counts %d problems in\n%s", summary.Problems, problems)
		}
	})
	return problems
}

func (n *node) expectHealthy() {
	n.t.Helper()
	if problems := n.verify(""); problems != "" {
		n.t.Fatalf("verify finds\n%s", problems)
	}
}

// repair must succeed, and durably so.
func (n *node) repair(name string) (changes string) {
	n.t.Helper()
	repaired, err := Repair(n.t.Context(), path(name), Options{FS: n.disk, Changed: func(line string) { changes += line + "\n" }})
	if err != nil || len(repaired.Remaining) > 0 {
		n.t.Fatalf("repair gives %v and leaves %v, after\n%s", err, repaired.Remaining, changes)
	}
	n.disk = n.disk.PowerCutLosingAll()
	return changes
}

// expectKept checks that files which had the given contents still have them, or have been kept.
func (n *node) expectKept(before map[string][]byte) {
	n.t.Helper()
	after := n.files()
	for name, contents := range before {
		kept := len(contents) == 0 || isLitter(name)
		for other := range after {
			isCopy := filepath.Join(filepath.Dir(other), originalName(filepath.Base(other))) == name
			kept = kept || isCopy && bytes.Equal(after[other], contents)
		}
		if !kept {
			n.t.Errorf("the original of %s is gone", name)
		}
	}
}

// lostOffsets starts the node and returns the acknowledged offsets that a consumer of orders does not get.
// Each must be on record as a loss, and the next record must not take an offset that was used.
func (n *node) lostOffsets() string {
	n.t.Helper()
	n.start()
	l := n.log(orders)
	if end := l.Offsets().End; end < n.acknowledged {
		n.t.Fatalf("the log goes on at offset %d, but %d were acknowledged", end, n.acknowledged)
	}
	var ranges []string
	next := int64(0)
	lose := func(until int64) {
		for offset := next; offset < until; offset++ {
			if !slices.ContainsFunc(l.Losses(), func(loss log.Loss) bool { return loss.FirstOffset <= offset && offset < loss.NextOffset }) {
				n.t.Fatalf("offset %d is lost, and not among %v", offset, l.Losses())
			}
		}
		if next < until {
			ranges = append(ranges, fmt.Sprintf("%d-%d", next, until-1))
		}
	}
	for r, err := range l.Records(l.Offsets().Start) {
		if n.check(err); !bytes.Equal(r.Value, valueAt(r.Offset)) {
			n.t.Fatalf("offset %d holds %s", r.Offset, r.Value)
		}
		lose(r.Offset)
		next = r.Offset + 1
	}
	lose(n.acknowledged)
	return strings.Join(ranges, " ")
}
