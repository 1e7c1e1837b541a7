// DescribeProducers, version 0. Any replica answers.
//
// A partition that is named again gets an error, not its producers again.

package api

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
)

func (c call) describeProducers(request *kmsg.DescribeProducersRequest) *kmsg.DescribeProducersResponse {
	response := kmsg.NewPtrDescribeProducersResponse()
	described := map[partitionKey]bool{}
	for _, entry := range request.Topics {
		topic, nameErr := c.topicFor(opRead, entry.Topic), metadata.ValidateTopicName(entry.Topic)
		answers := kmsg.DescribeProducersResponseTopic{Topic: entry.Topic}
		for _, index := range entry.Partitions {
			answer := kmsg.DescribeProducersResponseTopicPartition{Partition: index}
			partition, err := topic.Replica(index, replica.NoEpoch)
			if key := (partitionKey{entry.Topic, index}); described[key] {
				err = errRepeated
			} else if err == nil {
				described[key], answer.ActiveProducers = true, activeProducers(partition)
			}
			answer.ErrorCode = c.code(cmp.Or(nameErr, err))
			answers.Partitions = append(answers.Partitions, answer)
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}

func activeProducers(partition replica.Partition) (active []kmsg.DescribeProducersResponseTopicPartitionActiveProducer) {
	for _, producer := range partition.Log.Producers() {
		active = append(active, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
			ProducerID: producer.ID, ProducerEpoch: int32(producer.Epoch),
			LastSequence: producer.LastSequence, LastTimestamp: producer.LastTimestamp,
			CoordinatorEpoch: producer.CoordinatorEpoch, CurrentTxnStartOffset: producer.TxnFirstOffset,
		})
	}
	return active
}
