package group

import (
	"context"

	"github.com/cordwood/cordwood/internal/coordinator"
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
