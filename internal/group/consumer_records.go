package group

import (
	"bytes"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/assign"
	"github.com/cordwood/cordwood/internal/metadata"
)

// memberParts is a set of a member's records.
type memberParts uint8

const (
	profilePart memberParts = 1 << iota
	targetPart
	progressPart
)

// unsaved lists what a step has changed in a consumer group, so that each record is written once.
type unsaved struct {
	epoch, targetEpoch bool
	// members and regexes include those that have gone.
	members map[string]memberParts
	regexes []string
}

func (u *unsaved) mark(memberID string, parts memberParts) {
	if u.members == nil {
		u.members = map[string]memberParts{}
	}
	u.members[memberID] |= parts
}

// saveConsumer writes the records of what has changed, in an order that Kafka's loader accepts too.
func (v visit) saveConsumer() {
	c, changed := v.consumer, v.consumer.unsaved
	if !changed.epoch && !changed.targetEpoch && changed.members == nil && changed.regexes == nil {
		return
	}
	c.unsaved = unsaved{}
	ids := sortedKeys(changed.members)
	for _, id := range ids {
		if c.members[id] == nil {
			for _, kind := range [...]recordType{progressRecord, targetRecord, profileRecord} {
				v.step.Write(namedKey(kind, v.id, id), nil)
			}
		}
	}
	saveParts := func(part memberParts, kind recordType, encode func(*consumerMember) []byte) {
		for _, id := range ids {
			if m := c.members[id]; m != nil && changed.members[id]&part != 0 {
				v.step.Write(namedKey(kind, v.id, id), encode(m))
			}
		}
	}
	saveParts(profilePart, profileRecord, encodeProfile)
	v.saveRegexes(sortedSet(changed.regexes))
	if changed.epoch {
		v.step.Write(groupKey(epochRecord, v.id), encodeEpoch(c.epoch, c.topicsHash))
		if c.hasTopicsRecord {
			v.step.Write(groupKey(topicsRecord, v.id), nil)
			c.hasTopicsRecord = false
		}
	}
	saveParts(targetPart, targetRecord, encodeTarget)
	if changed.targetEpoch {
		v.step.Write(groupKey(targetEpochRecord, v.id), encodeEpoch(c.targetEpoch, c.targetAtMs))
	}
	saveParts(progressPart, progressRecord, encodeProgress)
}

// saveRegexes writes a tombstone in place of a list of topics for which there is no room. The lists are
// only a cache: an expression is matched again after every load.
func (v visit) saveRegexes(expressions []string) {
	roomBytes := fullStepBytes
	for _, expression := range expressions {
		var value []byte
		if r := v.consumer.regexes[expression]; r != nil {
			if encoded := encodeRegex(r); len(encoded) <= roomBytes {
				value, roomBytes = encoded, roomBytes-len(encoded)
			}
		}
		v.step.Write(namedKey(regexRecord, v.id, expression), value)
	}
}

// replayConsumer applies a record or a tombstone. A member or a group lasts until its own record goes,
// which is written first and removed last; after compaction its other records can come before that one.
func (g *group) replayConsumer(key recordKey, value []byte) error {
	if g.consumer == nil && value == nil {
		return nil
	}
	if g.consumer == nil {
		g.consumer = newConsumerGroup()
	}
	if value == nil {
		g.clearConsumer(key)
		return nil
	}
	if err := checkVersion(value, 0); err != nil {
		return err
	}
	c, d := g.consumer, &decoder{kbin.Reader{Src: value[2:]}}
	switch key.kind {
	case epochRecord:
		c.epoch, c.topicsHash = decodeEpoch(d)
	case targetEpochRecord:
		c.targetEpoch, c.targetAtMs = decodeEpoch(d)
	case topicsRecord:
		c.hasTopicsRecord = true
	case regexRecord:
		c.regexes[key.name] = decodeRegex(d)
	case profileRecord:
		c.loadedMember(key.name).profile = decodeProfile(d)
	case targetRecord:
		c.loadedMember(key.name).target = decodeTarget(d)
	case progressRecord:
		c.loadedMember(key.name).progress = decodeProgress(d)
	}
	if !d.Ok() {
		return errMalformed
	}
	return nil
}

func (c *consumerGroup) loadedMember(id string) *consumerMember {
	if c.members[id] == nil {
		c.members[id] = newConsumerMember(id)
	}
	return c.members[id]
}

func (g *group) clearConsumer(key recordKey) {
	c := g.consumer
	switch m := c.members[key.name]; {
	case key.kind == epochRecord:
		g.consumer = nil
	case key.kind == targetEpochRecord:
		c.targetEpoch, c.targetAtMs = firstEpoch, 0
	case key.kind == topicsRecord:
		c.hasTopicsRecord = false
	case key.kind == regexRecord:
		delete(c.regexes, key.name)
	case m == nil:
	case key.kind == profileRecord:
		delete(c.members, m.id)
	case key.kind == targetRecord:
		m.target = nil
	case key.kind == progressRecord:
		m.progress = newConsumerMember(m.id).progress
	}
}

// encodeEpoch serves the group's epoch with its hash, and the target's epoch with its time.
func encodeEpoch(epoch int32, tagged int64) []byte {
	e := newValue()
	e.int32(epoch)
	return e.end(taggedInt64(tagged))
}

func decodeEpoch(d *decoder) (epoch int32, tagged int64) {
	epoch = d.Int32()
	d.end(func(d *decoder) { tagged = d.Int64() })
	return epoch, tagged
}

func encodeRegex(r *regex) []byte {
	e := newValue()
	encodeList(e, r.topics, (*encoder).string)
	e.int64(r.sequence)
	e.int64(r.resolvedMs)
	return e.end(nil)
}

func decodeRegex(d *decoder) *regex {
	r := &regex{topics: sortedSet(decodeList(d, (*decoder).CompactString)), sequence: d.Int64(), resolvedMs: d.Int64()}
	d.end(nil)
	return r
}

func encodeProfile(m *consumerMember) []byte {
	e := newValue()
	e.nullableString(m.instanceID)
	e.nullableString(m.rackID)
	e.string(m.client.ID)
	e.string(m.client.Host)
	encodeList(e, m.topics, (*encoder).string)
	e.string(m.regex)
	e.int32(m.rebalanceTimeoutMs)
	e.nullableString(m.assignor)
	var classic encoder
	if m.isClassic() {
		classic.raw(1) // The structure is not null.
		classic.int32(m.sessionTimeoutMs)
		encodeList(&classic, m.protocols, func(e *encoder, p kmsg.JoinGroupRequestProtocol) {
			e.string(p.Name)
			e.bytes(p.Metadata)
			e.end(nil)
		})
		classic.end(nil)
	}
	return e.end(classic)
}

func decodeProfile(d *decoder) profile {
	p := profile{
		instanceID: d.CompactNullableString(), rackID: d.CompactNullableString(), client: Client{d.CompactString(), d.CompactString()},
		topics: sortedSet(decodeList(d, (*decoder).CompactString)), regex: valueOf(d.CompactNullableString()),
		rebalanceTimeoutMs: d.Int32(), assignor: d.CompactNullableString(),
	}
	d.end(func(d *decoder) {
		if d.Int8() <= 0 {
			return
		}
		p.sessionTimeoutMs = d.Int32()
		p.protocols = decodeList(d, func(d *decoder) kmsg.JoinGroupRequestProtocol {
			protocol := kmsg.JoinGroupRequestProtocol{Name: d.CompactString(), Metadata: bytes.Clone(d.CompactBytes())}
			d.end(nil)
			return protocol
		})
		d.end(nil)
	})
	return p
}

func encodeTarget(m *consumerMember) []byte {
	e := newValue()
	encodeList(e, sortedTopics(m.target), func(e *encoder, id metadata.TopicID) {
		e.raw(id[:]...)
		encodeList(e, m.target[id], (*encoder).int32)
		e.end(nil)
	})
	return e.end(nil)
}

func decodeTarget(d *decoder) assign.Assignment {
	target := decodeHolding(d, 0).lists()
	d.end(nil)
	return target
}

func encodeProgress(m *consumerMember) []byte {
	e := newValue()
	e.int32(m.epoch)
	e.int32(m.previousEpoch)
	e.raw(byte(m.state))
	encodeHolding(e, m.assigned)
	encodeHolding(e, m.revoking)
	return e.end(nil)
}

func decodeProgress(d *decoder) progress {
	p := progress{epoch: d.Int32(), previousEpoch: d.Int32(), state: memberState(d.Int8())}
	p.assigned, p.revoking = decodeHolding(d, max(p.epoch, 0)), decodeHolding(d, max(p.epoch, 0))
	d.end(nil)
	return p
}

func encodeHolding(e *encoder, h holding) {
	lists := h.lists()
	encodeList(e, sortedTopics(lists), func(e *encoder, id metadata.TopicID) {
		e.raw(id[:]...)
		encodeList(e, lists[id], (*encoder).int32)
		var epochs encoder
		encodeList(&epochs, lists[id], func(e *encoder, index int32) { e.int32(h[partitionID{id, index}]) })
		e.end(epochs)
	})
}

// decodeHolding gives partitions the member's epoch where an older Kafka has not stored their own.
func decodeHolding(d *decoder, memberEpoch int32) holding {
	h := holding{}
	for left := d.CompactArrayLen(); left > 0 && d.Ok(); left-- {
		id, indexes := d.Uuid(), decodeList(d, (*decoder).Int32)
		var epochs []int32
		if d.end(func(d *decoder) { epochs = decodeList(d, (*decoder).Int32) }); len(epochs) != len(indexes) {
			epochs = slices.Repeat([]int32{memberEpoch}, len(indexes))
		}
		for i, index := range indexes {
			h[partitionID{id, index}] = epochs[i]
		}
	}
	return h
}
