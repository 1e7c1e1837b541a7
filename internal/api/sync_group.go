// SyncGroup, versions 0 to 5. Version 3 brings static members, and 5 a check of the protocol.

package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c call) syncGroup(ctx context.Context, request *kmsg.SyncGroupRequest) *kmsg.SyncGroupResponse {
	synced := c.groups.Sync(ctx, request)
	return &kmsg.SyncGroupResponse{
		ErrorCode: c.code(synced.Err), ProtocolType: synced.ProtocolType, Protocol: synced.Protocol, MemberAssignment: synced.Assignment,
	}
}
