package cli

import (
	"math"
	"testing"
	"time"
)

func TestBenchFiguresShowAStallInEveryRecordThatItHeldUp(t *testing.T) {
	// A record is due each millisecond for a second. Each takes 1 ms, but none is answered from 500 to 700 ms.
	pace, counted := benchOptions{rate: 1000}, newTally()
	for number := range int64(1000) {
		done := pace.dueAt(number) + time.Millisecond
		if done > 500*time.Millisecond {
			done = max(done, 700*time.Millisecond)
		}
		counted.add(pace.dueAt(number), done)
	}
	got := counted.summarize(1<<20, 0)
	for name, pair := range map[string][2]float64{
		"p50": {got.P50, 1}, "p90": {got.P90, 100}, "p99": {got.P99, 190}, "max": {got.Max, 200},
		"records/s": {got.RecordsPerSecond, 1000}, "MiB/s": {got.MiBPerSecond, 1000},
	} {
		if math.Abs(pair[0]/pair[1]-1) > 0.002 {
			t.Errorf("%s is %v, not %v", name, pair[0], pair[1])
		}
	}
}
