package assign

import (
	"cmp"
	"slices"

	"github.com/cordwood/cordwood/internal/metadata"
)

// assignRanges cuts each topic into one run of partitions for each subscriber, the longer runs
// first. Topics with the same subscribers and the same number of partitions are cut alike, so a
// member can join them by key.
//
// Static members come first, in order of instance id, so that one that returns under a new member
// id gets the same runs.
func assignRanges(members []Member, partitionCounts map[metadata.TopicID]int32) map[string]Assignment {
	members = slices.SortedFunc(slices.Values(members), func(a, b Member) int {
		if a.InstanceID == "" || b.InstanceID == "" {
			return cmp.Or(cmp.Compare(b.InstanceID, a.InstanceID), cmp.Compare(a.ID, b.ID))
		}
		return cmp.Or(cmp.Compare(a.InstanceID, b.InstanceID), cmp.Compare(a.ID, b.ID))
	})
	assignments := emptyAssignments(members)
	for _, topic := range subscribedTopics(members, partitionCounts) {
		runCount := min(int32(len(topic.subscribers)), topic.partitionCount)
		var next int32
		for rank, position := range topic.subscribers[:runCount] {
			length := topic.partitionCount / runCount
			if int32(rank) < topic.partitionCount%runCount {
				length++
			}
			run := make([]int32, length)
			for i := range run {
				run[i] = next
				next++
			}
			assignments[members[position].ID][topic.id] = run
		}
	}
	return assignments
}
