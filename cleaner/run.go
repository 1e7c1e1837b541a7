package cleaner

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cordwood/cordwood/log"
)

// maxRetryDelay bounds the wait before a log whose rounds keep failing is tried again.
const maxRetryDelay = time.Hour

// Source gives Run its logs. Run calls it from one goroutine.
type Source interface {
	// Logs lists the open logs, of any cleanup policy.
	Logs() []*log.Log
	// Cleaned follows each completed round. It is the moment to store the log's FirstDirtyOffset.
	Cleaned(*log.Log)
}

// Run compacts the source's logs as they come to need it, dirtiest first. It returns when ctx has ended
// and its rounds have stopped.
//
// A log whose round fails is reported, in the log and in a metric, and is tried again after a wait that
// doubles with each failure. The others go on.
func (c *Cleaner) Run(ctx context.Context, source Source) {
	s := &scheduler{Cleaner: c, source: source, tracked: map[*log.Log]*tracked{}, results: make(chan result)}
	backoff := time.NewTicker(c.options.Backoff)
	defer backoff.Stop()
	for ctx.Err() == nil {
		s.dispatch(ctx)
		select {
		case r := <-s.results:
			s.finish(r)
		case <-backoff.C:
			s.surveyDue, s.rollDue = true, true
		case <-ctx.Done():
		}
	}
	for s.running > 0 {
		s.finish(<-s.results)
	}
}

// scheduler is the state of Run, which only its goroutine touches.
//
// It works through all the logs that one survey found in need before it looks again. So a log that is
// always the dirtiest starves no other, and a round does not cost a look at every log.
type scheduler struct {
	*Cleaner
	source  Source
	tracked map[*log.Log]*tracked
	queue   []*tracked
	running int
	results chan result
	// surveyDue is set by the backoff, and by a round that got somewhere and may have left more to do.
	// rollDue is set by the backoff alone.
	surveyDue, rollDue bool
}

// tracked is what the scheduler remembers about a compacted log.
type tracked struct {
	log      *log.Log
	need     need
	running  bool
	last     outcome
	failures int
	retryAt  time.Time
}

type result struct {
	tracked *tracked
	outcome outcome
	err     error
}

// dispatch starts rounds until every thread has one, or no log needs one.
func (s *scheduler) dispatch(ctx context.Context) {
	for s.running < s.options.Threads {
		if len(s.queue) == 0 && s.surveyDue {
			s.survey()
		}
		if len(s.queue) == 0 || !s.gate.enter() {
			return
		}
		t := s.queue[0]
		s.queue[0], s.queue = nil, s.queue[1:]
		t.running = true
		s.running++
		go func() {
			o, err := s.clean(ctx, t.log)
			s.gate.leave()
			s.results <- result{tracked: t, outcome: o, err: err}
		}()
	}
}

func (s *scheduler) finish(r result) {
	t := r.tracked
	t.running = false
	s.running--
	if r.err != nil {
		s.fail(t, r.err)
		return
	}
	s.forgetFailures(t)
	t.last = r.outcome
	s.stalls.note(t.log, r.outcome.held, nil)
	s.surveyDue = s.surveyDue || r.outcome.advanced
	s.source.Cleaned(t.log)
}

func (s *scheduler) fail(t *tracked, err error) {
	if errors.Is(err, errInterrupted) || errors.Is(err, ErrNotCompacted) {
		s.options.Logger.Debug("compaction was interrupted", "partition", t.log.Name(), "error", err)
		return
	}
	delay := s.options.Backoff
	for i := 0; i < t.failures && delay < maxRetryDelay; i++ {
		delay = min(2*delay, maxRetryDelay)
	}
	if t.failures++; t.failures == 1 {
		s.metrics.uncleanable.Inc()
	}
	t.retryAt = s.options.Now().Add(delay)
	s.stalls.note(t.log, true, err)
	s.metrics.failures.WithLabelValues(partitionLabels(t.log.Name())...).Set(float64(t.failures))
	s.options.Logger.Error("cannot compact a log; it grows until a round succeeds",
		"partition", t.log.Name(), "error", err, "retry_in", delay)
}

func (s *scheduler) forgetFailures(t *tracked) {
	if t.failures > 0 {
		t.failures, t.retryAt = 0, time.Time{}
		s.metrics.uncleanable.Dec()
		s.metrics.failures.DeleteLabelValues(partitionLabels(t.log.Name())...)
	}
}

// survey fills the queue with the logs that need a round.
func (s *scheduler) survey() {
	s.track(s.source.Logs())
	now := s.options.Now()
	var worst need
	for _, t := range s.tracked {
		if t.running {
			continue
		}
		if !now.Before(t.retryAt) {
			if due, err := s.examine(t, now); err != nil {
				s.fail(t, markInterrupted(context.Background(), err))
			} else if due {
				s.queue = append(s.queue, t)
			}
		}
		worst = need{dirtyRatio: max(worst.dirtyRatio, t.need.dirtyRatio), overdue: max(worst.overdue, t.need.overdue)}
	}
	slices.SortFunc(s.queue, func(a, b *tracked) int { return cmp.Compare(b.need.dirtyRatio, a.need.dirtyRatio) })
	s.metrics.maxDirtyRatio.Set(worst.dirtyRatio)
	s.metrics.maxDelaySeconds.Set(worst.overdue.Seconds())
	s.surveyDue, s.rollDue = false, false
}

// track starts to follow the compacted logs that are new, and forgets those that are gone.
func (s *scheduler) track(logs []*log.Log) {
	current := make(map[*log.Log]*tracked, len(s.tracked))
	for _, l := range logs {
		if l.Config().Compact {
			if current[l] = s.tracked[l]; current[l] == nil {
				current[l] = &tracked{log: l}
			}
		}
	}
	for l, t := range s.tracked {
		switch {
		case t.running:
			current[l] = t
		case current[l] == nil:
			s.forgetFailures(t)
			s.stalls.note(l, false, nil)
		}
	}
	s.tracked = current
}

// examine reports whether a log needs a round.
func (s *scheduler) examine(t *tracked, now time.Time) (due bool, err error) {
	p := positionOf(t.log, now)
	if s.rollDue {
		if err := rollIfOverdue(t.log, p); err != nil {
			return false, err
		}
	}
	segments := t.log.Segments()
	if len(segments) == 0 {
		return false, nil
	}
	active := len(segments) - 1
	if t.need, err = p.need(spansOf(segments[:active], segments[active].BaseOffset())); err != nil {
		return false, err
	}
	// Waiting for the last horizon, not the first, gives an extra round only to a log that has gone quiet.
	expired := !t.last.lastHorizon.IsZero() && !now.Before(t.last.lastHorizon)
	released := t.last.held && t.log.CleanedElsewhere() > t.last.cleanedElsewhere
	return t.need.callsForRound(p.config) || expired || released || t.failures > 0, nil
}

// rollIfOverdue makes the maximum lag hold for a log that gets no appends, and so never rolls by itself.
func rollIfOverdue(l *log.Log, p position) error {
	segments := l.Segments()
	if len(segments) == 0 {
		return nil
	}
	overdue, err := p.overdue(segments[len(segments)-1])
	if err != nil || overdue == 0 {
		return err
	}
	return l.Roll()
}
