// DeleteRecords, versions 0 to 2.
//
// Unlike in Kafka, the new start offset is on the disk before the answer leaves. No hold stops the
// deletion, but each hold and each group that it passes is reported.

package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/cordwood/cordwood/internal/replica"
)

// maxConcurrentDeletions lets the syncs that a request needs, one for each partition, overlap.
const maxConcurrentDeletions = 16

func (c call) deleteRecords(request *kmsg.DeleteRecordsRequest) *kmsg.DeleteRecordsResponse {
	response := kmsg.NewPtrDeleteRecordsResponse()
	var deletions errgroup.Group
	deletions.SetLimit(maxConcurrentDeletions)
	for _, entry := range request.Topics {
		topic := c.topicFor(opDelete, entry.Topic)
		answers := make([]kmsg.DeleteRecordsResponseTopicPartition, len(entry.Partitions))
		for i, asked := range entry.Partitions {
			deletions.Go(func() error {
				start, err := c.deleteBefore(&topic, asked)
				answers[i] = kmsg.DeleteRecordsResponseTopicPartition{Partition: asked.Partition, LowWatermark: start, ErrorCode: c.code(err)}
				return nil
			})
		}
		response.Topics = append(response.Topics, kmsg.DeleteRecordsResponseTopic{Topic: entry.Topic, Partitions: answers})
	}
	_ = deletions.Wait() // Each error is in its answer.
	return response
}

func (c call) deleteBefore(topic *replica.Topic, asked kmsg.DeleteRecordsRequestTopicPartition) (start int64, err error) {
	_, err = topic.Partition(asked.Partition, replica.NoEpoch)
	if err == nil && replica.IsInternal(topic.Name) {
		err = errInternalTopic
	}
	if err == nil {
		start, err = c.retention.DeleteRecords(topic, asked.Partition, asked.Offset)
	}
	if err != nil {
		return -1, err
	}
	return start, nil
}
