// JoinGroup, versions 0 to 9. Version 1 brings the rebalance timeout, 4 MEMBER_ID_REQUIRED, 5 static
// members, and 9 lets a static leader skip the assignment.
//
// The first member of an empty group is answered at once, unless group.initial.rebalance.delay.ms is set.

package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/group"
)

func (c call) joinGroup(ctx context.Context, request *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	if err := c.need(opRead, onGroup, request.Group); err != nil {
		return &kmsg.JoinGroupResponse{ErrorCode: c.code(err), Generation: -1}
	}
	joined := c.groups.Join(ctx, c.groupClient(), request)
	response := &kmsg.JoinGroupResponse{
		ErrorCode: c.code(joined.Err), MemberID: joined.MemberID, Generation: joined.Generation,
		LeaderID: joined.Leader, Members: joined.Members, SkipAssignment: joined.SkipAssignment,
	}
	if joined.Err == nil {
		response.ProtocolType, response.Protocol = &joined.ProtocolType, &joined.Protocol
	}
	return response
}

func (c call) groupClient() group.Client {
	return group.Client{ID: c.client.ID, Host: "/" + c.client.Remote.Addr().String()}
}
