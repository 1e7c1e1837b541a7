// Package task runs the background work of the storage engine. A stepped Runner does the same work on
// its caller's goroutine, and only when told to, which makes a crash test repeat exactly.
package task

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// Never is the delay or interval that leaves a job to its Signal.
const Never time.Duration = math.MaxInt64

// Signal asks for a job to run soon. Requests that come before it does so count as one.
type Signal chan struct{}

// NewSignal returns a signal that has not been raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Sleep waits for the duration, or until ctx ends, and returns ctx.Err().
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Job is work that recurs. Its runs never overlap.
type Job struct {
	Name string
	// Delay comes before the first run, and Interval between the end of one run and the next.
	Delay, Interval time.Duration
	// Signal is optional.
	Signal Signal
	// Run must return soon after ctx ends.
	Run func(ctx context.Context)
}

// Runner owns goroutines until Stop. It is safe for concurrent use, unless it is stepped.
type Runner struct {
	ctx     context.Context
	cancel  context.CancelFunc
	stepped bool
	jobs    []Job // Only if stepped.

	mu      sync.Mutex // Orders Go against Stop.
	running sync.WaitGroup
}

// New returns a runner that uses goroutines and timers.
func New() *Runner {
	ctx, cancel := context.WithCancel(context.Background())
	return &Runner{ctx: ctx, cancel: cancel}
}

// NewStepped returns a runner whose jobs wait for Step, and which does all other work at once.
func NewStepped() *Runner {
	r := New()
	r.stepped = true
	return r
}

// Go runs work in the background, or after Stop on the caller's goroutine. The caller must hold no
// lock that work takes.
func (r *Runner) Go(work func()) {
	if r.stepped || !r.spawn(work) {
		work()
	}
}

func (r *Runner) spawn(work func()) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != nil {
		return false
	}
	r.running.Go(work)
	return true
}

// Each calls work with every number below count, on at most workers goroutines. After an error it
// starts no more calls, and returns that error once those under way have ended.
func (r *Runner) Each(count, workers int, work func(i int) error) error {
	var next atomic.Int64
	var failure atomic.Pointer[error]
	loop := func() {
		for i := int(next.Add(1)) - 1; i < count && failure.Load() == nil; i = int(next.Add(1)) - 1 {
			if err := work(i); err != nil {
				failure.CompareAndSwap(nil, &err)
			}
		}
	}
	var others sync.WaitGroup
	for i := 1; i < min(workers, count) && !r.stepped; i++ {
		others.Go(loop)
	}
	loop()
	others.Wait()
	if err := failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Repeat runs a job until Stop.
func (r *Runner) Repeat(job Job) {
	if r.stepped {
		r.jobs = append(r.jobs, job)
		return
	}
	r.spawn(func() {
		timer := time.NewTimer(job.Delay)
		defer timer.Stop()
		for {
			select {
			case <-timer.C:
			case <-job.Signal:
			case <-r.ctx.Done():
			}
			if r.ctx.Err() != nil {
				return
			}
			job.Run(r.ctx)
			timer.Reset(job.Interval)
		}
	})
}

// Step runs each of a stepped runner's jobs that has the given name. It panics if there is none.
func (r *Runner) Step(name string) {
	found := false
	for _, job := range r.jobs {
		if job.Name == name {
			found = true
			job.Run(r.ctx)
		}
	}
	if !found {
		panic("task: no job is named " + name)
	}
}

// Stop ends the jobs and waits for all background work.
func (r *Runner) Stop() {
	r.mu.Lock()
	r.cancel()
	r.mu.Unlock()
	r.running.Wait()
}
