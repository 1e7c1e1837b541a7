package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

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

// servedImage is an image with the partitions of each topic in a slice, made when the topic is first
// used. Produces and fetches would otherwise search the image's tree for every partition.
type servedImage struct {
	*metadata.Image
	partitions sync.Map // From metadata.TopicID to []metadata.Partition.
	replaced   chan struct{}
}

func (s *servedImage) partitionsOf(id metadata.TopicID) []metadata.Partition {
	found, cached := s.partitions.Load(id)
	if !cached {
		found, _ = s.partitions.LoadOrStore(id, slices.Collect(s.Partitions(id)))
	}
	return found.([]metadata.Partition)
}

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

// Partition is a partition that this broker leads. Look it up for each request: moving it to
// another directory replaces its log.
type Partition struct {
	Topic       string
	Log         *log.Log
	LeaderEpoch int32
}

// Partition returns a partition that is online, for a client that believes it to be at
// currentEpoch, which may be NoEpoch.
func (t *Topic) Partition(index, currentEpoch int32) (Partition, error) {
	if t.err != nil {
		return Partition{}, t.err
	}
	if index < 0 || int(index) >= len(t.states) {
		return Partition{}, kerr.UnknownTopicOrPartition
	}
	state := t.states[index]
	partition, err := t.manager.open(t.Topic, state)
	switch {
	case err != nil:
		return Partition{}, err
	case currentEpoch == NoEpoch || currentEpoch == state.LeaderEpoch:
		return partition, nil
	case currentEpoch < state.LeaderEpoch:
		return Partition{}, kerr.FencedLeaderEpoch
	default:
		return Partition{}, kerr.UnknownLeaderEpoch
	}
}

func (m *Manager) open(topic metadata.Topic, state metadata.Partition) (Partition, error) {
	id := logmanager.Partition{Topic: topic.Name, Index: state.Index}
	if !state.IsPlacedOn(m.nodeID) {
		return Partition{}, fmt.Errorf("%s is offline: %w", id, errNotPlaced)
	}
	partitionLog, err := m.logs.Log(id)
	if err == nil && partitionLog.TopicID() == topic.ID {
		return Partition{Topic: topic.Name, Log: partitionLog, LeaderEpoch: state.LeaderEpoch}, nil
	}
	// The caller's image may be from just before the topic was deleted, and perhaps created again.
	if _, exists := m.Image().TopicByID(topic.ID); !exists {
		return Partition{}, kerr.UnknownTopicOrPartition
	}
	if err == nil || errors.Is(err, logmanager.ErrUnknownPartition) {
		err = errLost
	}
	return Partition{}, fmt.Errorf("%s is offline: %w", id, err)
}

// Move starts moving a partition to another log directory.
func (t *Topic) Move(index int32, dir string) error {
	if _, err := t.Partition(index, NoEpoch); err != nil {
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

// Write is a batch that has been appended and may not be acknowledged until Commit returns.
type Write struct {
	log.Appended
	log *log.Log
}

// Append validates and appends a client's batch, which it modifies but does not keep. The caller
// must call Commit on the result, best after appending to all partitions of a request.
func (p Partition) Append(batch []byte) (Write, error) {
	appended, err := p.Log.Append(batch)
	return Write{Appended: appended, log: p.Log}, err
}

// AppendVerified is Append for a transactional batch.
func (p Partition) AppendVerified(batch []byte, verified log.Verified) (Write, error) {
	appended, err := p.Log.AppendVerified(batch, verified)
	return Write{Appended: appended, log: p.Log}, err
}

// AppendMarker is Append for the end of a transaction.
func (p Partition) AppendMarker(marker log.Marker) (Write, error) {
	appended, err := p.Log.AppendMarker(marker)
	return Write{Appended: appended, log: p.Log}, err
}

// StartCommits lets writes to several log directories reach their disks at the same time.
func (m *Manager) StartCommits() { m.logs.StartCommits() }

// Committed reports whether Commit would succeed at once.
func (w Write) Committed() bool { return w.log.Committed(w.NextOffset) }

// Commit waits until the batch is below the high watermark, whatever acks the client asked for. For
// a duplicate that is the original batch, which may still be on its way to the disk.
func (w Write) Commit(ctx context.Context) error { return w.log.Commit(ctx, w.NextOffset) }
