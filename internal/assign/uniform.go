package assign

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/cordwood/cordwood/internal/metadata"
)

// assignUniformly makes the members' loads, counted in partitions, as even as their subscriptions
// allow. Members keep what they have, the rest is dealt to the least loaded, and only then are
// partitions moved, while that evens the loads out.
//
// So an assignment that is already as even as can be does not change. If all members have the same
// subscription, their loads differ by at most one, and no such assignment moves fewer partitions.
func assignUniformly(members []Member, partitionCounts map[metadata.TopicID]int32) map[string]Assignment {
	members = slices.SortedFunc(slices.Values(members), func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	holders := make([]*holder, len(members))
	for i := range holders {
		holders[i] = &holder{byPool: map[*pool]*holding{}}
	}
	topics := subscribedTopics(members, partitionCounts)
	pools := keepCurrent(members, holders, topics)
	// Partitions with few possible owners go first, and those with many then fill the gaps.
	slices.SortStableFunc(pools, func(a, b *pool) int { return cmp.Compare(len(a.subscribers), len(b.subscribers)) })
	for _, pool := range pools {
		pool.deal()
	}
	balance(holders)

	assignments := emptyAssignments(members)
	for position, holder := range holders {
		assignment := assignments[members[position].ID]
		for _, holding := range holder.holdings {
			for _, p := range holding.partitions {
				assignment[topics[p.topic].id] = append(assignment[topics[p.topic].id], p.index)
			}
		}
		for _, indexes := range assignment {
			slices.Sort(indexes)
		}
	}
	return assignments
}

type partition struct {
	// topic is a position in the list of subscribed topics.
	topic int
	index int32
}

// pool stands for all the topics with one set of subscribers, whose partitions are interchangeable.
// A group in which all members have the same subscription has one pool.
type pool struct {
	subscribers []*holder
	unowned     []partition
	// searched is the number of the last search that looked at the subscribers.
	searched int
}

// holder is a member with the partitions that it has so far.
type holder struct {
	load int
	// holdings has the values of byPool in an order that does not change from run to run.
	holdings []*holding
	byPool   map[*pool]*holding

	// searched is the number of the last search that reached the holder, and via is how it did.
	searched int
	via      *holding
	// settled says that no move can lighten the holder.
	settled bool
}

// holding is a stack of one holder's partitions from one pool. The lowest keptCount are those that
// the member had before, so they are the last to go.
type holding struct {
	holder     *holder
	pool       *pool
	partitions []partition
	keptCount  int
}

func (h *holder) take(from *pool, p partition) *holding {
	stack := h.byPool[from]
	if stack == nil {
		stack = &holding{holder: h, pool: from}
		h.byPool[from], h.holdings = stack, append(h.holdings, stack)
	}
	stack.partitions = append(stack.partitions, p)
	h.load++
	return stack
}

func (h *holding) passTo(receiver *holder) {
	top := len(h.partitions) - 1
	receiver.take(h.pool, h.partitions[top])
	h.partitions, h.keptCount = h.partitions[:top], min(h.keptCount, top)
	h.holder.load--
}

// keepCurrent gives the holders what their members have and may keep, and returns the pools with
// the partitions that are left.
func keepCurrent(members []Member, holders []*holder, topics []*subscribedTopic) []*pool {
	var pools []*pool
	bySubscribers := map[string]*pool{}
	var key []byte
	for position, topic := range topics {
		key = key[:0]
		for _, subscriber := range topic.subscribers {
			key = binary.AppendUvarint(key, uint64(subscriber))
		}
		shared := bySubscribers[string(key)]
		if shared == nil {
			shared = &pool{}
			for _, subscriber := range topic.subscribers {
				shared.subscribers = append(shared.subscribers, holders[subscriber])
			}
			bySubscribers[string(key)], pools = shared, append(pools, shared)
		}
		owned := make([]bool, topic.partitionCount)
		for _, subscriber := range topic.subscribers {
			for _, index := range members[subscriber].Current[topic.id] {
				if 0 <= index && index < topic.partitionCount && !owned[index] {
					owned[index] = true
					holders[subscriber].take(shared, partition{position, index}).keptCount++
				}
			}
		}
		for index := range topic.partitionCount {
			if !owned[index] {
				shared.unowned = append(shared.unowned, partition{position, index})
			}
		}
	}
	// A member that has to give partitions up then gives some of each topic, not all of one.
	for _, holder := range holders {
		for _, holding := range holder.holdings {
			slices.SortStableFunc(holding.partitions, func(a, b partition) int { return cmp.Compare(a.index, b.index) })
		}
	}
	return pools
}

// deal gives each unowned partition to the subscriber with the least load.
func (p *pool) deal() {
	if len(p.unowned) == 0 {
		return
	}
	queue := slices.SortedStableFunc(slices.Values(p.subscribers), byLoad)
	next := 0
	for _, unowned := range p.unowned {
		queue[next].take(p, unowned)
		if next++; next == len(queue) || queue[next].load >= queue[0].load {
			next = 0
		}
	}
}

func byLoad(a, b *holder) int { return cmp.Compare(a.load, b.load) }
