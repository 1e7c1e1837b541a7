package replica

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/uuid"
	"github.com/cordwood/cordwood/logmanager"
)

const (
	// UseDefault stands for the broker's setting, as a count of partitions or replicas.
	UseDefault = -1
	// MaxNewPartitions bounds the partitions that one call creates, as in Kafka.
	MaxNewPartitions = 10_000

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
	Err   error
}

// CreateTopics returns an outcome for each request. The topics without an error are durable and
// being served, unless validateOnly is set.
func (m *Manager) CreateTopics(requests []NewTopic, validateOnly bool) []Outcome {
	m.changing.Lock()
	defer m.changing.Unlock()
	plan := m.newPlan()
	for _, request := range requests {
		edit, err := m.planTopic(plan, request)
		plan.add(edit.ID, edit, err)
	}
	if validateOnly {
		return plan.outcomes
	}
	defer m.publish()
	if _, err := m.store.Commit(plan.edits...); err != nil {
		return failAll(plan.outcomes, err)
	}
	if err := m.place(plan.topics); err != nil {
		// Nobody has seen the topics. Taking them back lets the client try again.
		return failAll(plan.outcomes, errors.Join(err, m.remove(plan.topics)))
	}
	for _, topic := range plan.topics {
		m.logger.Info("created topic", "topic", topic.Name, "id", topic.ID, "partitions", topic.PartitionCount)
	}
	return plan.outcomes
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
	count, err := m.partitionCount(request)
	if err == nil {
		edit.Partitions, err = m.assign(plan, 0, count, request.Assignment)
	}
	return edit, err
}

func (m *Manager) partitionCount(request NewTopic) (int32, error) {
	if len(request.Assignment) > 0 {
		return int32(len(request.Assignment)), nil
	}
	count, replicas := request.Partitions, request.ReplicationFactor
	if count == UseDefault {
		count = m.settings.NumPartitions
	}
	if replicas == UseDefault {
		replicas = m.settings.DefaultReplicationFactor
	}
	switch {
	case replicas != 1:
		return 0, fmt.Errorf("%w: there is one broker, so the replication factor must be 1, not %d",
			kerr.InvalidReplicationFactor, replicas)
	case count < 1:
		return 0, fmt.Errorf("%w: a topic needs at least 1 partition, not %d", kerr.InvalidPartitions, count)
	}
	return count, nil
}

// CreatePartitions returns an outcome for each request. If the directories cannot be created, the
// new partitions exist all the same, offline until a later attempt succeeds.
func (m *Manager) CreatePartitions(requests []Growth, validateOnly bool) []Outcome {
	m.changing.Lock()
	defer m.changing.Unlock()
	plan := m.newPlan()
	for _, request := range requests {
		edit, err := m.planGrowth(plan, request)
		plan.add(edit.TopicID, edit, err)
	}
	if validateOnly {
		return plan.outcomes
	}
	defer m.publish()
	if _, err := m.store.Commit(plan.edits...); err != nil {
		return failAll(plan.outcomes, err)
	}
	if err := m.place(plan.topics); err != nil {
		return failAll(plan.outcomes, err)
	}
	for _, topic := range plan.topics {
		m.logger.Info("added partitions", "topic", topic.Name, "partitions", topic.PartitionCount)
	}
	return plan.outcomes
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
	edit.Partitions, err = m.assign(plan, topic.PartitionCount, count, request.Assignment)
	return edit, err
}

// assign returns count partitions on this broker, having checked that assignment asks for no more.
func (m *Manager) assign(plan *plan, first, count int32, assignment [][]int32) ([]metadata.Partition, error) {
	if int(count) > MaxNewPartitions-plan.assigned {
		return nil, fmt.Errorf("%w: one request may create at most %d partitions", kerr.PolicyViolation, MaxNewPartitions)
	}
	for i, replicas := range assignment {
		if len(replicas) != 1 || replicas[0] != m.nodeID {
			return nil, fmt.Errorf("%w: partition %d must be assigned to broker %d alone, as there is no other",
				kerr.InvalidReplicaAssignment, first+int32(i), m.nodeID)
		}
	}
	plan.assigned += int(count)
	partitions := make([]metadata.Partition, count)
	for i := range count {
		partitions[i] = metadata.NewPartition(first+i, m.nodeID)
	}
	return partitions, nil
}

// placeRemaining tries again to create the partitions of a topic that a full or failed disk kept
// from being placed. It gives way to any other change, since clients will keep asking.
func (m *Manager) placeRemaining(id metadata.TopicID) {
	if !m.changing.TryLock() {
		return
	}
	defer m.changing.Unlock()
	if topic, found := m.store.Image().TopicByID(id); found && m.placeAgain([]metadata.Topic{topic}) == nil {
		m.publish()
	}
}

// placeAgain is place after an attempt that may have got as far as a directory which could not be
// read at this start. It waits for that one, since two copies of a partition would stop the next start.
func (m *Manager) placeAgain(topics []metadata.Topic) error {
	if m.startedBlind {
		return nil
	}
	return m.place(topics)
}

// place creates the directories that the topics still lack, and then records that they exist.
func (m *Manager) place(topics []metadata.Topic) error {
	image := m.store.Image()
	var specs []logmanager.Spec
	var epochs []int32
	var edits []metadata.Edit
	for _, topic := range topics {
		edit := metadata.PlacePartitions{TopicID: topic.ID, Node: m.nodeID}
		for state := range image.Partitions(topic.ID) {
			if !state.IsPlacedOn(m.nodeID) {
				edit.Indexes, epochs = append(edit.Indexes, state.Index), append(epochs, state.LeaderEpoch)
			}
		}
		if len(edit.Indexes) == 0 {
			continue
		}
		config, err := logConfig(m.Layers(image), topic.Name, topic.Settings)
		if err != nil {
			return err
		}
		for _, index := range edit.Indexes {
			partition := logmanager.Partition{Topic: topic.Name, Index: index}
			specs = append(specs, logmanager.Spec{Partition: partition, TopicID: topic.ID, Config: config})
		}
		edits = append(edits, edit)
	}
	if len(specs) == 0 {
		return nil
	}
	if err := m.logs.Create(specs...); err != nil {
		return err
	}
	for i, spec := range specs {
		if err := m.beginEpoch(spec, epochs[i]); err != nil {
			return err
		}
	}
	_, err := m.store.Commit(edits...)
	return err
}

// beginEpoch readies a log that an earlier attempt may have created, under settings since changed.
func (m *Manager) beginEpoch(spec logmanager.Spec, epoch int32) error {
	partitionLog, err := m.logs.Log(spec.Partition)
	if err != nil {
		return err
	}
	return errors.Join(m.logs.SetConfig(spec.Partition, spec.Config), partitionLog.BeginEpoch(epoch))
}
