// ConsumerGroupDescribe, versions 0 and 1, for KIP-848 groups. Version 1 tells which protocol each member speaks.
//
// A group that is named again is answered only once.

package api

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c call) consumerGroupDescribe(ctx context.Context, request *kmsg.ConsumerGroupDescribeRequest) *kmsg.ConsumerGroupDescribeResponse {
	response := kmsg.NewPtrConsumerGroupDescribeResponse()
	for _, id := range distinctIDs(request.Groups) {
		described, err := c.describeConsumerGroup(ctx, id)
		described.Group, described.AuthorizedOperations = id, c.operationsOnGroup(id, request.IncludeAuthorizedOperations && err == nil)
		described.ErrorCode, described.ErrorMessage = c.failure(err)
		response.Groups = append(response.Groups, described)
	}
	return response
}

var errHiddenTopics = fmt.Errorf("%w: the group is assigned topics that you may not describe", kerr.TopicAuthorizationFailed)

func (c call) describeConsumerGroup(ctx context.Context, id string) (none kmsg.ConsumerGroupDescribeResponseGroup, _ error) {
	if err := c.need(opDescribe, onGroup, id); err != nil {
		return none, err
	}
	described, err := c.groups.DescribeConsumer(ctx, id)
	checked := map[string]bool{}
	for _, member := range described.Members {
		for _, topic := range slices.Concat(member.Assignment.TopicPartitions, member.TargetAssignment.TopicPartitions) {
			if !checked[topic.Topic] && !c.may(opDescribe, onTopic, topic.Topic) {
				return none, errHiddenTopics
			}
			checked[topic.Topic] = true
		}
	}
	return described, err
}
