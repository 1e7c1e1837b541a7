package adopt

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/metadata"
)

// frameVersion starts every record. Its type and its version follow, and then a body in the flexible encoding.
const frameVersion = 1

var errMalformed = errors.New("it is malformed")

// A change is what one record of Kafka's metadata log does to the cluster.
type change func(*cluster) error

// recordType says how to read one type of record.
type recordType struct {
	name          string
	newestVersion uint32
	// decode need not read the fields after the last one that it wants. Its change keeps no bytes of the body.
	decode func(*body) change
}

// The records that enclose a transaction of the controller's.
const (
	beginTransaction = 23
	endTransaction   = 24
	abortTransaction = 25
)

var recordTypes = map[uint32]recordType{
	2:  {"Topic", 0, decodeTopic},
	3:  {"Partition", 2, decodePartition},
	4:  {"Config", 0, decodeConfig},
	5:  {"PartitionChange", 2, decodePartitionChange},
	9:  {"RemoveTopic", 0, decodeRemoveTopic},
	10: {"DelegationToken", 0, decodeToken},
	11: {"UserScramCredential", 0, decodeCredential},
	14: {"ClientQuota", 0, decodeQuota},
	15: {"ProducerIds", 0, decodeProducerIDs},
	18: {"AccessControlEntry", 0, decodeACL},
	19: {"RemoveAccessControlEntry", 0, func(b *body) change { return forget(ACLs, b.id().String()) }},
	22: {"RemoveUserScramCredential", 0, func(b *body) change { return forget(Users, describeCredential(credentialName(b))) }},
	26: {"RemoveDelegationToken", 0, func(b *body) change { return forget(Users, token(b)) }},
}

// irrelevantTypes are about brokers and controllers coming and going, feature levels, ZooKeeper and
// eligible leaders, or do nothing. A lone Cordwood needs none of them, in any version.
var irrelevantTypes = []uint32{0, 1, 7, 8, 12, 17, 20, 21, 27, 28, 29, beginTransaction, endTransaction, abortTransaction}

// decodeRecord returns a record's type and its change, which is nil if it has none. A type or a version
// that it does not know is an error, since it might hold something that must not be lost.
func decodeRecord(value []byte) (number uint32, _ change, _ error) {
	b := &body{kbin.Reader{Src: value}}
	frame, number, version := b.Uvarint(), b.Uvarint(), b.Uvarint()
	t, known := recordTypes[number]
	switch {
	case !b.Ok() || frame != frameVersion:
		return 0, nil, errMalformed
	case slices.Contains(irrelevantTypes, number):
		return number, nil, nil
	case !known || version > t.newestVersion:
		return 0, nil, fmt.Errorf("it has type %d and version %d, which Kafka 3.9 to 4.4 do not write; use a newer Cordwood", number, version)
	}
	decoded := t.decode(b)
	if !b.Ok() {
		return 0, nil, fmt.Errorf("it is a malformed %sRecord", t.name)
	}
	return number, decoded, nil
}

// body reads a record's fields. After a fault it returns zeros, and Ok reports false.
type body struct{ kbin.Reader }

func (b *body) id() (id metadata.TopicID) {
	copy(id[:], b.Span(len(id)))
	return id
}

// nodes returns nil for a null list. It allocates only for the items that are really there.
func (b *body) nodes() (nodes []int32) {
	for left := b.CompactArrayLen(); left > 0 && b.Ok(); left-- {
		nodes = append(nodes, b.Int32())
	}
	return nodes
}

// tags reads the tagged fields that end a structure.
func (b *body) tags(read func(tag uint32, field *body)) {
	for left := b.Uvarint(); left > 0 && b.Ok(); left-- {
		tag := b.Uvarint()
		field := &body{kbin.Reader{Src: b.Span(int(b.Uvarint()))}}
		if read(tag, field); !field.Ok() {
			b.Span(-1)
		}
	}
}

func decodeTopic(b *body) change {
	name, id := b.CompactString(), b.id()
	return func(c *cluster) error { return c.addTopic(name, id) }
}

func decodeRemoveTopic(b *body) change {
	id := b.id()
	return func(c *cluster) error { return c.removeTopic(id) }
}

func decodePartition(b *body) change {
	index, id, replicas := b.Int32(), b.id(), b.nodes()
	_, _, _, _ = b.nodes(), b.nodes(), b.nodes(), b.Int32() // In sync, being removed, being added; the leader.
	state := partition{replicas: replicas, leaderEpoch: b.Int32()}
	return func(c *cluster) error { return c.putPartition(id, index, state) }
}

func decodePartitionChange(b *body) change {
	const leaderTag, replicasTag, sameLeader = 1, 2, -2
	index, id := b.Int32(), b.id()
	var newEpoch bool
	var replicas []int32
	b.tags(func(tag uint32, field *body) {
		switch tag {
		case leaderTag:
			newEpoch = field.Int32() != sameLeader
		case replicasTag:
			replicas = field.nodes()
		}
	})
	return func(c *cluster) error {
		t := c.topics[id]
		if t == nil || index < 0 || int(index) >= len(t.partitions) {
			return fmt.Errorf("it changes partition %d of topic %s, which does not exist", index, id)
		}
		state := &t.partitions[index]
		if newEpoch && state.leaderEpoch < math.MaxInt32 {
			state.leaderEpoch++
		}
		if replicas != nil {
			state.replicas = replicas
		}
		return nil
	}
}

func decodeConfig(b *body) change {
	owner := resource{kind: kmsg.ConfigResourceType(b.Int8()), name: b.CompactString()}
	name, value := b.CompactString(), b.CompactNullableString()
	return func(c *cluster) error {
		c.set(owner, name, value)
		return nil
	}
}

func decodeProducerIDs(b *body) change {
	_, _, next := b.Int32(), b.Int64(), b.Int64() // The broker and its epoch come first.
	return func(c *cluster) error {
		c.nextProducerID = max(c.nextProducerID, next)
		return nil
	}
}
