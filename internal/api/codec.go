package api

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/wire"
)

const (
	// maxPooledEntries keeps the working memory of a huge request from being held on to.
	maxPooledEntries = 16 << 10
	// topicIDVersion is the first version, of both Produce and Fetch, that names topics by id.
	topicIDVersion = 13
)

// decoder reads Produce and Fetch requests. What it returns points into the request. After a fault
// it returns zeros, and Ok reports false.
type decoder struct {
	kbin.Reader
	flexible, byID bool
	entries        int
	client         *wire.Client
}

func (c call) decoder(body []byte) decoder {
	return decoder{Reader: kbin.Reader{Src: body}, flexible: c.flexible(), byID: c.version >= topicIDVersion, client: c.client}
}

func (d *decoder) fail() { d.Span(-1) }

// length reads the length of an array or of bytes, which is -1 for null.
func (d *decoder) length() int {
	if d.flexible {
		return int(d.Uvarint()) - 1
	}
	return int(d.Int32())
}

// count reads the length of an array of topics or partitions, and waits for the memory that they take.
func (d *decoder) count() int {
	count := d.length()
	if d.entries += count; count < 0 || count > len(d.Src) || d.entries > maxEntries || d.client.Reserve(d.entries*entryBytes) != nil {
		d.fail()
		return 0
	}
	return count
}

func (d *decoder) err() error {
	switch {
	case d.entries > maxEntries:
		return errTooManyEntries
	case !d.Ok():
		return errMalformed
	}
	return nil
}

func (d *decoder) nullableBytes() []byte { return d.Span(max(d.length(), 0)) }

func (d *decoder) string() string {
	if d.flexible {
		return d.UnsafeCompactString()
	}
	return d.UnsafeString()
}

// nullableString returns nil only for null.
func (d *decoder) nullableString() []byte {
	var length int
	if d.flexible {
		length = d.length()
	} else {
		length = int(d.Int16())
	}
	if length < 0 {
		return nil
	}
	return d.Span(length)
}

func (d *decoder) skipTags() {
	if d.flexible {
		wire.SkipTags(&d.Reader)
	}
}

// topicEntry is a topic as a request names it, with the number of partitions that follow.
type topicEntry struct {
	name       string
	id         metadata.TopicID
	partitions int
}

func (d *decoder) topic() (topic topicEntry) {
	if d.byID {
		topic.id = d.Uuid()
	} else {
		topic.name = d.string()
	}
	topic.partitions = d.count()
	return topic
}

// lookUp finds a topic for an operation. A caller without the right learns no more than whether an id is in use.
func (c call) lookUp(op kmsg.ACLOperation, topic topicEntry) replica.Topic {
	if err := c.needOnTopic(op, c.version >= topicIDVersion, topic.name, topic.id); err != nil {
		return replica.NoTopic(err)
	}
	return c.find(topic)
}

func (c call) find(topic topicEntry) replica.Topic {
	if c.version >= topicIDVersion {
		return c.replicas.TopicByID(topic.id)
	}
	return c.replicas.Topic(topic.name)
}

// encoder appends the answers to Produce and Fetch to a reply.
type encoder struct {
	*wire.Reply
	flexible, byID bool
}

func (c call) encoder(reply *wire.Reply) encoder {
	return encoder{Reply: reply, flexible: c.flexible(), byID: c.version >= topicIDVersion}
}

// expect announces an answer about the given topics.
func (e encoder) expect(topics []topicEntry) {
	const headerBytes, topicBytes, partitionBytes = 32, 24, 48
	total := headerBytes
	for _, topic := range topics {
		total += topicBytes + len(topic.name) + topic.partitions*partitionBytes
	}
	e.Expect(total)
}

func (e encoder) int16(v int16)    { e.Bytes = binary.BigEndian.AppendUint16(e.Bytes, uint16(v)) }
func (e encoder) int32(v int32)    { e.Bytes = binary.BigEndian.AppendUint32(e.Bytes, uint32(v)) }
func (e encoder) int64(v int64)    { e.Bytes = binary.BigEndian.AppendUint64(e.Bytes, uint64(v)) }
func (e encoder) uvarint(v uint32) { e.Bytes = kbin.AppendUvarint(e.Bytes, v) }

// length writes the length of an array or of bytes, which is -1 for null.
func (e encoder) length(n int) {
	if e.flexible {
		e.uvarint(uint32(n + 1))
	} else {
		e.int32(int32(n))
	}
}

func (e encoder) nullableString(s *string) {
	if e.flexible {
		e.Bytes = kbin.AppendCompactNullableString(e.Bytes, s)
	} else {
		e.Bytes = kbin.AppendNullableString(e.Bytes, s)
	}
}

func (e encoder) noTags() {
	if e.flexible {
		e.Bytes = append(e.Bytes, 0)
	}
}

func (e encoder) topic(topic topicEntry) {
	if e.byID {
		e.Bytes = append(e.Bytes, topic.id[:]...)
	} else {
		e.nullableString(&topic.name)
	}
	e.length(topic.partitions)
}

// emptied returns items without elements, and without what they pointed to, for a pool to keep.
func emptied[Item any](items []Item) []Item {
	if cap(items) > maxPooledEntries {
		return nil
	}
	clear(items)
	return items[:0]
}
