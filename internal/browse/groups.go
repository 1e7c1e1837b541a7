package browse

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/replica"
)

// Groups returns summaries in order of id, and the reasons why some may be missing.
func (b *Browser) Groups(ctx context.Context, request extension.SummaryRequest) (groups []extension.GroupSummary, problems []string) {
	image := b.replicas.Image()
	internal, used := image.Topic(replica.OffsetsTopic)
	if !used {
		return nil, nil
	}
	coordinatorOf := func(id []byte) int32 {
		return b.leader(image, Partition{internal.ID, coordinator.PartitionOf(string(id), internal.PartitionCount)})
	}
	var nodes []int32
	for _, id := range request.Groups {
		nodes = append(nodes, coordinatorOf(id))
	}
	if len(request.Groups) == 0 {
		for index := range internal.PartitionCount {
			nodes = append(nodes, b.leader(image, Partition{internal.ID, index}))
		}
	}
	slices.Sort(nodes)
	ctx, cancel := context.WithTimeout(ctx, peerWait)
	defer cancel()
	same := func(int32) extension.SummaryRequest { return request }
	for _, answer := range replica.AskEach(ctx, b.replicas, slices.Compact(nodes), extension.SummarizeGroups, same, b.LocalGroups) {
		if answer.Err != nil {
			answer.Value.Error = Explain(answer.Err)
		}
		if answer.Value.Error != "" {
			problems = append(problems, "Groups may be missing: "+answer.Value.Error)
		}
		for _, summary := range answer.Value.Groups {
			if coordinatorOf(summary.ID) == answer.Node { // During an election two brokers may have it.
				groups = append(groups, summary)
			}
		}
	}
	slices.SortFunc(groups, func(a, b extension.GroupSummary) int { return bytes.Compare(a.ID, b.ID) })
	return groups, problems
}

// LocalGroups answers SummarizeGroups.
func (b *Browser) LocalGroups(ctx context.Context, request extension.SummaryRequest) (response extension.SummaryResponse, err error) {
	if request.Members && len(request.Groups) != 1 {
		return response, fmt.Errorf("%w: members can be asked for in one group only", kerr.InvalidRequest)
	}
	if response.Groups, err = b.groups.Summarize(request); request.Members && len(response.Groups) == 1 {
		err = b.groups.AddMembers(ctx, &response.Groups[0])
	}
	if err != nil {
		response.Error = Explain(err)
	}
	return response, nil
}

// Lag is how many offsets a group has yet to read. Like cordwood_group_lag_offsets, it leaves out those that retention
// has removed.
func Lag(committed int64, m extension.Measure) int64 {
	return max(m.HighWatermark-max(committed, m.Start), 0)
}
