// DeleteRecords, versions 0 to 2.
//
// Unlike in Kafka, the new start offset is on the disk of every replica that could be elected before the answer
// leaves. No hold stops the deletion, but each hold and each group that it passes is reported.

package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/retention"
)

// maxDeletionWait bounds the wait for followers, whatever timeout the client gives.
const maxDeletionWait = time.Minute

func (c call) deleteRecords(ctx context.Context, request *kmsg.DeleteRecordsRequest) *kmsg.DeleteRecordsResponse {
	deletions := make([][]retention.Deletion, len(request.Topics))
	var allowed []*retention.Deletion
	for i, entry := range request.Topics {
		topic := c.topicFor(opDelete, entry.Topic)
		deletions[i] = make([]retention.Deletion, len(entry.Partitions))
		for j, asked := range entry.Partitions {
			d := &deletions[i][j]
			d.Topic, d.Index, d.Before = &topic, asked.Partition, asked.Offset
			if _, d.Err = topic.Partition(asked.Partition, replica.NoEpoch); d.Err == nil && replica.IsInternal(topic.Name) {
				d.Err = errInternalTopic
			} else if d.Err == nil {
				allowed = append(allowed, d)
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, min(time.Duration(request.TimeoutMillis)*time.Millisecond, maxDeletionWait))
	defer cancel()
	c.retention.DeleteRecords(ctx, allowed)
	response := kmsg.NewPtrDeleteRecordsResponse()
	for i, entry := range request.Topics {
		answers := make([]kmsg.DeleteRecordsResponseTopicPartition, len(entry.Partitions))
		for j, d := range deletions[i] {
			if d.Err != nil {
				d.Start = -1
			}
			answers[j] = kmsg.DeleteRecordsResponseTopicPartition{Partition: d.Index, LowWatermark: d.Start, ErrorCode: c.code(d.Err)}
		}
		response.Topics = append(response.Topics, kmsg.DeleteRecordsResponseTopic{Topic: entry.Topic, Partitions: answers})
	}
	return response
}
