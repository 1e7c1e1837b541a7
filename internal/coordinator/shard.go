package coordinator

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/replica"
)

var (
	errNewEpoch = errors.New("the partition has a new leader epoch")
	errSlow     = errors.New("a write to its partition has not been committed in time")
)

// shard is one partition. Its goroutine loads it and runs its timer; operations run on their callers'.
type shard[M Machine] struct {
	runtime *Runtime[M]
	index   int32

	// mu guards what follows and the machine. It is held through appends, but never through a commit.
	mu sync.Mutex
	// current is nil while the shard is loading, or after a load has failed with problem.
	current *tenure[M]
	problem error
	// settled is closed when current or problem is next set.
	settled chan struct{}
}

// tenure is the life of one machine.
type tenure[M Machine] struct {
	machine     M
	leaderEpoch int32
	// end follows the last record that the machine has applied.
	end int64
	// timer fires no later than the machine's deadline: at due, unless that is zero.
	timer *time.Timer
	due   time.Time
	ended chan struct{}
}

func newShard[M Machine](r *Runtime[M], index int32) *shard[M] {
	return &shard[M]{runtime: r, index: index, settled: make(chan struct{})}
}

// partition is looked up for each step, since a move to another directory replaces its log.
func (s *shard[M]) partition() (replica.Partition, error) {
	topic := s.runtime.Replicas.Topic(s.runtime.Topic)
	return topic.Partition(s.index, replica.NoEpoch)
}

func (s *shard[M]) isElsewhere() bool {
	topic := s.runtime.Replicas.Topic(s.runtime.Topic)
	state, err := topic.State(s.index)
	return err == nil && state.Leader != s.runtime.Replicas.NodeID()
}

// do runs a change, and waits until the state that it left is durable.
func (s *shard[M]) do(ctx context.Context, run change[M]) (*tenure[M], error) {
	t, err := s.lock(ctx)
	if err != nil {
		return nil, err
	}
	return t, s.stepAndUnlock(t, run)
}

func (s *shard[M]) glance(ctx context.Context, look func(M) error) error {
	t, err := s.lock(ctx)
	if err != nil {
		return err
	}
	defer s.mu.Unlock()
	if partition, err := s.partition(); err != nil || partition.LeaderEpoch != t.leaderEpoch {
		return errUnloaded
	}
	return look(t.machine)
}

// lock returns with mu held, unless it fails. Only a load makes it wait for more than the lock.
func (s *shard[M]) lock(ctx context.Context) (*tenure[M], error) {
	var patience <-chan time.Time
	for {
		s.mu.Lock()
		if s.current != nil {
			return s.current, nil
		}
		problem, settled := s.problem, s.settled
		s.mu.Unlock()
		_, changed := s.runtime.Replicas.Watch()
		if s.isElsewhere() {
			return nil, ErrElsewhere
		}
		if errors.Is(problem, ErrReadOnly) {
			return nil, problem
		} else if problem != nil {
			return nil, unavailable(problem)
		}
		if patience == nil {
			patience = time.After(loadWait)
		}
		select {
		case <-settled:
		case <-changed:
		case <-patience:
			return nil, errLoading
		case <-ctx.Done():
			return nil, errLoading
		case <-s.runtime.ctx.Done():
			return nil, errStopping
		}
	}
}

func (s *shard[M]) stepAndUnlock(t *tenure[M], run change[M]) error {
	step := &Step{Now: time.Now()}
	partition, err := s.partition()
	result := outcome{failure: err}
	if err == nil && partition.LeaderEpoch != t.leaderEpoch {
		result.failure = errNewEpoch
	} else if err == nil {
		step.ReadOnly = partition.CheckInSync() != nil
		result = run(t.machine, partition, step)
	}
	if result.failure != nil {
		s.end(t, result.failure)
		s.mu.Unlock()
		return errUnloaded
	}
	t.end = max(t.end, result.end)
	t.arm(step.Now)
	end := t.end
	s.mu.Unlock()

	if err := s.commit(partition, end); err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.end(t, err); errors.Is(err, ErrReadOnly) {
			return err
		}
		return errUnloaded
	}
	step.Finish()
	return result.answer
}

func (s *shard[M]) commit(p replica.Partition, end int64) error {
	l := p.Leader()
	if l.Committed(end) {
		return nil
	}
	wait, interval := commitTimeout, commitTimeout
	if p.Log.Config().Replicated {
		wait, interval = replicationTimeout, inSyncInterval
	}
	for deadline := time.Now().Add(wait); ; {
		ctx, cancel := context.WithTimeout(s.runtime.ctx, interval)
		err := l.Commit(ctx, end)
		cancel()
		switch {
		case !errors.Is(err, context.DeadlineExceeded):
			return err
		case p.CheckInSync() != nil:
			return ErrReadOnly
		case !time.Now().Before(deadline):
			return errSlow
		}
	}
}

// arm leaves a timer that is early alone, since heartbeats put the deadline off all the time.
func (t *tenure[M]) arm(now time.Time) {
	if deadline := t.machine.Deadline(); !deadline.IsZero() && (t.due.IsZero() || deadline.Before(t.due)) {
		t.due = deadline
		t.timer.Reset(deadline.Sub(now))
	}
}

// end drops a machine, unless that has been done. mu is held.
func (s *shard[M]) end(t *tenure[M], cause error) {
	if s.current != t {
		return
	}
	s.current = nil
	t.timer.Stop()
	close(t.ended)
	s.runtime.metrics.unloaded.Inc()
	if s.runtime.ctx.Err() == nil && !errors.Is(cause, errNewEpoch) && !s.isElsewhere() {
		s.runtime.Logger.Warn("a coordinator will read its state again", "topic", s.runtime.Topic, "partition", s.index, "cause", cause)
	}
}

// run keeps the shard loaded while this broker leads it, until the runtime closes.
func (s *shard[M]) run() {
	ctx := s.runtime.ctx
	s.runtime.metrics.unloaded.Inc()
	for delay := minReloadDelay; ; delay = min(2*delay, maxReloadDelay) {
		if s.awaitLead(ctx) {
			delay = minReloadDelay
		}
		began := time.Now()
		_, changed := s.runtime.Replicas.Watch()
		if t, err := s.load(ctx); errors.Is(err, kerr.NotLeaderForPartition) {
			delay = minReloadDelay // This broker is about to lead it, or has just ceased to.
		} else if err != nil {
			if s.fail(err); errors.Is(err, errSlow) {
				delay = minReloadDelay // It has waited already.
			}
		} else if s.serve(ctx, t); time.Since(began) > maxReloadDelay {
			delay = minReloadDelay
		}
		select {
		case <-time.After(delay):
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// awaitLead reports whether it had to wait.
func (s *shard[M]) awaitLead(ctx context.Context) (waited bool) {
	for ; ctx.Err() == nil; waited = true {
		_, changed := s.runtime.Replicas.Watch()
		if !s.isElsewhere() {
			break
		}
		s.mu.Lock()
		s.problem = nil
		s.mu.Unlock()
		if !waited && s.runtime.Moved != nil {
			s.runtime.Moved(s.index)
		}
		s.runtime.metrics.unloaded.Dec()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		s.runtime.metrics.unloaded.Inc()
	}
	return waited
}

// load reads the whole log into a new machine.
func (s *shard[M]) load(ctx context.Context) (*tenure[M], error) {
	partition, err := s.partition()
	if err != nil {
		return nil, err
	}
	// The last machine may have left batches that are not committed yet, and will be.
	offsets := partition.Log.Offsets()
	if err := s.commit(partition, offsets.End); err != nil {
		return nil, err
	}
	select {
	case s.runtime.loads <- struct{}{}:
		defer func() { <-s.runtime.loads }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	began := time.Now()
	machine := s.runtime.New(s.index, partition.LeaderEpoch)
	for b, err := range partition.Log.Batches(offsets.Start) {
		if err = errors.Join(err, ctx.Err()); err == nil {
			err = replay(machine, b)
		}
		if err != nil {
			return nil, err
		}
	}
	s.runtime.metrics.loadDuration.Observe(time.Since(began).Seconds())
	timer := time.NewTimer(maxReloadDelay)
	timer.Stop()
	return &tenure[M]{machine: machine, leaderEpoch: partition.LeaderEpoch, end: offsets.End, timer: timer, ended: make(chan struct{})}, nil
}

func (s *shard[M]) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.runtime.ctx.Err() == nil && (s.problem == nil || s.problem.Error() != err.Error()) {
		logger := s.runtime.Logger.With("topic", s.runtime.Topic, "partition", s.index, "error", err)
		if errors.Is(err, ErrReadOnly) || errors.Is(err, context.DeadlineExceeded) && s.runtime.Replicas.Cluster() != nil {
			logger.Warn("a coordinator waits for other replicas before it reads its state")
		} else {
			logger.Error("a coordinator cannot read its state, and keeps trying")
		}
	}
	s.settle(nil, err)
}

// settle wakes those who wait for the load. mu is held.
func (s *shard[M]) settle(t *tenure[M], problem error) {
	s.current, s.problem = t, problem
	close(s.settled)
	s.settled = make(chan struct{})
}

// serve starts a machine, and runs its timer until its tenure ends. A step that fails ends it.
func (s *shard[M]) serve(ctx context.Context, t *tenure[M]) {
	s.mu.Lock()
	s.settle(t, nil)
	s.runtime.metrics.unloaded.Dec()
	_ = s.stepAndUnlock(t, plain(func(machine M, step *Step) error {
		machine.Start(step)
		return nil
	}))
	expire := plain(func(machine M, step *Step) error {
		if deadline := machine.Deadline(); !deadline.IsZero() && !deadline.After(step.Now) {
			machine.Expire(step)
		}
		return nil
	})
	for {
		_, changed := s.runtime.Replicas.Watch()
		partition, err := s.partition()
		if s.isElsewhere() || err == nil && partition.LeaderEpoch != t.leaderEpoch {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.end(t, errNewEpoch)
			return
		}
		due := t.timer.C
		if partition.CheckInSync() != nil {
			due = nil
		}
		select {
		case <-changed:
			continue
		case <-due:
		case <-t.ended:
		case <-ctx.Done():
		}
		s.mu.Lock()
		if s.current != t || ctx.Err() != nil {
			s.end(t, ctx.Err())
			s.mu.Unlock()
			return
		}
		t.due = time.Time{}
		_ = s.stepAndUnlock(t, expire)
	}
}
