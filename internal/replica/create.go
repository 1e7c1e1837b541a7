package replica

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/uuid"
)

const (
	// UseDefault stands for the broker's setting, as a count of partitions or replicas.
	UseDefault = -1
	// maxNewPartitions bounds the partitions that one call creates, as in Kafka.
	maxNewPartitions = 10_000

	placementWait = 5 * time.Second

	// kraftTopic names the directory of Kafka's own metadata log.
	kraftTopic = "__cluster_metadata"
)

// NewTopic describes a topic to create.
type NewTopic struct {
	Name              string
	Partitions        int32
	ReplicationFactor int16
	// Assignment, if not empty, lists each partition's replicas and replaces the two counts.
	Assignment [][]int32
	Settings   map[string]string
}

// Growth describes partitions to add to a topic.
type Growth struct {
	Topic string
	// Total is the number of partitions that the topic is to have.
	Total int32
	// Assignment, if not nil, lists the replicas of each new partition.
	Assignment [][]int32
}

// Outcome is the result for one topic of a call that changes several.
type Outcome struct {
	Topic metadata.Topic
	// ReplicationFactor is set only by CreateTopics.
	ReplicationFactor int16
	Err               error
}

// CreateTopics returns an outcome for each request. The topics without an error are durable and
// being served, unless validateOnly is set.
func (m *Manager) CreateTopics(requests []NewTopic, validateOnly bool) []Outcome {
	outcomes, unplaced := m.grow(len(requests), validateOnly, "created topic", func(p *plan, i int) {
		edit, err := m.planTopic(p, requests[i])
		if p.add(edit.ID, edit, err); err == nil {
			p.outcomes[i].ReplicationFactor = int16(len(edit.Partitions[0].Replicas))
		}
	})
	// Nobody has seen a topic that cannot be placed. Taking it back lets the client try again.
	var undo []metadata.Edit
	for _, id := range unplaced {
		undo = append(undo, metadata.DeleteTopic{TopicID: id})
	}
	if len(undo) > 0 {
		if _, err := m.Commit(undo...); err != nil {
			m.logger.Warn("a topic that could not be created stays, offline", "error", err)
		}
	}
	return outcomes
}

// grow is carryOut for edits that make partitions. It waits for their directories, logs done for each topic that
// has them, and returns the topics that do not.
func (m *Manager) grow(count int, validateOnly bool, done string, fill func(p *plan, i int)) (_ []Outcome, unplaced []metadata.TopicID) {
	plan := m.carryOut(count, validateOnly, fill)
	failures := m.awaitPlacement(plan.topics)
	for i, outcome := range plan.outcomes {
		if topic := outcome.Topic; failures[topic.ID] != nil {
			plan.outcomes[i], unplaced = Outcome{Err: failures[topic.ID]}, append(unplaced, topic.ID)
		} else if outcome.Err == nil && !validateOnly {
			m.logger.Info(done, "topic", topic.Name, "id", topic.ID, "partitions", topic.PartitionCount)
		}
	}
	return plan.outcomes, unplaced
}

// awaitPlacement returns why a lone broker has not placed topics. In a cluster it gives their leaders
// placementWait to do so, and never fails: each broker keeps trying by itself.
func (m *Manager) awaitPlacement(topics []metadata.Topic) map[metadata.TopicID]error {
	failures := map[metadata.TopicID]error{}
	if m.node == nil {
		_ = m.settling.take(context.Background())
		defer m.settling.release()
		for _, topic := range topics {
			failures[topic.ID] = m.local.unfinished[topic.ID]
		}
		return failures
	}
	ctx, cancel := context.WithTimeout(m.node.ctx, placementWait)
	defer cancel()
	for _, topic := range topics {
		for index := int32(0); index < topic.PartitionCount && ctx.Err() == nil; {
			image, changed := m.Watch()
			state, exists := image.Partition(topic.ID, index)
			if !exists || !slices.ContainsFunc(state.ISR, func(node int32) bool { return !state.IsPlacedOn(node) }) {
				index++
				continue
			}
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
	return failures
}

func (m *Manager) planTopic(plan *plan, request NewTopic) (metadata.CreateTopic, error) {
	edit := metadata.CreateTopic{Name: request.Name, ID: uuid.New(), Settings: request.Settings}
	if err := plan.image.CheckNewTopicName(request.Name); err != nil {
		return edit, err
	}
	if request.Name == kraftTopic {
		return edit, fmt.Errorf("%w: the name %s is reserved", kerr.InvalidRequest, kraftTopic)
	}
	if _, err := m.Layers(plan.image).LogConfig(request.Settings); err != nil {
		return edit, err
	}
	if err := CheckCoordinatorSettings(request.Name, request.Settings); err != nil {
		return edit, err
	}
	count, factor := request.Partitions, int(request.ReplicationFactor)
	if len(request.Assignment) > 0 {
		count, factor = int32(len(request.Assignment)), len(request.Assignment[0])
	}
	if count == UseDefault {
		count = m.settings.NumPartitions
	}
	if factor == UseDefault {
		factor = int(m.settings.DefaultReplicationFactor)
	}
	if count < 1 {
		return edit, cmp.Or(checkFactor(m.brokers(plan.image), factor), fmt.Errorf("%w: a topic needs at least 1 partition, not %d", kerr.InvalidPartitions, count))
	}
	var err error
	edit.Partitions, err = m.assign(plan, 0, count, factor, request.Assignment)
	return edit, err
}

// CreatePartitions returns an outcome for each request. If the directories cannot be created, the
// new partitions exist all the same, offline until a later attempt succeeds.
func (m *Manager) CreatePartitions(requests []Growth, validateOnly bool) []Outcome {
	outcomes, _ := m.grow(len(requests), validateOnly, "added partitions", func(p *plan, i int) {
		edit, err := m.planGrowth(p, requests[i])
		p.add(edit.TopicID, edit, err)
	})
	return outcomes
}

func (m *Manager) planGrowth(plan *plan, request Growth) (edit metadata.AddPartitions, err error) {
	topic, err := existingTopic(plan.image, request.Topic)
	if err != nil {
		return edit, err
	}
	if err := checkNotCoordinated(topic.Name, "given more partitions"); err != nil {
		return edit, err
	}
	if request.Total <= topic.PartitionCount {
		return edit, fmt.Errorf("%w: topic %q has %d partitions, and can only grow; %d were asked for",
			kerr.InvalidPartitions, topic.Name, topic.PartitionCount, request.Total)
	}
	count := request.Total - topic.PartitionCount
	if request.Assignment != nil && len(request.Assignment) != int(count) {
		return edit, fmt.Errorf("%w: %d partitions are to be added, but %d are assigned",
			kerr.InvalidReplicaAssignment, count, len(request.Assignment))
	}
	edit.TopicID = topic.ID
	first, _ := plan.image.Partition(topic.ID, 0)
	factor := cmp.Or(len(first.Target), len(first.Replicas))
	edit.Partitions, err = m.assign(plan, topic.PartitionCount, count, factor, request.Assignment)
	return edit, err
}
