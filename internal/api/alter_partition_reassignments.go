// AlterPartitionReassignments, versions 0 and 1. Version 1 can forbid a change of the replication factor.
//
// The timeout is not used: the answer comes when the moves have begun.

package api

import (
	"cmp"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/metadata"
)

var errNoReplicas = fmt.Errorf("%w: a partition needs a replica", kerr.InvalidReplicaAssignment)

func (c call) alterPartitionReassignments(request *kmsg.AlterPartitionAssignmentsRequest) *kmsg.AlterPartitionAssignmentsResponse {
	refusal := c.needOnCluster(opAlter)
	response := kmsg.NewPtrAlterPartitionAssignmentsResponse()
	response.AllowReplicationFactorChange = request.AllowReplicationFactorChange || refusal != nil
	errs := make([][]error, len(request.Topics))
	for i, entry := range request.Topics {
		errs[i] = make([]error, len(entry.Partitions))
	}
	if refusal == nil {
		refusal = c.reassign(request, errs)
	}
	response.ErrorCode, response.ErrorMessage = c.failure(refusal)
	for i, entry := range request.Topics {
		answers := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: entry.Topic}
		for j, asked := range entry.Partitions {
			answer := kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: asked.Partition}
			answer.ErrorCode, answer.ErrorMessage = c.failure(cmp.Or(refusal, errs[i][j]))
			answers.Partitions = append(answers.Partitions, answer)
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}

// reassign makes the moves that are valid in one commit, and gives the others their errors.
func (c call) reassign(request *kmsg.AlterPartitionAssignmentsRequest, errs [][]error) error {
	var edits []metadata.Edit
	err := c.replicas.Change(func(image *metadata.Image) ([]metadata.Edit, error) {
		edits = nil
		for i, entry := range request.Topics {
			topic, _ := image.Topic(entry.Topic)
			for j, asked := range entry.Partitions {
				edit := metadata.Reassign{TopicID: topic.ID, Index: asked.Partition, Target: asked.Replicas}
				var next *metadata.Image
				if errs[i][j] = checkReassignment(image, edit, request.AllowReplicationFactorChange); errs[i][j] == nil {
					next, errs[i][j] = image.Apply(edit)
				}
				if errs[i][j] == nil && c.replicas.Cluster() != nil {
					image, edits = next, append(edits, edit)
				}
			}
		}
		return edits, nil
	})
	if err == nil && len(edits) > 0 {
		c.logger.Info("began or cancelled reassignments", "partitions", len(edits), "principal", c.client.Principal, "client", c.client.Remote)
	}
	return err
}

func checkReassignment(image *metadata.Image, edit metadata.Reassign, mayResize bool) error {
	state, found := image.Partition(edit.TopicID, edit.Index)
	switch factor := cmp.Or(len(state.Target), len(state.Replicas)); {
	case !found:
		return kerr.UnknownTopicOrPartition
	case edit.Target != nil && len(edit.Target) == 0:
		return errNoReplicas
	case edit.Target != nil && !mayResize && len(edit.Target) != factor:
		return fmt.Errorf("%w: the partition has %d replicas, and the request forbids changing that", kerr.InvalidReplicationFactor, factor)
	}
	return nil
}
