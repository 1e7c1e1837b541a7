// LeaveGroup, versions 0 to 5. Version 3 brings a list of members, and 5 their reasons.

package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c call) leaveGroup(ctx context.Context, request *kmsg.LeaveGroupRequest) *kmsg.LeaveGroupResponse {
	const listVersion = 3
	if err := c.need(opRead, onGroup, request.Group); err != nil {
		return &kmsg.LeaveGroupResponse{ErrorCode: c.code(err)}
	}
	if c.version < listVersion {
		request.Members = []kmsg.LeaveGroupRequestMember{{MemberID: request.MemberID}}
	}
	outcomes, err := c.groups.Leave(ctx, request.Group, request.Members)
	response := &kmsg.LeaveGroupResponse{ErrorCode: c.code(err)}
	for i, outcome := range outcomes {
		member := kmsg.LeaveGroupResponseMember{MemberID: request.Members[i].MemberID, InstanceID: request.Members[i].InstanceID, ErrorCode: c.code(outcome)}
		if response.Members = append(response.Members, member); c.version < listVersion {
			response.ErrorCode = member.ErrorCode
		}
	}
	return response
}
