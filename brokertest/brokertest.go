// Package brokertest runs a real broker for the length of a Go test.
//
// Start takes milliseconds, and needs no container, JVM or fixed port. Any Kafka client can
// connect to Addr. Brokers share nothing, so tests that use them can run in parallel.
package brokertest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cordwood/cordwood/broker"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/wire"
)

// releaseWait bounds the wait for the port and the directory's lock. A process that the test starts
// has copies of their descriptors between its fork and its exec.
const releaseWait = 10 * time.Second

// Options configures a Broker. The zero value is ready to use.
type Options struct {
	// Topics exist when Start returns.
	Topics []Topic
	// Settings holds broker settings under Kafka's names. The defaults are those of a real broker, except
	// that __consumer_offsets and __transaction_state get one partition each. The listeners setting can
	// choose the protocol, but not the address.
	Settings map[string]string
	// DataDir is a log directory to use and to leave behind. By default there is a temporary one.
	DataDir string
	// Logger gets the broker's log. By default its last lines are shown if the test fails.
	Logger *slog.Logger
}

// Topic is a topic to create.
type Topic struct {
	Name string
	// Partitions defaults to the broker setting num.partitions, which is 1.
	Partitions int32
	// Settings holds topic settings under Kafka's names.
	Settings map[string]string
}

// Broker is a broker that belongs to a test. Crash and Stop may be called from any goroutine. Start and
// Restart end the test if they fail, so they belong in the test's own.
type Broker struct {
	t       testing.TB
	options broker.Options
	port    *port
	log     recentLog

	mu      sync.Mutex
	running *process // Nil while the broker is down.
}

// process is one run of a broker, from a start to a stop or a crash.
type process struct {
	broker   *broker.Broker
	disk     *disk
	server   *wire.Server
	replicas *replica.Manager
}

// Start returns a broker that is serving on a free loopback port. When the test ends, the broker is
// stopped, its goroutines are gone, and its port and temporary directory are given back.
func Start(t testing.TB, options Options) *Broker {
	t.Helper()
	b := &Broker{t: t}
	err := b.prepare(options)
	if err == nil {
		err = b.start()
	}
	if err == nil {
		err = createTopics(b.running.replicas, options.Topics)
	}
	if err != nil {
		t.Fatalf("brokertest: cannot start the broker: %v", err)
	}
	return b
}

// prepare gets what outlasts a restart, and has the test give it back.
func (b *Broker) prepare(options Options) (err error) {
	b.options = broker.Options{
		DataDir: options.DataDir, Logger: options.Logger,
		Settings: map[string]string{"offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1"},
	}
	maps.Copy(b.options.Settings, options.Settings)
	if options.Settings["log.dirs"] != "" || options.Settings["log.dir"] != "" {
		return errors.New("give the log directory in Options.DataDir, not in the settings")
	}
	if options.Settings["controller.quorum.voters"] != "" || options.Settings["controller.quorum.bootstrap.servers"] != "" {
		return errors.New("it runs alone, so leave the quorum out of the settings; broker.Start can run the nodes of a cluster")
	}
	if options.DataDir == "" {
		// TempDir would put the test's name in the path, and a comma in that would make it two directories.
		if b.options.DataDir, err = os.MkdirTemp("", "brokertest"); err != nil {
			return err
		}
		b.t.Cleanup(func() { b.report("remove the data directory", os.RemoveAll(b.options.DataDir)) })
	}
	if b.port, err = reservePort(); err != nil {
		return err
	}
	b.options.Listen = b.port.addr
	b.t.Cleanup(func() {
		b.t.Helper()
		b.Stop()
		b.report("free the port", b.port.release())
		if lines := b.log.String(); b.t.Failed() && lines != "" {
			b.t.Logf("brokertest: the log of the broker at %s:\n%s", b.Addr(), lines)
		}
	})
	return nil
}

func (b *Broker) start() (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	p, options := &process{disk: &disk{}}, b.options
	options.FS = p.disk
	options.OnServing = func(server *wire.Server, replicas *replica.Manager) { p.server, p.replicas = server, replicas }
	if options.Logger == nil {
		options.Logger = slog.New(slog.NewTextHandler(&b.log, nil))
	}
	options.Logger = slog.New(mortalHandler{options.Logger.Handler(), &p.disk.dead})
	for deadline := time.Now().Add(releaseWait); ; time.Sleep(5 * time.Millisecond) {
		if p.broker, err = broker.Start(context.Background(), options); err == nil {
			b.running = p
			return nil
		}
		if held := errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, vfs.ErrLocked); !held || time.Now().After(deadline) {
			return err
		}
	}
}

func createTopics(replicas *replica.Manager, topics []Topic) error {
	requests := make([]replica.NewTopic, len(topics))
	for i, topic := range topics {
		requests[i] = replica.NewTopic{Name: topic.Name, Partitions: topic.Partitions, ReplicationFactor: replica.UseDefault, Settings: topic.Settings}
		if topic.Partitions == 0 {
			requests[i].Partitions = replica.UseDefault
		}
	}
	for i, outcome := range replicas.CreateTopics(requests, false) {
		if outcome.Err != nil {
			return fmt.Errorf("topic %q: %w", topics[i].Name, outcome.Err)
		}
	}
	return nil
}

// Addr returns the HOST:PORT for a client to bootstrap from. It stays the same for the whole test. While
// the broker is down, connections to it are refused, and no other listener is given the port.
func (b *Broker) Addr() string { return b.port.addr }

// DataDir returns the path of the log directory.
func (b *Broker) DataDir() string { return b.options.DataDir }

// Crash ends the broker as SIGKILL would end its process. At one instant every connection is cut,
// with its requests unanswered, and the files stop changing. Whatever the broker held only in memory is
// lost, and the next Restart has to recover. It does nothing if the broker is down.
func (b *Broker) Crash() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if p := b.running; p != nil {
		b.running = nil
		p.disk.kill(p.server.Sever)
		_ = p.broker.Close() // It can only free what it holds, and fails at the rest.
		_, _ = fmt.Fprintln(&b.log, "brokertest: crashed")
	}
}

// Stop ends the broker cleanly: requests that have begun are answered, and the files are left complete.
// It does nothing if the broker is down.
func (b *Broker) Stop() {
	b.t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	if p := b.running; p != nil {
		b.running = nil
		b.report("stop the broker", p.broker.Close())
	}
}

// Restart starts the broker again, with the same address, data and settings, and returns once it is
// serving. A broker that is still running is stopped first.
func (b *Broker) Restart() {
	b.t.Helper()
	b.Stop()
	if err := b.start(); err != nil {
		b.t.Fatalf("brokertest: cannot restart the broker: %v", err)
	}
}

func (b *Broker) report(what string, err error) {
	b.t.Helper()
	if err != nil {
		b.t.Errorf("brokertest: cannot %s: %v", what, err)
	}
}
