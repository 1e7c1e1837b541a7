// OffsetForLeaderEpoch, versions 2 to 4.
//
// The current epoch ends at the high watermark, where Kafka's ends at the log's end: an offset above
// the high watermark may not survive a power cut.

package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/replica"
)

func (c call) offsetForLeaderEpoch(request *kmsg.OffsetForLeaderEpochRequest) *kmsg.OffsetForLeaderEpochResponse {
	response := kmsg.NewPtrOffsetForLeaderEpochResponse()
	isBroker := c.holdsOnCluster(opClusterAction)
	for _, entry := range request.Topics {
		topic := c.replicas.Topic(entry.Topic)
		if !isBroker {
			topic = c.topicFor(opDescribe, entry.Topic)
		}
		answers := kmsg.OffsetForLeaderEpochResponseTopic{Topic: entry.Topic}
		for _, asked := range entry.Partitions {
			end := replica.EpochEnd{Epoch: replica.NoEpoch, Offset: -1}
			partition, err := topic.Partition(asked.Partition, asked.CurrentLeaderEpoch)
			if err == nil {
				end = partition.EpochEnd(asked.LeaderEpoch)
				end.Offset = min(end.Offset, partition.SettledEnd())
			}
			answers.Partitions = append(answers.Partitions, kmsg.OffsetForLeaderEpochResponseTopicPartition{
				Partition: asked.Partition, ErrorCode: c.code(err), LeaderEpoch: end.Epoch, EndOffset: end.Offset,
			})
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}
