package group

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/extension"
)

// maxSummarizedOffsets bounds an answer of Summarize.
const maxSummarizedOffsets = 250_000

// Summarize describes the groups that are coordinated here. It never creates __consumer_offsets, and waits neither for
// groups to load nor for their writes. After an error some may be missing.
func (c *Coordinator) Summarize(request extension.SummaryRequest) (summaries []extension.GroupSummary, _ error) {
	wanted, room := map[string]bool{}, maxSummarizedOffsets
	for _, id := range request.Groups {
		wanted[string(id)] = true
	}
	err := c.runtime.Glance(impatient(), func(s *shard) error {
		for id, g := range s.groups {
			if len(wanted) > 0 && !wanted[id] {
				continue
			}
			if summary, matches := g.summary(request, &room); matches {
				summaries = append(summaries, summary)
			}
		}
		return nil
	})
	return summaries, err
}

// summary takes the offsets that it includes out of room.
func (g *group) summary(request extension.SummaryRequest, room *int) (_ extension.GroupSummary, matches bool) {
	listed, anyTopic := g.listing(), request.TopicID == extension.TopicID{}
	summary := extension.GroupSummary{
		ID: []byte(g.id), Type: listed.GroupType, ProtocolType: listed.ProtocolType, State: listed.GroupState, MemberCount: g.memberCount(),
	}
	if anyTopic && !request.Offsets {
		return summary, true
	}
	summary.Offsets, matches = map[extension.TopicID]map[int32]int64{}, anyTopic
	for partition, o := range g.committed {
		topic := extension.TopicID(o.topicID)
		if o.offset < 0 || !anyTopic && topic != request.TopicID || request.Partition != nil && partition.index != *request.Partition {
			continue
		}
		if matches = true; !request.Offsets {
			break
		}
		if *room--; *room < 0 {
			summary.Offsets, summary.Omitted = nil, true
			break
		}
		if summary.Offsets[topic] == nil {
			summary.Offsets[topic] = map[int32]int64{}
		}
		summary.Offsets[topic][partition.index] = o.offset
	}
	return summary, matches
}

// AddMembers completes a summary.
func (c *Coordinator) AddMembers(ctx context.Context, summary *extension.GroupSummary) error {
	if summary.Type == consumerType {
		described, err := c.DescribeConsumer(ctx, string(summary.ID))
		summary.Assignor = described.AssignorName
		for _, m := range described.Members {
			member := extension.GroupMember{ID: m.MemberID, InstanceID: m.InstanceID, ClientID: m.ClientID, Host: m.ClientHost, Assigned: map[string][]int32{}}
			for _, topic := range m.Assignment.TopicPartitions {
				member.Assigned[topic.Topic] = topic.Partitions
			}
			summary.Members = append(summary.Members, member)
		}
		return err
	}
	described, err := c.DescribeClassic(ctx, string(summary.ID))
	summary.Assignor = described.Protocol
	for _, m := range described.Members {
		member := extension.GroupMember{ID: m.MemberID, InstanceID: m.InstanceID, ClientID: m.ClientID, Host: m.ClientHost, Assigned: map[string][]int32{}}
		var assignment kmsg.ConsumerMemberAssignment
		if described.ProtocolType == consumerProtocolType && assignment.ReadFrom(m.MemberAssignment) == nil {
			for _, topic := range assignment.Topics {
				member.Assigned[topic.Topic] = topic.Partitions
			}
		}
		summary.Members = append(summary.Members, member)
	}
	return err
}
