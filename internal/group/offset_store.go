package group

import (
	"cmp"
	"maps"
	"slices"

	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/internal/metadata"
)

// never stands for a time that a record does not give.
const never = -1

// topicPartition names a partition as the key of an offset does.
type topicPartition struct {
	topic string
	index int32
}

func sortedPartitions[Value any](m map[topicPartition]Value) []topicPartition {
	return slices.SortedFunc(maps.Keys(m), func(a, b topicPartition) int {
		return cmp.Or(cmp.Compare(a.topic, b.topic), cmp.Compare(a.index, b.index))
	})
}

type groupPartition struct {
	group *group
	topicPartition
}

type storedOffset struct {
	topicID     metadata.TopicID
	offset      int64
	leaderEpoch int32
	metadata    string
	// expiresMs is never, unless the client chose a retention time.
	committedMs, expiresMs int64
	// sequence rises with the record's position in the log.
	sequence int64
}

func (o storedOffset) sizeBytes() int { return offsetOverheadBytes + len(o.metadata) }

// isLive is false once the offset's topic is deleted, even if its name is in use again.
func (o storedOffset) isLive(image *metadata.Image) bool {
	_, exists := image.TopicByID(o.topicID)
	return exists
}

// isWanted is isLive, but also true while the topic can be undeleted.
func (o storedOffset) isWanted(image *metadata.Image) bool {
	tombstone, _ := image.Tombstone(o.topicID)
	return o.isLive(image) || tombstone.Window != nil
}

// putOffset applies an offset's record, live or while loading.
func (s *shard) putOffset(g *group, partition topicPartition, o storedOffset, producerID int64) {
	s.offsetsApplied++
	o.sequence = s.offsetsApplied
	if producerID == coordinator.NoProducer {
		g.setCommitted(partition, o)
		return
	}
	s.takePending(g, partition, producerID)
	if g.pending == nil {
		g.pending = map[topicPartition]map[int64]storedOffset{}
	}
	if g.pending[partition] == nil {
		g.pending[partition] = map[int64]storedOffset{}
	}
	if s.transactions[producerID] == nil {
		s.transactions[producerID] = map[groupPartition]struct{}{}
	}
	g.pending[partition][producerID] = o
	g.offsetBytes += o.sizeBytes()
	s.transactions[producerID][groupPartition{g, partition}] = struct{}{}
}

func (g *group) setCommitted(partition topicPartition, o storedOffset) {
	if old, found := g.committed[partition]; found {
		g.offsetBytes -= old.sizeBytes()
	}
	if g.committed == nil {
		g.committed = map[topicPartition]storedOffset{}
	}
	g.committed[partition] = o
	g.offsetBytes += o.sizeBytes()
}

// takePending removes and returns a producer's pending offset, if it has one.
func (s *shard) takePending(g *group, partition topicPartition, producerID int64) storedOffset {
	o, found := g.pending[partition][producerID]
	if !found {
		return o
	}
	g.offsetBytes -= o.sizeBytes()
	if delete(g.pending[partition], producerID); len(g.pending[partition]) == 0 {
		delete(g.pending, partition)
	}
	if delete(s.transactions[producerID], groupPartition{g, partition}); len(s.transactions[producerID]) == 0 {
		delete(s.transactions, producerID)
	}
	return o
}

// dropOffset applies a tombstone, which also ends the partition's pending offsets.
func (s *shard) dropOffset(g *group, partition topicPartition) {
	if old, found := g.committed[partition]; found {
		g.offsetBytes -= old.sizeBytes()
		delete(g.committed, partition)
	}
	for producerID := range g.pending[partition] {
		s.takePending(g, partition, producerID)
	}
}

// EndTransaction implements coordinator.Machine. Of two offsets the one later in the log wins, whenever
// their transactions end, because that is the one that compaction keeps.
func (s *shard) EndTransaction(producerID int64, commit bool) {
	for place := range s.transactions[producerID] {
		g := place.group
		if o := s.takePending(g, place.topicPartition, producerID); commit && o.sequence > g.committed[place.topicPartition].sequence {
			g.setCommitted(place.topicPartition, o)
		}
		s.settle(g)
	}
}

func (v visit) removeOffset(partition topicPartition) {
	if _, found := v.committed[partition]; found || v.pending[partition] != nil {
		v.step.Write(offsetKey(v.id, partition), nil)
		v.dropOffset(v.group, partition)
	}
}

// removeOffsets removes the committed and pending offsets of the doomed partitions, until the step is full.
func (v visit) removeOffsets(doomed func(topicPartition) bool) (done bool) {
	chosen := map[topicPartition]bool{}
	for partition := range v.committed {
		if doomed(partition) {
			chosen[partition] = true
		}
	}
	for partition := range v.pending {
		if doomed(partition) {
			chosen[partition] = true
		}
	}
	for _, partition := range sortedPartitions(chosen) {
		if isFull(v.step) {
			return false
		}
		v.removeOffset(partition)
	}
	return true
}

// adoptTopicIDs takes offsets that were stored without a topic id to be for the topic that now has the name.
func (v visit) adoptTopicIDs() {
	image := v.image()
	adopted := func(partition topicPartition, o storedOffset) storedOffset {
		if o.topicID == (metadata.TopicID{}) {
			topic, _ := image.Topic(partition.topic)
			o.topicID = topic.ID
		}
		return o
	}
	for partition, o := range v.committed {
		v.committed[partition] = adopted(partition, o)
	}
	for partition, byProducer := range v.pending {
		for producerID, o := range byProducer {
			byProducer[producerID] = adopted(partition, o)
		}
	}
}
