// Heartbeat, versions 0 to 4. Version 3 brings static members.

package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c call) heartbeat(ctx context.Context, request *kmsg.HeartbeatRequest) *kmsg.HeartbeatResponse {
	if err := c.need(opRead, onGroup, request.Group); err != nil {
		return &kmsg.HeartbeatResponse{ErrorCode: c.code(err)}
	}
	return &kmsg.HeartbeatResponse{ErrorCode: c.code(c.groups.Heartbeat(ctx, request))}
}
