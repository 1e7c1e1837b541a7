package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/internal/extension"
)

// relayPatience bounds every wait in the tests of replay and mirror.
const relayPatience = time.Minute

// site is a running broker with an admin client.
type site struct {
	*server.Server
	t     *testing.T
	admin *kadm.Client
}

func newSite(t *testing.T, settings ...string) site {
	t.Helper()
	settings = append(settings, "offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1", "group.initial.rebalance.delay.ms=0")
	s := site{Server: newBroker(t, filepath.Join(t.TempDir(), "data"), settings...), t: t}
	check(t, s.Start())
	s.admin = kadm.NewClient(s.client())
	return s
}

// client writes each record to the partition that it names.
func (s site) client(options ...kgo.Opt) *kgo.Client {
	s.t.Helper()
	c, err := kgo.NewClient(slices.Concat(extension.ClientOptions(), []kgo.Opt{
		kgo.SeedBrokers(s.Addr), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.MetadataMinAge(10 * time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }),
	}, options)...)
	check(s.t, err)
	s.t.Cleanup(c.Close)
	return c
}

// put writes a batch for each value to partition 0.
func (s site) put(topic string, values ...string) {
	s.t.Helper()
	producer := s.client()
	for _, value := range values {
		check(s.t, producer.ProduceSync(s.t.Context(), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
	}
}

// begin leaves a transaction open, with one record in partition 0.
func (s site) begin(topic, value string) *kgo.Client {
	s.t.Helper()
	producer := s.client(kgo.TransactionalID(value), kgo.TransactionTimeout(5*time.Minute))
	check(s.t, producer.BeginTransaction())
	check(s.t, producer.ProduceSync(s.t.Context(), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
	return producer
}

func (s site) exchange(talk func(*client.Conn) error) {
	s.t.Helper()
	check(s.t, s.Await(talk))
}

// records returns all that a partition holds, committed or not.
func (s site) records(topic string, partition int32) (all []*kgo.Record) {
	s.t.Helper()
	s.exchange(func(conn *client.Conn) error {
		starts, err := conn.Offsets(topic, partition+1, client.Earliest)
		if all = nil; err != nil {
			return err
		}
		return conn.ReadAll(topic, partition, starts[partition], func(record *kgo.Record) { all = append(all, record) })
	})
	return slices.DeleteFunc(all, func(record *kgo.Record) bool { return record.Attrs.IsControl() })
}

func (s site) committed(topic string, partition int32) (all []*kgo.Record) {
	s.t.Helper()
	conn := dial(s.t, s.Server)
	check(s.t, conn.ReadCommitted(topic, partition, func(record *kgo.Record) { all = append(all, record) }))
	return all
}

// length is the sum of a topic's ends, or 0 if it does not exist yet.
func (s site) length(topic string) (sum int64) {
	ends, _ := s.admin.ListEndOffsets(s.t.Context(), topic)
	ends.Each(func(end kadm.ListedOffset) { sum += max(end.Offset, 0) })
	return sum
}

// position is a group's in partition 0, or -1.
func (s site) position(group, topic string) int64 {
	positions, _ := s.admin.FetchOffsets(s.t.Context(), group)
	if position, found := positions.Lookup(topic, 0); found {
		return position.At
	}
	return -1
}

func (s site) commit(group, topic string, offset int64) {
	s.t.Helper()
	offsets := kadm.Offsets{}
	offsets.Add(kadm.Offset{Topic: topic, At: offset, LeaderEpoch: 0, Metadata: "note"})
	check(s.t, s.admin.CommitAllOffsets(s.t.Context(), group, offsets))
}

// job is a command that runs against a site.
type job struct {
	t       *testing.T
	process *exec.Cmd
	logPath string
}

func (s site) launch(arguments ...string) job {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), relayPatience)
	j := job{s.t, exec.CommandContext(ctx, *binary, append(arguments, "-b", s.Addr)...), filepath.Join(s.t.TempDir(), "output")}
	output, err := os.Create(j.logPath)
	check(s.t, err)
	j.process.Stdout, j.process.Stderr = output, output
	check(s.t, j.process.Start())
	check(s.t, output.Close())
	s.t.Cleanup(func() {
		cancel()
		_ = j.process.Wait() // Most have been waited for.
		if s.t.Failed() {
			s.t.Logf("the output of %s:\n%s", arguments, j.output())
		}
	})
	return j
}

func (j job) output() string {
	text, err := os.ReadFile(j.logPath)
	check(j.t, err)
	return string(text)
}

// expect waits for the command to end with a status, having printed each text.
func (j job) expect(status int, texts ...string) {
	j.t.Helper()
	_ = j.process.Wait() // The status tells.
	if got := j.process.ProcessState.ExitCode(); got != status {
		j.t.Fatalf("the exit status is %d, not %d", got, status)
	}
	for _, text := range texts {
		if !strings.Contains(j.output(), text) {
			j.t.Fatalf("the output lacks %q", text)
		}
	}
}

func (j job) signal(signal os.Signal) job {
	j.t.Helper()
	check(j.t, j.process.Process.Signal(signal))
	return j
}

// kill fails the test if the command had ended by itself.
func (j job) kill() {
	j.t.Helper()
	j.signal(os.Kill).expect(-1)
}

func (j job) awaitOutput(text string) {
	j.t.Helper()
	awaitRelay(j.t, text, func() bool { return strings.Contains(j.output(), text) })
}

func awaitRelay(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(relayPatience / 2); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for: %s", what)
		}
	}
}

// awaitGrowth waits until a topic is longer than it is now.
func (s site) awaitGrowth(topic string) {
	s.t.Helper()
	before := s.length(topic)
	awaitRelay(s.t, "more records in "+topic, func() bool { return s.length(topic) > before })
}

// contents spells all that a replay must keep of each record.
func contents(records []*kgo.Record) (lines []string) {
	for _, r := range records {
		lines = append(lines, fmt.Sprintf("%d %#v %#v %#v", r.Timestamp.UnixMilli(), r.Key, r.Value, r.Headers))
	}
	return lines
}

// placed spells each record as offset=value.
func placed(records []*kgo.Record) string {
	var words []string
	for _, record := range records {
		words = append(words, fmt.Sprintf("%d=%s", record.Offset, record.Value))
	}
	return strings.Join(words, " ")
}

func requireEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %.500v, want %.500v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func requireSameRecords(t *testing.T, got, want []*kgo.Record) {
	t.Helper()
	if len(want) == 0 {
		t.Fatal("there is nothing to compare with")
	}
	requireEqual(t, "the number of records", len(got), len(want))
	for i, line := range contents(want) {
		requireEqual(t, fmt.Sprint("record ", i), contents(got[i : i+1])[0], line)
	}
}
