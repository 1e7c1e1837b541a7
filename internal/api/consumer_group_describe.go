// ConsumerGroupDescribe, versions 0 and 1, for KIP-848 groups. Version 1 tells which protocol each member speaks.
//
// A group that is named again is answered only once.

package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c call) consumerGroupDescribe(ctx context.Context, request *kmsg.ConsumerGroupDescribeRequest) *kmsg.ConsumerGroupDescribeResponse {
	response := kmsg.NewPtrConsumerGroupDescribeResponse()
	for _, id := range distinctIDs(request.Groups) {
		described, err := c.groups.DescribeConsumer(ctx, id)
		described.Group, described.AuthorizedOperations = id, operationsOnGroup(request.IncludeAuthorizedOperations && err == nil)
		described.ErrorCode, described.ErrorMessage = c.failure(err)
		response.Groups = append(response.Groups, described)
	}
	return response
}
