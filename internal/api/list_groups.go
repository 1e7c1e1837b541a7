// ListGroups, versions 0 to 5. Version 4 brings a filter by state, and 5 one by type.

package api

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c call) listGroups(ctx context.Context, request *kmsg.ListGroupsRequest) *kmsg.ListGroupsResponse {
	groups, err := c.groups.List(ctx)
	stateWanted, typeWanted := filterOf(request.StatesFilter), filterOf(request.TypesFilter)
	seesAll := c.holdsOnCluster(opDescribe)
	groups = slices.DeleteFunc(groups, func(g kmsg.ListGroupsResponseGroup) bool {
		return !stateWanted(g.GroupState) || !typeWanted(g.GroupType) || !seesAll && !c.holds(opDescribe, onGroup, g.Group)
	})
	return &kmsg.ListGroupsResponse{ErrorCode: c.code(err), Groups: groups}
}

// filterOf ignores case, and passes everything if there are no names.
func filterOf(names []string) func(string) bool {
	wanted := map[string]bool{}
	for _, name := range names {
		wanted[strings.ToLower(strings.TrimSpace(name))] = true
	}
	return func(name string) bool { return len(wanted) == 0 || wanted[strings.ToLower(name)] }
}
