package group

import (
	"bytes"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/assign"
	"github.com/cordwood/cordwood/internal/metadata"
)

// partitionID names a partition as KIP-848 does.
type partitionID struct {
	topic metadata.TopicID
	index int32
}

// holding is a set of partitions, each with the epoch at which its member was given it.
type holding map[partitionID]int32

func (h holding) lists() assign.Assignment {
	lists := assign.Assignment{}
	for partition := range h {
		lists[partition.topic] = append(lists[partition.topic], partition.index)
	}
	for _, list := range lists {
		slices.Sort(list)
	}
	return lists
}

func sortedTopics(lists assign.Assignment) []metadata.TopicID {
	return slices.SortedFunc(maps.Keys(lists), func(a, b metadata.TopicID) int { return bytes.Compare(a[:], b[:]) })
}

// claims are the partitions that a member says it is reading. They are nil if it does not say.
type claims []kmsg.ConsumerGroupHeartbeatRequestTopic

func (cs claims) all(yield func(partitionID) bool) {
	for _, topic := range cs {
		for _, index := range topic.Partitions {
			if !yield(partitionID{topic.TopicID, index}) {
				return
			}
		}
	}
}

// within reports whether the member is known to read nothing outside h.
func (cs claims) within(h holding) bool {
	for partition := range cs.all {
		if _, held := h[partition]; !held {
			return false
		}
	}
	return cs != nil
}

// mayInclude reports whether the member could be reading something in h.
func (cs claims) mayInclude(h holding) bool {
	for partition := range cs.all {
		if _, held := h[partition]; held {
			return true
		}
	}
	return cs == nil && len(h) > 0
}

// memberState has the values that Kafka stores.
type memberState int8

const (
	// settled: the member has the whole of its target for its epoch.
	settled memberState = iota
	// unrevoked: it keeps its epoch until it has given up some partitions.
	unrevoked
	// unreleased: it waits for partitions that others have yet to give up.
	unreleased
)

// progress is how far a member has come towards its target. Its holdings are replaced and never changed.
type progress struct {
	epoch, previousEpoch int32
	state                memberState
	// assigned is what the member was last told to read. It owns revoking too, until it says that it has stopped.
	assigned, revoking holding
}

func (p *progress) isReconciled(targetEpoch int32) bool {
	return p.state == settled && p.epoch == targetEpoch
}

func (p *progress) equal(other *progress) bool {
	return p.epoch == other.epoch && p.previousEpoch == other.previousEpoch && p.state == other.state &&
		maps.Equal(p.assigned, other.assigned) && maps.Equal(p.revoking, other.revoking)
}

func (c *consumerGroup) own(m *consumerMember) {
	for _, h := range [...]holding{m.assigned, m.revoking} {
		for partition := range h {
			c.owners[partition] = m
		}
	}
}

func (c *consumerGroup) disown(m *consumerMember) {
	for _, h := range [...]holding{m.assigned, m.revoking} {
		for partition := range h {
			delete(c.owners, partition)
		}
	}
}

func (c *consumerGroup) advance(m *consumerMember, next progress) {
	c.disown(m)
	m.progress = next
	c.own(m)
	c.unsaved.mark(m.id, progressRecord)
}

// reconcile moves a member one step towards its target, and reports whether its assignment changed. No
// partition is given to it while another member owns it.
func (v visit) reconcile(m *consumerMember, reading claims, resubscribed bool) (changed bool) {
	c := v.consumer
	var next progress
	switch {
	case m.isReconciled(c.targetEpoch):
		return false
	case !reading.mayInclude(m.revoking):
		next = c.nextProgress(m, reading)
	case resubscribed:
		next = c.revokeUnsubscribed(m, v.image())
	default:
		return false
	}
	if next.equal(&m.progress) {
		return false
	}
	changed = !maps.Equal(next.assigned, m.assigned)
	c.advance(m, next)
	switch {
	case m.isClassic():
	case next.state == unrevoked:
		v.setTimer(rebalanceTimer, m.id, milliseconds(m.rebalanceTimeoutMs))
	default:
		v.stopTimer(rebalanceTimer, m.id)
	}
	return changed
}

// nextProgress has the member give up what is not in its target before it is given anything.
func (c *consumerGroup) nextProgress(m *consumerMember, reading claims) progress {
	kept, surplus := holding{}, maps.Clone(m.assigned)
	var wanted []partitionID
	for topic, indexes := range m.target {
		for _, index := range indexes {
			partition := partitionID{topic, index}
			if since, held := m.assigned[partition]; held {
				kept[partition] = since
				delete(surplus, partition)
			} else {
				wanted = append(wanted, partition)
			}
		}
	}
	if reading.mayInclude(surplus) {
		return progress{epoch: m.epoch, previousEpoch: m.epoch, state: unrevoked, assigned: kept, revoking: surplus}
	}
	next := progress{epoch: c.targetEpoch, previousEpoch: m.epoch, assigned: kept}
	for _, partition := range wanted {
		if owner := c.owners[partition]; owner == nil || owner == m {
			kept[partition] = c.targetEpoch
		} else {
			next.state = unreleased
		}
	}
	return next
}

// revokeUnsubscribed adds the topics that a member no longer wants to what it is already giving up.
func (c *consumerGroup) revokeUnsubscribed(m *consumerMember, image *metadata.Image) progress {
	subscribed, next := map[metadata.TopicID]bool{}, m.progress
	for _, name := range c.topicsOf(m) {
		if topic, exists := image.Topic(name); exists {
			subscribed[topic.ID] = true
		}
	}
	next.assigned, next.revoking = maps.Clone(m.assigned), maps.Clone(m.revoking)
	for partition, since := range m.assigned {
		if !subscribed[partition.topic] {
			next.revoking[partition] = since
			delete(next.assigned, partition)
		}
	}
	return next
}

// isBlocked reports whether another member still owns some of this one's target.
func (c *consumerGroup) isBlocked(m *consumerMember) bool {
	for topic, indexes := range m.target {
		for _, index := range indexes {
			if owner := c.owners[partitionID{topic, index}]; owner != nil && owner != m {
				return true
			}
		}
	}
	return false
}
