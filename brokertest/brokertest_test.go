package brokertest

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"go.uber.org/goleak"
)

const patience = time.Minute

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func connect(t *testing.T, b *Broker, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(b.Addr()), kgo.DefaultProduceTopic("t"), kgo.ProducerLinger(0), kgo.AlwaysRetryEOF(),
		kgo.MetadataMinAge(10*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 5 * time.Millisecond }))...)
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

func read(t *testing.T, b *Broker, count int) (values []string) {
	t.Helper()
	client, ctx := connect(t, b, kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(kgo.ReadCommitted())), bounded(t)
	defer client.Close()
	for len(values) < count {
		fetches := client.PollFetches(ctx)
		must(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
	}
	return values
}

func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && !entry.IsDir() {
			data, err = os.ReadFile(path)
		}
		files[path] = string(data)
		return err
	})
	if err != nil {
		t.Error(err)
	}
	return files
}

var oneTopic = Options{Topics: []Topic{{Name: "t"}}}

func TestTopicsAndSettings(t *testing.T) {
	b := Start(t, Options{
		Topics: []Topic{{Name: "t"}, {Name: "keys", Partitions: 3, Settings: map[string]string{"cleanup.policy": "compact"}}},
		Settings: map[string]string{
			"num.partitions": "2", "listeners": "SASL_PLAINTEXT://:9092", "sasl.enabled.mechanisms": "SCRAM-SHA-256",
			"sasl.scram.initial.users": "SCRAM-SHA-256=[name=alice,password=secret]",
		},
	})
	b.Restart()
	admin := kadm.NewClient(connect(t, b, kgo.SASL(scram.Auth{User: "alice", Pass: "secret"}.AsSha256Mechanism())))
	topics, err := admin.ListTopics(bounded(t))
	must(t, err)
	if len(topics["t"].Partitions) != 2 || len(topics["keys"].Partitions) != 3 {
		t.Errorf("got %v", topics)
	}
	described, err := admin.DescribeTopicConfigs(bounded(t), "keys")
	must(t, err)
	for _, setting := range described[0].Configs {
		if setting.Key == "cleanup.policy" && setting.MaybeValue() != "compact" {
			t.Errorf("cleanup.policy is %s", setting.MaybeValue())
		}
	}
}

func TestCrashesUnderLoadLoseAndRepeatNothing(t *testing.T) {
	const rounds, each = 4, 500
	b := Start(t, oneTopic)
	client, ctx := connect(t, b, kgo.ProducerBatchMaxBytes(512)), bounded(t)
	for round := range rounds {
		acknowledged := make(chan error, each)
		for i := range each {
			client.Produce(ctx, kgo.StringRecord(strconv.Itoa(round*each+i)), func(_ *kgo.Record, err error) { acknowledged <- err })
		}
		for i := range each {
			if must(t, <-acknowledged); i == 0 {
				b.Crash()
				b.Restart()
			}
		}
	}
	for i, value := range read(t, b, rounds*each) {
		if value != strconv.Itoa(i) {
			t.Fatalf("record %d is %s", i, value)
		}
	}
}

func TestOffsetsAndTransactionsSurviveACrash(t *testing.T) {
	b, ctx := Start(t, oneTopic), bounded(t)
	client := connect(t, b, kgo.TransactionalID("writer"))
	for _, value := range []string{"committed", "aborted", "open"} {
		must(t, client.BeginTransaction())
		must(t, client.ProduceSync(ctx, kgo.StringRecord(value)).FirstErr())
		if value != "open" {
			must(t, client.EndTransaction(ctx, value == "committed"))
		}
	}
	var offsets kadm.Offsets
	offsets.AddOffset("t", 0, 1, -1)
	must(t, kadm.NewClient(client).CommitAllOffsets(ctx, "readers", offsets))

	b.Crash()
	b.Restart()

	fetched, err := kadm.NewClient(connect(t, b)).FetchOffsets(ctx, "readers")
	if got, _ := fetched.Lookup("t", 0); err != nil || got.At != 1 {
		t.Errorf("the group is at %d: %v", got.At, err)
	}
	must(t, client.EndTransaction(ctx, kgo.TryCommit))
	if got := fmt.Sprint(read(t, b, 2)); got != "[committed open]" {
		t.Errorf("got %s", got)
	}
}

func TestNothingReachesTheFilesAfterTheInstantOfACrash(t *testing.T) {
	b := Start(t, oneTopic)
	must(t, connect(t, b).ProduceSync(bounded(t), kgo.StringRecord("only in the journal")).FirstErr())
	var atTheInstant map[string]string
	b.running.disk.kill(func() { atTheInstant = contents(t, b.DataDir()) })
	b.Crash()
	if !maps.Equal(contents(t, b.DataDir()), atTheInstant) {
		t.Error("the files changed")
	}
	marker := filepath.Join(b.DataDir(), ".kafka_cleanshutdown")
	if _, clean := atTheInstant[marker]; clean {
		t.Error("a crash left the mark of a clean stop")
	}
	b.Restart()
	if got := read(t, b, 1)[0]; got != "only in the journal" {
		t.Errorf("got %q", got)
	}
	b.Stop()
	_, err := os.Stat(marker)
	must(t, err)
	if log := b.log.String(); strings.Contains(log, "ERROR") || strings.Contains(log, "WARN") {
		t.Errorf("the broker complained:\n%s", log)
	}
}

func TestCrashLeavesAWaitingRequestUnanswered(t *testing.T) {
	b := Start(t, oneTopic)
	conn, err := net.Dial("tcp", b.Addr())
	must(t, err)
	defer func() { _ = conn.Close() }()
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	fetch := &kmsg.FetchRequest{Version: 4, ReplicaID: -1, MaxWaitMillis: math.MaxInt32, MinBytes: 1, MaxBytes: 1 << 20}
	fetch.Topics = []kmsg.FetchRequestTopic{{Topic: "t", Partitions: []kmsg.FetchRequestTopicPartition{{PartitionMaxBytes: 1 << 20}}}}
	var formatter kmsg.RequestFormatter
	_, err = conn.Write(append(formatter.AppendRequest(nil, &kmsg.ApiVersionsRequest{}, 1), formatter.AppendRequest(nil, fetch, 2)...))
	must(t, err)
	var size int32
	must(t, binary.Read(conn, binary.BigEndian, &size))
	_, err = io.CopyN(io.Discard, conn, int64(size))
	must(t, err)

	b.Crash()
	if n, err := conn.Read(make([]byte, 1)); n > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("read %d bytes after the crash: %v", n, err)
	}
}

func TestPortRefusesAndStaysTakenWhileTheBrokerIsDown(t *testing.T) {
	b := Start(t, Options{})
	// Go's listeners set SO_REUSEADDR, which lets them ask for the port by number.
	exclusive := net.Dialer{LocalAddr: b.port.accepted.LocalAddr()}
	other := Start(t, Options{})
	for _, end := range []func(){b.Crash, b.Stop} {
		end()
		end()
		if _, err := net.Dial("tcp", b.Addr()); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("a connection gave %v", err)
		}
		if _, err := exclusive.Dial("tcp", other.Addr()); !errors.Is(err, syscall.EADDRINUSE) {
			t.Errorf("taking the port gave %v", err)
		}
		b.Restart()
		must(t, connect(t, b).Ping(bounded(t)))
	}
}

// scriptedTest stands in for a test, which may fail without failing this one.
type scriptedTest struct {
	testing.TB
	cleanups []func()
	failed   bool
	output   strings.Builder
}

func (s *scriptedTest) Cleanup(f func())               { s.cleanups = append(s.cleanups, f) }
func (s *scriptedTest) Failed() bool                   { return s.failed }
func (s *scriptedTest) Logf(format string, all ...any) { fmt.Fprintf(&s.output, format+"\n", all...) }

func (s *scriptedTest) Errorf(format string, all ...any) {
	s.failed = true
	s.Logf(format, all...)
}

func (s *scriptedTest) Fatalf(format string, all ...any) {
	s.Errorf(format, all...)
	runtime.Goexit()
}

// outputOf runs a test to its end, and checks that it leaves nothing behind.
func outputOf(t *testing.T, test func(testing.TB)) string {
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	s := &scriptedTest{TB: t}
	var ended sync.WaitGroup
	ended.Go(func() { test(s) })
	ended.Wait()
	for i := range s.cleanups {
		s.cleanups[len(s.cleanups)-1-i]()
	}
	if left, err := os.ReadDir(temporary); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
	return s.output.String()
}

func TestOnlyAFailedTestShowsTheLog(t *testing.T) {
	if got := outputOf(t, func(tb testing.TB) { Start(tb, oneTopic).Crash() }); got != "" {
		t.Errorf("a test that passed printed:\n%s", got)
	}
	got := outputOf(t, func(tb testing.TB) {
		Start(tb, oneTopic).Crash()
		tb.Errorf("%s", "wrong")
	})
	if !strings.Contains(got, "msg=serving") || !strings.HasSuffix(got, "brokertest: crashed\n\n") {
		t.Errorf("a test that failed printed:\n%s", got)
	}
}

func TestBadOptionsEndTheTestWithTheReason(t *testing.T) {
	for want, options := range map[string]Options{
		"it must be a whole number": {Settings: map[string]string{"num.partitions": "many"}},
		"Options.DataDir":           {Settings: map[string]string{"log.dirs": "/elsewhere"}},
		"it runs alone":             {Settings: map[string]string{"controller.quorum.voters": "1@127.0.0.1:9093"}},
		`topic "no spaces"`:         {Topics: []Topic{{Name: "no spaces"}}},
		`topic "twice"`:             {Topics: []Topic{{Name: "twice"}, {Name: "twice"}}},
		"retention.msec":            {Topics: []Topic{{Name: "t", Settings: map[string]string{"retention.msec": "1"}}}},
	} {
		got := outputOf(t, func(tb testing.TB) {
			Start(tb, options)
			t.Errorf("started with %v", options)
		})
		if !strings.Contains(got, want) {
			t.Errorf("got %q, want %q in it", got, want)
		}
	}
}

func BenchmarkStart(b *testing.B) {
	for name, options := range map[string]Options{"empty": {}, "with a topic": oneTopic} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				started := Start(b, options)
				b.StopTimer()
				started.Stop()
				b.StartTimer()
			}
		})
	}
}

func BenchmarkCrashAndRestart(b *testing.B) {
	started := Start(b, oneTopic)
	for b.Loop() {
		started.Crash()
		started.Restart()
	}
}
