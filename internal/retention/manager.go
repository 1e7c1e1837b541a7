// Package retention knows who still needs a partition's records: groups, the backup, and readers with a
// lease. Every cut goes through it, so that those positions can approve it and none is passed in silence.
// Only a partition's leader cuts, and its followers copy the result. The arithmetic is the planner's, in
// package log.
//
// Errors that have a Kafka code wrap it.
package retention

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/cordwood/cordwood/internal/group"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/task"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

const tickInterval = time.Second

// Manager is safe for concurrent use. Before Start, only Retain may be called.
type Manager struct {
	logger   *slog.Logger
	registry prometheus.Registerer
	counters *counters
	tasks    *task.Runner
	// started is set after replicas and groups.
	started  atomic.Bool
	replicas *replica.Manager
	groups   *group.Coordinator
	// failures spaces out the log lines about background work that keeps failing.
	failures rate.Sometimes

	// leasing serialises the beginning and end of leases, with their commits. It is a lock.
	leasing chan struct{}
	// cutting is held for reading from when a cut looks at the leases until it is made.
	cutting sync.RWMutex

	mu     sync.Mutex
	leases map[string]lease
	// waiting has the partitions whose retention met an unknown position, and is tried again at each tick.
	// In a cluster every cut waits there, so that many share one survey.
	waiting map[logmanager.Partition]struct{}
	// unreported has the cuts that were made while some groups were not loaded.
	unreported map[partitionID]*passage
	// held has what holds kept from each partition's last check.
	held map[partitionID]int64
}

type partitionID struct {
	topic metadata.TopicID
	index int32
}

// target is a partition that is online, and led here.
type target struct {
	topic metadata.Topic
	index int32
	log   *log.Log
	led   replica.Partition
}

func (t target) id() partitionID { return partitionID{t.topic.ID, t.index} }

func (t target) name() logmanager.Partition {
	return logmanager.Partition{Topic: t.topic.Name, Index: t.index}
}

func targetIn(topic *replica.Topic, index int32) (target, error) {
	partition, err := topic.Partition(index, replica.NoEpoch)
	return target{topic: topic.Topic, index: index, log: partition.Log, led: partition}, err
}

// New returns a manager whose Retain can be given to the log manager. Either argument may be nil.
func New(logger *slog.Logger, metrics prometheus.Registerer) *Manager {
	return &Manager{
		logger: cmp.Or(logger, slog.New(slog.DiscardHandler)), registry: metrics, counters: newCounters(metrics), tasks: task.New(),
		failures: rate.Sometimes{Interval: time.Minute}, leasing: make(chan struct{}, 1), leases: map[string]lease{},
		waiting: map[logmanager.Partition]struct{}{}, unreported: map[partitionID]*passage{}, held: map[partitionID]int64{},
	}
}

// Start gives the manager its sources of positions, and begins the background work.
func (m *Manager) Start(replicas *replica.Manager, groups *group.Coordinator) {
	m.replicas, m.groups = replicas, groups
	m.awaitLeases()
	m.started.Store(true)
	if m.registry != nil {
		m.registry.MustRegister(collector{m})
	}
	m.tasks.Repeat(task.Job{Name: "holds", Interval: tickInterval, Run: func(ctx context.Context) {
		m.expireLeases()
		m.retainWaiting(ctx)
		m.reportLate(ctx)
		m.forgetDeleted()
	}})
	m.tasks.Repeat(task.Job{Name: "windows", Interval: tickInterval, Run: m.endWindows})
}

// Close stops the background work. Call it before the groups and the logs are closed.
func (m *Manager) Close() {
	m.started.Store(false)
	m.tasks.Stop()
}

func (m *Manager) reportFailure(what string, err error) {
	if err != nil {
		m.failures.Do(func() { m.logger.Error("background work failed, and will be tried again", "job", what, "error", err) })
	}
}
