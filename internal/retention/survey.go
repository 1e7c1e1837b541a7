package retention

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
)

// peerTimeout is how long another broker has to give its groups' positions, or to take a lease.
const peerTimeout = 2 * time.Second

var errUnheard = errors.New("a group's coordinator has not answered")

// positions tells how far groups have come, as the methods of a group.Coordinator do.
type positions interface {
	Position(groupID string, topic metadata.Topic, index int32) (int64, error)
	Positions(topic metadata.Topic, index int32) (map[string]int64, error)
	Behind(topic metadata.Topic, index int32, below int64) (offsets map[string]int64, complete bool)
}

// survey is what a cluster's coordinators have said of some partitions.
type survey map[partitionID]*surveyed

type surveyed struct {
	// heard says which partitions of __consumer_offsets have been heard from.
	heard []bool
	// groups has those with an offset anywhere in the topic, by partition.
	groups map[string]map[int32]int64
}

// positionsIn asks each coordinator once for every extension.MaxPositionPartitions. A lone broker looks at its
// own when it needs to.
func (m *Manager) positionsIn(ctx context.Context, targets []target) positions {
	if m.replicas.Cluster() == nil {
		return m.groups
	}
	return m.survey(ctx, targets, extension.GroupPositionsRequest{})
}

// survey fills in the request's topics.
func (m *Manager) survey(ctx context.Context, targets []target, request extension.GroupPositionsRequest) survey {
	if len(targets) == 0 {
		return nil
	}
	image, s := m.replicas.Image(), survey{}
	internal, _ := image.Topic(replica.OffsetsTopic)
	coordinators := replica.Leaders(image, internal)
	for some := range slices.Chunk(targets, extension.MaxPositionPartitions) {
		heard, topics := make([]bool, internal.PartitionCount), map[extension.TopicID]*surveyed{}
		ids := make([]partitionID, len(some))
		for i, t := range some {
			id := extension.TopicID(t.topic.ID)
			if topics[id] == nil {
				topics[id] = &surveyed{heard: heard, groups: map[string]map[int32]int64{}}
			}
			ids[i], s[t.id()] = t.id(), topics[id]
		}
		request.Topics = listsOf(ids)
		ctx, cancel := context.WithTimeout(ctx, peerTimeout)
		answers := replica.AskEach(ctx, m.replicas, coordinators, extension.GroupPositions,
			func(int32) extension.GroupPositionsRequest { return request }, m.groups.Survey)
		cancel()
		coordinators = nil // One that has failed is not waited for again.
		for _, answer := range answers {
			if answer.Err != nil {
				continue
			}
			coordinators = append(coordinators, answer.Node)
			leads := func(index int32) bool {
				state, exists := image.Partition(internal.ID, index)
				return exists && state.Leader == answer.Node
			}
			for _, index := range answer.Value.Covered {
				if leads(index) {
					heard[index] = true
				}
			}
			for _, g := range answer.Value.Groups {
				if topic, id := topics[g.TopicID], string(g.Group); topic != nil && leads(coordinator.PartitionOf(id, internal.PartitionCount)) {
					topic.groups[id] = g.Offsets
				}
			}
		}
	}
	return s
}

// listsOf has each topic once, where it first appears.
func listsOf(ids []partitionID) (lists []extension.PartitionList) {
	places := map[metadata.TopicID]int{}
	for _, id := range ids {
		if _, listed := places[id.topic]; !listed {
			places[id.topic], lists = len(lists), append(lists, extension.PartitionList{TopicID: extension.TopicID(id.topic)})
		}
		list := &lists[places[id.topic]]
		list.Indexes = append(list.Indexes, id.index)
	}
	return lists
}

func (s survey) Position(groupID string, topic metadata.Topic, index int32) (int64, error) {
	p := s[partitionID{topic.ID, index}]
	if p == nil || len(p.heard) > 0 && !p.heard[coordinator.PartitionOf(groupID, int32(len(p.heard)))] {
		return 0, errUnheard
	}
	return p.groups[groupID][index], nil
}

func (s survey) Positions(topic metadata.Topic, index int32) (map[string]int64, error) {
	offsets, p := map[string]int64{}, s[partitionID{topic.ID, index}]
	if p == nil {
		return offsets, errUnheard
	}
	for id, committed := range p.groups {
		offsets[id] = committed[index]
	}
	if slices.Contains(p.heard, false) {
		return offsets, errUnheard
	}
	return offsets, nil
}

func (s survey) Behind(topic metadata.Topic, index int32, below int64) (offsets map[string]int64, complete bool) {
	offsets, p := map[string]int64{}, s[partitionID{topic.ID, index}]
	if p == nil {
		return offsets, false
	}
	for id, committed := range p.groups {
		if offset, found := committed[index]; found && offset < below {
			offsets[id] = offset
		}
	}
	return offsets, !slices.Contains(p.heard, false)
}
