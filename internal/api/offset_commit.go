// OffsetCommit, versions 2 to 10. Versions up to 4 carry a retention time. Version 6 brings leader epochs,
// 7 static members, 9 the member epochs of KIP-848, and 10 topic ids in place of names.

package api

import (
	"context"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/group"
)

// offsetTopicIDVersion is the first version, of both OffsetCommit and OffsetFetch, that names topics by id.
const offsetTopicIDVersion = 10

func (c call) offsetCommit(ctx context.Context, request *kmsg.OffsetCommitRequest) *kmsg.OffsetCommitResponse {
	const memberEpochVersion, maxRetentionMs = 9, math.MaxInt64 / int64(time.Millisecond)
	commit := &group.Commit{
		Group: request.Group, MemberID: request.MemberID, InstanceID: request.InstanceID, Generation: request.Generation,
		ByTopicID: c.version >= offsetTopicIDVersion, KnowsEpochs: c.version >= memberEpochVersion,
	}
	if ms := request.RetentionTimeMillis; ms != -1 {
		commit.Retention = new(time.Duration(min(max(ms, 0), maxRetentionMs)) * time.Millisecond)
	}
	refusal := c.need(opRead, onGroup, request.Group)
	for _, topic := range request.Topics {
		err := refusal
		if err == nil {
			err = c.needOnTopic(opRead, commit.ByTopicID, topic.Topic, topic.TopicID)
		}
		for _, p := range topic.Partitions {
			offset := group.Offset{Topic: topic.Topic, TopicID: topic.TopicID, Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Err: err}
			if p.Metadata != nil {
				offset.Metadata = *p.Metadata
			}
			commit.Offsets = append(commit.Offsets, offset)
		}
	}
	c.groups.CommitOffsets(ctx, commit)

	response, outcomes := kmsg.NewPtrOffsetCommitResponse(), commit.Offsets
	for _, topic := range request.Topics {
		answers := kmsg.OffsetCommitResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for _, outcome := range take(&outcomes, len(topic.Partitions)) {
			answers.Partitions = append(answers.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: outcome.Partition, ErrorCode: c.code(outcome.Err)})
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}

// take removes and returns the first offsets of a list: those of the request's next topic.
func take(offsets *[]group.Offset, count int) []group.Offset {
	first := (*offsets)[:count]
	*offsets = (*offsets)[count:]
	return first
}
