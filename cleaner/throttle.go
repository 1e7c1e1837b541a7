package cleaner

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
)

// throttleStepBytes is how much a round reads or writes between two looks at the limit and its context.
const throttleStepBytes = 32 << 10

// throttle meters one kind of I/O of one round, against the limit that all rounds share.
type throttle struct {
	limiter     *rate.Limiter
	total       prometheus.Counter
	unpaidBytes int
}

// add counts bytes that have been moved, and waits if the round is ahead of the limit.
func (t *throttle) add(ctx context.Context, bytes int) error {
	if t.unpaidBytes += bytes; t.unpaidBytes < throttleStepBytes {
		return nil
	}
	return t.settle(ctx)
}

// settle waits until the limit allows all that has been counted.
func (t *throttle) settle(ctx context.Context) error {
	for t.unpaidBytes > 0 {
		step := min(t.unpaidBytes, throttleStepBytes)
		t.unpaidBytes -= step
		t.total.Add(float64(step))
		// Limiter.WaitN would fail ahead of a deadline, and the round would look broken, not interrupted.
		reservation := t.limiter.ReserveN(time.Now(), step)
		if delay := reservation.Delay(); delay > 0 {
			select {
			case <-time.After(delay):
			case <-ctx.Done():
				reservation.Cancel()
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}
