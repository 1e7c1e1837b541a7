// Package assign holds the server-side assignors of KIP-848, which share the partitions of a
// consumer group's topics among its members.
//
// They are pure: the result depends on neither the order of the members nor that of their topics,
// the arguments are left as they are, and the result shares no memory with them.
package assign

import (
	"bytes"
	"maps"
	"slices"

	"github.com/cordwood/cordwood/internal/metadata"
)

// Member is what an assignor knows of one member of a group.
type Member struct {
	// ID is unique in the group. InstanceID is empty unless the member is static.
	ID, InstanceID string
	// Topics is the subscription. Repeats and topics without a partition count are passed over.
	Topics []metadata.TopicID
	// Current is the member's last target. It may name partitions that are gone or no longer wanted.
	Current Assignment
}

// Assignment lists partitions by topic, in ascending order. No list is empty.
type Assignment map[metadata.TopicID][]int32

// Assignor gives each partition of each subscribed topic to exactly one of its subscribers. The
// result has an entry, which is not nil, for every member's ID.
type Assignor func(members []Member, partitionCounts map[metadata.TopicID]int32) map[string]Assignment

// Named returns the assignor that Kafka calls "uniform" or "range".
func Named(name string) (Assignor, bool) {
	switch name {
	case "uniform":
		return assignUniformly, true
	case "range":
		return assignRanges, true
	}
	return nil, false
}

// subscribedTopic is a topic with partitions and subscribers.
type subscribedTopic struct {
	id             metadata.TopicID
	partitionCount int32
	// subscribers holds positions in the list of members, in ascending order.
	subscribers []int
}

// subscribedTopics returns the topics in order of id.
func subscribedTopics(members []Member, partitionCounts map[metadata.TopicID]int32) []*subscribedTopic {
	byID := map[metadata.TopicID]*subscribedTopic{}
	for position, member := range members {
		for _, id := range member.Topics {
			topic := byID[id]
			switch {
			case topic == nil && partitionCounts[id] > 0:
				byID[id] = &subscribedTopic{id: id, partitionCount: partitionCounts[id], subscribers: []int{position}}
			case topic != nil && topic.subscribers[len(topic.subscribers)-1] != position:
				topic.subscribers = append(topic.subscribers, position)
			}
		}
	}
	return slices.SortedFunc(maps.Values(byID), func(a, b *subscribedTopic) int { return bytes.Compare(a.id[:], b.id[:]) })
}

func emptyAssignments(members []Member) map[string]Assignment {
	assignments := make(map[string]Assignment, len(members))
	for _, member := range members {
		assignments[member.ID] = Assignment{}
	}
	return assignments
}
