// Package retention knows who still needs a partition's records: groups, the backup, and readers with a
// lease. Every cut goes through it, so that those positions can approve it and none is passed in silence.
// The arithmetic is the planner's, in package log.
//
// Errors that have a Kafka code wrap it.
package retention

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/task"
)

const tickInterval = time.Second

// Options configures a Manager. Logger and Metrics may be nil.
type Options struct {
	Replicas *replica.Manager
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
}

// Manager is safe for concurrent use.
type Manager struct {
	replicas *replica.Manager
	logger   *slog.Logger
	tasks    *task.Runner

	// leasing serialises the beginning and end of leases, with their commits.
	leasing sync.Mutex
	// cutting is held for reading from when a cut looks at the leases until it is made.
	cutting sync.RWMutex

	mu     sync.Mutex
	leases map[string]lease
}

type partitionID struct {
	topic metadata.TopicID
	index int32
}

// Start returns a manager, which must be closed before the logs are.
func Start(options Options) *Manager {
	m := &Manager{
		replicas: options.Replicas, logger: cmp.Or(options.Logger, slog.New(slog.DiscardHandler)), tasks: task.New(),
		leases: map[string]lease{},
	}
	m.awaitLeases()
	if options.Metrics != nil {
		options.Metrics.MustRegister(collector{m})
	}
	m.tasks.Repeat(task.Job{Name: "holds", Interval: tickInterval, Run: func(context.Context) { m.expireLeases() }})
	return m
}

// Close stops the background work.
func (m *Manager) Close() { m.tasks.Stop() }
