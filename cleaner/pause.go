package cleaner

import (
	"sync"
	"time"
)

// gate lets the rounds of Run begin.
type gate struct {
	mu          sync.Mutex
	pausedUntil time.Time
	rounds      int
}

// Pause keeps Run from beginning a round for a time, in place of any earlier pause. It returns the
// number of rounds that are still under way. For this module only.
func (c *Cleaner) Pause(duration time.Duration) (running int) {
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	c.gate.pausedUntil = time.Now().Add(duration)
	return c.gate.rounds
}

func (g *gate) enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Now().Before(g.pausedUntil) {
		return false
	}
	g.rounds++
	return true
}

func (g *gate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.rounds--
}
