package replica

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/metadata"
)

// startPollInterval is how often AwaitStart looks. Cuts are rare, so followers do not announce them.
const startPollInterval = 2 * time.Millisecond

// Follower is another replica, as the leader knows it.
type Follower struct {
	Node int32
	// Kept, Start and End are as in log.Offsets. End is -1 until the replica has been heard in this epoch.
	Kept, Start, End int64
	// Reached is End or, while that is not known, an offset up to which the replica has the committed records.
	// Below the leader's Offsets.Kept, the replica cannot catch up and is rebuilt.
	Reached          int64
	InSync, Eligible bool
}

// Followers describes the other replicas.
func (p Partition) Followers() []Follower {
	s := p.leadership
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	followers := make([]Follower, len(s.followers))
	for i, f := range s.followers {
		followers[i] = Follower{
			Node: f.node, Kept: f.position.Kept, Start: f.position.Start, End: f.position.End, Reached: s.reached(f),
			InSync: slices.Contains(s.state.ISR, f.node), Eligible: slices.Contains(s.state.Eligible, f.node),
		}
	}
	return followers
}

// reached is called with mu held.
func (s *leadership) reached(f *follower) int64 {
	switch {
	case f.position.End >= 0:
		return f.position.End
	case s.state.IsComplete(f.node) && s.state.IsPlacedOn(f.node):
		return s.log.Offsets().HighWatermark
	}
	return s.state.LeftAt[f.node]
}

// leftAt returns what the next leader should know of the replicas that a change leaves outside: how far those
// that it drops have come, and those that have kept ahead of a cut which passed their recorded offset. mu is held.
func (s *leadership) leftAt(change metadata.ISRChange) (offsets map[int32]int64) {
	for _, f := range s.followers {
		dropped := slices.Contains(change.Dropped, f.node)
		if !dropped && s.state.IsComplete(f.node) {
			continue
		}
		own := s.log.Offsets()
		if reached := min(s.reached(f), own.HighWatermark); dropped || s.state.LeftAt[f.node] < own.Kept() && own.Kept() <= reached {
			if offsets == nil {
				offsets = map[int32]int64{}
			}
			offsets[f.node] = reached
		}
	}
	return offsets
}

// AwaitStart waits until every replica that could be elected has removed and hidden what this one has, so that
// a cut or its undoing outlasts a change of leader.
func (p Partition) AwaitStart(ctx context.Context) error {
	if p.leadership == nil {
		return nil
	}
	ticker := time.NewTicker(startPollInterval)
	defer ticker.Stop()
	for {
		done := p.leadership.isStartShared()
		if p.leadership.ended.Load() {
			return kerr.NotLeaderForPartition
		} else if done {
			return nil
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return fmt.Errorf("%w: the leader of %s has done it, and not all of its followers have yet", kerr.RequestTimedOut, p.Log.Name())
		}
	}
}

func (s *leadership) isStartShared() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	own := s.log.Offsets()
	return !slices.ContainsFunc(s.followers, func(f *follower) bool { return s.mayBeElected(f) && !f.hasStart(own) })
}

// CheckHighWatermark fails while a new leader cannot tell how far its predecessor had committed. Until then,
// an end offset that it gave could be lower than one that a client has had.
func (p Partition) CheckHighWatermark() error {
	if s := p.leadership; s != nil && p.Log.Offsets().HighWatermark < s.epochStart {
		return fmt.Errorf("%w: the leader is new, and has not heard from its followers yet", kerr.OffsetNotAvailable)
	}
	return nil
}
