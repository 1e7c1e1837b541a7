package metadata

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Edits say what has happened, and this file draws the consequences as each is applied. So no election rests
// on a stale view, but the rules are part of the format: changing one takes a new kind of edit.

// CanServe reports whether a replica's broker is active and its log directory online.
func (m *Image) CanServe(p Partition, node int32) bool {
	broker, _ := m.Broker(node)
	return broker.State == Active && !slices.Contains(p.Offline, node)
}

// settled returns a partition with the replicas that cannot serve out of sync, a reassignment that has
// caught up finished, and a leader if it can have one.
func (m *Image) settled(p Partition) Partition {
	if len(m.brokers) == 0 {
		return p
	}
	if p.Target != nil && p.hasReachedTarget() {
		p = p.restrictedTo(p.Target)
	}
	if !p.IsReplicated() {
		p.Leader, p.ISR, p.Eligible = p.Replicas[0], p.Replicas, nil
		return p
	}
	serves := func(node int32) bool { return m.CanServe(p, node) }
	serving := only(p.ISR, serves)
	if leader, _ := m.Broker(p.Leader); len(serving) == 0 && leader.State == Draining &&
		slices.Contains(p.ISR, p.Leader) && !slices.Contains(p.Offline, p.Leader) {
		serving = []int32{p.Leader}
	}
	for _, node := range p.ISR {
		if !slices.Contains(serving, node) {
			p.Eligible = with(p.Eligible, node)
		}
	}
	if p.ISR = serving; len(p.ISR) == 0 {
		if i := slices.IndexFunc(p.Replicas, func(node int32) bool { return slices.Contains(p.Eligible, node) && serves(node) }); i >= 0 {
			p.ISR, p.Eligible = []int32{p.Replicas[i]}, without(p.Eligible, p.Replicas[i])
		}
	}
	if !slices.Contains(p.ISR, p.Leader) {
		if p.Leader = NoLeader; len(p.ISR) > 0 {
			p.Leader = p.Replicas[slices.IndexFunc(p.Replicas, among(p.ISR))]
		}
	}
	return p
}

// hasReachedTarget reports whether the new replicas are in sync, and dropping the old ones would leave as
// many in sync as there were, or as there can be. It never leaves one of several with all the records.
func (p Partition) hasReachedTarget() bool {
	lagging := func(node int32) bool { return !slices.Contains(p.Original, node) && !slices.Contains(p.ISR, node) }
	keeps := func(counts func(int32) bool, atLeast int) bool {
		return len(only(p.Target, counts)) >= min(len(p.Target), max(atLeast, len(only(p.Original, counts))))
	}
	return !slices.ContainsFunc(p.Target, lagging) && keeps(among(p.ISR), 1) && keeps(p.IsComplete, 2)
}

// restrictedTo ends a reassignment with the given replicas.
func (p Partition) restrictedTo(replicas []int32) Partition {
	kept := among(replicas)
	p.Replicas, p.Original, p.Target = replicas, nil, nil
	p.ISR, p.Eligible, p.Offline, p.PlacedOn = only(p.ISR, kept), only(p.Eligible, kept), only(p.Offline, kept), only(p.PlacedOn, kept)
	return p
}

// successor settles next, and gives it the epochs that follow old's. It reports whether anything has changed.
func (m *Image) successor(old, next Partition) (Partition, bool) {
	// A new epoch also ends what a leader knows of a replica that has gone, in case it is back before the leader
	// has seen it go. And a replica that is left alone may then keep its epoch through a crash.
	if next = m.settled(next); next.Leader != old.Leader || len(only(old.PlacedOn, next.IsPlacedOn)) < len(old.PlacedOn) {
		next.LeaderEpoch++
	}
	next.LeftAt = next.leftAt(nil)
	same := next.Epoch == old.Epoch && next.LeaderEpoch == old.LeaderEpoch
	for _, pair := range [...][2][]int32{
		{old.Replicas, next.Replicas}, {old.ISR, next.ISR}, {old.Eligible, next.Eligible}, {old.Offline, next.Offline},
		{old.Target, next.Target}, {old.PlacedOn, next.PlacedOn},
	} {
		same = same && slices.Equal(pair[0], pair[1])
	}
	if !same {
		next.Epoch = old.Epoch + 1
	}
	return next, !same
}

func (m *Image) replacePartition(topic TopicID, old, next Partition) {
	if next, changed := m.successor(old, next); changed {
		m.putPartition(topic, next)
	}
}

func (m *Image) changeReplicasOf(node int32, change func(Partition) Partition) {
	for _, stored := range slices.Collect(all(m.partitions)) {
		if old := *stored.partition; slices.Contains(old.Replicas, node) {
			m.replacePartition(stored.topic, old, change(old))
		}
	}
}

// ChangeISR is a leader's verdict on its followers. A change that was made for an earlier Partition.Epoch
// is passed over. Any other raises that epoch, even if it has no other effect, so its leader knows when
// it can no longer come about.
type ChangeISR struct {
	Changes []ISRChange `json:"changes"`
}

// ISRChange is that of one partition.
type ISRChange struct {
	TopicID TopicID `json:"topic_id"`
	Index   int32   `json:"index"`
	Epoch   int32   `json:"epoch"`
	// Joining replicas enter the in-sync set, if these are still their brokers' epochs.
	Joining map[int32]int64 `json:"joining,omitempty"`
	// Lagging replicas leave it and stay eligible. Dropped ones are neither.
	Lagging []int32 `json:"lagging,omitempty"`
	Dropped []int32 `json:"dropped,omitempty"`
	// LeftAt has new values for Partition.LeftAt.
	LeftAt map[int32]int64 `json:"left_at,omitempty"`
}

func (ChangeISR) kind() string { return "change_isr" }

func (e ChangeISR) applyTo(m *Image) error {
	for _, change := range e.Changes {
		old, found := m.Partition(change.TopicID, change.Index)
		if !found || old.Epoch != change.Epoch || old.Leader == NoLeader {
			continue
		}
		p := old
		p.Epoch++
		for _, node := range old.Replicas {
			epoch, joins := change.Joining[node]
			switch broker, _ := m.Broker(node); {
			case node == p.Leader:
			case joins && broker.Epoch == epoch && p.IsPlacedOn(node) && m.CanServe(p, node):
				p.ISR, p.Eligible = with(p.ISR, node), without(p.Eligible, node)
			case slices.Contains(change.Dropped, node):
				p.ISR, p.Eligible = without(p.ISR, node), without(p.Eligible, node)
			case slices.Contains(change.Lagging, node) && slices.Contains(p.ISR, node):
				p.ISR, p.Eligible = without(p.ISR, node), with(p.Eligible, node)
			}
		}
		p.LeftAt = p.leftAt(change.LeftAt)
		m.replacePartition(change.TopicID, old, p)
	}
	return nil
}

// ElectLeaders gives partitions to their first replicas, where those are in sync. With Unclean it instead
// gives those that have no leader to any replica that can serve, at the cost of the records which that lacks.
type ElectLeaders struct {
	Partitions PartitionSets `json:"partitions"`
	Unclean    bool          `json:"unclean,omitempty"`
}

func (ElectLeaders) kind() string { return "elect_leaders" }

func (e ElectLeaders) applyTo(m *Image) error {
	e.Partitions.change(m, func(p Partition) Partition {
		if node, err := m.Candidate(p, e.Unclean); err == nil && e.Unclean {
			p.Leader, p.ISR, p.Eligible = node, []int32{node}, nil
		} else if err == nil {
			p.Leader = node
		}
		return p
	})
	return nil
}

// Candidate returns the replica that ElectLeaders would choose, or why it would leave the partition alone.
func (m *Image) Candidate(p Partition, unclean bool) (int32, error) {
	switch preferred := p.Replicas[0]; {
	case !unclean && p.Leader == preferred, unclean && p.Leader != NoLeader:
		return NoLeader, kerr.ElectionNotNeeded
	case !unclean && slices.Contains(p.ISR, preferred) && m.CanServe(p, preferred):
		return preferred, nil
	case !unclean:
		return NoLeader, kerr.PreferredLeaderNotAvailable
	}
	if serving := only(p.Replicas, func(node int32) bool { return m.CanServe(p, node) }); len(serving) > 0 {
		return serving[0], nil
	}
	return NoLeader, kerr.EligibleLeadersNotAvailable
}

// Reassign begins to move a partition to other replicas, in place of any move under way. Without Target it
// calls that move off.
type Reassign struct {
	TopicID TopicID `json:"topic_id"`
	Index   int32   `json:"index"`
	Target  []int32 `json:"target,omitempty"`
}

func (Reassign) kind() string { return "reassign" }

func (e Reassign) applyTo(m *Image) error {
	old, found := m.Partition(e.TopicID, e.Index)
	if !found {
		return fmt.Errorf("%w: the topic has no partition %d", kerr.UnknownTopicOrPartition, e.Index)
	}
	original := old.Original
	switch {
	case original == nil && len(e.Target) == 0:
		return kerr.NoReassignmentInProgress
	case original == nil:
		original = old.Replicas
	}
	replicas := e.Target
	for _, node := range e.Target {
		if _, known := m.Broker(node); !known && !slices.Contains(original, node) {
			return fmt.Errorf("%w: the cluster has no broker %d", kerr.InvalidReplicaAssignment, node)
		}
	}
	for _, node := range original {
		replicas = with(replicas, node)
	}
	if problem := NewPartition(0, replicas...).problem(); problem != "" {
		return fmt.Errorf("%w: it %s", kerr.InvalidReplicaAssignment, problem)
	}
	p := old.restrictedTo(replicas)
	if len(p.ISR)+len(p.Eligible) == 0 && (len(old.ISR)+len(old.Eligible) > 0 || !p.IsReplicated()) {
		return fmt.Errorf("%w: none of the replicas that would stay has all the records", kerr.InvalidReplicaAssignment)
	}
	if len(e.Target) > 0 && p.IsReplicated() {
		p.Original, p.Target = original, e.Target
	}
	m.replacePartition(e.TopicID, old, p)
	return nil
}
