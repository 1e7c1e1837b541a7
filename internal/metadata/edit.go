package metadata

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	// MaxPartitions bounds the partitions of all topics together.
	MaxPartitions = 200_000
	// maxSettingsBytes bounds the names and values that one topic, broker or group overrides.
	maxSettingsBytes = 8 << 10
	// MaxGroupsWithSettings and maxGroupNameBytes bound the settings of groups, which need no group to
	// exist and never expire.
	MaxGroupsWithSettings = 10_000
	maxGroupNameBytes     = 1024
)

// Edit is one change to an Image. The types in this package are all that there are.
type Edit interface {
	// kind names the edit in the journal.
	kind() string
	// applyTo changes an image that nobody else can see yet. After an error it is thrown away.
	applyTo(m *Image) error
}

// CreateTopic adds a topic. Its partitions are numbered from zero, in order.
type CreateTopic struct {
	Name       string            `json:"name"`
	ID         TopicID           `json:"id"`
	Settings   map[string]string `json:"settings,omitempty"`
	Partitions []Partition       `json:"partitions"`
}

func (CreateTopic) kind() string { return "create_topic" }

func (e CreateTopic) applyTo(m *Image) error {
	if err := m.CheckNewTopicName(e.Name); err != nil {
		return err
	}
	m.foldedNames.ReplaceOrInsert(foldName(e.Name))
	if e.ID == (TopicID{}) || m.topicsByID.Has(Topic{ID: e.ID}) || m.tombstones.Has(Tombstone{ID: e.ID}) {
		return fmt.Errorf("%w: topic id %s is not free", kerr.InvalidRequest, e.ID)
	}
	if err := checkSettings(e.Settings); err != nil {
		return err
	}
	return m.growTopic(Topic{Name: e.Name, ID: e.ID, Settings: e.Settings}, e.Partitions)
}

// AddPartitions grows a topic. The new partitions are numbered on from its last, in order.
type AddPartitions struct {
	TopicID    TopicID     `json:"topic_id"`
	Partitions []Partition `json:"partitions"`
}

func (AddPartitions) kind() string { return "add_partitions" }

func (e AddPartitions) applyTo(m *Image) error {
	topic, err := m.existingTopic(e.TopicID)
	if err != nil {
		return err
	}
	return m.growTopic(topic, e.Partitions)
}

// PlacePartitions records that a replica has durably created its directories for some partitions.
// Placing a partition twice changes nothing.
type PlacePartitions struct {
	TopicID TopicID `json:"topic_id"`
	Node    int32   `json:"node"`
	Indexes []int32 `json:"indexes"`
}

func (PlacePartitions) kind() string { return "place_partitions" }

func (e PlacePartitions) applyTo(m *Image) error {
	topic, err := m.existingTopic(e.TopicID)
	if err != nil {
		return err
	}
	for _, index := range e.Indexes {
		partition, found := m.Partition(topic.ID, index)
		switch {
		case !found:
			return fmt.Errorf("%w: topic %q has no partition %d", kerr.UnknownTopicOrPartition, topic.Name, index)
		case !slices.Contains(partition.Replicas, e.Node):
			return fmt.Errorf("%w: node %d is no replica of %s-%d",
				kerr.InvalidReplicaAssignment, e.Node, topic.Name, index)
		case !partition.IsPlacedOn(e.Node):
			partition.PlacedOn = append(slices.Clip(partition.PlacedOn), e.Node)
			m.putPartition(topic.ID, partition)
		}
	}
	return nil
}

// DeleteTopic removes a topic and leaves a Tombstone. The name is free again at once.
type DeleteTopic struct {
	TopicID TopicID `json:"topic_id"`
	// With UntilMs, the tombstone gets an UndeleteWindow of these times.
	DeletedMs int64 `json:"deleted_ms,omitempty"`
	UntilMs   int64 `json:"until_ms,omitempty"`
}

func (DeleteTopic) kind() string { return "delete_topic" }

func (e DeleteTopic) applyTo(m *Image) error {
	topic, err := m.existingTopic(e.TopicID)
	if err != nil {
		return err
	}
	tombstone := Tombstone{Name: topic.Name, ID: topic.ID, PartitionCount: topic.PartitionCount}
	if e.UntilMs != 0 {
		tombstone.Window = &UndeleteWindow{
			DeletedMs: e.DeletedMs, UntilMs: e.UntilMs, Settings: topic.Settings, Partitions: slices.Collect(m.Partitions(topic.ID)),
		}
	}
	for index := range topic.PartitionCount {
		deleted, _ := m.partitions.Delete(topicPartition{topic: topic.ID, index: index})
		for _, node := range deleted.partition.Replicas {
			tombstone.Nodes = with(tombstone.Nodes, node)
		}
	}
	m.revisions.Delete(revision{topic: topic.ID})
	m.touched = TopicID{}
	m.topicsByID.Delete(topic)
	m.topicsNamed.Delete(topic)
	m.foldedNames.Delete(foldName(topic.Name))
	m.tombstones.ReplaceOrInsert(tombstone)
	return nil
}

// ForgetTopic says that a node has no directory of a deleted topic left. The Tombstone goes with the last.
type ForgetTopic struct {
	TopicID TopicID `json:"topic_id"`
	Node    int32   `json:"node"`
}

func (ForgetTopic) kind() string { return "forget_topic" }

func (e ForgetTopic) applyTo(m *Image) error {
	tombstone, found := m.Tombstone(e.TopicID)
	if !found {
		return fmt.Errorf("%w: no deleted topic has id %s", kerr.UnknownTopicID, e.TopicID)
	}
	m.dropFromTombstone(tombstone, e.Node)
	return nil
}

func (m *Image) dropFromTombstone(tombstone Tombstone, node int32) {
	if tombstone.Nodes = without(tombstone.Nodes, node); len(tombstone.Nodes) == 0 {
		m.tombstones.Delete(tombstone)
	} else {
		m.tombstones.ReplaceOrInsert(tombstone)
	}
}

// SetTopicSettings replaces all of a topic's overrides. What they mean is for the caller to check:
// that can differ between releases, and a journal must replay the same way in all of them.
type SetTopicSettings struct {
	TopicID  TopicID           `json:"topic_id"`
	Settings map[string]string `json:"settings,omitempty"`
}

func (SetTopicSettings) kind() string { return "set_topic_settings" }

func (e SetTopicSettings) applyTo(m *Image) error {
	topic, err := m.existingTopic(e.TopicID)
	if err != nil {
		return err
	}
	topic.Settings = e.Settings
	m.putTopic(topic)
	return checkSettings(e.Settings)
}

// SetBrokerSettings replaces all dynamic settings of a node, or of ClusterDefault.
type SetBrokerSettings struct {
	Node     int32             `json:"node"`
	Settings map[string]string `json:"settings,omitempty"`
}

func (SetBrokerSettings) kind() string { return "set_broker_settings" }

func (e SetBrokerSettings) applyTo(m *Image) error {
	if e.Node < ClusterDefault {
		return fmt.Errorf("%w: %d is not a node id", kerr.InvalidRequest, e.Node)
	}
	byNode := map[int32]map[string]string{}
	maps.Copy(byNode, m.brokerSettings)
	if byNode[e.Node] = e.Settings; len(e.Settings) == 0 {
		delete(byNode, e.Node)
	}
	m.brokerSettings = byNode
	return checkSettings(e.Settings)
}

// SetGroupSettings replaces all of a consumer group's overrides.
type SetGroupSettings struct {
	Group    string            `json:"group"`
	Settings map[string]string `json:"settings,omitempty"`
}

func (SetGroupSettings) kind() string { return "set_group_settings" }

func (e SetGroupSettings) applyTo(m *Image) error {
	if e.Group == "" || len(e.Group) > maxGroupNameBytes || !utf8.ValidString(e.Group) {
		return fmt.Errorf("%w: to have settings, a group needs a name of 1 to %d bytes of UTF-8", kerr.InvalidRequest, maxGroupNameBytes)
	}
	if len(e.Settings) == 0 {
		m.groupSettings.Delete(e)
		return nil
	}
	if m.groupSettings.ReplaceOrInsert(e); m.groupSettings.Len() > MaxGroupsWithSettings {
		return fmt.Errorf("%w: %d groups have settings, which is the limit; delete those of groups that are gone",
			kerr.PolicyViolation, MaxGroupsWithSettings)
	}
	return checkSettings(e.Settings)
}

// AllocateProducerIDs gives a node the Count ids from First, which must be Image.NextProducerID.
type AllocateProducerIDs struct {
	Node  int32 `json:"node"`
	First int64 `json:"first"`
	Count int64 `json:"count"`
}

func (AllocateProducerIDs) kind() string { return "allocate_producer_ids" }

func (e AllocateProducerIDs) applyTo(m *Image) error {
	if e.First != m.nextProducerID || e.Count <= 0 || e.Count > math.MaxInt64-e.First {
		return fmt.Errorf("%w: cannot allocate %d producer ids from %d when the next free one is %d",
			kerr.InvalidRequest, e.Count, e.First, m.nextProducerID)
	}
	m.nextProducerID += e.Count
	return nil
}

func (m *Image) existingTopic(id TopicID) (Topic, error) {
	topic, found := m.TopicByID(id)
	if !found {
		return Topic{}, fmt.Errorf("%w: no topic has id %s", kerr.UnknownTopicID, id)
	}
	return topic, nil
}

// growTopic stores topic with the given partitions added.
func (m *Image) growTopic(topic Topic, added []Partition) error {
	if len(added) == 0 {
		return fmt.Errorf("%w: no partitions were given for topic %q", kerr.InvalidPartitions, topic.Name)
	}
	if total := m.PartitionCount() + len(added); total > MaxPartitions {
		return fmt.Errorf("%w: that would make %d partitions in all, and the limit is %d",
			kerr.PolicyViolation, total, MaxPartitions)
	}
	for _, partition := range added {
		if partition.Index != topic.PartitionCount {
			return fmt.Errorf("%w: the next partition of topic %q is %d, not %d",
				kerr.InvalidPartitions, topic.Name, topic.PartitionCount, partition.Index)
		}
		if problem := partition.problem(); problem != "" {
			return fmt.Errorf("%w: %s-%d %s", kerr.InvalidReplicaAssignment, topic.Name, partition.Index, problem)
		}
		partition, _ = m.successor(partition, partition)
		m.putPartition(topic.ID, partition)
		topic.PartitionCount++
	}
	m.putTopic(topic)
	return nil
}

func (m *Image) putTopic(topic Topic) {
	m.topicsByID.ReplaceOrInsert(topic)
	m.topicsNamed.ReplaceOrInsert(topic)
	m.touch(topic.ID)
}

func (m *Image) putPartition(topic TopicID, partition Partition) {
	m.partitions.ReplaceOrInsert(topicPartition{topic: topic, index: partition.Index, partition: &partition})
	m.touch(topic)
}

func (m *Image) touch(topic TopicID) {
	if m.touched != topic {
		m.touched = topic
		m.revisions.ReplaceOrInsert(revision{topic: topic, sequence: m.sequence})
	}
}

// checkSettings refuses what the journal could not give back byte for byte.
func checkSettings(settings map[string]string) error {
	total := 0
	for name, value := range settings {
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			return fmt.Errorf("%w: settings must be valid UTF-8", kerr.InvalidConfig)
		}
		total += len(name) + len(value)
	}
	if total > maxSettingsBytes {
		return fmt.Errorf("%w: the settings take %d bytes, and the limit is %d", kerr.InvalidConfig, total, maxSettingsBytes)
	}
	return nil
}
