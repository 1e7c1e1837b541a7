// ConsumerGroupHeartbeat, versions 0 and 1. In version 1 the client chooses its member id, and may
// subscribe by regular expression.
//
// Expressions are matched and assignments computed within the heartbeat that needs them. Kafka does both
// in the background, so its members may wait some heartbeats longer. Kafka also matches an expression by the
// rights of any one member; here each member's own count.

package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/group"
)

func (c call) consumerGroupHeartbeat(ctx context.Context, request *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	var response kmsg.ConsumerGroupHeartbeatResponse
	err := c.need(opRead, onGroup, request.Group)
	for i := 0; i < len(request.SubscribedTopicNames) && err == nil; i++ {
		err = c.need(opDescribe, onTopic, request.SubscribedTopicNames[i])
	}
	if err == nil {
		response, err = c.groups.ConsumerHeartbeat(ctx, c.groupClient(), c.topicScreen(), request)
	}
	response.ErrorCode, response.ErrorMessage = c.failure(err)
	return &response
}

func (c call) topicScreen() group.Screen {
	if c.authorizer == nil {
		return nil
	}
	return func(topic string) bool { return c.holds(opDescribe, onTopic, topic) }
}
