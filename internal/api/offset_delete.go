// OffsetDelete, version 0.

package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/group"
)

func (c call) offsetDelete(ctx context.Context, request *kmsg.OffsetDeleteRequest) *kmsg.OffsetDeleteResponse {
	if err := c.need(opDelete, onGroup, request.Group); err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: c.code(err)}
	}
	var offsets []group.Offset
	for _, topic := range request.Topics {
		refusal := c.need(opRead, onTopic, topic.Topic)
		for _, partition := range topic.Partitions {
			offsets = append(offsets, group.Offset{Topic: topic.Topic, Partition: partition.Partition, Err: refusal})
		}
	}
	if err := c.groups.DeleteOffsets(ctx, request.Group, offsets); err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: c.code(err)}
	}
	response := kmsg.NewPtrOffsetDeleteResponse()
	for _, topic := range request.Topics {
		answers := kmsg.OffsetDeleteResponseTopic{Topic: topic.Topic}
		for _, outcome := range take(&offsets, len(topic.Partitions)) {
			answers.Partitions = append(answers.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: outcome.Partition, ErrorCode: c.code(outcome.Err)})
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}
