package group

import (
	"bytes"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/assign"
	"github.com/cordwood/cordwood/internal/metadata"
)

// recordTypes is a set.
type recordTypes uint32

func (set *recordTypes) add(kind recordType)      { *set |= 1 << kind }
func (set *recordTypes) remove(kind recordType)   { *set &^= 1 << kind }
func (set *recordTypes) has(kind recordType) bool { return *set&(1<<kind) != 0 }

// unsaved lists what a step has changed in a consumer group, so that each record is written once.
type unsaved struct {
	epoch, targetEpoch bool
	// members and regexes include those that have gone.
	members map[string]recordTypes
	regexes []string
}

func (u *unsaved) mark(memberID string, kind recordType) {
	if u.members == nil {
		u.members = map[string]recordTypes{}
	}
	u.members[memberID] |= 1 << kind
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
	saveMembers := func(kind recordType, encode func(*consumerMember) []byte) {
		for _, id := range ids {
			if m, kinds := c.members[id], changed.members[id]; m != nil && kinds.has(kind) {
				v.step.Write(namedKey(kind, v.id, id), encode(m))
			}
		}
	}
	saveMembers(profileRecord, encodeProfile)
	v.saveRegexes(sortedSet(changed.regexes))
	if changed.epoch {
		v.step.Write(groupKey(epochRecord, v.id), encodeEpoch(c.epoch, c.topicsHash))
		if c.loaded.has(topicsRecord) { // Kafka kept this list before it had the hash.
			v.step.Write(groupKey(topicsRecord, v.id), nil)
			c.loaded.remove(topicsRecord)
		}
	}
	saveMembers(targetRecord, encodeTarget)
	if changed.targetEpoch {
		v.step.Write(groupKey(targetEpochRecord, v.id), encodeEpoch(c.targetEpoch, c.targetAtMs))
	}
	saveMembers(progressRecord, encodeProgress)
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

// replayConsumer applies a record or a tombstone. A member or a group lasts while any of its keys has a
// value, since compaction can leave any of them as the first or the last.
func (g *group) replayConsumer(key recordKey, value []byte) error {
	if g.consumer == nil {
		g.consumer = newConsumerGroup()
	}
	c := g.consumer
	if value == nil {
		if c.clear(key); c.loaded == 0 && len(c.members)+len(c.regexes) == 0 {
			g.consumer = nil
		}
		return nil
	}
	if err := checkVersion(value, 0); err != nil {
		return err
	}
	d := &decoder{kbin.Reader{Src: value[2:]}}
	switch key.kind {
	case epochRecord:
		c.epoch, c.topicsHash = decodeEpoch(d)
		c.loaded.add(key.kind)
	case targetEpochRecord:
		c.targetEpoch, c.targetAtMs = decodeEpoch(d)
		c.loaded.add(key.kind)
	case topicsRecord:
		c.loaded.add(key.kind)
	case regexRecord:
		c.regexes[key.name] = decodeRegex(d)
	case profileRecord:
		c.loadMember(key).profile = decodeProfile(d)
	case targetRecord:
		c.loadMember(key).target = decodeTarget(d)
	case progressRecord:
		c.loadMember(key).progress = decodeProgress(d)
	}
	if !d.Ok() {
		return errMalformed
	}
	return nil
}

func (c *consumerGroup) loadMember(key recordKey) *consumerMember {
	if c.members[key.name] == nil {
		c.members[key.name] = newConsumerMember(key.name)
	}
	m := c.members[key.name]
	m.loaded.add(key.kind)
	return m
}

// clear applies a tombstone.
func (c *consumerGroup) clear(key recordKey) {
	switch c.loaded.remove(key.kind); key.kind {
	case epochRecord:
		c.epoch, c.topicsHash = firstEpoch, 0
	case targetEpochRecord:
		c.targetEpoch, c.targetAtMs = firstEpoch, 0
	case regexRecord:
		delete(c.regexes, key.name)
	case profileRecord, targetRecord, progressRecord:
		m, blank := c.loadMember(key), newConsumerMember(key.name)
		switch m.loaded.remove(key.kind); {
		case m.loaded == 0:
			delete(c.members, m.id)
		case key.kind == profileRecord:
			m.profile = blank.profile
		case key.kind == targetRecord:
			m.target = blank.target
		default:
			m.progress = blank.progress
		}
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
	classic := encoder{0} // A null structure.
	if m.isClassic() {
		classic = encoder{1}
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
