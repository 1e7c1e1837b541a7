package api_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/batch"
)

func compressed(codec batch.Codec) batch.Batch {
	fields := batch.Plain()
	fields.Codec = codec
	return build(fields, strings.Repeat("value", 50), epoch, epoch)
}

func TestProduce(t *testing.T) {
	connect(t).eachVersion(kmsg.Produce, func(t *testing.T, c *conn, version int16) {
		first, second := c.newTopic(2), c.newTopic(1, "message.timestamp.type=LogAppendTime")
		c.append(first, 1, pair("earlier"))
		c.deleteRecords(first, 1, 1)
		request := production(first, pair("a"), pair("b"), pair("no such partition"))
		request.Topics = slices.Concat(request.Topics, production(second, pair("c")).Topics, production(absent(), pair("d")).Topics)
		began := time.Now().UnixMilli()
		type outcome struct {
			code              int16
			offset, start     int64
			stampedWithItsOwn bool
		}
		got := map[[2]int]outcome{}
		for _, answers := range ask(c, request).Topics {
			n := slices.IndexFunc(request.Topics, func(asked kmsg.ProduceRequestTopic) bool {
				return asked.Topic == answers.Topic || asked.TopicID == answers.TopicID
			})
			for _, p := range answers.Partitions {
				got[[2]int{n, int(p.Partition)}] = outcome{p.ErrorCode, p.BaseOffset, p.LogStartOffset, p.LogAppendTime >= began}
			}
		}
		expect(t, "outcomes", got, map[[2]int]outcome{
			{0, 0}: {0, 0, since[int64](version, 5, 0, -1), false},
			{0, 1}: {0, 2, since[int64](version, 5, 1, -1), false},
			{0, 2}: {kerr.UnknownTopicOrPartition.Code, -1, -1, false},
			{1, 0}: {0, 0, since[int64](version, 5, 0, -1), true},
			{2, 0}: {since(version, 13, kerr.UnknownTopicID, kerr.UnknownTopicOrPartition).Code, -1, -1, false},
		})
		expect(t, "what was stored", c.fetch(first, 1, 2).RecordBatches, stored(pair("b"), 2))
		expectCode(t, "zstd", c.produce(first, 0, compressed(batch.Zstd)).ErrorCode, since(version, 7, nil, kerr.UnsupportedCompressionType))
	})
}

func TestProduceNamesTheRecordsAtFault(t *testing.T) {
	connect(t).eachVersion(kmsg.Produce, func(t *testing.T, c *conn, version int16) {
		builder := batch.NewBuilder(batch.Plain())
		builder.Add(epoch, []byte("key"), nil)
		builder.Add(epoch, nil, []byte("no key"))
		records, err := builder.Build()
		must(t, err)
		answer := c.produce(c.newTopic(1, "cleanup.policy=compact"), 0, records)
		expectCode(t, "a record without a key", answer.ErrorCode, kerr.InvalidRecord)
		if faults := answer.ErrorRecords; version >= 8 && (len(faults) != 1 || faults[0].RelativeOffset != 1 || answer.ErrorMessage == nil) {
			t.Errorf("got %+v", answer)
		}
	})
}

func TestProduceRefusesBadBatchesAndKeepsTheConnection(t *testing.T) {
	c := connect(t)
	to := c.newTopic(1, "max.message.bytes=2000")
	changed := func(at int, value byte) []byte {
		records := pair("value")
		records[at] = value
		return records
	}
	for name, refusal := range map[string]struct {
		records []byte
		want    *kerr.Error
	}{
		"no batch":          {[]byte{}, kerr.InvalidRecord},
		"half a batch":      {pair("value")[:70], kerr.InvalidRecord},
		"two batches":       {slices.Concat(pair("a"), pair("b")), kerr.InvalidRecord},
		"old magic":         {changed(16, 1), kerr.InvalidRecord},
		"wrong checksum":    {changed(70, 'x'), kerr.CorruptMessage},
		"base offset":       {changed(7, 5), kerr.InvalidRecord},
		"too large":         {pair(strings.Repeat("x", 1000)), kerr.MessageTooLarge},
		"from the future":   {build(batch.Plain(), "value", epoch+2*time.Hour.Milliseconds()), kerr.InvalidTimestamp},
		"negative sequence": {sequenced(5, 0, -1), kerr.InvalidRecord},
	} {
		answer := c.produce(to, 0, refusal.records)
		expectCode(t, name, answer.ErrorCode, refusal.want)
		expect(t, name+": offset", answer.BaseOffset, -1)
	}
	expectCode(t, "negative partition", c.produce(to, -1, pair("value")).ErrorCode, kerr.UnknownTopicOrPartition)
	request := production(to, pair("value"))
	request.Acks = 2
	expectCode(t, "acks=2", ask(c, request).Topics[0].Partitions[0].ErrorCode, kerr.InvalidRequiredAcks)
	expect(t, "end offset", c.listOffset(to, 0, latest).Offset, 0)
}

func TestProduceRefusesWhatOnlyACoordinatorCouldHandle(t *testing.T) {
	c := start(t, nil).dial()
	to := c.newTopic(1)
	expectCode(t, "marker", c.produce(to, 0, batch.NewMarker(5, 0, batch.Marker{}, epoch)).ErrorCode, kerr.TransactionalIDAuthorizationFailed)
	expectCode(t, "null records", c.produce(to, 0, nil).ErrorCode, kerr.InvalidRecord)
	created := c.createTopics(creation("__consumer_offsets", 1))[0]
	internal := topic{created.Topic, created.TopicID}
	expectCode(t, "internal topic", c.produce(internal, 0, pair("value")).ErrorCode, kerr.InvalidTopicException)
	expectCode(t, "deleting its records", c.deleteRecords(internal, 0, 0).ErrorCode, kerr.InvalidTopicException)
}

func TestEveryCodecIsStoredAsSent(t *testing.T) {
	c := connect(t)
	to := c.newTopic(1)
	var want []byte
	for codec := range batch.Zstd + 1 {
		want = append(want, c.append(to, 0, compressed(codec))...)
	}
	if got := c.fetch(to, 0, 0).RecordBatches; !bytes.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
}

func TestAcksZeroGetsNoReplyAndAFailureClosesTheConnection(t *testing.T) {
	c := connect(t)
	to := c.newTopic(1)
	request := production(to, pair("value"))
	request.Acks = 0
	c.send(request)
	settled(t, "the batch was committed", func() bool { return c.listOffset(to, 0, latest).Offset == 2 })
	request.Topics[0].Partitions[0].Partition = 1
	c.send(request)
	c.expectClosed()
}

func TestIdempotentProducer(t *testing.T) {
	c := connect(t)
	to, id := c.newTopic(1), c.newProducerID()
	for _, step := range []struct {
		name     string
		epoch    int16
		sequence int32
		offset   int64
		want     *kerr.Error
	}{
		{"first", 0, 0, 0, nil},
		{"second", 0, 2, 2, nil},
		{"retry of the first", 0, 0, 0, nil},
		{"gap", 0, 6, -1, kerr.OutOfOrderSequenceNumber},
		{"new epoch, old sequence", 1, 4, -1, kerr.OutOfOrderSequenceNumber},
		{"new epoch", 1, 0, 4, nil},
		{"old epoch", 0, 4, -1, kerr.InvalidProducerEpoch},
	} {
		answer := c.produce(to, 0, sequenced(id, step.epoch, step.sequence))
		expectCode(t, step.name, answer.ErrorCode, step.want)
		expect(t, step.name, answer.BaseOffset, step.offset)
	}

	answers := ask(c, &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{
		{Topic: to.name, Partitions: []int32{0, 1}}, {Topic: "bad name", Partitions: []int32{0}},
	}}).Topics
	expect(t, "producers", answers[0].Partitions[0].ActiveProducers, []kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
		{ProducerID: id, ProducerEpoch: 1, LastSequence: 1, LastTimestamp: epoch, CoordinatorEpoch: -1, CurrentTxnStartOffset: -1},
	})
	expectCode(t, "no such partition", answers[0].Partitions[1].ErrorCode, kerr.UnknownTopicOrPartition)
	expectCode(t, "bad name", answers[1].Partitions[0].ErrorCode, kerr.InvalidTopicException)
}

func TestInitProducerID(t *testing.T) {
	c := connect(t)
	used := []int64{c.newProducerID()}
	c.eachVersion(kmsg.InitProducerID, func(t *testing.T, c *conn, version int16) {
		answer := ask(c, &kmsg.InitProducerIDRequest{ProducerID: used[0], ProducerEpoch: 3})
		if answer.ErrorCode != 0 || answer.ProducerEpoch != 0 || slices.Contains(used, answer.ProducerID) {
			t.Errorf("got %+v after ids %v", answer, used)
		}
		used = append(used, answer.ProducerID)
		empty := &kmsg.InitProducerIDRequest{TransactionalID: new(""), ProducerID: -1, ProducerEpoch: -1}
		expectCode(t, "empty transactional id", ask(c, empty).ErrorCode, kerr.InvalidRequest)
		half := &kmsg.InitProducerIDRequest{ProducerID: 5, ProducerEpoch: -1}
		expectCode(t, "id without epoch", ask(c, half).ErrorCode, since(version, 3, kerr.InvalidRequest, nil))
	})
}

func TestPipelinedProducesAreAnsweredInOrder(t *testing.T) {
	const count = 300
	c := connect(t)
	request := production(c.newTopic(1), pair("value"))
	c.write(bytes.Repeat(c.frame(request), count))
	for n := range int64(count) {
		expect(t, "offset", receive(c, request).Topics[0].Partitions[0].BaseOffset, 2*n)
	}
}

func TestTrafficIsCountedUntilItsTopicIsDeleted(t *testing.T) {
	s := start(t, nil)
	c := s.dial()
	to, records := c.newTopic(1), sequenced(5, 0, 0)
	c.append(to, 0, records)
	c.append(to, 0, records)
	c.produce(to, 1, records)
	c.fetch(to, 0, 0)
	expect(t, "metrics", []float64{
		s.metric("cordwood_produced_records_total", to.name),
		s.metric("cordwood_produced_bytes_total", to.name),
		s.metric("cordwood_fetched_bytes_total", to.name),
		s.metric("cordwood_request_duration_seconds", "Produce"),
		s.metric("cordwood_request_errors_total", "Produce", "UNKNOWN_TOPIC_OR_PARTITION"),
	}, []float64{2, float64(len(records)), float64(len(records)), 3, 1})
	c.deleteTopic(to)
	expect(t, "after the deletion", s.metric("cordwood_produced_bytes_total", to.name), 0)
}
