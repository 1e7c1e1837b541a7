package txn

import (
	"context"
	"sync"
	"time"
)

const (
	// maxFinishers bounds the transactions whose markers are on their way to the disk at once.
	maxFinishers = 128
	// maxClusterFinishers is far higher, since those that wait for a dead broker must leave room for the others.
	maxClusterFinishers = 16384
	// An attempt that fails is made again after a delay that doubles between these bounds.
	minFinishDelay = 5 * time.Millisecond
	maxFinishDelay = 2 * time.Second
)

// job is the finishing of one transaction.
type job struct {
	id    string
	began time.Time
	done  chan struct{}
	// marked has the partitions that need no further attempt by the coordinator of that epoch. slow says that
	// one has timed out. Only the job's worker uses these.
	marked           map[Partition]bool
	epoch            int32
	slow, halfMarked bool

	// The finisher's lock guards the rest.
	asked int
	delay time.Duration
	retry *time.Timer
}

// finisher runs jobs until they are retired. An id never has two: a marker from the slower one could
// end the next transaction of a Classic producer.
type finisher struct {
	// attempt reports whether it has retired the job.
	attempt func(context.Context, *job) bool
	limit   int
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	// mu may be taken under a machine's lock.
	mu      sync.Mutex
	jobs    map[string]*job
	queue   []*job
	workers int
}

func newFinisher(attempt func(context.Context, *job) bool) *finisher {
	ctx, cancel := context.WithCancel(context.Background())
	return &finisher{attempt: attempt, limit: maxFinishers, ctx: ctx, cancel: cancel, jobs: map[string]*job{}}
}

// ensure starts a job unless the id has one. The channel is closed when the job is retired.
func (f *finisher) ensure(id string) <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	j := f.jobs[id]
	if j == nil {
		j = &job{id: id, began: time.Now(), done: make(chan struct{}), marked: map[Partition]bool{}, delay: minFinishDelay}
		f.jobs[id] = j
		f.enqueue(j)
	}
	j.asked++
	return j.done
}

func (f *finisher) timesAsked(j *job) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return j.asked
}

// abandon retires a job whose id has moved to another broker, unless it has been asked for since timesAsked:
// the id may have come back.
func (f *finisher) abandon(j *job, asked int) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if j.asked == asked {
		delete(f.jobs, j.id)
		close(j.done)
	}
	return j.asked == asked
}

// hurry ends the delays of the jobs that have failed.
func (f *finisher) hurry() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, j := range f.jobs {
		if j.delay = minFinishDelay; j.retry != nil && j.retry.Stop() {
			f.enqueue(j)
		}
	}
}

// retire is called under the lock of the id's machine, once the transaction needs no more markers. So
// the next transaction cannot be decided, and take this job for its own, in between.
func (f *finisher) retire(j *job) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.jobs, j.id)
	close(j.done)
}

// enqueue is called with mu held.
func (f *finisher) enqueue(j *job) {
	f.queue = append(f.queue, j)
	if f.workers < f.limit && f.ctx.Err() == nil {
		f.workers++
		f.running.Go(f.work)
	}
}

func (f *finisher) work() {
	for j := f.next(); j != nil; j = f.next() {
		if !f.attempt(f.ctx, j) {
			f.postpone(j)
		}
	}
}

// next returns nil to a worker that is to end.
func (f *finisher) next() *job {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.queue) == 0 || f.ctx.Err() != nil {
		f.workers--
		return nil
	}
	j := f.queue[0]
	f.queue[0], f.queue = nil, f.queue[1:]
	return j
}

func (f *finisher) postpone(j *job) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() != nil {
		return
	}
	j.retry = time.AfterFunc(j.delay, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.enqueue(j)
	})
	j.delay = min(2*j.delay, maxFinishDelay)
}

// close waits for the attempts under way. The next start finds the rest in the log.
func (f *finisher) close() {
	f.mu.Lock()
	f.cancel()
	for _, j := range f.jobs {
		if j.retry != nil {
			j.retry.Stop()
		}
	}
	f.mu.Unlock()
	f.running.Wait()
}
