package differential

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

// Each broker makes up its own ids, and has its own clock and address. Scenes use these stand-ins, and
// others that are numbered in order of first appearance.
const (
	clusterAlias = "the-cluster"
	dirAlias     = "/the/directory"
	portAlias    = 9092
	timeAlias    = 1 << 50
	// firstAlias is above any producer id that a run gives out.
	firstAlias = 1_000_000_000
)

var (
	// A classic member's id is its client id or instance id, and a UUID. A consumer's is a UUID in base 64.
	madeUpMemberID = regexp.MustCompile(`^(?:(.*)-[0-9a-f]{8}-[0-9a-f-]{27}|[\w-]{22})$`)
	decompressor   = kgo.DefaultDecompressor()
)

// aliases translates one kind of id both ways. An id that it does not know stands for itself.
type aliases[ID comparable] struct{ own, standIns []ID }

func (a *aliases[ID]) add(own, alias ID) {
	a.own, a.standIns = append(a.own, own), append(a.standIns, alias)
}

func (a *aliases[ID]) knows(own ID) bool { return slices.Contains(a.own, own) }

func (a *aliases[ID]) translate(id *ID, toOwn bool) {
	from, to := a.own, a.standIns
	if toOwn {
		from, to = to, from
	}
	if i := slices.Index(from, *id); i >= 0 {
		*id = to[i]
	}
}

// side is one broker within one scene.
type side struct {
	*broker
	scene *scene
	// conns has a connection for each client id.
	conns     map[string]*client.Conn
	names     aliases[string]
	topics    aliases[[16]byte]
	producers aliases[int64]
	sessions  aliases[int32]
	// seen counts the ids that each topic name, or client, has had.
	seen map[string]int
}

func newSide(s *scene, b *broker) *side {
	d := &side{broker: b, scene: s, conns: map[string]*client.Conn{}, seen: map[string]int{}}
	d.names.add(b.clusterID, clusterAlias)
	d.names.add(b.dir, dirAlias)
	s.t.Cleanup(func() {
		for _, conn := range d.conns {
			conn.Close()
		}
	})
	return d
}

func (d *side) send(clientID string, request kmsg.Request) {
	t := d.scene.t
	if d.conns[clientID] == nil {
		d.conns[clientID] = d.dial(t, clientID)
	}
	own := kmsg.RequestForKey(request.Key())
	own.SetVersion(request.GetVersion())
	rig.Check(t, own.ReadFrom(request.AppendTo(nil)))
	walk(reflect.ValueOf(own), "", func(field string, value reflect.Value) { d.translate(field, value, true) })
	// If the broker has closed the connection, receive finds that out.
	if err := d.conns[clientID].SendExactly(own, clientID); !errors.Is(err, client.ErrDisconnected) {
		rig.Check(t, err)
	}
}

// receive returns the answer in the scene's terms, or nil if the broker closes the connection instead.
func (d *side) receive(clientID string, request kmsg.Request) kmsg.Response {
	t, conn, response := d.scene.t, d.conns[clientID], request.ResponseKind()
	giveUp := time.AfterFunc(patience, conn.Close)
	err := conn.ReceiveExactly(response)
	if !giveUp.Stop() {
		t.Fatalf("%s does not answer %s", d.name, show(request))
	}
	if errors.Is(err, client.ErrDisconnected) {
		conn.Close()
		delete(d.conns, clientID)
		return nil
	}
	rig.Check(t, err)
	d.learn(response)
	if fetched, ok := response.(*kmsg.FetchResponse); ok {
		dropIdleAborts(fetched)
	}
	if quotas, ok := response.(*kmsg.DescribeClientQuotasResponse); ok {
		sortQuotas(quotas)
	}
	walk(reflect.ValueOf(response), "", func(field string, value reflect.Value) { d.translate(field, value, false) })
	return response
}

// walk visits the values in a message that hold no further fields, each with the name of its field.
func walk(value reflect.Value, field string, visit func(field string, value reflect.Value)) {
	switch kind := value.Kind(); {
	case kind == reflect.Pointer && !value.IsNil():
		walk(value.Elem(), field, visit)
	case kind == reflect.Struct:
		for member, inner := range value.Fields() {
			if member.IsExported() {
				walk(inner, member.Name, visit)
			}
		}
	case kind == reflect.Slice && value.Type().Elem().Kind() != reflect.Uint8:
		for i := range value.Len() {
			walk(value.Index(i), field, visit)
		}
	case kind != reflect.Pointer:
		visit(field, value)
	}
}

// learn gives aliases to the ids that an answer brings.
func (d *side) learn(response kmsg.Response) {
	switch response := response.(type) {
	case *kmsg.CreateTopicsResponse:
		for _, topic := range response.Topics {
			d.learnTopic(&topic.Topic, topic.TopicID)
		}
	case *kmsg.MetadataResponse:
		for _, topic := range response.Topics {
			d.learnTopic(topic.Topic, topic.TopicID)
		}
	case *kmsg.InitProducerIDResponse:
		if id := response.ProducerID; id >= 0 && response.ErrorCode == 0 && !d.producers.knows(id) {
			d.producers.add(id, firstAlias+int64(len(d.producers.own)))
		}
	case *kmsg.FetchResponse:
		if id := response.SessionID; id != 0 && !d.sessions.knows(id) {
			d.sessions.add(id, firstAlias+int32(len(d.sessions.own)))
		}
	}
}

func (d *side) learnTopic(name *string, id [16]byte) {
	if name != nil && id != [16]byte{} && id != unknownTopicID && !d.topics.knows(id) {
		d.seen[*name]++
		var alias [16]byte
		copy(alias[:], fmt.Sprintf("%.13s#%d", strings.TrimPrefix(*name, d.scene.prefix), d.seen[*name]))
		d.topics.add(id, alias)
	}
}

func (d *side) translate(field string, value reflect.Value, toOwn bool) {
	switch place := value.Addr().Interface().(type) {
	case *[16]byte:
		d.topics.translate(place, toOwn)
	case *string:
		isMemberID := field == "MemberID" || field == "LeaderID"
		if match := madeUpMemberID.FindStringSubmatch(*place); isMemberID && !toOwn && match != nil && !d.names.knows(*place) {
			d.seen[match[1]]++
			d.names.add(*place, fmt.Sprintf("%s#%d", match[1], d.seen[match[1]]))
		}
		d.names.translate(place, toOwn)
	case *int32:
		if field == "SessionID" {
			d.sessions.translate(place, toOwn)
		} else if field == "Port" && (*place == d.port || *place == portOf(d.userAddr)) {
			*place = portAlias
		}
	case *int64:
		switch {
		case strings.HasPrefix(field, "ProducerID"):
			d.producers.translate(place, toOwn)
		case !toOwn && (strings.HasSuffix(field, "Timestamp") || field == "LogAppendTime"):
			d.hideClock(place)
		case field == "UsableBytes":
			*place = min(*place, 1)
		}
	case *[]byte:
		switch {
		case field == "Records":
			*place = d.withOwnProducer(*place)
		case field == "RecordBatches" && *place != nil:
			*place = d.summarise(*place)
		default:
			// The connection's buffer is used again.
			*place = bytes.Clone(*place)
		}
	}
}

func (d *side) hideClock(timestampMs *int64) {
	if *timestampMs >= d.scene.began.UnixMilli() && *timestampMs <= time.Now().UnixMilli() {
		*timestampMs = timeAlias
	}
}

// withOwnProducer leaves alone anything but one intact batch.
func (d *side) withOwnProducer(records []byte) []byte {
	var batch kmsg.RecordBatch
	if batch.ReadFrom(records) != nil || !bytes.Equal(client.Seal(batch), records) {
		return records
	}
	d.producers.translate(&batch.ProducerID, true)
	return client.Seal(batch)
}

// summarise puts a line of text in place of each whole batch. The brokers' compressors differ, so it
// holds a checksum of the records as they are before compression.
func (d *side) summarise(batches []byte) []byte {
	const codecBits = 7
	text := []byte{}
	for batch, raw := range wholeBatches(batches) {
		intact := bytes.Equal(raw, client.Seal(batch))
		records, err := decompressor.Decompress(batch.Records, kgo.CompressionCodecType(batch.Attributes&codecBits))
		rig.Check(d.scene.t, err)
		d.producers.translate(&batch.ProducerID, false)
		d.hideClock(&batch.FirstTimestamp)
		d.hideClock(&batch.MaxTimestamp)
		text = fmt.Appendf(text, "{offsets %d+%d epoch %d attributes %#x times %d-%d producer %d/%d/%d records %d/%08x intact %t}",
			batch.FirstOffset, batch.LastOffsetDelta, batch.PartitionLeaderEpoch, batch.Attributes, batch.FirstTimestamp, batch.MaxTimestamp,
			batch.ProducerID, batch.ProducerEpoch, batch.FirstSequence, batch.NumRecords, crc32.ChecksumIEEE(records), intact)
	}
	return text
}

func wholeBatches(batches []byte) iter.Seq2[kmsg.RecordBatch, []byte] {
	const lengthEnd = 12
	return func(yield func(kmsg.RecordBatch, []byte) bool) {
		var batch kmsg.RecordBatch
		for batch.ReadFrom(batches) == nil && yield(batch, batches[:lengthEnd+batch.Length]) {
			batches = batches[lengthEnd+batch.Length:]
		}
	}
}

// dropIdleAborts removes the aborted transactions that begin after the last batch of an answer. They
// mean nothing to a consumer, and which of them Kafka lists depends on where its index has entries.
func dropIdleAborts(response *kmsg.FetchResponse) {
	for _, topic := range response.Topics {
		for i := range topic.Partitions {
			partition, last := &topic.Partitions[i], int64(-1)
			for batch := range wholeBatches(partition.RecordBatches) {
				last = batch.FirstOffset + int64(batch.LastOffsetDelta)
			}
			partition.AbortedTransactions = slices.DeleteFunc(partition.AbortedTransactions,
				func(aborted kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
					return aborted.FirstOffset > last
				})
			if partition.ErrorCode != 0 && len(partition.AbortedTransactions) == 0 {
				partition.AbortedTransactions = nil
			}
		}
	}
}
