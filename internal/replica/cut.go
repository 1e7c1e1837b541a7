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

// still is every partition of a lone broker, each as it was at one moment.
type still struct {
	cut extension.Cut
	// logs has the partitions of each topic of cut.
	logs [][]log.Still
}

// still does no I/O. The groups' offsets are caught first, so that none of them lies beyond the records
// that were read before it was committed, or those that were written. It fails if a partition is offline.
func (m *Manager) still() (*still, error) {
	s := &still{cut: extension.Cut{Taken: time.Now().UTC()}}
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
	m.describeCluster(&s.cut, image)
	s.cut.NodeSettings = image.BrokerSettings(m.nodeID)
	return s, nil
}

// describeCluster adds what belongs to no topic and no node. Call it after the logs have been caught.
func (m *Manager) describeCluster(cut *extension.Cut, image *metadata.Image) {
	cut.ClusterID, cut.NextProducerID = m.ClusterID(), m.store.Image().NextProducerID()
	cut.ClusterSettings, cut.GroupSettings = image.BrokerSettings(metadata.ClusterDefault), map[string]map[string]string{}
	for group := range image.GroupsWithSettings() {
		cut.GroupSettings[group] = image.GroupSettings(group)
	}
}

// add passes over a topic that does not exist, or no longer does.
func (s *still) add(topic Topic) error {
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
			partitions[index], logs[index], err = catch(p)
		}
		if err != nil {
			return fmt.Errorf("%s-%d cannot be read: %w", topic.Name, index, err)
		}
	}
	s.logs = append(s.logs, logs)
	s.cut.Topics = append(s.cut.Topics, extension.CutTopic{
		Name: topic.Name, ID: extension.TopicID(topic.ID), Settings: topic.Settings, Partitions: partitions,
	})
	return nil
}

// catch does no I/O, and so leaves out the segments.
func catch(p Partition) (extension.CutPartition, log.Still, error) {
	still, err := p.Log.Still()
	described := extension.CutPartition{Start: still.Start, End: still.HighWatermark, LeaderEpoch: p.LeaderEpoch, Compact: p.Log.Config().Compact}
	if still.FirstDirty > still.Start {
		described.CompactedTo = still.FirstDirty
	}
	return described, still, err
}

// segmentsOf may take a look at each file.
func segmentsOf(still *log.Still) (segments []extension.CutSegment, _ error) {
	extents, err := still.Extents()
	for _, extent := range extents {
		segments = append(segments, extension.CutSegment(extent))
	}
	return segments, err
}

func (s *still) withSegments() (_ extension.Cut, err error) {
	for i, topic := range s.cut.Topics {
		for index := range topic.Partitions {
			if topic.Partitions[index].Segments, err = segmentsOf(&s.logs[i][index]); err != nil {
				return extension.Cut{}, fmt.Errorf("%s-%d: %w", topic.Name, index, err)
			}
		}
	}
	return s.cut, nil
}

// PauseCompaction is that of the log manager.
func (m *Manager) PauseCompaction(duration time.Duration) (running int) {
	return m.logs.PauseCompaction(duration)
}
