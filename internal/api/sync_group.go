// SyncGroup, versions 0 to 5. Version 3 brings static members, and 5 a check of the protocol.

package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c call) syncGroup(ctx context.Context, request *kmsg.SyncGroupRequest) *kmsg.SyncGroupResponse {
	const protocolVersion = 5
	if c.version >= protocolVersion && (request.ProtocolType == nil || request.Protocol == nil) {
		return &kmsg.SyncGroupResponse{ErrorCode: c.code(kerr.InconsistentGroupProtocol)}
	}
	if err := c.need(opRead, onGroup, request.Group); err != nil {
		return &kmsg.SyncGroupResponse{ErrorCode: c.code(err)}
	}
	synced := c.groups.Sync(ctx, request)
	return &kmsg.SyncGroupResponse{
		ErrorCode: c.code(synced.Err), ProtocolType: synced.ProtocolType, Protocol: synced.Protocol, MemberAssignment: synced.Assignment,
	}
}
