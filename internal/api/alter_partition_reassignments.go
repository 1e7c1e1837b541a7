// AlterPartitionReassignments, versions 0 and 1.
//
// With one broker, the only valid assignment is the one that every partition has. The request is
// served because Kafka's tool sends it before it moves partitions between log directories.

package api

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/metadata"
)

var errOtherBrokers = fmt.Errorf("%w: a partition can be assigned only to this broker, as there is no other",
	kerr.InvalidReplicaAssignment)

func (c call) alterPartitionReassignments(request *kmsg.AlterPartitionAssignmentsRequest) *kmsg.AlterPartitionAssignmentsResponse {
	image, refusal := c.replicas.Image(), c.needOnCluster(opAlter)
	response := kmsg.NewPtrAlterPartitionAssignmentsResponse()
	response.AllowReplicationFactorChange = request.AllowReplicationFactorChange || refusal != nil
	response.ErrorCode, response.ErrorMessage = c.failure(refusal)
	for _, entry := range request.Topics {
		answers := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: entry.Topic}
		for _, asked := range entry.Partitions {
			answer := kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: asked.Partition}
			answer.ErrorCode, answer.ErrorMessage = c.failure(cmp.Or(refusal, checkReassignment(image, entry.Topic, asked)))
			answers.Partitions = append(answers.Partitions, answer)
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}

func checkReassignment(image *metadata.Image, name string, asked kmsg.AlterPartitionAssignmentsRequestTopicPartition) error {
	topic, _ := image.Topic(name)
	state, found := image.Partition(topic.ID, asked.Partition)
	switch {
	case !found:
		return kerr.UnknownTopicOrPartition
	case asked.Replicas == nil:
		return kerr.NoReassignmentInProgress
	case !slices.Equal(asked.Replicas, state.Replicas):
		return errOtherBrokers
	}
	return nil
}
