package quota

import (
	"math"
	"time"
)

// maxWait is the most that throttle_time_ms can say.
const maxWait = math.MaxInt32 * time.Millisecond

// meter holds the bytes of the last few windows. As in Kafka, the rate is their sum over the time that
// all the windows cover, even if the meter is younger, and the wait is what would bring that down to the quota.
type meter struct {
	// samples is a ring, in which current is the window that began at began.
	samples    []int64
	current    int
	total      int64
	began      time.Time
	windowSize time.Duration
	// A wait may outlast the samples that caused it. It holds until owedUntil, unless the quota changes.
	owedUntil time.Time
	owedAt    float64
}

func (m *meter) charge(bytes int, quota float64, now time.Time) time.Duration {
	m.advance(now)
	m.samples[m.current] += int64(bytes)
	m.total += int64(bytes)
	_, wait := m.allowance(quota, now)
	if wait > 0 {
		m.owedUntil, m.owedAt = now.Add(wait), quota
	}
	return wait
}

// allowance returns bytes or a wait, of which one is positive. A wait is in whole milliseconds.
func (m *meter) allowance(quota float64, now time.Time) (bytes int64, wait time.Duration) {
	m.advance(now)
	span := time.Duration(len(m.samples)-1)*m.windowSize + max(now.Sub(m.began), 0)
	spareBytes := quota*span.Seconds() - float64(m.total)
	wait = time.Duration(min(max(-spareBytes/quota, 0), maxWait.Seconds()) * float64(time.Second))
	if m.owedAt == quota && m.owedUntil.Sub(now) > wait {
		wait = m.owedUntil.Sub(now)
	}
	if wait = wait.Round(time.Millisecond); wait > 0 {
		return 0, wait
	}
	return int64(min(max(spareBytes, 1), 1<<62)), 0
}

// advance forgets the windows that have passed. Callers read the clock before they take the lock, so now
// may go back a little.
func (m *meter) advance(now time.Time) {
	passed := max(now.Sub(m.began), 0).Truncate(m.windowSize)
	for range min(int(passed/m.windowSize), len(m.samples)) {
		m.current = (m.current + 1) % len(m.samples)
		m.total -= m.samples[m.current]
		m.samples[m.current] = 0
	}
	m.began = m.began.Add(passed)
}

// isIdle reports whether a new meter would do as well.
func (m *meter) isIdle(now time.Time) bool {
	m.advance(now)
	return m.total == 0 && !now.Before(m.owedUntil)
}
