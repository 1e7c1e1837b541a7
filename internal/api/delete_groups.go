// DeleteGroups, versions 0 to 3. Version 3 brings error messages.

package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c call) deleteGroups(ctx context.Context, request *kmsg.DeleteGroupsRequest) *kmsg.DeleteGroupsResponse {
	response := kmsg.NewPtrDeleteGroupsResponse()
	for _, id := range distinctIDs(request.Groups) {
		deleted := kmsg.DeleteGroupsResponseGroup{Group: id}
		err := c.need(opDelete, onGroup, id)
		if err == nil {
			err = c.groups.Delete(ctx, id)
		}
		deleted.ErrorCode, deleted.ErrorMessage = c.failure(err)
		response.Groups = append(response.Groups, deleted)
	}
	return response
}
