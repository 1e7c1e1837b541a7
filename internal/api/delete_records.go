// DeleteRecords, versions 0 to 2.
//
// Unlike in Kafka, the new start offset is on the disk before the answer leaves.

package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/replica"
)

func (c call) deleteRecords(request *kmsg.DeleteRecordsRequest) *kmsg.DeleteRecordsResponse {
	response := kmsg.NewPtrDeleteRecordsResponse()
	for _, entry := range request.Topics {
		topic := c.replicas.Topic(entry.Topic)
		answers := kmsg.DeleteRecordsResponseTopic{Topic: entry.Topic}
		for _, asked := range entry.Partitions {
			start, err := deleteBefore(&topic, asked)
			if err != nil {
				start = -1
			}
			answers.Partitions = append(answers.Partitions, kmsg.DeleteRecordsResponseTopicPartition{
				Partition: asked.Partition, LowWatermark: start, ErrorCode: c.code(err),
			})
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}

func deleteBefore(topic *replica.Topic, asked kmsg.DeleteRecordsRequestTopicPartition) (start int64, err error) {
	partition, err := topic.Partition(asked.Partition, replica.NoEpoch)
	if err != nil {
		return 0, err
	}
	if replica.IsInternal(topic.Name) {
		return 0, errInternalTopic
	}
	return partition.Log.DeleteRecords(asked.Offset)
}
