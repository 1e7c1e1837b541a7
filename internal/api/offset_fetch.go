// OffsetFetch, versions 1 to 10. Version 2 brings the request for all offsets, 5 leader epochs, 7 the wait
// for open transactions, 8 a list of groups, 9 the member epochs of KIP-848, and 10 topic ids in place of names.
//
// A group or a partition that is named again is answered only once.

package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/group"
)

func (c call) offsetFetch(ctx context.Context, request *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	const listVersion = 8
	if c.version < listVersion {
		return c.offsetFetchOfOne(ctx, request)
	}
	response := kmsg.NewPtrOffsetFetchResponse()
	groups, _ := distinct(request.Groups, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group })
	for _, asked := range groups {
		response.Groups = append(response.Groups, c.offsetsOf(ctx, asked, request.RequireStable))
	}
	return response
}

// offsetFetchOfOne serves the versions that name one group.
func (c call) offsetFetchOfOne(ctx context.Context, request *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	const groupErrorVersion = 2
	asked := kmsg.OffsetFetchRequestGroup{Group: request.Group, MemberEpoch: -1}
	if request.Topics != nil || c.version < groupErrorVersion {
		asked.Topics = []kmsg.OffsetFetchRequestGroupTopic{}
	}
	for _, topic := range request.Topics {
		asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: topic.Topic, Partitions: topic.Partitions})
	}
	found := c.offsetsOf(ctx, asked, request.RequireStable)
	if found.ErrorCode != 0 && c.version < groupErrorVersion {
		for _, topic := range asked.Topics {
			failed := kmsg.OffsetFetchResponseGroupTopic{Topic: topic.Topic}
			for _, index := range topic.Partitions {
				failed.Partitions = append(failed.Partitions,
					kmsg.OffsetFetchResponseGroupTopicPartition{Partition: index, Offset: -1, Metadata: new(""), ErrorCode: found.ErrorCode})
			}
			found.Topics = append(found.Topics, failed)
		}
	}
	response := &kmsg.OffsetFetchResponse{ErrorCode: found.ErrorCode}
	for _, topic := range found.Topics {
		answers := kmsg.OffsetFetchResponseTopic{Topic: topic.Topic}
		for _, partition := range topic.Partitions {
			answers.Partitions = append(answers.Partitions, kmsg.OffsetFetchResponseTopicPartition(partition))
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}

func (c call) offsetsOf(ctx context.Context, asked kmsg.OffsetFetchRequestGroup, requireStable bool) kmsg.OffsetFetchResponseGroup {
	if err := c.need(opDescribe, onGroup, asked.Group); err != nil {
		return kmsg.OffsetFetchResponseGroup{Group: asked.Group, ErrorCode: c.code(err)}
	}
	offsets, err := c.groups.FetchOffsets(ctx, group.Fetch{
		Group: asked.Group, MemberID: asked.MemberID, MemberEpoch: asked.MemberEpoch,
		RequireStable: requireStable, ByTopicID: c.version >= offsetTopicIDVersion, Offsets: c.distinctPartitions(asked.Topics),
	})
	found := kmsg.OffsetFetchResponseGroup{Group: asked.Group, ErrorCode: c.code(err)}
	if err != nil {
		return found
	}
	for _, topic := range asked.Topics {
		found.Topics = append(found.Topics, c.fetchedTopic(topic.Topic, topic.TopicID, take(&offsets, len(topic.Partitions))))
	}
	for len(offsets) > 0 { // All were asked for.
		first, count := offsets[0], 1
		for count < len(offsets) && offsets[count].Topic == first.Topic {
			count++
		}
		if ofTopic := take(&offsets, count); c.holds(opDescribe, onTopic, first.Topic) {
			found.Topics = append(found.Topics, c.fetchedTopic(first.Topic, first.TopicID, ofTopic))
		}
	}
	return found
}

// distinctPartitions removes repeats from topics, and lists what is left, with any refusal. It returns nil only
// for nil.
func (c call) distinctPartitions(topics []kmsg.OffsetFetchRequestGroupTopic) []group.Offset {
	if topics == nil {
		return nil
	}
	offsets, seen := []group.Offset{}, map[group.Offset]bool{}
	for i, topic := range topics {
		refusal := c.needOnTopic(opDescribe, c.version >= offsetTopicIDVersion, topic.Topic, topic.TopicID)
		topics[i].Partitions = slices.DeleteFunc(topic.Partitions, func(index int32) bool {
			offset := group.Offset{Topic: topic.Topic, TopicID: topic.TopicID, Partition: index}
			if seen[offset] {
				return true
			}
			seen[offset] = true
			offset.Err = refusal
			offsets = append(offsets, offset)
			return false
		})
	}
	return offsets
}

func (c call) fetchedTopic(name string, id [16]byte, offsets []group.Offset) kmsg.OffsetFetchResponseGroupTopic {
	topic := kmsg.OffsetFetchResponseGroupTopic{Topic: name, TopicID: id}
	for _, o := range offsets {
		topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition{
			Partition: o.Partition, Offset: o.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: new(o.Metadata), ErrorCode: c.code(o.Err),
		})
	}
	return topic
}
