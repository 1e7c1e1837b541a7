package replica

import (
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/log"
)

// maxChangesPerCommit keeps a commit of changes to in-sync sets small.
const maxChangesPerCommit = 20_000

// leadership is this broker leading one replicated partition, in one epoch. It moves the high watermark, and
// judges who is in sync.
//
// The high watermark waits for every replica that the quorum might elect: those that are in sync or eligible,
// and those that this leader has proposed to add, until it sees what became of that.
type leadership struct {
	node  *node
	id    partitionID
	log   *log.Log
	epoch int32
	// epochStart is where the log ended when the epoch began. All before it may have been committed.
	epochStart int64
	// short says that fewer replicas are in sync than min.insync.replicas asks for.
	short, ended atomic.Bool

	// mu guards what follows. It is taken before the log's lock.
	mu        sync.Mutex
	state     metadata.Partition
	followers []*follower
	// proposal is for state.Epoch, and stands until that changes.
	proposal *metadata.ISRChange
}

// follower is what a leader knows of another replica.
type follower struct {
	node        int32
	brokerEpoch int64
	// position's End is -1 until the follower has been heard in this epoch.
	position extension.ReplicaPosition
	// caughtUp is when the leader's log last ended where the follower's now does, or before.
	caughtUp time.Time
	// The leader's log ended at sentEnd when the follower was last sent batches.
	sentEnd int64
	sentAt  time.Time
}

// lead is called once the log has begun the epoch.
func (n *node) lead(id partitionID, state metadata.Partition, l *log.Log, image *metadata.Image) {
	s := &leadership{node: n, id: id, log: l, epoch: state.LeaderEpoch, epochStart: l.Offsets().End}
	s.update(state, image)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.leaderships[id] = s
}

// keepLeading updates a leadership. It reports false unless this broker leads that log in that epoch already.
func (n *node) keepLeading(id partitionID, state metadata.Partition, l *log.Log, image *metadata.Image) bool {
	s := n.leadership(id)
	if s != nil && s.log != l {
		// The log has moved to another directory. Followers that wait at the old one hear of nothing else.
		s.end()
		s.log.Follow()
	}
	if s == nil || s.log != l || s.epoch != state.LeaderEpoch {
		return false
	}
	s.update(state, image)
	return true
}

func (s *leadership) update(state metadata.Partition, image *metadata.Image) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if s.proposal != nil && s.proposal.Epoch != state.Epoch {
		s.proposal = nil
	}
	followers := make([]*follower, 0, len(state.Replicas)-1)
	for _, node := range state.Replicas {
		if node == state.Leader {
			continue
		}
		f := s.follower(node)
		if f == nil || !state.IsPlacedOn(node) {
			f = &follower{node: node, position: extension.ReplicaPosition{End: -1}}
		}
		if slices.Contains(state.ISR, node) && f.caughtUp.IsZero() {
			f.caughtUp = now
		}
		followers = append(followers, f)
	}
	s.node.counts.noteState(s.state, state)
	s.state, s.followers = state, followers
	s.short.Store(len(state.ISR) < s.minInSync())
	s.review(image, now)
}

// minInSync is never more than there are replicas, as in Kafka. Those that are being added do not count.
func (s *leadership) minInSync() int {
	replicas := len(s.state.Replicas)
	if s.state.Original != nil {
		replicas = len(s.state.Original)
	}
	return min(s.log.Config().MinInSync, replicas)
}

func (s *leadership) follower(node int32) *follower {
	for _, f := range s.followers {
		if f.node == node {
			return f
		}
	}
	return nil
}

func (s *leadership) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended.Store(true)
}

// observe takes a position that does not diverge from the log. It reports false for a node that is no replica.
func (s *leadership) observe(node int32, brokerEpoch int64, position extension.ReplicaPosition, image *metadata.Image, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.follower(node)
	if f == nil || s.ended.Load() || !s.state.IsPlacedOn(node) {
		return false
	}
	if brokerEpoch < f.brokerEpoch || brokerEpoch == f.brokerEpoch && position.End < f.position.End {
		return true // The request has been overtaken by a later one.
	}
	f.brokerEpoch, f.position = brokerEpoch, position
	if position.End >= s.log.Offsets().End {
		f.caughtUp = now
	} else if position.End >= f.sentEnd && f.sentAt.After(f.caughtUp) {
		f.caughtUp = f.sentAt
	}
	if slices.Contains(s.state.ISR, node) {
		s.log.SetReplicated(s.replicated())
	} else {
		s.review(image, now)
	}
	return true
}

// sending notes where the log ends as a follower is sent some of it.
func (s *leadership) sending(node int32, end int64, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.follower(node); f != nil {
		f.sentEnd, f.sentAt = end, now
	}
}

// replicated returns how far the followers let the high watermark go. mu is held.
func (s *leadership) replicated() int64 {
	if len(s.state.ISR)+len(s.state.Eligible) < s.minInSync() {
		return 0 // Replicas have lost their records, and what was appended before that has too few copies.
	}
	offset := int64(math.MaxInt64)
	for _, f := range s.followers {
		if s.mayBeElected(f) {
			offset = min(offset, f.position.End)
		}
	}
	return offset
}

// mayBeElected is called with mu held.
func (s *leadership) mayBeElected(f *follower) bool {
	return s.state.IsComplete(f.node) || s.proposal != nil && s.proposal.Joining[f.node] != 0
}

// hasStart reports whether the follower has removed and hidden what the leader has.
func (f *follower) hasStart(own log.Offsets) bool {
	return f.position.End >= 0 && f.position.Kept >= own.Kept() && f.position.Start == max(own.Start, f.position.Kept)
}

// check is review for the passing of time. heard says when each follower last asked for anything: one that
// has all of an idle partition does not mention it.
func (s *leadership) check(image *metadata.Image, heard map[int32]time.Time, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	end := s.log.Offsets().End
	for _, f := range s.followers {
		if f.position.End >= end && heard[f.node].After(f.caughtUp) {
			f.caughtUp = heard[f.node]
		}
	}
	s.review(image, now)
}

// review proposes a change of the in-sync set if one is due, and moves the high watermark. mu is held.
func (s *leadership) review(image *metadata.Image, now time.Time) {
	if s.ended.Load() {
		return
	}
	if s.proposal == nil {
		if s.proposal = s.judge(image, now); s.proposal != nil {
			s.node.propose(s)
		}
	}
	s.log.SetReplicated(s.replicated())
}

func (s *leadership) judge(image *metadata.Image, now time.Time) *metadata.ISRChange {
	// The high watermark must not pass a follower between the look at it and the proposal to add that follower.
	s.log.SetReplicated(0)
	own := s.log.Offsets()
	highWatermark, inSync := own.HighWatermark, 1
	change := metadata.ISRChange{TopicID: metadata.TopicID(s.id.Topic), Index: s.id.Index, Epoch: s.state.Epoch}
	var waitedFor []int32
	for _, f := range s.followers {
		end, keepsUp := f.position.End, now.Sub(f.caughtUp) <= s.node.m.settings.Cluster.ReplicaLagTime
		switch broker, _ := image.Broker(f.node); {
		case s.state.IsComplete(f.node) && 0 <= end && end < highWatermark && broker.Epoch == f.brokerEpoch:
			change.Dropped = append(change.Dropped, f.node) // It has lost records that it once had.
		case slices.Contains(s.state.ISR, f.node) && keepsUp:
			inSync++
		case slices.Contains(s.state.ISR, f.node):
			change.Lagging, waitedFor = append(change.Lagging, f.node), append(waitedFor, f.node)
		case keepsUp && !f.position.Damaged && end >= max(highWatermark, s.epochStart) && f.hasStart(own) &&
			broker.Epoch == f.brokerEpoch && image.CanServe(s.state, f.node):
			if change.Joining == nil {
				change.Joining = map[int32]int64{}
			}
			change.Joining[f.node] = f.brokerEpoch
		case s.state.IsComplete(f.node):
			waitedFor = append(waitedFor, f.node)
		}
	}
	// With too few in sync, nothing is committed without the others. That is what keeps them fit to be elected.
	if inSync >= s.minInSync() {
		change.Dropped = append(change.Dropped, waitedFor...)
	}
	change.LeftAt = s.leftAt(change)
	if len(change.Joining)+len(change.Lagging)+len(change.Dropped)+len(change.LeftAt) == 0 {
		return nil
	}
	return new(change)
}

func (n *node) propose(s *leadership) {
	n.proposedMu.Lock()
	defer n.proposedMu.Unlock()
	n.proposed = append(n.proposed, s)
	n.proposalDue.Raise()
}

// watchFollowers commits the changes of in-sync sets, and looks for followers that have fallen behind.
func (n *node) watchFollowers() {
	ticker := time.NewTicker(min(n.m.settings.Cluster.ReplicaLagTime/4, time.Second))
	defer ticker.Stop()
	for {
		select {
		case <-n.proposalDue:
		case <-ticker.C:
			n.mu.RLock()
			leaderships, heard := slices.Collect(maps.Values(n.leaderships)), map[int32]time.Time{}
			for node, f := range n.feeds {
				heard[node] = f.heard
			}
			n.mu.RUnlock()
			image, now := n.m.Image(), time.Now()
			for _, s := range leaderships {
				s.check(image, heard, now)
			}
		case <-n.ctx.Done():
			return
		}
		n.commitProposals()
	}
}

// commitProposals leaves what fails for the next tick. Committing a proposal twice does no harm.
func (n *node) commitProposals() {
	n.proposedMu.Lock()
	count := min(len(n.proposed), maxChangesPerCommit)
	proposed := n.proposed[:count:count]
	if n.proposed = n.proposed[count:]; len(n.proposed) > 0 {
		n.proposalDue.Raise()
	}
	n.proposedMu.Unlock()
	var edit metadata.ChangeISR
	left := map[int32]int{}
	for _, s := range proposed {
		s.mu.Lock()
		if s.proposal != nil && !s.ended.Load() {
			edit.Changes = append(edit.Changes, *s.proposal)
			for _, node := range s.proposal.Lagging {
				left[node]++
			}
		}
		s.mu.Unlock()
	}
	if len(edit.Changes) == 0 {
		return
	}
	if _, err := n.m.commit(n.ctx, edit); err != nil {
		n.proposedMu.Lock()
		n.proposed = append(n.proposed, proposed...)
		n.proposedMu.Unlock()
		return
	}
	for _, node := range slices.Sorted(maps.Keys(left)) {
		n.m.logger.Warn("a follower has not caught up within replica.lag.time.max.ms, and is out of sync", "broker", node, "partitions", left[node])
	}
}
