package metadata

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
)

// UndeleteWindow is what it takes to bring a deleted topic back.
type UndeleteWindow struct {
	// DeletedMs and UntilMs are in milliseconds since 1970.
	DeletedMs  int64             `json:"deleted_ms"`
	UntilMs    int64             `json:"until_ms"`
	Settings   map[string]string `json:"settings,omitempty"`
	Partitions []Partition       `json:"partitions"`
}

func (m *Image) undeletable(id TopicID) (Tombstone, error) {
	tombstone, _ := m.Tombstone(id)
	if tombstone.Window == nil {
		return tombstone, fmt.Errorf("%w: no topic with id %s can be undeleted", kerr.UnknownTopicID, id)
	}
	return tombstone, nil
}

// UndeleteTopic puts a topic back with new leader epochs, in place of its Tombstone. Its name must be free.
type UndeleteTopic struct {
	TopicID TopicID `json:"topic_id"`
}

func (UndeleteTopic) kind() string { return "undelete_topic" }

func (e UndeleteTopic) applyTo(m *Image) error {
	tombstone, err := m.undeletable(e.TopicID)
	if err != nil {
		return err
	}
	m.tombstones.Delete(tombstone)
	partitions := slices.Clone(tombstone.Window.Partitions)
	for i := range partitions {
		p := &partitions[i]
		p.Epoch, p.LeaderEpoch, p.UndeletedEpoch = p.Epoch+1, p.LeaderEpoch+1, p.LeaderEpoch+1
		p.Offline = nil // Their brokers will say so again, if they have not been restarted.
	}
	return CreateTopic{Name: tombstone.Name, ID: e.TopicID, Settings: tombstone.Window.Settings, Partitions: partitions}.applyTo(m)
}

// EndWindow makes a deletion final, which allows the topic's directories to be removed.
type EndWindow struct {
	TopicID TopicID `json:"topic_id"`
}

func (EndWindow) kind() string { return "end_window" }

func (e EndWindow) applyTo(m *Image) error {
	tombstone, err := m.undeletable(e.TopicID)
	if err == nil {
		tombstone.Window = nil
		m.tombstones.ReplaceOrInsert(tombstone)
	}
	return err
}
