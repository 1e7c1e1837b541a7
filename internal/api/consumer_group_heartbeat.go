// ConsumerGroupHeartbeat, versions 0 and 1. In version 1 the client chooses its member id, and may
// subscribe by regular expression.
//
// Expressions are matched and assignments computed within the heartbeat that needs them. Kafka does both
// in the background, so its members may wait some heartbeats longer.

package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c call) consumerGroupHeartbeat(ctx context.Context, request *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	response, err := c.groups.ConsumerHeartbeat(ctx, c.groupClient(), request)
	response.ErrorCode, response.ErrorMessage = c.failure(err)
	return &response
}
