package metadata

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/vfs"
)

// Unclaimed stands in for the node id in metadata that was built without one. The first broker to start
// on it commits a Claim.
const Unclaimed int32 = math.MaxInt32

// Seed replaces the whole image, for log directories that were filled without a broker. Nothing of the
// image before it is left, except that producer ids cannot go back.
type Seed struct {
	Topics         []CreateTopic       `json:"topics,omitempty"`
	Brokers        []SetBrokerSettings `json:"brokers,omitempty"`
	Groups         []SetGroupSettings  `json:"groups,omitempty"`
	NextProducerID int64               `json:"next_producer_id"`
	Adoption       Adoption            `json:"adoption,omitzero"`
	Access
}

// Adoption says which of Kafka's metadata logs an image came from, and how far that had got.
type Adoption struct {
	// MetadataDir is Kafka's metadata.log.dir, as an absolute path.
	MetadataDir string `json:"metadata_dir"`
	// QuorumEpoch rises with every start of Kafka.
	QuorumEpoch int32 `json:"quorum_epoch"`
	// StaticDefaults lists, with commas, the topic settings that delete records and whose defaults came from
	// Kafka's static settings.
	StaticDefaults string `json:"static_defaults,omitempty"`
}

// Adoption reports false unless the log directories were taken over from Kafka.
func (m *Image) Adoption() (Adoption, bool) { return m.adoption, m.adoption != Adoption{} }

// PlacedPartition returns a partition of a lone node that has its directory already.
func PlacedPartition(index, node, leaderEpoch int32) Partition {
	partition := NewPartition(index, node)
	partition.LeaderEpoch, partition.PlacedOn = leaderEpoch, partition.Replicas
	return partition
}

func (Seed) kind() string { return "seed" }

func (e Seed) applyTo(m *Image) error {
	if e.NextProducerID < m.nextProducerID {
		return fmt.Errorf("%w: the next producer id cannot go back from %d to %d", kerr.InvalidRequest, m.nextProducerID, e.NextProducerID)
	}
	sequence := m.sequence
	*m = *NewImage()
	m.sequence, m.nextProducerID, m.adoption = sequence, e.NextProducerID, e.Adoption
	return errors.Join(applyEach(m, e.Topics), applyEach(m, e.Brokers), applyEach(m, e.Groups), e.Access.applyTo(m))
}

func applyEach[E Edit](m *Image, edits []E) error {
	for _, edit := range edits {
		if err := edit.applyTo(m); err != nil {
			return err
		}
	}
	return nil
}

// WriteSeed commits a seed to the store in dirs, which the caller has created and locked, and makes the
// store if there is none. On return every directory has it, durably. A crash leaves all of it or nothing.
func WriteSeed(fsys vfs.FS, dirs []string, seed Seed) error {
	s, err := Open(Options{Dirs: dirs, FS: fsys})
	if err != nil {
		return err
	}
	if len(s.Behind()) == 0 {
		_, err = s.Commit(seed)
	}
	return errors.Join(err, errors.Join(s.Behind()...), s.Close())
}

// IsUnclaimed reports whether the image was seeded for the node Unclaimed. It takes constant time.
func (m *Image) IsUnclaimed() bool {
	first, found := m.partitions.Min()
	return found && first.partition.Leader == Unclaimed || m.brokerSettings[Unclaimed] != nil
}

// Claim gives a node the partitions and the settings of Unclaimed.
type Claim struct {
	Node int32 `json:"node"`
}

func (Claim) kind() string { return "claim" }

func (e Claim) applyTo(m *Image) error {
	if e.Node < 0 {
		return fmt.Errorf("%w: %d is not a node id", kerr.InvalidRequest, e.Node)
	}
	for topic := range m.Topics() {
		for _, partition := range slices.Collect(m.Partitions(topic.ID)) {
			if partition.Leader != Unclaimed {
				continue
			}
			claimed := PlacedPartition(partition.Index, e.Node, partition.LeaderEpoch)
			if !partition.IsPlacedOn(Unclaimed) {
				claimed.PlacedOn = nil
			}
			m.putPartition(topic.ID, claimed)
		}
	}
	if settings := m.brokerSettings[Unclaimed]; settings != nil {
		return applyEach(m, []SetBrokerSettings{{Node: Unclaimed}, {Node: e.Node, Settings: settings}})
	}
	return nil
}
