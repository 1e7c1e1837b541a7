package coordinator_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/goleak"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

const diskBytes = 64 << 20

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// counters is a machine that counts, by key.
type counters struct {
	counts  map[string]int
	pending map[int64]map[string]int
	timers  coordinator.Timers[*coordinator.Reply[int]]
}

func newCounters(_, _ int32) *counters {
	return &counters{counts: map[string]int{}, pending: map[int64]map[string]int{}}
}

func (c *counters) Replay(record coordinator.Record) error {
	count, err := strconv.Atoi(string(record.Value))
	if record.ProducerID == coordinator.NoProducer {
		c.counts[string(record.Key)] = count
	} else {
		c.pending[record.ProducerID] = map[string]int{string(record.Key): count}
	}
	return err
}

func (c *counters) EndTransaction(producerID int64, commit bool) {
	for key, count := range c.pending[producerID] {
		if commit {
			c.counts[key] = count
		}
	}
	delete(c.pending, producerID)
}

func (c *counters) Start(*coordinator.Step) {}
func (c *counters) Deadline() time.Time     { return c.timers.Next() }

func (c *counters) Expire(step *coordinator.Step) {
	for reply := range c.timers.Due(step.Now) {
		reply.Send(step, c.add(step, "timer"))
	}
}

func (c *counters) add(step *coordinator.Step, key string) int {
	c.counts[key]++
	step.Write([]byte(key), []byte(strconv.Itoa(c.counts[key])))
	return c.counts[key]
}

// node is a runtime with one partition, on a simulated disk.
type node struct {
	*coordinator.Runtime[*counters]
	t    *testing.T
	disk *crashfs.FS
	dirs string
	stop func()
}

func boot(t *testing.T, disk *crashfs.FS, dirs string) *node {
	t.Helper()
	disk.SetCapacity(diskBytes)
	static, err := config.Load(config.Sources{Overrides: map[string]string{
		"log.dirs": dirs, "offsets.topic.num.partitions": "1", "log.durability": "page-cache",
	}})
	must(t, err)
	options := static.Storage
	options.FS = disk
	logs, err := logmanager.Open(options)
	must(t, err)
	store, err := metadata.Open(metadata.Options{Dirs: options.Dirs, ReleaseReserve: logs.ReleaseReserve, FS: disk})
	must(t, err)
	replicas, err := replica.Open(t.Context(), replica.Options{Logs: logs, Store: store, Settings: static})
	must(t, err)
	n := &node{t: t, disk: disk, dirs: dirs}
	n.Runtime = coordinator.Start(coordinator.Options[*counters]{Replicas: replicas, Topic: replica.OffsetsTopic, New: newCounters})
	n.stop = sync.OnceFunc(func() {
		n.Close()
		_ = errors.Join(store.Close(), logs.Close()) // Tests leave disks failed and switched off.
	})
	t.Cleanup(n.stop)
	return n
}

func newNode(t *testing.T) *node { return boot(t, crashfs.New(1), "/a") }

func (n *node) powerCut() *node {
	disk := n.disk.PowerCutLosingAll()
	n.stop()
	return boot(n.t, disk, n.dirs)
}

func (n *node) add(key string) (count int, err error) {
	err = n.Do(n.t.Context(), key, func(c *counters, step *coordinator.Step) error {
		count = c.add(step, key)
		return nil
	})
	return count, err
}

func (n *node) mustAdd(key string) {
	n.t.Helper()
	_, err := n.add(key)
	must(n.t, err)
}

func (n *node) read(key string) (count int, err error) {
	err = n.Do(n.t.Context(), key, func(c *counters, _ *coordinator.Step) error {
		count = c.counts[key]
		return nil
	})
	return count, err
}

// want retries as a client would.
func (n *node) want(key string, want int) {
	n.t.Helper()
	count, err := n.read(key)
	for deadline := time.Now().Add(time.Minute); kerr.IsRetriable(err) && time.Now().Before(deadline); count, err = n.read(key) {
		time.Sleep(time.Millisecond)
	}
	if err != nil || count != want {
		n.t.Fatalf("%s is %d, want %d (%v)", key, count, want, err)
	}
}

// park returns once the machine holds a reply that it sends after delay.
func (n *node) park(ctx context.Context, delay time.Duration) <-chan error {
	parked, done := make(chan struct{}), make(chan error, 1)
	go func() {
		_, err := coordinator.Await(ctx, n.Runtime, "", func(c *counters, step *coordinator.Step, reply *coordinator.Reply[int]) error {
			c.timers.Set(reply, step.Now.Add(delay))
			close(parked)
			return nil
		})
		done <- err
	}()
	<-parked
	return done
}

func (n *node) log() *log.Log {
	n.t.Helper()
	topic := n.Replicas.Topic(replica.OffsetsTopic)
	partition, err := topic.Partition(0, replica.NoEpoch)
	must(n.t, err)
	return partition.Log
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, want *kerr.Error) {
	t.Helper()
	if coded, _ := errors.AsType[*kerr.Error](err); coded != want {
		t.Fatalf("got %v, want %s", err, want.Message)
	}
}
