package cli

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
)

// planner chooses replicas, and keeps count of what each broker will have.
type planner struct {
	// running leaves out the broker that is being emptied.
	running         []int32
	leaving         int32
	racks           map[int32]string
	replicas, leads map[int32]int
}

func newPlanner(cluster kadm.Metadata, leaving int32) *planner {
	p := &planner{leaving: leaving, racks: map[int32]string{}, replicas: map[int32]int{}, leads: map[int32]int{}}
	for _, broker := range cluster.Brokers {
		if p.racks[broker.NodeID] = *cmp.Or(broker.Rack, new("")); broker.NodeID != leaving {
			p.running = append(p.running, broker.NodeID)
		}
	}
	cluster.Topics.EachPartition(func(partition kadm.PartitionDetail) {
		for i, node := range partition.Replicas {
			if p.replicas[node]++; i == 0 {
				p.leads[node]++
			}
		}
	})
	return p
}

func (p *planner) countByRack(nodes []int32) map[string]int {
	inRack := map[string]int{}
	for _, node := range nodes {
		inRack[p.racks[node]]++
	}
	return inRack
}

// shrink drops the replicas that are out of sync first, then those in the fullest rack, then those on the fullest broker.
func (p *planner) shrink(target, inSync []int32, count int) []int32 {
	for len(target) > count {
		candidates, inRack := without(target, inSync), p.countByRack(target)
		if len(candidates) == 0 {
			candidates = target
		}
		dropped := slices.MaxFunc(candidates, func(a, b int32) int {
			return cmp.Or(inRack[p.racks[a]]-inRack[p.racks[b]], p.replicas[a]-p.replicas[b], cmp.Compare(a, b))
		})
		target = without(target, []int32{dropped})
		p.replicas[dropped]--
	}
	return target
}

// move keeps the replicas that may stay, and puts first the running one that is first in the fewest partitions.
func (p *planner) move(current, inSync []int32, count int) ([]int32, error) {
	target := p.shrink(without(current, []int32{p.leaving}), inSync, count)
	for len(target) < count {
		inRack, free := p.countByRack(target), without(p.running, target)
		if len(free) == 0 {
			return nil, fmt.Errorf("it needs %d brokers, and there are only %d for it; start another", count, len(target))
		}
		chosen := slices.MinFunc(free, func(a, b int32) int {
			return cmp.Or(inRack[p.racks[a]]-inRack[p.racks[b]], p.replicas[a]-p.replicas[b], cmp.Compare(a, b))
		})
		target = append(target, chosen)
		p.replicas[chosen]++
	}
	p.leads[current[0]]--
	first := 0
	for i, node := range target {
		if slices.Contains(p.running, node) && (p.leads[node] < p.leads[target[first]] || !slices.Contains(p.running, target[first])) {
			first = i
		}
	}
	p.leads[target[first]]++
	return slices.Concat(target[first:], target[:first]), nil
}
