package differential

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

const (
	appendTimeBit    = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
	// timeSpanMs is the length of the time, an hour before the run, that records are stamped with.
	timeSpanMs = 1000
	roomyBytes = 1 << 20
	// maxTimestamp asks ListOffsets for the record with the largest timestamp.
	maxTimestamp = -3
)

type partitionKey struct {
	topic string
	index int32
}

// producer is an idempotent or transactional producer.
type producer struct {
	id    int64
	epoch int16
	// sequences holds the next sequence number for each partition.
	sequences map[partitionKey]int32
}

func (s *scene) pastMs() int64 {
	return s.began.Add(-time.Hour).UnixMilli() + s.random.Int64N(timeSpanMs)
}

// batch returns a valid batch from no producer.
func (s *scene) batch(codec kgo.CompressionCodecType) (batch kmsg.RecordBatch) {
	records, latest := make([]kmsg.Record, 1+s.random.IntN(3)), int64(0)
	for i := range records {
		records[i].Key = mostly(s, []byte{byte('a' + i)}, []byte{}, []byte{'k'}, nil)
		records[i].Value = mostly(s, bytes.Repeat([]byte{'v'}, s.random.IntN(200)), nil)
		records[i].Headers = mostly(s, nil, []kmsg.Header{{Key: "header"}})
		records[i].TimestampDelta64 = s.random.Int64N(10) * int64(min(i, 1))
		latest = max(latest, records[i].TimestampDelta64)
	}
	rig.Check(s.t, batch.ReadFrom(client.Batch{Records: records, Codec: codec}.Encode()))
	batch.FirstTimestamp = s.pastMs()
	batch.MaxTimestamp = batch.FirstTimestamp + latest
	return batch
}

func production(to topic, index int32, records []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: timeoutMillis, Topics: []kmsg.ProduceRequestTopic{{
		Topic: to.name, TopicID: to.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: index, Records: records}},
	}}}
}

// firstProduce is the first version of Produce that is served. The earlier ones are only advertised.
const firstProduce = 3

// produce returns the answer for the first partition, or an error if the connection was closed.
func (s *scene) produce(least, most int16, request *kmsg.ProduceRequest) kmsg.ProduceResponseTopicPartition {
	s.t.Helper()
	for _, topic := range askAt(s, s.versionIn(kmsg.Produce, least, most), request).Topics {
		return topic.Partitions[0]
	}
	return kmsg.ProduceResponseTopicPartition{ErrorCode: -1}
}

func fetching(from topic, index int32, offset int64) *kmsg.FetchRequest {
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = index, offset, roomyBytes
	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID, request.MaxBytes = -1, roomyBytes
	request.Topics = []kmsg.FetchRequestTopic{{Topic: from.name, TopicID: from.id, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	return request
}

func listing(of topic, index int32, timestamp int64) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{ReplicaID: -1, TimeoutMillis: timeoutMillis, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: of.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: index, CurrentLeaderEpoch: -1, Timestamp: timestamp}},
	}}}
}

func (s *scene) describeProducers(of topic) {
	ask(s, &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: of.name, Partitions: []int32{s.partition(of)}}}})
}

// recordPlay writes, reads and deletes records, in a plain topic and in one with a setting that bears on them.
type recordPlay struct {
	*scene
	plain, special topic
	producers      []*producer
	// sent holds the idempotent requests so far, to be sent again.
	sent []*kmsg.ProduceRequest
	ends map[partitionKey]int64
}

func playRecords(s *scene) {
	settings := []string{"cleanup.policy=compact", "message.timestamp.type=LogAppendTime", "compression.type=gzip", "max.message.bytes=250"}
	topics := s.createTopics(creation(s.name("plain"), 2), creation(s.name("special"), 1, settings[s.round%len(settings)]))
	p := &recordPlay{scene: s, plain: topics[0], special: topics[1], ends: map[partitionKey]int64{}}
	p.newProducer()
	s.improvise(150, p.write, p.write, p.writeBadly, p.writeBadly, p.writeInSequence, p.writeInSequence, p.writeInSequence, p.writeAgain,
		p.read, p.read, p.list, p.list, p.rarely, p.findEpochEnd, func() { s.describeProducers(p.anyTopic()) })
}

func (p *recordPlay) rarely() {
	pick(p.scene, p.newProducer, p.deleteRecords, p.deleteRecords, p.writeUnacknowledged, p.writeInOldFormat)()
}

func (p *recordPlay) anyTopic() topic {
	return mostly(p.scene, pick(p.scene, p.plain, p.plain, p.special), p.plain, p.absentTopic())
}

// offset returns one around those that a partition has.
func (p *recordPlay) offset(of topic, index int32) int64 {
	return p.random.Int64N(p.ends[partitionKey{of.name, index}]+3) - 1
}

func (p *recordPlay) newProducer() {
	request := kmsg.NewPtrInitProducerIDRequest()
	if len(p.producers) > 0 && p.oneIn(2) {
		request.ProducerID, request.ProducerEpoch = p.producers[0].id, mostly(p.scene, p.producers[0].epoch, -1)
	}
	if answer := ask(p.scene, request); answer.ErrorCode == 0 {
		p.producers = append(p.producers, &producer{answer.ProducerID, answer.ProducerEpoch, map[partitionKey]int32{}})
	}
}

// append reports whether the batch was accepted.
func (p *recordPlay) append(request *kmsg.ProduceRequest, count int32) bool {
	answer := p.produce(firstProduce, newest, request)
	if key := (partitionKey{request.Topics[0].Topic, answer.Partition}); answer.ErrorCode == 0 {
		p.ends[key] = max(p.ends[key], answer.BaseOffset+int64(count))
	}
	return answer.ErrorCode == 0
}

func (p *recordPlay) write() {
	to, batch := p.anyTopic(), p.batch(kgo.CompressionCodecType(p.random.IntN(client.Codecs)))
	request := production(to, p.partition(to), client.Seal(batch))
	if request.Acks = mostly(p.scene, pick[int16](p.scene, -1, 1), 1, 2); to != p.plain && p.oneIn(2) {
		request.Topics = append(request.Topics, production(p.plain, 1, client.Seal(p.batch(kgo.CodecNone))).Topics...)
	}
	p.append(request, batch.NumRecords)
}

func (p *recordPlay) writeBadly() {
	batch := p.batch(pick(p.scene, kgo.CodecNone, kgo.CodecGzip))
	sealed := func(change func()) func() []byte { return func() []byte { change(); return client.Seal(batch) } }
	records := pick(p.scene,
		func() []byte { return []byte{} },
		func() []byte { return client.Seal(batch)[:pick(p.scene, 5, 30, 62)] },
		func() []byte { return slices.Repeat(client.Seal(batch), 2) },
		func() []byte { sealed := client.Seal(batch); sealed[len(sealed)-1]++; return sealed },
		sealed(func() { batch.Magic = pick[int8](p.scene, 1, 3) }),
		sealed(func() { batch.FirstOffset = 5 }),
		sealed(func() { batch.NumRecords += pick[int32](p.scene, -1, 1) }),
		sealed(func() { batch.LastOffsetDelta++ }),
		sealed(func() { batch.Attributes |= pick[int16](p.scene, controlBit, appendTimeBit) }),
		sealed(func() { batch.MaxTimestamp += pick[int64](p.scene, -20, 20) }),
		sealed(func() { batch.FirstTimestamp += 48 * time.Hour.Milliseconds() }),
		sealed(func() { batch.PartitionLeaderEpoch = 7 }),
		sealed(func() { batch.ProducerID, batch.ProducerEpoch = p.producers[0].id, 0 }),
	)()
	p.append(production(pick(p.scene, p.plain, p.special), 0, records), batch.NumRecords)
}

func (p *recordPlay) writeInSequence() {
	from, to, batch := pick(p.scene, p.producers...), pick(p.scene, p.plain, p.plain, p.special), p.batch(kgo.CodecNone)
	key := partitionKey{to.name, p.random.Int32N(to.partitions)}
	batch.ProducerID, batch.ProducerEpoch = from.id, max(0, from.epoch+mostly[int16](p.scene, 0, 1, -1))
	batch.FirstSequence = mostly(p.scene, from.sequences[key], 0, from.sequences[key]+1, max(0, from.sequences[key]-1))
	if batch.ProducerEpoch > from.epoch && !p.oneIn(3) {
		batch.FirstSequence = 0
	}
	request := production(to, key.index, client.Seal(batch))
	if p.sent = append(p.sent, request); p.append(request, batch.NumRecords) {
		if batch.ProducerEpoch > from.epoch {
			from.epoch = batch.ProducerEpoch
			clear(from.sequences)
		}
		from.sequences[key] = batch.FirstSequence + batch.NumRecords
	}
}

func (p *recordPlay) writeAgain() {
	if len(p.sent) > 0 {
		p.append(pick(p.scene, p.sent...), 0)
	}
}

// writeUnacknowledged learns the outcome from the next request: after an error, the connection is closed.
func (p *recordPlay) writeUnacknowledged() {
	to := p.anyTopic()
	request := production(to, 0, client.Seal(p.batch(kgo.CodecNone)))
	request.Acks = 0
	begin(p.scene, defaultClient, p.versionIn(kmsg.Produce, firstProduce, newest), request)
	ask(p.scene, listing(to, 0, client.Latest))
}

func (p *recordPlay) writeInOldFormat() {
	for range firstProduce {
		p.produce(0, firstProduce-1, production(p.plain, 0, client.Seal(p.batch(kgo.CodecNone))))
	}
}

func (p *recordPlay) read() {
	from := p.anyTopic()
	index := p.partition(from)
	request := fetching(from, index, p.offset(from, index))
	request.IsolationLevel = int8(p.random.IntN(2))
	wanted := &request.Topics[0].Partitions[0]
	wanted.CurrentLeaderEpoch, wanted.LastFetchedEpoch = mostly(p.scene, pick[int32](p.scene, -1, 0), 1), mostly[int32](p.scene, -1, 0, 1)
	if from == p.plain {
		// Only here do both brokers store the same bytes.
		wanted.PartitionMaxBytes = pick[int32](p.scene, 0, 1, 300, 1000, roomyBytes)
		request.MaxBytes = pick[int32](p.scene, 0, 1, 500, roomyBytes, roomyBytes)
	}
	if from != p.plain && p.oneIn(2) {
		request.Topics = append(request.Topics, fetching(p.plain, 1, p.offset(p.plain, 1)).Topics...)
	}
	ask(p.scene, request)
}

func (p *recordPlay) list() {
	of := p.anyTopic()
	timestamp := pick(p.scene, p.pastMs(), -1-p.random.Int64N(7))
	index := p.partition(of)
	if timestamp == maxTimestamp {
		// Nothing is deleted from this partition, and its times are not the brokers' own.
		of, index = p.plain, 1
	}
	request := listing(of, index, timestamp)
	request.IsolationLevel = int8(p.random.IntN(2))
	asked := &request.Topics[0].Partitions
	if (*asked)[0].CurrentLeaderEpoch = mostly[int32](p.scene, -1, 0, 1); p.oneIn(12) {
		*asked = slices.Repeat(*asked, 2)
	}
	ask(p.scene, request)
}

func (p *recordPlay) findEpochEnd() {
	of := p.anyTopic()
	ask(p.scene, &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic: of.name, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{
			Partition: p.partition(of), CurrentLeaderEpoch: pick[int32](p.scene, -1, 0, 1), LeaderEpoch: pick[int32](p.scene, 0, 0, 1, -1),
		}},
	}}})
}

func (p *recordPlay) deleteRecords() {
	of := p.anyTopic()
	ask(p.scene, recordDeletion(of, mostly[int32](p.scene, 0, 9), mostly(p.scene, p.offset(of, 0), -2, 1000)))
}

func recordDeletion(of topic, index int32, offset int64) *kmsg.DeleteRecordsRequest {
	return &kmsg.DeleteRecordsRequest{TimeoutMillis: timeoutMillis, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: of.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: index, Offset: offset}},
	}}}
}
