// Package metadata holds what a broker knows apart from records: topics, settings, deleted topic ids,
// producer ids, users, ACLs and quotas.
//
// The state is an Image, and the only way to change it is Image.Apply, which is deterministic and
// does no I/O: ids and replica assignments are chosen by the caller and carried in the edits. Every
// edit states its own preconditions, so replaying the same edits in the same order gives the same
// image, whether they come from a journal or from a consensus log. A Store keeps them on disk.
package metadata

import (
	"iter"

	"github.com/google/btree"

	"github.com/cordwood/cordwood/internal/config"
)

// treeDegree keeps nodes small, because an edit copies every node on its path.
const treeDegree = 8

// ClusterDefault stands in for a node id where settings apply to every broker.
const ClusterDefault int32 = -1

// Topic is a topic without its partitions.
type Topic struct {
	Name           string
	ID             TopicID
	PartitionCount int32
	// Settings holds the topic's own overrides.
	Settings map[string]string
}

// Tombstone is the record that a topic was deleted, which allows its directories to be removed.
type Tombstone struct {
	Name           string  `json:"name"`
	ID             TopicID `json:"id"`
	PartitionCount int32   `json:"partition_count"`
	// Nodes may still have directories of it.
	Nodes []int32 `json:"nodes"`
	// Window is nil unless the topic can be undeleted. Its directories must be kept until then.
	Window *UndeleteWindow `json:"window,omitempty"`
}

// Image is the metadata after some number of commits. It never changes, so it needs no lock, and
// the maps and slices that it hands out must not be modified. Successive images share all that an
// edit did not touch.
type Image struct {
	sequence    uint64
	topicsByID  *btree.BTreeG[Topic]
	topicsNamed *btree.BTreeG[Topic]
	// foldedNames holds every topic under foldName, to find collisions.
	foldedNames    *btree.BTreeG[foldedName]
	partitions     *btree.BTreeG[topicPartition]
	tombstones     *btree.BTreeG[Tombstone]
	brokerSettings map[int32]map[string]string
	groupSettings  *btree.BTreeG[SetGroupSettings]
	// revisions says which commit last touched each topic, and touched is the last one that this commit has.
	revisions *btree.BTreeG[revision]
	touched   TopicID

	brokers      []Broker
	brokerEpochs int64
	members      []Member
	plans        uint64
	consensus    Consensus

	nextProducerID int64
	adoption       Adoption
	backupTimes    BackupTimes
	leases         map[string]int64
	acls           *btree.BTreeG[ACL]
	aclBytes       int
	credentials    *btree.BTreeG[SetCredential]
	quotas         *btree.BTreeG[SetQuota]
}

type revision struct {
	topic    TopicID
	sequence uint64
}

type foldedName struct{ folded, name string }

type topicPartition struct {
	topic     TopicID
	index     int32
	partition *Partition
}

func (a topicPartition) less(b topicPartition) bool {
	if a.topic != b.topic {
		return a.topic.less(b.topic)
	}
	return a.index < b.index
}

// NewImage returns the image before the first commit.
func NewImage() *Image {
	return &Image{
		topicsByID:  btree.NewG(treeDegree, func(a, b Topic) bool { return a.ID.less(b.ID) }),
		topicsNamed: btree.NewG(treeDegree, func(a, b Topic) bool { return a.Name < b.Name }),
		foldedNames: btree.NewG(treeDegree, func(a, b foldedName) bool { return a.folded < b.folded }),
		revisions:   btree.NewG(treeDegree, func(a, b revision) bool { return a.topic.less(b.topic) }),
		partitions:  btree.NewG(treeDegree, topicPartition.less),
		tombstones:  btree.NewG(treeDegree, func(a, b Tombstone) bool { return a.ID.less(b.ID) }),

		groupSettings: btree.NewG(treeDegree, func(a, b SetGroupSettings) bool { return a.Group < b.Group }),
		acls:          btree.NewG(treeDegree, ACL.less),
		credentials:   btree.NewG(treeDegree, SetCredential.less),
		quotas:        btree.NewG(treeDegree, SetQuota.less),
	}
}

// Apply returns the image that follows from one commit of edits, with the next sequence number. If
// any edit is refused none takes effect, and the error wraps the Kafka error that a client should
// get. The new image keeps the edits' maps and slices.
func (m *Image) Apply(edits ...Edit) (*Image, error) {
	next := *m
	next.sequence++
	next.topicsByID = fork(m.topicsByID)
	next.topicsNamed = fork(m.topicsNamed)
	next.foldedNames = fork(m.foldedNames)
	next.partitions = fork(m.partitions)
	next.revisions, next.touched = fork(m.revisions), TopicID{}
	next.tombstones = fork(m.tombstones)
	next.groupSettings = fork(m.groupSettings)
	next.acls, next.credentials, next.quotas = fork(m.acls), fork(m.credentials), fork(m.quotas)
	for _, edit := range edits {
		if err := edit.applyTo(&next); err != nil {
			return nil, err
		}
	}
	return &next, nil
}

// fork returns a copy-on-write clone in constant time. Clone writes to its receiver, which other
// goroutines may be forking too, so it is given a shallow copy.
func fork[T any](tree *btree.BTreeG[T]) *btree.BTreeG[T] {
	shallow := *tree
	return shallow.Clone()
}

// Sequence returns the number of commits so far. Zero means that the metadata is brand new.
func (m *Image) Sequence() uint64 { return m.sequence }

// Topic looks a topic up by name.
func (m *Image) Topic(name string) (Topic, bool) { return m.topicsNamed.Get(Topic{Name: name}) }

// TopicByID looks a topic up by id.
func (m *Image) TopicByID(id TopicID) (Topic, bool) { return m.topicsByID.Get(Topic{ID: id}) }

// Topics yields every topic in order of name.
func (m *Image) Topics() iter.Seq[Topic] { return m.TopicsFrom("") }

// TopicsFrom yields, in order, the topics whose names do not sort before name.
func (m *Image) TopicsFrom(name string) iter.Seq[Topic] {
	return func(yield func(Topic) bool) { m.topicsNamed.AscendGreaterOrEqual(Topic{Name: name}, yield) }
}

// ChangedSince yields the topics that a commit after the given one has created or changed, or whose partitions
// it has.
func (m *Image) ChangedSince(sequence uint64) iter.Seq[Topic] {
	return func(yield func(Topic) bool) {
		m.revisions.Ascend(func(r revision) bool {
			if r.sequence <= sequence {
				return true
			}
			topic, _ := m.TopicByID(r.topic)
			return yield(topic)
		})
	}
}

// TopicCount returns the number of topics.
func (m *Image) TopicCount() int { return m.topicsByID.Len() }

// PartitionCount returns the number of partitions in all topics.
func (m *Image) PartitionCount() int { return m.partitions.Len() }

// Partition looks one partition up.
func (m *Image) Partition(topic TopicID, index int32) (Partition, bool) {
	found, ok := m.partitions.Get(topicPartition{topic: topic, index: index})
	if !ok {
		return Partition{}, false
	}
	return *found.partition, true
}

// Partitions yields a topic's partitions in order of index.
func (m *Image) Partitions(topic TopicID) iter.Seq[Partition] {
	return func(yield func(Partition) bool) {
		m.partitions.AscendGreaterOrEqual(topicPartition{topic: topic}, func(p topicPartition) bool {
			return p.topic == topic && yield(*p.partition)
		})
	}
}

// Tombstone looks up a topic that was deleted and is not yet forgotten.
func (m *Image) Tombstone(id TopicID) (Tombstone, bool) {
	return m.tombstones.Get(Tombstone{ID: id})
}

// Tombstones yields every tombstone in order of id.
func (m *Image) Tombstones() iter.Seq[Tombstone] { return all(m.tombstones) }

// BrokerSettings returns the dynamic settings of a node, or of ClusterDefault.
func (m *Image) BrokerSettings(node int32) map[string]string { return m.brokerSettings[node] }

// Layers returns the settings that lie under every topic's own, on a node with the given static ones.
func (m *Image) Layers(static *config.Broker, node int32) config.Layers {
	return config.Layers{Static: static, ClusterDefault: m.brokerSettings[ClusterDefault], Dynamic: m.brokerSettings[node]}
}

// GroupSettings returns a consumer group's overrides.
func (m *Image) GroupSettings(group string) map[string]string {
	found, _ := m.groupSettings.Get(SetGroupSettings{Group: group})
	return found.Settings
}

// GroupsWithSettings yields, in order, the groups that have overrides.
func (m *Image) GroupsWithSettings() iter.Seq[string] {
	return func(yield func(string) bool) {
		m.groupSettings.Ascend(func(e SetGroupSettings) bool { return yield(e.Group) })
	}
}

// NextProducerID returns the first producer id that no block has covered.
func (m *Image) NextProducerID() int64 { return m.nextProducerID }
