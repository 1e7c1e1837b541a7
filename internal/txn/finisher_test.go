package txn

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestFinisherBoundsItsWorkersAndRunsOneJobForEachID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var attempts atomic.Int64
		var f *finisher
		release := make(chan struct{})
		f = newFinisher(func(_ context.Context, j *job) bool {
			attempts.Add(1)
			<-release
			f.retire(j)
			return true
		})
		defer f.close()
		var done []<-chan struct{}
		for i := range 6 * maxFinishers {
			done = append(done, f.ensure(fmt.Sprint(i/2)))
		}
		synctest.Wait()
		expect(t, "attempts under way", attempts.Load(), maxFinishers)
		close(release)
		for _, retired := range done {
			<-retired
		}
		expect(t, "attempts in all", attempts.Load(), 3*maxFinishers)
	})
}

func TestFinisherBacksOffAndAFailingJobHoldsNoWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var attempts atomic.Int64
		var f *finisher
		f = newFinisher(func(_ context.Context, j *job) bool {
			switch j.id {
			case "0":
				attempts.Add(1)
			case "healthy":
				f.retire(j)
			}
			return j.id == "healthy"
		})
		began := time.Now()
		for i := range 2 * maxFinishers {
			f.ensure(fmt.Sprint(i))
		}
		<-f.ensure("healthy")
		expect(t, "the healthy job's wait", time.Since(began), 0)
		time.Sleep(time.Minute)
		before := attempts.Load()
		time.Sleep(10 * maxFinishDelay)
		f.close()
		time.Sleep(time.Minute)
		expect(t, "attempts at the longest delay, and none after closing", attempts.Load()-before, 10)
	})
}

func TestAJobIsNotAbandonedIfItsIDHasComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var abandoned []bool
		var f *finisher
		f = newFinisher(func(_ context.Context, j *job) bool {
			asked := f.timesAsked(j)
			if len(abandoned) == 0 {
				f.ensure(j.id)
			}
			abandoned = append(abandoned, f.abandon(j, asked))
			return abandoned[len(abandoned)-1]
		})
		defer f.close()
		<-f.ensure("moving")
		synctest.Wait()
		expect(t, "abandoned", abandoned, []bool{false, true})
	})
}
