package cleaner

import (
	"maps"
	"sync"
	"time"

	"github.com/cordwood/cordwood/log"
)

// Status says what keeps Run from compacting. For this module only.
type Status struct {
	Paused bool
	// Stalled has the logs whose last round failed, with its error. With nil it has those whose last round kept
	// tombstones or markers beyond their time, for the sake of other replicas.
	Stalled map[*log.Log]error
}

// stalls is written by Run, and read by Status.
type stalls struct {
	mu   sync.Mutex
	logs map[*log.Log]error
}

// Status does not wait for a round. For this module only.
func (c *Cleaner) Status() (status Status) {
	c.gate.mu.Lock()
	status.Paused = time.Now().Before(c.gate.pausedUntil)
	c.gate.mu.Unlock()
	c.stalls.mu.Lock()
	defer c.stalls.mu.Unlock()
	status.Stalled = maps.Clone(c.stalls.logs)
	return status
}

func (s *stalls) note(l *log.Log, stalled bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !stalled {
		delete(s.logs, l)
		return
	}
	if s.logs == nil {
		s.logs = map[*log.Log]error{}
	}
	s.logs[l] = err
}
