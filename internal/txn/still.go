package txn

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/semaphore"

	"github.com/cordwood/cordwood/internal/coordinator"
)

const (
	// stillWait bounds how long Still holds other transactions up while it waits for a slow one.
	stillWait = 500 * time.Millisecond
	allJobs   = math.MaxInt32
)

var errHalfMarked = fmt.Errorf("%w: a transaction has markers in only some of its partitions, because one is slow or offline",
	kerr.ConcurrentTransactions)

// markerGate knows whether any transaction has some of its markers and not all.
type markerGate struct {
	// writing is held with weight 1 while a job writes markers.
	writing *semaphore.Weighted
	// halfMarked counts the jobs whose last attempt to mark failed.
	halfMarked atomic.Int64
	// caughtUp says that the transactions which an earlier process decided are finished.
	caughtUp atomic.Bool
}

// pass runs a job's attempt to write its markers.
func (g *markerGate) pass(ctx context.Context, j *job, mark func() error) error {
	if err := g.writing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer g.writing.Release(1)
	err := mark()
	g.note(j, err != nil)
	return err
}

func (g *markerGate) note(j *job, halfMarked bool) {
	if halfMarked && !j.halfMarked {
		g.halfMarked.Add(1)
	} else if !halfMarked && j.halfMarked {
		g.halfMarked.Add(-1)
	}
	j.halfMarked = halfMarked
}

// Still calls look at a time when each transaction that this broker coordinates has all of its markers below
// the high watermarks, or has none at all. None of them ends meanwhile, so look must not wait. Errors are retriable.
func (c *Coordinator) Still(ctx context.Context, look func()) error {
	if err := c.catchUp(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, stillWait)
	defer cancel()
	if c.gate.writing.Acquire(ctx, allJobs) != nil {
		return errHalfMarked
	}
	defer c.gate.writing.Release(allJobs)
	if c.gate.halfMarked.Load() > 0 {
		return errHalfMarked
	}
	look()
	return nil
}

// catchUp waits for the transactions that a crash may have left half marked.
func (c *Coordinator) catchUp(ctx context.Context) error {
	if c.gate.caughtUp.Load() {
		return nil
	}
	var jobs []<-chan struct{}
	err := c.runtime.Each(ctx, func(m *machine, _ *coordinator.Step) error {
		for id, t := range m.transactions {
			if t.finishing() {
				jobs = append(jobs, c.finisher.ensure(id))
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	deadline := time.Now().Add(finishWait)
	for _, finished := range jobs {
		if !c.await(ctx, finished, deadline) {
			return errHalfMarked
		}
	}
	c.gate.caughtUp.Store(c.replicas.Cluster() == nil) // In a cluster, others' may move here at any time.
	return nil
}
