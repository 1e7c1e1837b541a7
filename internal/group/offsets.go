package group

import (
	"errors"
	"fmt"
	"time"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/internal/metadata"
)

// Offset is a group's position in one partition, in a request or in its answer.
type Offset struct {
	Topic       string
	TopicID     metadata.TopicID
	Partition   int32
	Offset      int64
	LeaderEpoch int32
	Metadata    string
	// Err, if it is set in a request, is the answer.
	Err error
}

func (o *Offset) partition() topicPartition { return topicPartition{o.Topic, o.Partition} }

// Commit is a request to store offsets.
type Commit struct {
	Group, MemberID string
	InstanceID      *string
	// Generation is the member epoch in a consumer group, and negative for a client outside the group.
	Generation int32
	// ByTopicID says that the offsets name their topics by id.
	ByTopicID bool
	// KnowsEpochs says that the client understands GROUP_ID_NOT_FOUND and STALE_MEMBER_EPOCH.
	KnowsEpochs bool
	// Retention replaces the broker's rules of expiry, unless it is nil.
	Retention *time.Duration
	Offsets   []Offset
}

// Fail gives err, unless it is nil, to every offset whose partition is neither unknown nor forbidden.
func (c *Commit) Fail(err error) {
	for i := range c.Offsets {
		switch o := &c.Offsets[i]; {
		case err == nil, errors.Is(o.Err, kerr.UnknownTopicOrPartition), errors.Is(o.Err, kerr.UnknownTopicID), errors.Is(o.Err, kerr.TopicAuthorizationFailed):
		default:
			o.Err = err
		}
	}
}

// Fetch is a request for committed offsets.
type Fetch struct {
	Group string
	// MemberID is nil and MemberEpoch negative, unless a member of a consumer group asks.
	MemberID    *string
	MemberEpoch int32
	// RequireStable refuses to answer for a partition that has an offset in an open transaction.
	RequireStable bool
	ByTopicID     bool
	// Offsets names the partitions, and is filled in. It is nil for all that have an offset.
	Offsets []Offset
}

// resolveTopics reports whether any offset without an error is for a partition that exists.
func resolveTopics(image *metadata.Image, offsets []Offset, byID bool) (anyKnown bool) {
	for i := range offsets {
		o := &offsets[i]
		topic, found := topicOf(image, o, byID)
		switch {
		case o.Err != nil:
		case !found && byID:
			o.Err = kerr.UnknownTopicID
		case !found || o.Partition < 0 || o.Partition >= topic.PartitionCount:
			o.Err = kerr.UnknownTopicOrPartition
		default:
			o.Topic, o.TopicID, anyKnown = topic.Name, topic.ID, true
		}
	}
	return anyKnown
}

func topicOf(image *metadata.Image, o *Offset, byID bool) (metadata.Topic, bool) {
	if byID {
		return image.TopicByID(o.TopicID)
	}
	return image.Topic(o.Topic)
}

func (v visit) commit(commit *Commit, producerID int64) error {
	if v.step.ReadOnly {
		return coordinator.ErrReadOnly
	}
	if err := v.checkCommitter(commit, producerID != coordinator.NoProducer); err != nil {
		return err
	}
	if err := v.admitOffsets(commit.Offsets); err != nil {
		return err
	}
	stored := storedOffset{committedMs: v.step.Now.UnixMilli(), expiresMs: never}
	if commit.Retention != nil {
		stored.expiresMs = v.step.Now.Add(*commit.Retention).UnixMilli()
	}
	accepted := 0
	for _, o := range commit.Offsets {
		if o.Err == nil {
			stored.topicID, stored.offset, stored.leaderEpoch, stored.metadata = o.TopicID, o.Offset, max(o.LeaderEpoch, -1), o.Metadata
			v.step.Write(offsetKey(v.id, o.partition()), stored.encode())
			v.putOffset(v.group, o.partition(), stored, producerID)
			accepted++
		}
	}
	v.counters.commits.Add(float64(accepted))
	return nil
}

// checkCommitter fences clients that may no longer own the partitions. It creates the group for a
// client that does not claim to be in one.
func (v visit) checkCommitter(commit *Commit, transactional bool) error {
	switch {
	case v.consumer != nil:
		err := v.consumer.checkCommitter(commit, transactional)
		if errors.Is(err, kerr.StaleMemberEpoch) && !commit.KnowsEpochs {
			return kerr.IllegalGeneration
		}
		return err
	case v.classic != nil:
		return v.checkClassicCommitter(commit, transactional)
	case commit.Generation >= 0 && commit.KnowsEpochs:
		return v.notFound()
	case commit.Generation >= 0:
		return kerr.IllegalGeneration
	}
	return v.becomeClassic()
}

// admitOffsets marks the offsets whose metadata is too long, and checks that there is room for the rest.
func (v visit) admitOffsets(offsets []Offset) error {
	const fixedRecordBytes = 64
	recordBytes, growthBytes := 0, 0
	for i := range offsets {
		o := &offsets[i]
		if o.Err == nil && (!fit(o.Metadata) || javaLength(o.Metadata) > v.settings.MaxOffsetMetadataBytes) {
			o.Err = kerr.OffsetMetadataTooLarge
		}
		if o.Err != nil {
			continue
		}
		recordBytes += fixedRecordBytes + len(v.id) + len(o.Topic) + len(o.Metadata)
		growthBytes += offsetOverheadBytes + len(o.Metadata)
		if old, found := v.committed[o.partition()]; found {
			growthBytes -= old.sizeBytes()
		}
	}
	if recordBytes > maxCommitBytes {
		return v.refuse(kerr.InvalidCommitOffsetSize, fmt.Sprintf("one commit may write at most %d MiB", maxCommitBytes>>20))
	}
	return v.admitBytes(growthBytes, kerr.InvalidCommitOffsetSize)
}

// javaLength is what Kafka compares with offset.metadata.max.bytes.
func javaLength(text string) (units int) {
	for _, character := range text {
		units += utf16.RuneLen(character)
	}
	return units
}

func (v visit) fetch(fetch Fetch) ([]Offset, error) {
	if v.consumer != nil && (fetch.MemberID != nil || fetch.MemberEpoch >= 0) {
		m := v.consumer.members[valueOf(fetch.MemberID)]
		if m == nil {
			return nil, kerr.UnknownMemberID
		}
		if fetch.MemberEpoch != m.epoch {
			return nil, m.wrongEpoch()
		}
	}
	image, offsets := v.image(), fetch.Offsets
	if offsets == nil {
		for _, partition := range sortedPartitions(v.committed) {
			if stored := v.committed[partition]; stored.isLive(image) {
				offsets = append(offsets, Offset{Topic: partition.topic, TopicID: stored.topicID, Partition: partition.index})
			}
		}
	}
	for i := range offsets {
		o := &offsets[i]
		o.Offset, o.LeaderEpoch = -1, -1
		topic, exists := topicOf(image, o, fetch.ByTopicID)
		partition := topicPartition{topic.Name, o.Partition}
		stored, found := v.committed[partition]
		switch {
		case o.Err != nil:
		case !exists && fetch.ByTopicID:
			o.Err = kerr.UnknownTopicID
		case fetch.RequireStable && len(v.pending[partition]) > 0:
			o.Err = kerr.UnstableOffsetCommit
		case found && stored.topicID == topic.ID:
			o.Offset, o.LeaderEpoch, o.Metadata = stored.offset, stored.leaderEpoch, stored.metadata
		}
	}
	return offsets, nil
}

// deleteOffsets must be called again if it is not done.
func (v visit) deleteOffsets(offsets []Offset) (done bool, _ error) {
	if !v.exists() {
		return false, v.notFound()
	}
	if v.classic != nil && v.classic.state != stateEmpty && v.classic.protocolType != consumerProtocolType {
		return false, kerr.NonEmptyGroup
	}
	subscribed := v.subscriptions()
	for i := range offsets {
		switch o := &offsets[i]; {
		case isFull(v.step):
			return false, nil
		case o.Err != nil:
		case subscribed(o.Topic):
			o.Err = kerr.GroupSubscribedToTopic
		default:
			v.removeOffset(o.partition())
		}
	}
	return true, nil
}

// subscriptions returns a test of whether some member may be reading a topic.
func (v visit) subscriptions() func(topic string) bool {
	if v.consumer != nil {
		topics := v.consumer.subscribedTopics()
		return func(topic string) bool { return topics[topic] > 0 }
	}
	// Until a rebalance is complete, members read by their old subscriptions, whatever they have asked for since.
	topics := v.classic.generationTopics
	if v.classic.state != statePreparing {
		topics = v.classic.subscribedTopics()
	}
	return func(topic string) bool { return topics == nil || topics[topic] }
}
