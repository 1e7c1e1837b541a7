// ListPartitionReassignments, version 0. Kafka's tool sends it to describe a topic.
//
// With one broker no partition is ever on its way to another.

package api

import "github.com/twmb/franz-go/pkg/kmsg"

func (c call) listPartitionReassignments(request *kmsg.ListPartitionReassignmentsRequest) *kmsg.ListPartitionReassignmentsResponse {
	response := kmsg.NewPtrListPartitionReassignmentsResponse()
	if response.ErrorCode, response.ErrorMessage = c.failure(c.needOnCluster(opDescribe)); response.ErrorCode == 0 {
		return response
	}
	for _, topic := range request.Topics { // As in Kafka, a refusal repeats the request.
		answers := kmsg.ListPartitionReassignmentsResponseTopic{Topic: topic.Topic}
		for _, index := range topic.Partitions {
			answers.Partitions = append(answers.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{Partition: index})
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}
