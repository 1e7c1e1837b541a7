package api_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestWhatWasAnsweredSurvivesAPowerCut(t *testing.T) {
	s := start(t, nil)
	c := s.dial()
	of := c.newTopic(1)
	records := c.append(of, 0, sequenced(5, 0, 0))
	c = s.powerCut()
	expect(t, "records", c.fetch(of, 0, 0).RecordBatches, records)
	expect(t, "offset of a retry", c.produce(of, 0, sequenced(5, 0, 0)).BaseOffset, 0)
	expect(t, "leader epoch", c.metadata(of.name).Partitions[0].LeaderEpoch, 0)

	c.deleteRecords(of, 0, 1)
	c = s.powerCut()
	expect(t, "start offset", c.listOffset(of, 0, earliest).Offset, 1)

	c.alter(of.resource(), set, "max.message.bytes", "500")
	c = s.powerCut()
	c.expectSizeLimit(of, true)

	id := c.newProducerID()
	c = s.powerCut()
	expect(t, "a producer id is new", c.newProducerID() > id, true)

	c.deleteTopic(of)
	c = s.powerCut()
	expectCode(t, "the deleted topic", c.metadata(of.name).ErrorCode, kerr.UnknownTopicOrPartition)
}

func TestAcksOneWaitsForTheDiskAndNobodySeesTheBatchMeanwhile(t *testing.T) {
	s := start(t, nil)
	producer, consumer := s.dial(), s.dial()
	to := producer.newTopic(1)
	stalled, release := s.stallSyncs()
	request := production(to, pair("value"))
	request.Acks = 1
	producer.send(request)
	<-stalled
	producer.expectSilence()
	fetched := consumer.fetch(to, 0, 0)
	expect(t, "bytes fetched", len(fetched.RecordBatches), 0)
	expect(t, "high watermark, latest, by time, by largest time, end of the epoch", []int64{
		fetched.HighWatermark, consumer.listOffset(to, 0, latest).Offset, consumer.listOffset(to, 0, 0).Offset, consumer.listOffset(to, 0, -3).Offset,
		ask(consumer, epochQuery(to, 0, 0, 0)).Topics[0].Partitions[0].EndOffset,
	}, []int64{0, 0, -1, -1, 0})

	release()
	expectCode(t, "the answer", receive(producer, request).Topics[0].Partitions[0].ErrorCode, nil)
	expect(t, "records", s.powerCut().fetch(to, 0, 0).RecordBatches, stored(pair("value"), 0))
}

func TestPageCacheTopicDoesNotWaitForTheDisk(t *testing.T) {
	s := start(t, nil)
	c := s.dial()
	to := c.newTopic(1, "durability=page-cache")
	_, release := s.stallSyncs()
	records := c.append(to, 0, pair("value"))
	expect(t, "records", c.fetch(to, 0, 0).RecordBatches, records)

	release()
	c.alter(to.resource(), set, "durability", "disk")
	records = append(records, c.append(to, 0, pair("later"))...)
	expect(t, "once the topic is durable", s.powerCut().fetch(to, 0, 0).RecordBatches, records)
}

func TestDuplicateWaitsAsTheOriginalDoes(t *testing.T) {
	s := start(t, nil)
	original, retry := s.dial(), s.dial()
	to := original.newTopic(1)
	stalled, release := s.stallSyncs()
	request := production(to, sequenced(5, 0, 0))
	original.send(request)
	<-stalled
	retry.send(request)
	retry.expectSilence()
	release()
	for _, c := range []*conn{original, retry} {
		expect(t, "answer", receive(c, request).Topics[0].Partitions[0].BaseOffset, 0)
	}
	expect(t, "end offset", retry.listOffset(to, 0, latest).Offset, 2)
}

func TestOnlyProducesAreReadAheadAndTheirMemoryIsFreeBeforeTheReply(t *testing.T) {
	s := start(t, nil)
	c := s.dial()
	to := c.newTopic(1)
	_, release := s.stallSyncs()
	produce, query := production(to, pair(strings.Repeat("x", 100<<10))), listing(to, 0, latest)
	c.write(slices.Concat(c.frame(produce), c.frame(produce)))
	eventually(t, "both batches are appended and their buffers free", func() bool {
		return s.metric("cordwood_produced_records_total") == 4 && s.metric("cordwood_request_buffer_bytes") == 0
	})
	c.write(slices.Concat(c.frame(query), c.frame(produce)))
	c.expectSilence()
	expect(t, "records appended", s.metric("cordwood_produced_records_total"), 4)

	release()
	receive(c, produce)
	receive(c, produce)
	expect(t, "the offset between the produces", receive(c, query).Topics[0].Partitions[0].Offset, 4)
	expect(t, "the offset after it", receive(c, produce).Topics[0].Partitions[0].BaseOffset, 4)
}

func TestBatchIsCommittedEvenIfItsProducerHasGone(t *testing.T) {
	s := start(t, nil)
	producer, consumer := s.dial(), s.dial()
	to := producer.newTopic(1)
	request := production(to, pair("value"))
	request.Acks = 0
	producer.send(request)
	must(t, producer.socket.Close())
	eventually(t, "the batch is visible", func() bool { return consumer.listOffset(to, 0, latest).Offset == 2 })
}

func TestRecreatedTopicInheritsNothing(t *testing.T) {
	s := start(t, nil)
	c := s.dial()
	old := c.newTopic(1, "max.message.bytes=500")
	c.append(old, 0, sequenced(5, 0, 0))
	c.append(old, 0, sequenced(5, 0, 2))
	c.deleteRecords(old, 0, 3)
	c.deleteTopic(old)
	reborn := topic{old.name, c.createTopics(creation(old.name, 1))[0].TopicID}
	expectCode(t, "producing by the old id", c.produce(old, 0, pair("value")).ErrorCode, kerr.UnknownTopicID)
	expectCode(t, "fetching by it", c.fetch(old, 0, 0).ErrorCode, kerr.UnknownTopicID)
	records := c.append(reborn, 0, sequenced(5, 0, 0))

	c = s.powerCut()
	expect(t, "records", c.at(kmsg.Fetch, 12).fetch(old, 0, 0).RecordBatches, records)
	c.expectSizeLimit(reborn, false)
}
