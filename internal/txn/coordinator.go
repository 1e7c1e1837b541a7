// Package txn is the transaction coordinator. It keeps each transactional id's producer, epoch and
// partitions in __transaction_state, and ends a transaction in three steps, each durable before the next:
//
//	store the outcome (Prepare) -> write a marker to each partition -> store that they are written (Complete)
//
// The first step decides. After a crash the other two are done again, which is harmless, since the id
// can begin nothing new until the third is durable.
//
// Errors wrap the *kerr.Error that the newest version of their request answers with.
package txn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/task"
	"github.com/cordwood/cordwood/log"
)

// finishWait is how long a request waits for a transaction's markers. They take a commit or two, which
// is far less than a client backs off for after CONCURRENT_TRANSACTIONS.
const finishWait = time.Second

// electionTime is how long markers may fail in a cluster before that is worth a warning.
const electionTime = 5 * time.Second

var (
	errBadID = fmt.Errorf("%w: a transactional id must have 1 to %d bytes", kerr.InvalidRequest, math.MaxInt16)
	// The Java producer takes a storage error as fatal, and tries again after this one.
	errOutOfIDs = fmt.Errorf("%w: the broker has no producer ids to give out yet", kerr.CoordinatorLoadInProgress)
	errMoved    = errors.New("its coordinator has moved")
)

// Options configures a Coordinator. Logger and Metrics may be nil.
type Options struct {
	Replicas *replica.Manager
	Groups   Groups
	Settings config.Transactions
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
}

// Coordinator is safe for concurrent use. It does not keep the slices that it is given.
type Coordinator struct {
	census
	replicas *replica.Manager
	groups   Groups
	settings config.Transactions
	logger   *slog.Logger
	metrics  metrics
	warnings *rate.Limiter
	finisher *finisher
	gate     markerGate
	remote   remote
	// idsWanted asks for producer ids to be reserved.
	idsWanted task.Signal
	// started is closed once runtime is set, which its machines do not wait for.
	started chan struct{}
	runtime *coordinator.Runtime[*machine]
}

// Start begins to load the transactions and to finish those that are decided, and does not wait for that.
func Start(options Options) *Coordinator {
	c := &Coordinator{
		replicas: options.Replicas, groups: options.Groups, settings: options.Settings,
		logger:   cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		warnings: rate.NewLimiter(rate.Every(10*time.Second), 5),
		gate:     markerGate{writing: semaphore.NewWeighted(allJobs)},
		started:  make(chan struct{}), idsWanted: task.NewSignal(),
	}
	c.metrics, c.finisher = newMetrics(options.Metrics, &c.census), newFinisher(c.finish)
	c.remote = c.newRemote(c.finisher.ctx)
	if c.replicas.Cluster() != nil {
		c.finisher.limit = maxClusterFinishers
		c.finisher.running.Go(c.hurryJobs)
		c.finisher.running.Go(c.reserveIDs)
	}
	c.runtime = coordinator.Start(coordinator.Options[*machine]{
		Replicas: options.Replicas, Topic: replica.TransactionsTopic, Logger: options.Logger, Metrics: options.Metrics,
		New: func(partition, leaderEpoch int32) *machine {
			m := newMachine(c, c.settings, leaderEpoch)
			c.enrol(partition, m.tally)
			return m
		},
		Moved: func(partition int32) { c.enrol(partition, newTally()) },
	})
	close(c.started)
	return c
}

// Close fails all waiting and later calls. Call it before closing the group coordinator.
func (c *Coordinator) Close() {
	c.runtime.Close()
	c.finisher.close()
	c.remote.close()
}

// hurryJobs has the jobs that are waiting try again whenever a partition may have a new leader.
func (c *Coordinator) hurryJobs() {
	for {
		_, changed := c.replicas.Watch()
		c.finisher.hurry()
		select {
		case <-changed:
		case <-c.finisher.ctx.Done():
			return
		}
	}
}

// Find returns the broker that coordinates an id. It creates the topic on first use.
func (c *Coordinator) Find(id string) (int32, error) { return c.runtime.Find(id) }

// InitProducer aborts the id's open transaction, fences its producer, and returns the next. A client that
// has been the producer says which in claimed, and any other gives NoProducer.
func (c *Coordinator) InitProducer(ctx context.Context, id string, timeoutMs int32, claimed Producer) (producer Producer, _ error) {
	if timeout := time.Duration(timeoutMs) * time.Millisecond; validID(id) && (timeout <= 0 || timeout > c.settings.MaxTimeout) {
		return NoProducer, fmt.Errorf("%w: it must be 1 to transaction.max.timeout.ms (%d)", kerr.InvalidTransactionTimeout, c.settings.MaxTimeout.Milliseconds())
	}
	err := c.change(ctx, id, func(m *machine, step *coordinator.Step) (err error) {
		producer, err = m.initProducer(step, id, timeoutMs, claimed)
		return err
	})
	return producer, err
}

// AddPartitions adds partitions to the caller's transaction, which it begins if need be.
func (c *Coordinator) AddPartitions(ctx context.Context, caller Caller, partitions []Partition) error {
	return c.change(ctx, caller.TransactionalID, func(m *machine, step *coordinator.Step) error {
		return m.addPartitions(step, caller, partitions)
	})
}

// Missing returns those of the partitions that are not in the caller's transaction.
func (c *Coordinator) Missing(ctx context.Context, caller Caller, partitions []Partition) (map[Partition]bool, error) {
	var found []Partition
	err := c.do(ctx, caller.TransactionalID, func(m *machine, _ *coordinator.Step) (err error) {
		found, err = m.missing(caller, partitions)
		return err
	})
	missing := make(map[Partition]bool, len(found))
	for _, partition := range found {
		missing[partition] = true
	}
	return missing, err
}

// End commits or aborts the caller's transaction, and returns the producer that may begin the next. By
// then the outcome is durable and, unless a partition is slow or offline, consumers can see it.
func (c *Coordinator) End(ctx context.Context, caller Caller, commit bool) (next Producer, _ error) {
	var finished <-chan struct{}
	err := c.change(ctx, caller.TransactionalID, func(m *machine, step *coordinator.Step) (err error) {
		next, err = m.end(step, caller, commit)
		if len(step.Records()) > 0 {
			finished = c.finisher.ensure(caller.TransactionalID)
		}
		return err
	})
	if err == nil && finished != nil {
		c.await(ctx, finished, time.Now().Add(finishWait))
	}
	return next, err
}

func validID(id string) bool { return id != "" && len(id) <= math.MaxInt16 }

// change is do for an operation that is likely to write.
func (c *Coordinator) change(ctx context.Context, id string, operation func(*machine, *coordinator.Step) error) error {
	return c.do(ctx, id, func(m *machine, step *coordinator.Step) error {
		if step.ReadOnly {
			return coordinator.ErrReadOnly
		}
		return operation(m, step)
	})
}

// do runs an operation, and if it meets a transaction that is finishing, runs it again after that.
func (c *Coordinator) do(ctx context.Context, id string, operation func(*machine, *coordinator.Step) error) error {
	if !validID(id) {
		return errBadID
	}
	for deadline := time.Now().Add(finishWait); ; {
		var finished <-chan struct{}
		err := c.runtime.Do(ctx, id, func(m *machine, step *coordinator.Step) error {
			err := operation(m, step)
			if errors.Is(err, errFinishing) {
				finished = c.finisher.ensure(id)
			}
			return err
		})
		if errors.Is(err, errOutOfIDs) && time.Now().Before(deadline) && c.replicas.Cluster() != nil && c.replicas.ReserveProducerIDs(ctx) == nil {
			continue
		}
		if errors.Is(err, kerr.PolicyViolation) {
			c.warn("refused a transactional producer", id, err) // Few of the answers can carry a message.
		}
		if !errors.Is(err, errFinishing) || time.Now().After(deadline) || !c.await(ctx, finished, deadline) {
			return err
		}
	}
}

// await reports whether finished was closed in time.
func (c *Coordinator) await(ctx context.Context, finished <-chan struct{}, deadline time.Time) bool {
	select {
	case <-finished:
		return true
	case <-time.After(time.Until(deadline)):
	case <-ctx.Done():
	case <-c.finisher.ctx.Done():
	}
	return false
}

// finish is the finisher's attempt. It asks the machine what there is to do, and so acts only on an
// outcome that is durable, whoever asked for the job and whenever.
func (c *Coordinator) finish(ctx context.Context, j *job) (retired bool) {
	<-c.started
	var marker log.Marker
	var partitions []Partition
	asked := c.finisher.timesAsked(j)
	err := c.runtime.Do(ctx, j.id, func(m *machine, _ *coordinator.Step) error {
		var finishing bool
		if marker, partitions, finishing = m.ending(j.id); !finishing {
			c.finisher.retire(j)
			retired = true
		}
		marker.TimestampMs = m.transactions[j.id].updatedMs
		return nil
	})
	if err == nil && !retired {
		err = c.gate.pass(ctx, j, func() error { return c.mark(ctx, j, marker, partitions) })
	}
	if err == nil && !retired {
		// If this step is lost, the machine that is loaded next asks for another job.
		err = c.runtime.Do(ctx, j.id, func(m *machine, step *coordinator.Step) error {
			if m.epoch != marker.CoordinatorEpoch {
				return errMoved
			} else if step.ReadOnly {
				return coordinator.ErrReadOnly
			}
			if _, _, finishing := m.ending(j.id); finishing {
				m.complete(step, j.id)
			}
			c.finisher.retire(j)
			retired = true
			return nil
		})
	}
	if retired = retired || errors.Is(err, coordinator.ErrElsewhere) && c.finisher.abandon(j, asked); retired {
		c.gate.note(j, false)
	} else if ctx.Err() == nil {
		c.metrics.markerRetries.Inc()
		if c.replicas.Cluster() == nil || time.Since(j.began) > electionTime {
			c.warn("cannot finish a transaction yet, and keeps trying; read_committed consumers wait for it", j.id, err)
		}
	}
	return retired
}

// newProducerID is called under a machine's lock, where it must not wait for the quorum.
func (c *Coordinator) newProducerID() (int64, error) {
	if c.replicas.Cluster() == nil {
		producer, err := c.NewProducer()
		return producer.ID, err
	}
	id, found := c.replicas.ReservedProducerID()
	if !found {
		c.idsWanted.Raise()
		return none, errOutOfIDs
	}
	return id, nil
}

// reserveIDs is for the timeouts, which have no caller to wait for the quorum.
func (c *Coordinator) reserveIDs() {
	for {
		select {
		case <-c.idsWanted:
			if err := c.replicas.ReserveProducerIDs(c.finisher.ctx); err != nil && c.finisher.ctx.Err() == nil {
				c.warnOfIDs(err)
			}
		case <-c.finisher.ctx.Done():
			return
		}
	}
}

// NewProducer returns a producer that is idempotent but has no transactions.
func (c *Coordinator) NewProducer() (Producer, error) {
	id, err := c.replicas.NewProducerID()
	if err != nil {
		c.warnOfIDs(err)
		return Producer{ID: none}, errOutOfIDs
	}
	return Producer{ID: id}, nil
}

func (c *Coordinator) warnOfIDs(err error) {
	if c.warnings.Allow() {
		c.logger.Warn("cannot give out producer ids", "error", err)
	}
}

func (c *Coordinator) decided(id string, how outcome) {
	c.finisher.ensure(id)
	if how != resumed {
		c.metrics.outcomes.WithLabelValues(string(how)).Inc()
	}
	if how == timedOut {
		c.logger.Info("aborted a transaction that outlasted its producer's transaction.timeout.ms", "transactional_id", shortened(id))
	}
}

func (c *Coordinator) warn(message, id string, err error) {
	if c.warnings.Allow() {
		c.logger.Warn(message, "transactional_id", shortened(id), "error", err)
	}
}

func shortened(id string) string { return fmt.Sprintf("%.200s", id) }
