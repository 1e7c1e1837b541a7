package replica

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/log"
)

// Still is every partition, each as it was at one moment.
type Still struct {
	cut extension.Cut
	// logs has the partitions of each topic of cut.
	logs [][]log.Still
}

// Still does no I/O. The groups' offsets are caught first, so that none of them lies beyond the records
// that were read before it was committed, or those that were written. It fails if a partition is offline.
func (m *Manager) Still() (*Still, error) {
	s := &Still{cut: extension.Cut{ClusterID: m.ClusterID(), Taken: time.Now().UTC()}}
	if err := s.add(m.Topic(OffsetsTopic)); err != nil {
		return nil, err
	}
	image := m.Image()
	for topic := range image.Topics() {
		if topic.Name == OffsetsTopic {
			continue
		}
		if err := s.add(m.TopicByID(topic.ID)); err != nil {
			return nil, err
		}
	}
	s.cut.NextProducerID = m.store.Image().NextProducerID()
	s.cut.NodeSettings, s.cut.ClusterSettings = image.BrokerSettings(m.nodeID), image.BrokerSettings(metadata.ClusterDefault)
	s.cut.GroupSettings = map[string]map[string]string{}
	for group := range image.GroupsWithSettings() {
		s.cut.GroupSettings[group] = image.GroupSettings(group)
	}
	return s, nil
}

// add passes over a topic that does not exist, or no longer does.
func (s *Still) add(topic Topic) error {
	if topic.err != nil {
		return nil //nolint:nilerr // It has nothing to catch.
	}
	partitions, logs := make([]extension.CutPartition, topic.PartitionCount), make([]log.Still, topic.PartitionCount)
	for index := range topic.PartitionCount {
		p, err := topic.Partition(index, NoEpoch)
		if errors.Is(err, kerr.UnknownTopicOrPartition) {
			return nil
		}
		if err == nil {
			logs[index], err = p.Log.Still()
		}
		if err != nil {
			return fmt.Errorf("%s-%d cannot be read: %w", topic.Name, index, err)
		}
		still := &logs[index]
		partitions[index] = extension.CutPartition{
			Start: still.Start, End: still.HighWatermark, LeaderEpoch: p.LeaderEpoch, Compact: p.Log.Config().Compact,
		}
		if still.FirstDirty > still.Start {
			partitions[index].CompactedTo = still.FirstDirty
		}
	}
	s.logs = append(s.logs, logs)
	s.cut.Topics = append(s.cut.Topics, extension.CutTopic{
		Name: topic.Name, ID: extension.TopicID(topic.ID), Settings: topic.Settings, Partitions: partitions,
	})
	return nil
}

// Cut adds the segments, which may take a look at each file. Call it once.
func (s *Still) Cut() (extension.Cut, error) {
	for i, topic := range s.cut.Topics {
		for index := range topic.Partitions {
			extents, err := s.logs[i][index].Extents()
			if err != nil {
				return extension.Cut{}, fmt.Errorf("%s-%d: %w", topic.Name, index, err)
			}
			for _, extent := range extents {
				topic.Partitions[index].Segments = append(topic.Partitions[index].Segments, extension.CutSegment(extent))
			}
		}
	}
	return s.cut, nil
}

// PauseCompaction is that of the log manager.
func (m *Manager) PauseCompaction(duration time.Duration) (running int) {
	return m.logs.PauseCompaction(duration)
}
