// Produce and Fetch name the current leader of a partition that has moved, and its address, so that the client
// need not wait for new metadata (KIP-951).

package api

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/wire"
)

const (
	produceHintVersion, produceHintTag = 10, 0
	fetchHintVersion, fetchHintTag     = 16, 1
	endpointsTag                       = 0
)

// leaderHint is a partition's leader. Its zero value is none.
type leaderHint struct {
	known       bool
	node, epoch int32
}

// hintedBrokers are those that an answer's hints name.
type hintedBrokers []reachableBroker

// hint returns the leader for a client that got err, if that would help it, and adds it to brokers.
func (c call) hint(topicID metadata.TopicID, index int32, err error, brokers *hintedBrokers) leaderHint {
	notLeader := errors.Is(err, kerr.NotLeaderForPartition)
	if !notLeader && !errors.Is(err, kerr.FencedLeaderEpoch) || c.replicas.Cluster() == nil {
		return leaderHint{}
	}
	image := c.replicas.Latest()
	state, exists := image.Partition(topicID, index)
	if !exists || state.Leader == metadata.NoLeader || notLeader && state.Leader == c.replicas.NodeID() {
		return leaderHint{}
	}
	if !slices.ContainsFunc(*brokers, func(b reachableBroker) bool { return b.id == state.Leader }) {
		leader, listens := c.broker(image, state.Leader)
		if !listens || leader.fenced {
			return leaderHint{}
		}
		*brokers = append(*brokers, leader)
	}
	return leaderHint{known: true, node: state.Leader, epoch: state.LeaderEpoch}
}

// hintTag writes a partition's tagged fields.
func (e encoder) hintTag(tag byte, hint leaderHint) {
	if hint.known {
		const tagCount, hintBytes = 1, 4 + 4 + 1
		e.Bytes = append(e.Bytes, tagCount, tag, hintBytes)
		e.int32(hint.node)
		e.int32(hint.epoch)
	}
	e.noTags()
}

// endpointsTag writes an answer's tagged fields.
func (e encoder) endpointsTag(brokers hintedBrokers) {
	if len(brokers) == 0 {
		e.noTags()
		return
	}
	field := encoder{Reply: new(wire.Reply), flexible: true}
	field.length(len(brokers))
	for _, b := range brokers {
		field.int32(b.id)
		field.nullableString(&b.Host)
		field.int32(b.Port)
		field.nullableString(b.rack)
		field.noTags()
	}
	e.Bytes = append(kbin.AppendUvarint(append(e.Bytes, 1, endpointsTag), uint32(len(field.Bytes))), field.Bytes...)
}

// producedPartition is a partition of a Produce, and the position in the reply of its empty list of tagged fields.
type producedPartition struct {
	topicID metadata.TopicID
	index   int32
	tagsAt  int
}

// addHints comes last, since a commit may find that the partition has moved, and the later the hint the better.
func (p *production) addHints(reply *wire.Reply) {
	slices.SortFunc(p.moved, func(a, b producedPartition) int { return a.tagsAt - b.tagsAt })
	written, next := slices.Clone(reply.Bytes), p.moved[0].tagsAt
	reply.Bytes = reply.Bytes[:next]
	out := p.encoder(reply)
	var brokers hintedBrokers
	for _, moved := range p.moved {
		out.Bytes, next = append(out.Bytes, written[next:moved.tagsAt]...), moved.tagsAt+1
		out.hintTag(produceHintTag, p.hint(moved.topicID, moved.index, kerr.NotLeaderForPartition, &brokers))
	}
	out.Bytes = append(out.Bytes, written[next:len(written)-1]...)
	out.endpointsTag(brokers)
}

// noteFailure remembers a partition's error, and whether it calls for a hint.
func (p *production) noteFailure(partition producedPartition, err error) {
	if p.failure = err; p.version >= produceHintVersion && errors.Is(err, kerr.NotLeaderForPartition) {
		p.moved = append(p.moved, partition)
	}
}
