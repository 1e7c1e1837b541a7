// DescribeGroups, versions 0 to 6, for classic groups. Version 3 brings the permitted operations and 4
// instance ids. Before version 6, a group that is not found is Dead with no error.
//
// A group that is named again is answered only once.

package api

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c call) describeGroups(ctx context.Context, request *kmsg.DescribeGroupsRequest) *kmsg.DescribeGroupsResponse {
	const notFoundVersion = 6
	response := kmsg.NewPtrDescribeGroupsResponse()
	for _, id := range distinctIDs(request.Groups) {
		var described kmsg.DescribeGroupsResponseGroup
		err := c.need(opDescribe, onGroup, id)
		if err == nil {
			described, err = c.groups.DescribeClassic(ctx, id)
		}
		if errors.Is(err, kerr.GroupIDNotFound) {
			if described.State = "Dead"; c.version < notFoundVersion {
				err = nil
			}
		}
		described.Group, described.AuthorizedOperations = id, c.operationsOnGroup(id, request.IncludeAuthorizedOperations && err == nil)
		described.ErrorCode, described.ErrorMessage = c.failure(err)
		response.Groups = append(response.Groups, described)
	}
	return response
}

func distinctIDs(ids []string) []string {
	firsts, _ := distinct(ids, func(id string) string { return id })
	return firsts
}

func (c call) operationsOnGroup(id string, asked bool) int32 {
	if asked {
		return c.operations(onGroup, id)
	}
	return noOperations
}
