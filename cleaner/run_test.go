package cleaner

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/segment"
)

// source records which logs Run has cleaned.
type source struct {
	mu      sync.Mutex
	logs    []*log.Log
	cleaned []string
}

func (s *source) Logs() []*log.Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.logs)
}

func (s *source) Cleaned(l *log.Log) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleaned = append(s.cleaned, l.Name())
}

// run runs a cleaner until the test ends.
func run(t *testing.T, c *Cleaner, fixtures ...*fixture) *source {
	s := new(source)
	for _, f := range fixtures {
		s.logs = append(s.logs, f.Log)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { c.Run(ctx, s) })
	t.Cleanup(func() { cancel(); running.Wait() })
	return s
}

// expectRounds lets time pass, and compares the rounds that were completed meanwhile.
func (s *source) expectRounds(t *testing.T, wait time.Duration, want ...string) {
	t.Helper()
	time.Sleep(wait)
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.cleaned, want) {
		t.Fatalf("cleaned %q, want %q", s.cleaned, want)
	}
	s.cleaned = nil
}

// dirtied returns a log with the given numbers of clean and dirty batches, all of one size.
func dirtied(t *testing.T, name string, clean, dirty int) *fixture {
	f := newFixture(t, name, 1)
	for i := range clean + dirty {
		if f.seal(fmt.Sprintf("%02d=1", i)); i == clean-1 {
			f.clean()
		}
	}
	return f
}

func TestLogsAboveTheirDirtyRatioAreCleanedDirtiestFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		eager, plain := dirtied(t, "eager-0", 3, 1), dirtied(t, "plain-0", 0, 2)
		eager.configure(func(c *log.Config) { c.MinCleanableDirtyRatio = 0 })
		plain.configure(func(c *log.Config) { c.Compact = false })
		c := New(Options{})
		s := run(t, c, eager, plain, dirtied(t, "half-0", 2, 2), dirtied(t, "most-0", 1, 3), dirtied(t, "all-0", 0, 1))
		s.expectRounds(t, time.Hour, "all-0", "most-0", "eager-0")
		if ratio := testutil.ToFloat64(c.metrics.maxDirtyRatio); ratio != 0.5 {
			t.Errorf("the highest dirty ratio is given as %v, want 0.5", ratio)
		}
		plain.configure(func(c *log.Config) { c.Compact = true })
		s.expectRounds(t, defaultBackoff, "plain-0")
	})
}

func TestTheMaximumLagHoldsForAnIdleLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := dirtied(t, "topic-0", 3, 0)
		f.configure(func(c *log.Config) { c.MaxCompactionLag = time.Hour })
		f.write("00=2")
		s := run(t, f.cleaner, f)
		s.expectRounds(t, time.Hour)
		s.expectRounds(t, defaultBackoff, "topic-0")
		f.expect("[1:01=1] [2:02=1] [3:00=2] |")
		s.expectRounds(t, 24*time.Hour)
	})
}

func TestTombstonesLeaveAnIdleLog(t *testing.T) {
	withLog(t, func(f *fixture) {
		f.seal("a=1", "a", "b=1")
		s := run(f.t, f.cleaner, f)
		s.expectRounds(t, deleteRetention, "topic-0")
		s.expectRounds(t, 24*time.Hour, "topic-0")
		f.expect("[2:b=1] |")
	})
}

func TestRoundsFollowAtOnceWhileTheMapFills(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := dirtied(t, "topic-0", 0, 6)
		f.configure(func(c *log.Config) { c.MinCleanableDirtyRatio = 0 })
		f.holdKeys(2)
		run(t, f.cleaner, f).expectRounds(t, defaultBackoff, "topic-0", "topic-0", "topic-0")
		f.expectFirstDirty(6)
	})
}

func TestThreadsCleanDifferentLogsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		large, small := newFixture(t, "large-0", 1), newFixture(t, "small-0", 1)
		large.seal("a=" + strings.Repeat("1", 30*throttleStepBytes))
		s := run(t, New(Options{Threads: 2, MaxBytesPerSecond: throttleStepBytes}), large, small)
		s.expectRounds(t, defaultBackoff)
		small.seal("a=1")
		s.expectRounds(t, 2*defaultBackoff, "small-0")
		s.expectRounds(t, time.Hour, "large-0")
	})
}

func TestABadLogStopsNoOtherAndShowsInAMetric(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bad, good := dirtied(t, "bad-0", 0, 3), dirtied(t, "good-0", 1, 3)
		bad.check(bad.Sync())
		bad.check(bad.disk.Corrupt("/bad-0/"+segment.FileName(1, segment.LogExtension), 65, []byte{0xff}))
		registry := prometheus.NewPedanticRegistry()
		c := New(Options{Metrics: registry})
		s := run(t, c, bad, good)
		expectFailures := func(partitions, failures float64) {
			t.Helper()
			if got := testutil.ToFloat64(c.metrics.uncleanable); got != partitions || testutil.CollectAndCount(c.metrics.failures) != int(partitions) {
				t.Fatalf("%v partitions count as uncleanable, want %v", got, partitions)
			}
			if got := testutil.ToFloat64(c.metrics.rounds.WithLabelValues("failed")); got != failures {
				t.Fatalf("%v rounds have failed, want %v", got, failures)
			}
		}
		s.expectRounds(t, defaultBackoff, "good-0")
		expectFailures(1, 1)
		s.expectRounds(t, 7*defaultBackoff) // The waits double: 1, 2 and 4 times the backoff.
		expectFailures(1, 4)
		if problems, err := testutil.GatherAndLint(registry); err != nil || len(problems) > 0 {
			t.Errorf("the metrics have problems: %v %v", problems, err)
		}

		bad.check(bad.Repair(t.Context()))
		s.expectRounds(t, 8*defaultBackoff, "bad-0")
		expectFailures(0, 4)
		bad.expect("[0:00=1] [2:02=1] |")
	})
}
