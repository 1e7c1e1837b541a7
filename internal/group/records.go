package group

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/coordinator"
)

// recordType starts the key of a record. docs/file-formats.md has the layouts, which are Kafka's.
type recordType int16

const (
	legacyOffsetRecord recordType = 0
	offsetRecord       recordType = 1
	classicGroupRecord recordType = 2
	// The rest make up consumer groups.
	epochRecord       recordType = 3
	topicsRecord      recordType = 4
	profileRecord     recordType = 5
	targetEpochRecord recordType = 6
	targetRecord      recordType = 7
	progressRecord    recordType = 8
	regexRecord       recordType = 16
)

// The versions of values that are written, and the newest of either kind that can be read.
const (
	offsetVersion = 4
	// expiringOffsetVersion is the only one with a time of expiry.
	expiringOffsetVersion = 1
	classicGroupVersion   = 3
	newestVersion         = 4
)

var errMalformed = errors.New("it is malformed")

func groupKey(kind recordType, groupID string) []byte {
	return kbin.AppendString(kbin.AppendInt16(nil, int16(kind)), groupID)
}

// namedKey is the key for a member, a regular expression or a topic within a group.
func namedKey(kind recordType, groupID, name string) []byte {
	return kbin.AppendString(groupKey(kind, groupID), name)
}

func offsetKey(groupID string, partition topicPartition) []byte {
	return kbin.AppendInt32(namedKey(offsetRecord, groupID, partition.topic), partition.index)
}

// recordKey is a decoded key. Its type decides which fields it has.
type recordKey struct {
	kind          recordType
	groupID, name string
	partition     int32
}

// decodeKey does not know the types that belong to share groups, streams groups or later releases.
func decodeKey(encoded []byte) (key recordKey, known bool, _ error) {
	in := kbin.Reader{Src: encoded}
	switch key.kind = recordType(in.Int16()); key.kind {
	case legacyOffsetRecord, offsetRecord:
		key.groupID, key.name, key.partition = in.String(), in.String(), in.Int32()
	case classicGroupRecord, epochRecord, topicsRecord, targetEpochRecord:
		key.groupID = in.String()
	case profileRecord, targetRecord, progressRecord, regexRecord:
		key.groupID, key.name = in.String(), in.String()
	default:
		return key, false, nil
	}
	return key, true, in.Complete()
}

// Replay implements coordinator.Machine. No record needs another to have come first, so it does not
// matter which of the superseded ones compaction has left.
func (s *shard) Replay(record coordinator.Record) error {
	key, known, err := decodeKey(record.Key)
	if err != nil {
		return fmt.Errorf("its key is malformed: %w", err)
	}
	if !known {
		return nil
	}
	g := s.lookUp(key.groupID)
	defer s.settle(g)
	switch key.kind {
	case legacyOffsetRecord, offsetRecord:
		err = s.replayOffset(g, topicPartition{key.name, key.partition}, record)
	case classicGroupRecord:
		g.classic, err = decodeClassicGroup(g.id, record.Value)
	default:
		err = g.replayConsumer(key, record.Value)
	}
	if err != nil {
		return fmt.Errorf("a value of type %d for group %q: %w", key.kind, shortened(g.id), err)
	}
	return nil
}

func checkVersion(value []byte, newest int16) error {
	in := kbin.Reader{Src: value}
	switch version := in.Int16(); {
	case !in.Ok() || version < 0:
		return errMalformed
	case version > newest:
		return fmt.Errorf("its version is %d, and this release reads up to %d", version, newest)
	}
	return nil
}

func (o storedOffset) encode() []byte {
	value := kmsg.OffsetCommitValue{
		Version: offsetVersion, TopicID: o.topicID, Offset: o.offset, LeaderEpoch: o.leaderEpoch, Metadata: o.metadata,
		CommitTimestamp: o.committedMs, ExpireTimestamp: o.expiresMs,
	}
	if o.expiresMs != never {
		value.Version = expiringOffsetVersion
	}
	return value.AppendTo(nil)
}

func (s *shard) replayOffset(g *group, partition topicPartition, record coordinator.Record) error {
	if record.Value == nil {
		s.dropOffset(g, partition)
		return nil
	}
	if err := checkVersion(record.Value, newestVersion); err != nil {
		return err
	}
	var value kmsg.OffsetCommitValue
	if value.ReadFrom(record.Value) != nil {
		return errMalformed
	}
	o := storedOffset{topicID: value.TopicID, offset: value.Offset, leaderEpoch: -1, metadata: value.Metadata, committedMs: value.CommitTimestamp, expiresMs: never}
	const leaderEpochVersion = 3
	if value.Version >= leaderEpochVersion {
		o.leaderEpoch = value.LeaderEpoch
	} else if value.Version == expiringOffsetVersion {
		o.expiresMs = value.ExpireTimestamp
	}
	s.putOffset(g, partition, o, record.ProducerID)
	return nil
}

func (c *classicGroup) encode() []byte {
	value := kmsg.GroupMetadataValue{
		Version: classicGroupVersion, ProtocolType: c.protocolType, Generation: c.generation, CurrentStateTimestamp: c.stateSinceMs,
	}
	if len(c.members) > 0 {
		value.Protocol, value.Leader = &c.protocol, &c.leader
	}
	for _, m := range sortedValues(c.members) {
		subscription, _ := m.protocols.metadata(c.protocol)
		value.Members = append(value.Members, kmsg.GroupMetadataValueMember{
			MemberID: m.id, InstanceID: m.instanceID, ClientID: m.client.ID, ClientHost: m.client.Host,
			RebalanceTimeoutMillis: m.rebalanceTimeoutMs, SessionTimeoutMillis: m.sessionTimeoutMs,
			Subscription: subscription, Assignment: m.assignment,
		})
	}
	return value.AppendTo(nil)
}

// decodeClassicGroup returns nil for a tombstone. A member has only the protocol that was chosen.
func decodeClassicGroup(groupID string, encoded []byte) (*classicGroup, error) {
	if encoded == nil {
		return nil, nil
	}
	if err := checkVersion(encoded, newestVersion); err != nil {
		return nil, err
	}
	var value kmsg.GroupMetadataValue
	if value.ReadFrom(encoded) != nil {
		return nil, errMalformed
	}
	c := newClassicGroup(never)
	c.generation, c.protocolType, c.protocol, c.leader = value.Generation, value.ProtocolType, valueOf(value.Protocol), valueOf(value.Leader)
	const stateTimeVersion = 2
	if c.stored = true; value.Version >= stateTimeVersion {
		c.stateSinceMs = value.CurrentStateTimestamp
	}
	for _, m := range value.Members {
		if m.MemberID == "" || c.members[m.MemberID] != nil {
			return nil, errMalformed
		}
		if value.Version == 0 {
			m.RebalanceTimeoutMillis = m.SessionTimeoutMillis
		}
		offered := protocols{{Name: c.protocol, Metadata: bytes.Clone(m.Subscription)}}
		c.add(groupID, &classicMember{
			id: m.MemberID, instanceID: m.InstanceID, assignment: bytes.Clone(m.Assignment), restored: true,
			classicOffer: classicOffer{Client{m.ClientID, m.ClientHost}, m.SessionTimeoutMillis, m.RebalanceTimeoutMillis, offered},
		})
		c.state = stateStable
	}
	return c, nil
}
