package replica

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/logmanager"
)

// TopicRef names a topic by its ID or, if that is zero, by its Name.
type TopicRef struct {
	Name string
	ID   metadata.TopicID
}

// In looks the topic up.
func (r TopicRef) In(image *metadata.Image) (metadata.Topic, error) {
	if r.ID == (metadata.TopicID{}) {
		return existingTopic(image, r.Name)
	}
	topic, found := image.TopicByID(r.ID)
	if !found {
		return topic, fmt.Errorf("%w: no topic has id %s", kerr.UnknownTopicID, r.ID)
	}
	return topic, nil
}

// DeleteTopics returns an outcome for each topic. Those without an error stay deleted after any
// crash, and their names are free.
func (m *Manager) DeleteTopics(refs []TopicRef) []Outcome {
	m.changing.Lock()
	defer m.changing.Unlock()
	image := m.store.Image()
	outcomes := make([]Outcome, len(refs))
	var topics []metadata.Topic
	listed := make(map[metadata.TopicID]bool)
	for i, ref := range refs {
		topic, err := m.deletableTopic(image, ref)
		outcomes[i] = Outcome{Topic: topic, Err: err}
		if err == nil && !listed[topic.ID] {
			listed[topic.ID] = true
			topics = append(topics, topic)
		}
	}
	var kept, gone []metadata.Topic
	var deletions []metadata.Edit
	for _, topic := range topics {
		if deletion := m.deletion(image, topic); deletion.UntilMs != 0 {
			kept, deletions = append(kept, topic), append(deletions, deletion)
		} else {
			gone = append(gone, topic)
		}
	}
	errs := map[metadata.TopicID]error{}
	// Those that make room go first.
	removeErr := m.remove(gone)
	for _, topic := range gone {
		if errs[topic.ID] = removeErr; removeErr == nil {
			m.logger.Info("deleted topic", "topic", topic.Name, "id", topic.ID)
		}
	}
	shelveErr := m.shelve(kept, deletions)
	for _, topic := range kept {
		errs[topic.ID] = shelveErr
	}
	for i := range outcomes {
		if outcomes[i].Err == nil {
			outcomes[i].Err = errs[outcomes[i].Topic.ID]
		}
	}
	return outcomes
}

func (m *Manager) deletableTopic(image *metadata.Image, ref TopicRef) (metadata.Topic, error) {
	if !m.settings.DeleteTopics {
		return metadata.Topic{}, fmt.Errorf("%w: delete.topic.enable is false", kerr.TopicDeletionDisabled)
	}
	topic, err := ref.In(image)
	if err != nil {
		return topic, err
	}
	return topic, checkNotCoordinated(topic.Name, "deleted")
}

// remove succeeds once the tombstones are durable: a later start removes what it leaves behind.
func (m *Manager) remove(topics []metadata.Topic) error {
	if len(topics) == 0 {
		return nil
	}
	var deletions, forgettings []metadata.Edit
	var partitions []logmanager.Partition
	for _, topic := range topics {
		deletions = append(deletions, metadata.DeleteTopic{TopicID: topic.ID})
		forgettings = append(forgettings, metadata.ForgetTopic{TopicID: topic.ID})
		partitions = append(partitions, partitionsOf(topic.Name, topic.PartitionCount)...)
	}
	if _, err := m.store.Commit(deletions...); err != nil {
		return err
	}
	m.publish()
	err := m.logs.Delete(partitions...)
	// An offline directory may hold more of the topics, and will need the tombstones when it is back.
	if err == nil && len(m.logs.Offline()) == 0 {
		_, err = m.store.Commit(forgettings...)
	}
	if err != nil {
		m.logger.Warn("files of deleted topics may remain until the next start", "error", err)
	}
	return nil
}

func partitionsOf(topic string, count int32) []logmanager.Partition {
	partitions := make([]logmanager.Partition, count)
	for index := range count {
		partitions[index] = logmanager.Partition{Topic: topic, Index: index}
	}
	return partitions
}
