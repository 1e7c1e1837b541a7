package backup

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/broker"
	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/inspect"
	"github.com/cordwood/cordwood/internal/testkit"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

const patience = time.Minute

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t testing.TB, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want an error with %q", err, words)
	}
}

var eventually = testkit.Eventually

// node is a broker with clients.
type node struct {
	*broker.Broker
	t      testing.TB
	dir    string
	client *kgo.Client
	admin  *kadm.Client
	conn   *client.Conn
	// crashed excuses a stop that fails.
	crashed bool
}

// start takes settings as key=value. fsys may be nil.
func start(t testing.TB, fsys vfs.FS, dir string, settings ...string) *node {
	t.Helper()
	options := broker.Options{DataDir: dir, FS: fsys, Listen: "127.0.0.1:0", Settings: map[string]string{
		"offsets.topic.num.partitions": "2", "transaction.state.log.num.partitions": "2", "log.initial.task.delay.ms": "0",
		"log.cleaner.backoff.ms": "10", "log.retention.check.interval.ms": "10",
	}}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		options.Settings[key] = value
	}
	b, err := broker.Start(context.Background(), options)
	check(t, err)
	n := &node{Broker: b, t: t, dir: dir}
	t.Cleanup(func() {
		if err := b.Close(); !n.crashed {
			check(t, err)
		}
	})
	n.client = n.newClient()
	n.admin = kadm.NewClient(n.client)
	n.conn, err = client.Dial(b.Addr())
	check(t, err)
	t.Cleanup(n.conn.Close)
	return n
}

func (n *node) newClient(extra ...kgo.Opt) *kgo.Client {
	c, err := kgo.NewClient(slices.Concat(extension.ClientOptions(), ClientOptions(), extra, []kgo.Opt{
		kgo.SeedBrokers(n.Addr()), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.DisableClientMetrics(),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MetadataMinAge(10 * time.Millisecond),
	})...)
	check(n.t, err)
	n.t.Cleanup(c.Close)
	return c
}

func (n *node) create(topic string, partitions int32, settings ...string) {
	n.t.Helper()
	values := map[string]string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		values[key] = value
	}
	check(n.t, n.conn.CreateTopic(topic, partitions, values))
}

func (n *node) produce(records ...*kgo.Record) {
	n.t.Helper()
	check(n.t, n.client.ProduceSync(n.t.Context(), records...).FirstErr())
}

// fill writes a batch for each value, of 100 KB, with the key that its number has among keys.
func (n *node) fill(topic string, partition int32, count, keys int) {
	n.t.Helper()
	for i := range count {
		value := fmt.Appendf(nil, "%-100000d", time.Now().UnixNano())
		n.produce(&kgo.Record{Topic: topic, Partition: partition, Key: fmt.Appendf(nil, "key-%d", i%keys), Value: value})
	}
}

func (n *node) commit(topic string, partition int32, offset int64) {
	n.t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, partition, offset, -1)
	check(n.t, n.admin.CommitAllOffsets(n.t.Context(), "readers", offsets))
}

func (n *node) offset(topic string, partition int32, which int64) int64 {
	n.t.Helper()
	offsets, err := n.conn.Offsets(topic, partition+1, which)
	check(n.t, err)
	return offsets[partition]
}

// records describes what a partition holds, a line for each record.
func (n *node) records(topic string, partition int32) (lines []string) {
	n.t.Helper()
	check(n.t, n.conn.ReadAll(topic, partition, n.offset(topic, partition, client.Earliest), func(r *kgo.Record) {
		lines = append(lines, fmt.Sprintf("%d %d %s %08x %v %d", r.Offset, r.Timestamp.UnixMilli(), r.Key, checksum(r.Value), r.Headers, r.ProducerID))
	}))
	return lines
}

// committed returns the values that a read_committed consumer gets. No transaction may be open.
func (n *node) committed(topic string, partition int32) (values []string) {
	n.t.Helper()
	check(n.t, n.conn.ReadCommitted(topic, partition, func(r *kgo.Record) { values = append(values, string(r.Value)) }))
	return values
}

// describe returns all that clients can see of the topics and groups.
func (n *node) describe() (lines []string) {
	n.t.Helper()
	ctx := n.t.Context()
	admin := kadm.NewClient(n.newClient()) // It has nothing cached.
	topics, err := admin.ListTopics(ctx)
	check(n.t, err)
	for _, topic := range topics.Sorted() {
		configs, err := admin.DescribeTopicConfigs(ctx, topic.Topic)
		check(n.t, err)
		for _, setting := range configs[0].Configs {
			lines = append(lines, fmt.Sprint(topic.Topic, topic.ID, setting.Key, "=", setting.MaybeValue()))
		}
		for p := range int32(len(topic.Partitions)) {
			lines = append(lines, fmt.Sprint(topic.Topic, p, n.offset(topic.Topic, p, client.Earliest), n.offset(topic.Topic, p, client.Latest)))
			lines = append(lines, n.records(topic.Topic, p)...)
		}
	}
	groups, err := admin.ListGroups(ctx)
	check(n.t, err)
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		offsets, err := admin.FetchOffsets(ctx, group)
		check(n.t, err)
		for _, o := range offsets.Sorted() {
			lines = append(lines, fmt.Sprint(group, o.Topic, o.Partition, o.At))
		}
	}
	return lines
}

func same(t testing.TB, got, want []string) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("line %d is %q, want %q", i, got[i], want[i])
		}
	}
	if len(got) != len(want) {
		t.Fatalf("got %d lines, want %d: %.500q, want %.500q", len(got), len(want), strings.Join(got, "|"), strings.Join(want, "|"))
	}
}

// notes gathers what a job has to say.
type notes struct {
	mu   sync.Mutex
	text string
}

func (n *notes) reporter() Reporter {
	return Reporter{Progress: func(int64, int64) {}, Note: func(message string) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.text += message + "\n"
	}}
}

func (n *notes) require(t testing.TB, words string) {
	t.Helper()
	if !strings.Contains(n.text, words) {
		t.Fatalf("the notes lack %q: %q", words, n.text)
	}
}

func quiet() Reporter { return new(notes).reporter() }

func (n *node) tryBackUp(options Options) (Result, error) {
	if options.Broker = (Broker{Client: n.client, Timeout: patience}); options.Note == nil {
		options.Reporter = quiet()
	}
	w, err := NewWriter(n.t.Context(), options)
	if err != nil {
		return Result{}, err
	}
	defer func() { _ = w.Close() }() // It fails after a simulated crash.
	return w.Backup(n.t.Context())
}

func (n *node) backUp(store Store) Result {
	n.t.Helper()
	result, err := n.tryBackUp(Options{Store: store})
	check(n.t, err)
	return result
}

func newStore(t testing.TB) Store {
	return NewDirStore(nil, filepath.Join(t.TempDir(), "new", "store"))
}

// restore starts a broker on a new directory in memory, in which "broker verify" must find nothing wrong.
func restore(t testing.TB, options RestoreOptions, settings ...string) *node {
	t.Helper()
	if options.FS, options.Dir = crashfs.New(0), "/new/data"; options.Note == nil {
		options.Reporter = quiet()
	}
	_, err := Restore(t.Context(), options)
	check(t, err)
	_, err = inspect.Verify(t.Context(), options.Dir, inspect.Options{FS: options.FS, Report: func(f inspect.Finding) {
		if f.IsProblem() {
			t.Errorf("in the restored directory: %s", f)
		}
	}})
	check(t, err)
	return start(t, options.FS, options.Dir, append([]string{"log.cleaner.enable=false"}, settings...)...)
}

// watchedStore calls beforePut ahead of each upload.
type watchedStore struct {
	Store
	beforePut func(name string) error
}

func (s watchedStore) put(ctx context.Context, name string, data []byte) error {
	if err := s.beforePut(name); err != nil {
		return err
	}
	return s.Store.put(ctx, name, data)
}
