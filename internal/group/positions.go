package group

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
)

// These tell retention how far groups have come in a partition. None waits for groups to load. An offset
// in a transaction counts once that has committed.

// impatient ends any wait for a load at once, and does not interrupt a commit.
func impatient() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func (g *group) position(topic metadata.Topic, index int32) (offset int64, found bool) {
	o, found := g.committed[topicPartition{topic.Name, index}]
	if !found || o.topicID != topic.ID || o.offset < 0 {
		return 0, false
	}
	return o.offset, true
}

// Position returns a group's durable offset, which is 0 if it has none. An error means that it is not known.
func (c *Coordinator) Position(groupID string, topic metadata.Topic, index int32) (offset int64, err error) {
	if _, used := c.replicas.Image().Topic(replica.OffsetsTopic); !used {
		return 0, nil
	}
	err = c.runtime.Do(impatient(), groupID, func(s *shard, _ *coordinator.Step) error {
		if g := s.groups[groupID]; g != nil {
			offset, _ = g.position(topic, index)
		}
		return nil
	})
	return offset, err
}

// Positions is Position for each group that has an offset in any partition of the topic. After an error
// some may be missing.
func (c *Coordinator) Positions(topic metadata.Topic, index int32) (map[string]int64, error) {
	offsets := map[string]int64{}
	err := c.runtime.Each(impatient(), func(s *shard, _ *coordinator.Step) error {
		for id, g := range s.groups {
			if offset, found := g.position(topic, index); found || g.hasOffsetIn(topic.ID) {
				offsets[id] = offset
			}
		}
		return nil
	})
	return offsets, err
}

func (g *group) hasOffsetIn(topic metadata.TopicID) bool {
	for _, o := range g.committed {
		if o.topicID == topic && o.offset >= 0 {
			return true
		}
	}
	return false
}

// Behind returns the committed offsets that are below a given one, and reports whether every group was
// loaded. It does not wait for the disk, so it is for reports and not for decisions.
func (c *Coordinator) Behind(topic metadata.Topic, index int32, below int64) (offsets map[string]int64, complete bool) {
	internal, _ := c.replicas.Image().Topic(replica.OffsetsTopic)
	offsets, unseen := map[string]int64{}, internal.PartitionCount
	c.runtime.Peek(func(s *shard) {
		unseen--
		for id, g := range s.groups {
			if offset, found := g.position(topic, index); found && offset < below {
				offsets[id] = offset
			}
		}
	})
	return offsets, unseen <= 0
}

// maxSurveyedOffsets bounds an answer of Survey.
const maxSurveyedOffsets = 2_000_000

// Survey answers another broker's GroupPositions.
func (c *Coordinator) Survey(_ context.Context, request extension.GroupPositionsRequest) (response extension.GroupPositionsResponse, err error) {
	wanted, partitions := map[metadata.TopicID]map[int32]bool{}, 0
	for _, topic := range request.Topics {
		if partitions += len(topic.Indexes); partitions > extension.MaxPositionPartitions {
			return response, fmt.Errorf("%w: at most %d partitions can be asked for", kerr.InvalidRequest, extension.MaxPositionPartitions)
		}
		indexes := map[int32]bool{}
		for _, index := range topic.Indexes {
			indexes[index] = true
		}
		wanted[metadata.TopicID(topic.TopicID)] = indexes
	}
	count := 0
	look := func(s *shard) error {
		response.Covered = append(response.Covered, s.partition)
		for id, g := range s.groups {
			for topic, offsets := range g.positionsIn(wanted) {
				if count += 1 + len(offsets); count > maxSurveyedOffsets {
					return fmt.Errorf("%w: groups have more than %d offsets in these partitions", kerr.PolicyViolation, maxSurveyedOffsets)
				}
				response.Groups = append(response.Groups, extension.GroupInTopic{Group: []byte(id), TopicID: extension.TopicID(topic), Offsets: offsets})
			}
		}
		return nil
	}
	if request.Glance {
		err = c.runtime.Glance(impatient(), look)
	} else {
		err = c.runtime.Each(impatient(), func(s *shard, _ *coordinator.Step) error { return look(s) })
	}
	return response, err
}

// positionsIn has each wanted topic in which the group has any offset.
func (g *group) positionsIn(wanted map[metadata.TopicID]map[int32]bool) map[metadata.TopicID]map[int32]int64 {
	topics := map[metadata.TopicID]map[int32]int64{}
	for partition, o := range g.committed {
		indexes, isWanted := wanted[o.topicID]
		if !isWanted || o.offset < 0 {
			continue
		}
		if topics[o.topicID] == nil {
			topics[o.topicID] = map[int32]int64{}
		}
		if indexes[partition.index] {
			topics[o.topicID][partition.index] = o.offset
		}
	}
	return topics
}
