package group

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/metadata"
)

const (
	// consumerProtocolType marks the classic groups whose metadata and assignments the broker can read.
	consumerProtocolType = "consumer"
	// maxEmbeddedVersion is the newest version of those. Later ones can only add fields at the end.
	maxEmbeddedVersion = 3
)

// topicsOfSubscription reads only the start of a consumer's metadata, which every version shares.
func topicsOfSubscription(subscription []byte) (topics []string, ok bool) {
	in := kbin.Reader{Src: subscription}
	version := in.Int16()
	for left := in.ArrayLen(); left > 0 && in.Ok(); left-- {
		topics = append(topics, in.String())
	}
	return topics, in.Ok() && version >= 0
}

func decodeSubscription(encoded []byte) (subscription kmsg.ConsumerMemberMetadata, ok bool) {
	err := subscription.ReadFrom(encoded)
	return subscription, err == nil && subscription.Version >= 0
}

// ownedBy returns the partitions that a classic consumer says it has, of the topics that exist.
func ownedBy(subscription kmsg.ConsumerMemberMetadata, image *metadata.Image) claims {
	owned := claims{}
	for _, entry := range subscription.OwnedPartitions {
		if topic, exists := image.Topic(entry.Topic); exists {
			owned = append(owned, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: topic.ID, Partitions: entry.Partitions})
		}
	}
	return owned
}

// decodeAssignment fails for an assignment with user data, which only its own assignor understands.
func decodeAssignment(encoded []byte, image *metadata.Image) (assigned claims, ok bool) {
	if len(encoded) == 0 {
		return nil, true
	}
	var assignment kmsg.ConsumerMemberAssignment
	if assignment.ReadFrom(encoded) != nil || len(assignment.UserData) > 0 {
		return nil, false
	}
	for _, entry := range assignment.Topics {
		if topic, exists := image.Topic(entry.Topic); exists {
			assigned = append(assigned, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: topic.ID, Partitions: entry.Partitions})
		}
	}
	return assigned, true
}

// encodeAssignment gives a classic member its partitions, in the version of its own subscription.
func encodeAssignment(m *consumerMember, image *metadata.Image) []byte {
	subscription := kbin.Reader{Src: m.protocols[0].Metadata}
	assignment := kmsg.ConsumerMemberAssignment{Version: min(subscription.Int16(), maxEmbeddedVersion)}
	for _, topic := range namedPartitions(m.assigned.lists(), image) {
		assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: topic.Topic, Partitions: topic.Partitions})
	}
	return assignment.AppendTo(nil)
}
