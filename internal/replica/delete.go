package replica

import (
	"cmp"
	"fmt"
	"time"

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
	outcomes := make([]Outcome, len(refs))
	var deletions map[metadata.TopicID]metadata.DeleteTopic
	err := m.Change(func(image *metadata.Image) (edits []metadata.Edit, _ error) {
		deletions = map[metadata.TopicID]metadata.DeleteTopic{}
		for i, ref := range refs {
			topic, err := m.deletableTopic(image, ref)
			outcomes[i] = Outcome{Topic: topic, Err: err}
			if _, listed := deletions[topic.ID]; err == nil && !listed {
				deletions[topic.ID] = m.deletion(image, topic)
				edits = append(edits, deletions[topic.ID])
			}
		}
		return edits, nil
	})
	for i, outcome := range outcomes {
		deletion, listed := deletions[outcome.Topic.ID]
		switch delete(deletions, outcome.Topic.ID); {
		case err != nil:
			outcomes[i].Err = cmp.Or(outcome.Err, err)
		case listed && deletion.UntilMs != 0:
			m.logger.Info("deleted topic", "topic", outcome.Topic.Name, "id", outcome.Topic.ID, "undelete_until", time.UnixMilli(deletion.UntilMs))
		case listed:
			m.logger.Info("deleted topic", "topic", outcome.Topic.Name, "id", outcome.Topic.ID)
		}
	}
	return outcomes
}

// OnDeletion has forget called as this broker acts on the deletion of a topic, through whichever broker that was
// made. forget must not wait.
func (m *Manager) OnDeletion(forget func(topic string)) { m.onDeletion.Store(&forget) }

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

func partitionsOf(topic string, count int32) []logmanager.Partition {
	partitions := make([]logmanager.Partition, count)
	for index := range count {
		partitions[index] = logmanager.Partition{Topic: topic, Index: index}
	}
	return partitions
}
