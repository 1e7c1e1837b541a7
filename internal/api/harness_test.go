package api_test

import (
	"cmp"
	"errors"
	"flag"
	"maps"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/cordwood/cordwood/internal/acl"
	"github.com/cordwood/cordwood/internal/api"
	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/examine"
	"github.com/cordwood/cordwood/internal/group"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/retention"
	"github.com/cordwood/cordwood/internal/testkit"
	"github.com/cordwood/cordwood/internal/txn"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/internal/wire"
	"github.com/cordwood/cordwood/logmanager"
)

var kafkaAddr = flag.String("kafka", "", "run the tests that use connect against the disposable one-node Kafka at this `address`")

const (
	nodeID      = 1
	testTimeout = 30 * time.Second
	// diskBytes is small, since the journal's files are a share of the disk and tests start many brokers.
	diskBytes = 64 << 20
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type settings = map[string]string

// server is a broker without its console, on a simulated disk unless a benchmark says otherwise.
type server struct {
	t        testing.TB
	disk     *crashfs.FS
	settings settings
	metrics  *prometheus.Registry
	logs     *logmanager.Manager
	handler  *api.Handler
	addr     string
	stop     func() error
}

// start is for a test that needs settings or a disk of its own, or that shows a difference from Kafka.
func start(t testing.TB, overrides settings) *server {
	t.Helper()
	if *kafkaAddr != "" {
		t.Skip("not for Kafka")
	}
	s := &server{t: t, disk: crashfs.New(1), settings: overrides}
	s.disk.SetCapacity(diskBytes)
	s.serve(s.disk)
	return s
}

// connect is for a test of behaviour that is Kafka's too.
func connect(t *testing.T) *conn {
	t.Helper()
	if *kafkaAddr != "" {
		return dial(t, *kafkaAddr)
	}
	return start(t, nil).dial()
}

func (s *server) serve(disk vfs.FS) {
	t := s.t
	t.Helper()
	overrides := settings{"node.id": "1", "log.dirs": "/data", "listeners": "PLAINTEXT://127.0.0.1:0"}
	maps.Copy(overrides, s.settings)
	static, err := config.Load(config.Sources{Overrides: overrides})
	must(t, err)
	options := static.Storage
	options.FS, s.metrics = disk, prometheus.NewRegistry()
	cuts := retention.New(nil, s.metrics)
	options.Retain = cuts.Retain
	logs, err := logmanager.Open(options)
	must(t, err)
	store, err := metadata.Open(metadata.Options{Dirs: options.Dirs, ReleaseReserve: logs.ReleaseReserve, FS: disk})
	must(t, err)
	replicas, err := replica.Open(t.Context(), replica.Options{Logs: logs, Store: store, Settings: static})
	must(t, err)
	socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	groups := group.Start(group.Options{Replicas: replicas, Settings: static.Groups, Metrics: s.metrics})
	transactions := txn.Start(txn.Options{Replicas: replicas, Groups: groups, Settings: static.Transactions, Metrics: s.metrics})
	cuts.Start(replicas, groups)
	authorizer, err := acl.Open(static.ACL, nil, s.metrics)
	must(t, err)
	examiner := examine.Start(examine.Options{Replicas: replicas, Logs: logs, Groups: groups, Transactions: transactions, Retention: cuts})
	s.handler, s.addr = api.New(api.Options{
		Examiner: examiner,
		Replicas: replicas, Groups: groups, Transactions: transactions, Retention: cuts, Authorizer: authorizer, Settings: static, Metrics: s.metrics,
	}), socket.Addr().String()
	served := wire.Serve(s.handler, []wire.Listener{{Name: "PLAINTEXT", Socket: socket}},
		wire.Options{MaxRequestBytes: static.SocketRequestMaxBytes, Metrics: s.metrics})
	stop := sync.OnceValue(func() error {
		served.Close()
		examiner.Close()
		cuts.Close()
		transactions.Close()
		groups.Close()
		return errors.Join(store.Close(), logs.Close(), authorizer.Close())
	})
	s.logs, s.stop = logs, stop
	t.Cleanup(func() { _ = stop() }) // Tests leave disks failed, full and switched off.
}

func (s *server) dial() *conn { return dial(s.t, s.addr) }

// powerCut loses all that is not synced, and starts again.
func (s *server) powerCut() *conn {
	s.t.Helper()
	s.disk = s.disk.PowerCutLosingAll()
	_ = s.stop()
	s.serve(s.disk)
	return s.dial()
}

// stallSyncs holds every sync back until release. The channel is closed when the first one arrives.
func (s *server) stallSyncs() (stalled <-chan struct{}, release func()) {
	arrived, released := make(chan struct{}), make(chan struct{})
	arrive, release := sync.OnceFunc(func() { close(arrived) }), sync.OnceFunc(func() { close(released) })
	s.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Sync {
			arrive()
			<-released
		}
		return nil
	})
	s.t.Cleanup(release)
	return arrived, release
}

// fail makes every operation of one kind under a directory fail.
func (s *server) fail(dir string, kind crashfs.Kind, cause error) {
	s.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == kind && strings.HasPrefix(op.Path, dir) {
			return cause
		}
		return nil
	})
}

// metric sums the series that have all the given label values. A histogram gives its count.
func (s *server) metric(name string, labels ...string) (sum float64) {
	families, err := s.metrics.Gather()
	must(s.t, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			missing := len(labels)
			for _, pair := range series.GetLabel() {
				for _, label := range labels {
					if pair.GetValue() == label {
						missing--
					}
				}
			}
			if family.GetName() == name && missing == 0 {
				sum += cmp.Or(series.GetCounter().GetValue(), series.GetGauge().GetValue(), float64(series.GetHistogram().GetSampleCount()))
			}
		}
	}
	return sum
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var eventually = testkit.Eventually

// settled requires at once what Kafka gets round to after it has answered.
func settled(t testing.TB, what string, done func() bool) {
	t.Helper()
	if *kafkaAddr != "" {
		eventually(t, what, done)
	} else if !done() {
		t.Fatalf("the answer came before %s", what)
	}
}
