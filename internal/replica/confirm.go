package replica

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/task"
)

// doubtInterval is how often a leader that waits for a follower's word looks at whether it still needs it.
const doubtInterval = 10 * time.Millisecond

// doubt asks whether a follower still follows a leadership. It is settled by the first request of a session that
// the follower wrote after the doubt arose, since a follower takes a partition out of the session once it moves on.
type doubt struct {
	leadership *leadership
	sequence   int64
	dispelled  task.Signal
}

func (d doubt) is(other doubt) bool { return d.dispelled == other.dispelled }

// ConfirmLead returns once each follower that is in sync has followed this leader at some time since the call. Then
// no other leader had committed anything before the call, which a broker that was paused or cut off could not
// otherwise know. It costs a round trip and no sync, and does not need the quorum.
func (p Partition) ConfirmLead(ctx context.Context) error {
	s := p.leadership
	if s == nil {
		return nil
	}
	doubts := map[int32]doubt{}
	for _, node := range s.inSync() {
		if node != s.node.m.nodeID {
			doubts[node] = doubt{leadership: s, dispelled: task.NewSignal()}
			s.node.raise(node, doubts[node])
			defer s.node.withdraw(node, doubts[node])
		}
	}
	for node, d := range doubts {
		if err := d.await(ctx, node); err != nil {
			return err
		}
	}
	return nil
}

func (s *leadership) inSync() []int32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state.ISR
}

// await raises the doubt again from time to time, since the follower may begin another session.
func (d doubt) await(ctx context.Context, follower int32) error {
	s, ticker := d.leadership, time.NewTicker(doubtInterval)
	defer ticker.Stop()
	for slices.Contains(s.inSync(), follower) {
		if s.ended.Load() {
			return kerr.NotLeaderForPartition
		}
		select {
		case <-d.dispelled:
			return nil
		case <-ticker.C:
			s.node.raise(follower, d)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// raise does nothing if the follower has no session, or that has the doubt already.
func (n *node) raise(follower int32, d doubt) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f := n.feeds[follower]
	if f == nil || slices.ContainsFunc(f.doubts, d.is) {
		return
	}
	if d.sequence = f.sequence; !f.busy {
		d.sequence++ // The next request may be on its way.
	}
	f.doubts = append(f.doubts, d)
	f.doubted.Store(true)
	f.nudged.Store(true)
	f.changed.Changed()
}

func (n *node) withdraw(follower int32, d doubt) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if f := n.feeds[follower]; f != nil {
		f.doubts = slices.DeleteFunc(f.doubts, d.is)
	}
}

// settleDoubts follows a request's positions. If any doubt needs a later request, this one does not wait.
func (n *node) settleDoubts(f *feed, sequence int64) {
	if !f.doubted.Load() {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	f.doubts = slices.DeleteFunc(f.doubts, func(d doubt) bool {
		if e := f.entries[d.leadership.id]; d.sequence <= sequence && e != nil && e.leadership == d.leadership {
			d.dispelled.Raise()
		}
		return d.sequence <= sequence
	})
	if f.doubted.Store(len(f.doubts) > 0); len(f.doubts) > 0 {
		f.nudged.Store(true)
	}
}
