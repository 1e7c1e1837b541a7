package group

import (
	"fmt"
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/assign"
	"github.com/cordwood/cordwood/internal/metadata"
)

// The types of group, as ListGroups spells them.
const (
	classicType  = "classic"
	consumerType = "consumer"
)

// The types of member in ConsumerGroupDescribe.
const (
	classicMemberType  = 0
	consumerMemberType = 1
)

// notOfType is the error for a group that is missing or of the other type.
func (g *group) notOfType(wanted string) error {
	if !g.exists() {
		return g.notFound()
	}
	return fmt.Errorf("%w: Group %s is not a %s group.", kerr.GroupIDNotFound, g.id, wanted) //nolint:revive,staticcheck // Tools match Kafka's words.
}

func (g *group) listing() kmsg.ListGroupsResponseGroup {
	if g.consumer != nil {
		return kmsg.ListGroupsResponseGroup{Group: g.id, ProtocolType: consumerProtocolType, GroupState: string(g.consumer.state()), GroupType: consumerType}
	}
	return kmsg.ListGroupsResponseGroup{Group: g.id, ProtocolType: g.classic.protocolType, GroupState: string(g.classic.state), GroupType: classicType}
}

// describeClassic gives the protocol and the members' metadata only while they are settled.
func (v visit) describeClassic() (described kmsg.DescribeGroupsResponseGroup, _ error) {
	c := v.classic
	if c == nil {
		return described, v.notOfType(classicType)
	}
	described.State, described.ProtocolType = string(c.state), c.protocolType
	for _, m := range sortedValues(c.members) {
		member := kmsg.DescribeGroupsResponseGroupMember{
			MemberID: m.id, InstanceID: m.instanceID, ClientID: m.client.ID, ClientHost: m.client.Host, MemberAssignment: m.assignment,
		}
		if c.state == stateStable {
			described.Protocol = c.protocol
			member.ProtocolMetadata, _ = m.protocols.metadata(c.protocol)
		}
		described.Members = append(described.Members, member)
	}
	return described, nil
}

func (v visit) describeConsumer() (described kmsg.ConsumerGroupDescribeResponseGroup, _ error) {
	c, image := v.consumer, v.image()
	if c == nil {
		return described, v.notOfType(consumerType)
	}
	described.State, described.Epoch, described.AssignmentEpoch, described.AssignorName = string(c.state()), c.epoch, c.targetEpoch, v.assignorName()
	for _, m := range sortedValues(c.members) {
		owned := holding{}
		maps.Copy(owned, m.assigned)
		maps.Copy(owned, m.revoking)
		member := kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: m.id, InstanceID: m.instanceID, RackID: m.rackID, MemberEpoch: m.epoch, ClientID: m.client.ID, ClientHost: m.client.Host,
			SubscribedTopics: m.topics, SubscribedTopicRegex: new(m.regex), MemberType: consumerMemberType,
			Assignment:       kmsg.Assignment{TopicPartitions: namedPartitions(owned.lists(), image)},
			TargetAssignment: kmsg.Assignment{TopicPartitions: namedPartitions(m.target, image)},
		}
		if m.isClassic() {
			member.MemberType = classicMemberType
		}
		described.Members = append(described.Members, member)
	}
	return described, nil
}

// namedPartitions leaves out topics that have been deleted.
func namedPartitions(lists assign.Assignment, image *metadata.Image) (named []kmsg.AssignmentTopicPartition) {
	for _, id := range sortedTopics(lists) {
		if topic, exists := image.TopicByID(id); exists {
			named = append(named, kmsg.AssignmentTopicPartition{TopicID: id, Topic: topic.Name, Partitions: lists[id]})
		}
	}
	return named
}
