package replica

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

// NoEpoch is the leader epoch of a client that does not know one.
const NoEpoch int32 = -1

var (
	errNotPlaced = errors.New("its directory could not be created yet")
	errLost      = errors.New("its directory is missing: restore it and restart, or delete the topic")
)

// Topic is the result of looking a topic up. If there is no such topic, Partition says so.
type Topic struct {
	metadata.Topic
	manager *Manager
	states  []metadata.Partition
	err     error
}

// NoTopic returns a topic all of whose partitions fail with err.
func NoTopic(err error) Topic { return Topic{err: err} }

// Topic looks a topic up by name, which it does not keep.
func (m *Manager) Topic(name string) Topic {
	image := m.served.Load()
	if topic, found := image.Topic(name); found {
		return Topic{Topic: topic, manager: m, states: image.partitionsOf(topic.ID)}
	}
	return Topic{err: kerr.UnknownTopicOrPartition}
}

// TopicByID looks a topic up by id.
func (m *Manager) TopicByID(id metadata.TopicID) Topic {
	image := m.served.Load()
	if topic, found := image.TopicByID(id); found {
		return Topic{Topic: topic, manager: m, states: image.partitionsOf(topic.ID)}
	}
	return Topic{err: kerr.UnknownTopicID}
}

// Partition is a partition that this broker leads, or that it follows if it came from Replica. Look it up for
// each request: moving it to another directory replaces its log.
type Partition struct {
	Topic       string
	Log         *log.Log
	LeaderEpoch int32
	// leadership is nil unless the partition has other replicas and is led here.
	leadership *leadership
	// leaderOnly says that writes need not wait for those.
	leaderOnly bool
	// follows says that Readable has given a consumer a follower.
	follows bool
}

// State returns a partition's metadata.
func (t *Topic) State(index int32) (metadata.Partition, error) {
	if t.err != nil {
		return metadata.Partition{}, t.err
	}
	if index < 0 || int(index) >= len(t.states) {
		return metadata.Partition{}, kerr.UnknownTopicOrPartition
	}
	return t.states[index], nil
}

// Partition returns a partition that is online and led by this broker, for a client that believes it to be at
// currentEpoch, which may be NoEpoch.
func (t *Topic) Partition(index, currentEpoch int32) (Partition, error) {
	return t.partition(index, currentEpoch, true)
}

// Replica is Partition for a reader that a follower can serve as well.
func (t *Topic) Replica(index, currentEpoch int32) (Partition, error) {
	return t.partition(index, currentEpoch, false)
}

func (t *Topic) partition(index, currentEpoch int32, mustLead bool) (Partition, error) {
	if t.err != nil || index < 0 || int(index) >= len(t.states) {
		return Partition{}, cmp.Or(t.err, error(kerr.UnknownTopicOrPartition))
	}
	m, state := t.manager, &t.states[index]
	if !slices.Contains(state.Replicas, m.nodeID) {
		return Partition{}, kerr.NotLeaderForPartition
	}
	partition, err := m.open(t.Topic, *state)
	switch {
	case err != nil:
		return Partition{}, err
	case currentEpoch != NoEpoch && currentEpoch < state.LeaderEpoch:
		return Partition{}, kerr.FencedLeaderEpoch
	case currentEpoch > state.LeaderEpoch:
		return Partition{}, kerr.UnknownLeaderEpoch
	case !state.IsReplicated():
		return partition, nil
	}
	if s := m.node.leadership(idOf(t.ID, index)); s != nil && s.log == partition.Log && s.epoch == state.LeaderEpoch {
		partition.leadership = s
	} else if mustLead {
		return Partition{}, kerr.NotLeaderForPartition
	}
	return partition, nil
}

func (m *Manager) open(topic metadata.Topic, state metadata.Partition) (Partition, error) {
	id := logmanager.Partition{Topic: topic.Name, Index: state.Index}
	switch placed := state.IsPlacedOn(m.nodeID); {
	case !placed && m.node != nil:
		return Partition{}, kerr.NotLeaderForPartition // It is about to be, or another replica will lead.
	case !placed:
		return Partition{}, fmt.Errorf("%s is offline: %w", id, errNotPlaced)
	}
	partitionLog, err := m.logs.Log(id)
	if err == nil && partitionLog.TopicID() == topic.ID {
		return Partition{Topic: topic.Name, Log: partitionLog, LeaderEpoch: state.LeaderEpoch}, nil
	}
	// The caller's image may be from just before the topic was deleted, and perhaps created again, or reassigned.
	if latest, exists := m.store.Image().Partition(topic.ID, state.Index); !exists {
		return Partition{}, kerr.UnknownTopicOrPartition
	} else if !latest.IsPlacedOn(m.nodeID) {
		return Partition{}, kerr.NotLeaderForPartition
	}
	if err == nil || errors.Is(err, logmanager.ErrUnknownPartition) {
		err = errLost
	}
	return Partition{}, fmt.Errorf("%s is offline: %w", id, err)
}

// Move starts moving a partition to another log directory.
func (t *Topic) Move(index int32, dir string) error {
	if _, err := t.Replica(index, NoEpoch); errors.Is(err, kerr.NotLeaderForPartition) {
		return kerr.ReplicaNotAvailable // Kafka's tool asks again, since the replica may be on its way here.
	} else if err != nil {
		return err
	}
	return t.manager.logs.Move(logmanager.Partition{Topic: t.Name, Index: index}, dir)
}

// EpochEnd is where a leader epoch ends: at the first offset of a later one, or at the log's end.
type EpochEnd struct {
	Epoch  int32
	Offset int64
}

// EpochEnd returns the end of the last epoch that is not after the given one. Both fields are -1 if
// that is unknown.
func (p Partition) EpochEnd(epoch int32) EpochEnd {
	found, offset := p.Log.EpochEnd(epoch)
	return EpochEnd{Epoch: found, Offset: offset}
}
