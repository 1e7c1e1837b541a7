// ListPartitionReassignments, version 0. Kafka's tool sends it to describe a topic.
//
// With one broker no partition is ever on its way to another.

package api

import "github.com/twmb/franz-go/pkg/kmsg"

func (c call) listPartitionReassignments(*kmsg.ListPartitionReassignmentsRequest) *kmsg.ListPartitionReassignmentsResponse {
	response := kmsg.NewPtrListPartitionReassignmentsResponse()
	response.ErrorCode, response.ErrorMessage = c.failure(c.needOnCluster(opDescribe))
	return response
}
