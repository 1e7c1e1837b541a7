// ListPartitionReassignments, version 0.

package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/metadata"
)

func (c call) listPartitionReassignments(request *kmsg.ListPartitionReassignmentsRequest) *kmsg.ListPartitionReassignmentsResponse {
	response := kmsg.NewPtrListPartitionReassignmentsResponse()
	var image *metadata.Image
	err := c.needOnCluster(opDescribe)
	if err == nil {
		// Kafka's controller answers this, so tools expect to see a move that they have begun through another broker.
		err = c.replicas.Change(func(latest *metadata.Image) ([]metadata.Edit, error) {
			image = latest
			return nil, nil
		})
	}
	if response.ErrorCode, response.ErrorMessage = c.failure(err); err == nil {
		response.Topics = reassignments(image, request.Topics)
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

// reassignments lists those of the partitions asked for, or with nil all.
func reassignments(image *metadata.Image, asked []kmsg.ListPartitionReassignmentsRequestTopic) (topics []kmsg.ListPartitionReassignmentsResponseTopic) {
	wanted := map[partitionKey]bool{}
	for _, topic := range asked {
		for _, index := range topic.Partitions {
			wanted[partitionKey{topic.Topic, index}] = true
		}
	}
	for topic := range image.Topics() {
		answers := kmsg.ListPartitionReassignmentsResponseTopic{Topic: topic.Name}
		for state := range image.Partitions(topic.ID) {
			if state.Target != nil && (asked == nil || wanted[partitionKey{topic.Name, state.Index}]) {
				answers.Partitions = append(answers.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{
					Partition: state.Index, Replicas: state.Replicas,
					AddingReplicas: except(state.Target, state.Original), RemovingReplicas: except(state.Original, state.Target),
				})
			}
		}
		if len(answers.Partitions) > 0 {
			topics = append(topics, answers)
		}
	}
	return topics
}

func except(nodes, others []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(nodes), func(node int32) bool { return slices.Contains(others, node) })
}
