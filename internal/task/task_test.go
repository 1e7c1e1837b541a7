package task_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cordwood/cordwood/internal/task"
)

func TestAJobRunsAfterItsDelayItsIntervalAndItsSignal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, signal, began := task.New(), task.NewSignal(), time.Now()
		var runs []time.Duration
		r.Repeat(task.Job{Delay: 5 * time.Second, Interval: 10 * time.Second, Signal: signal, Run: func(context.Context) {
			runs = append(runs, time.Since(began)/time.Second)
		}})
		time.Sleep(17 * time.Second)
		signal.Raise()
		time.Sleep(11 * time.Second)
		r.Stop()
		if want := []time.Duration{5, 15, 17, 27}; !slices.Equal(runs, want) {
			t.Errorf("it ran at %d, want %d", runs, want)
		}
	})
}

func TestStopWaitsForWorkAndLaterWorkStillRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, done := task.New(), 0
		r.Go(func() {
			time.Sleep(time.Hour)
			done++
		})
		r.Stop()
		if r.Go(func() { done++ }); done != 2 {
			t.Errorf("%d of 2 were done", done)
		}
	})
}

func TestEachKeepsToItsWorkersAndStopsAtAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		began, failure := time.Now(), errors.New("failed")
		err := task.New().Each(100, 4, func(i int) error {
			calls.Add(1)
			if i == 11 {
				time.Sleep(time.Millisecond)
				return failure
			}
			time.Sleep(time.Second)
			return nil
		})
		if !errors.Is(err, failure) || calls.Load() != 12 || time.Since(began) != 3*time.Second {
			t.Errorf("%d calls in %v gave %v", calls.Load(), time.Since(began), err)
		}
	})
}
