package metadata

import (
	"maps"
	"slices"
)

// NoLeader is the leader of a partition that has none.
const NoLeader int32 = -1

// Partition says where a partition lives and who leads it.
//
// Every replica in ISR or Eligible has every committed record. The quorum keeps that true by never taking
// a replica out of both on its own account: the leader does so, and until then waits for it.
type Partition struct {
	Index    int32   `json:"index"`
	Replicas []int32 `json:"replicas"`
	ISR      []int32 `json:"isr"`
	// Eligible replicas have fallen out of sync, but nothing has been committed without them.
	Eligible []int32 `json:"eligible,omitempty"`
	// Offline replicas are in a log directory that has failed.
	Offline []int32 `json:"offline,omitempty"`
	// Leader of a partition with one replica is always that one, running or not.
	Leader      int32 `json:"leader"`
	LeaderEpoch int32 `json:"leader_epoch"`
	// Epoch rises with every change to the fields above.
	Epoch int32 `json:"epoch,omitempty"`
	// During a reassignment from Original to Target, Replicas holds both.
	Original []int32 `json:"original,omitempty"`
	Target   []int32 `json:"target,omitempty"`
	// PlacedOn lists the replicas that have created the partition's directory. If such a node does
	// not find the directory, data is missing; any other replica has yet to create it.
	PlacedOn []int32 `json:"placed_on,omitempty"`
	// LeftAt has, for replicas that are neither in sync nor eligible, an offset up to which they are known to
	// have the committed records. It outlasts the leader that saw it.
	LeftAt map[int32]int64 `json:"left_at,omitempty"`
	// BackedUpTo is the first offset that the last backup lacks.
	BackedUpTo int64 `json:"backed_up_to,omitempty"`
	// UndeletedEpoch is the first leader epoch since the topic was last undeleted, or 0.
	UndeletedEpoch int32 `json:"undeleted_epoch,omitempty"`
}

// NewPartition returns a partition whose replicas are all in sync, led by the first.
func NewPartition(index int32, replicas ...int32) Partition {
	partition := Partition{Index: index, Replicas: replicas, ISR: replicas, Leader: NoLeader}
	if len(replicas) > 0 {
		partition.Leader = replicas[0]
	}
	return partition
}

// Missing returns the replicas that are out of sync, but for those that a reassignment is adding.
func (p Partition) Missing() (nodes []int32) {
	for _, node := range p.Replicas {
		if !slices.Contains(p.ISR, node) && (p.Original == nil || slices.Contains(p.Original, node)) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// IsPlacedOn reports whether the node has created the partition's directory.
func (p Partition) IsPlacedOn(node int32) bool { return slices.Contains(p.PlacedOn, node) }

// IsReplicated reports whether there is more than one replica.
func (p Partition) IsReplicated() bool { return len(p.Replicas) > 1 }

// IsComplete reports whether a replica is known to have every committed record.
func (p Partition) IsComplete(node int32) bool {
	return slices.Contains(p.ISR, node) || slices.Contains(p.Eligible, node)
}

// leftAt returns LeftAt with some offsets replaced, and without the replicas that it no longer applies to.
func (p Partition) leftAt(offsets map[int32]int64) map[int32]int64 {
	if len(p.LeftAt)+len(offsets) == 0 {
		return nil
	}
	next := map[int32]int64{}
	maps.Copy(next, p.LeftAt)
	maps.Copy(next, offsets)
	maps.DeleteFunc(next, func(node int32, offset int64) bool { return offset <= 0 || p.IsComplete(node) || !p.IsPlacedOn(node) })
	if len(next) == 0 {
		return nil
	}
	return next
}

// problem says what makes the partition's assignment impossible, or returns "".
func (p Partition) problem() string {
	replicas := slices.Clone(p.Replicas)
	slices.Sort(replicas)
	isStranger := func(node int32) bool {
		_, found := slices.BinarySearch(replicas, node)
		return !found
	}
	switch {
	case len(replicas) == 0:
		return "has no replicas"
	case replicas[0] < 0:
		return "names a negative node id"
	case len(slices.Compact(replicas)) < len(p.Replicas):
		return "names a replica twice"
	case slices.ContainsFunc(slices.Concat(p.ISR, p.Eligible, p.Offline, p.PlacedOn, p.Original, p.Target), isStranger):
		return "is in sync or placed on a node that is not a replica"
	case !slices.Contains(p.ISR, p.Leader) && (p.Leader != NoLeader || len(p.ISR) > 0 || !p.IsReplicated()):
		return "has a leader that is not in sync"
	case p.LeaderEpoch < 0:
		return "has a negative leader epoch"
	}
	return ""
}

// Lists of nodes are shared between images, so these return new ones where they differ.

func with(nodes []int32, node int32) []int32 {
	if slices.Contains(nodes, node) {
		return nodes
	}
	return append(slices.Clip(nodes), node)
}

func without(nodes []int32, node int32) []int32 {
	return only(nodes, func(other int32) bool { return other != node })
}

func only(nodes []int32, keep func(int32) bool) []int32 {
	drop := func(node int32) bool { return !keep(node) }
	if !slices.ContainsFunc(nodes, drop) {
		return nodes
	}
	if nodes = slices.DeleteFunc(slices.Clone(nodes), drop); len(nodes) == 0 {
		return nil
	}
	return nodes
}

func among(nodes []int32) func(int32) bool {
	return func(node int32) bool { return slices.Contains(nodes, node) }
}
