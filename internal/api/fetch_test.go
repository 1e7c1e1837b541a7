package api_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/logmanager"
)

func sizes(response *kmsg.FetchResponse) (sizes []int) {
	for _, partition := range response.Topics[0].Partitions {
		sizes = append(sizes, len(partition.RecordBatches))
	}
	return sizes
}

func TestFetch(t *testing.T) {
	c := connect(t)
	from := c.newTopic(4)
	c.append(from, 0, pair("deleted"))
	small := slices.Concat(c.append(from, 0, pair("a")), c.append(from, 0, compressed(batch.Zstd)))
	c.deleteRecords(from, 0, 2)
	large := c.append(from, 1, pair(strings.Repeat("large enough for sendfile", 4000)))
	type outcome struct {
		code                        int16
		watermark, stable, start    int64
		listsAborted, hasItsBatches bool
	}
	c.eachVersion(kmsg.Fetch, func(t *testing.T, c *conn, version int16) {
		for level := range int8(2) {
			request := fetching(from, 3, 0, 0, 1, 0)
			request.IsolationLevel, request.Rack = level, "rack"
			response := ask(c, request)
			expect(t, "error and session", []int32{int32(response.ErrorCode), response.SessionID}, []int32{0, 0})
			got := map[int32]outcome{}
			for _, p := range response.Topics[0].Partitions {
				want := [][]byte{small, large, nil, nil, nil}[p.Partition]
				got[p.Partition] = outcome{
					p.ErrorCode, p.HighWatermark, p.LastStableOffset, p.LogStartOffset,
					len(p.AbortedTransactions) > 0, bytes.Equal(p.RecordBatches, want),
				}
			}
			expect(t, "partitions", got, map[int32]outcome{
				0: {0, 6, 6, since[int64](version, 5, 2, -1), false, true},
				1: {0, 2, 2, since[int64](version, 5, 0, -1), false, true},
				2: {0, 0, 0, since[int64](version, 5, 0, -1), false, true},
				3: {kerr.OffsetOutOfRange.Code, -1, -1, -1, false, true},
				4: {kerr.UnknownTopicOrPartition.Code, -1, -1, -1, false, true},
			})
		}
		expectCode(t, "below the start", c.fetch(from, 0, 1).ErrorCode, kerr.OffsetOutOfRange)
		expectCode(t, "negative offset", c.fetch(from, 2, -1).ErrorCode, kerr.OffsetOutOfRange)
		expectCode(t, "no such topic", c.fetch(absent(), 0, 0).ErrorCode, since(version, 13, kerr.UnknownTopicID, kerr.UnknownTopicOrPartition))
	})
}

func TestFetchSizeLimits(t *testing.T) {
	c := connect(t)
	from, size := c.newTopic(3), len(pair("value"))
	for range 3 {
		ask(c, production(from, pair("value"), pair("value"), pair("value")))
	}
	for name, limit := range map[string]struct {
		total, each int
		firstOffset int64
		want        []int
	}{
		"nothing fits, so one whole batch": {1, 1, 0, []int{size, 0, 0}},
		"zero":                             {0, 0, 0, []int{size, 0, 0}},
		"from the first that has any":      {1, 1, 6, []int{0, size, 0}},
		"each partition":                   {1 << 20, 2 * size, 0, []int{2 * size, 2 * size, 2 * size}},
		"in all":                           {4 * size, 1 << 20, 0, []int{3 * size, size, 0}},
		"a last batch may be cut short":    {4*size + 9, 1 << 20, 0, []int{3 * size, size + 9, 0}},
		"but not a first":                  {3*size + 9, 1 << 20, 0, []int{3 * size, 0, 0}},
	} {
		request := fetching(from, limit.firstOffset, 0, 0)
		request.MaxBytes = int32(limit.total)
		for i := range request.Topics[0].Partitions {
			request.Topics[0].Partitions[i].PartitionMaxBytes = int32(limit.each)
		}
		expect(t, name, sizes(ask(c, request)), limit.want)
	}
}

func TestFetchMaxBytesBoundsWhatClientsAskFor(t *testing.T) {
	c := start(t, settings{"fetch.max.bytes": "1024"}).dial()
	from := c.newTopic(1)
	for range 20 {
		c.append(from, 0, pair("value"))
	}
	expect(t, "bytes", sizes(ask(c, fetching(from, 0))), []int{1024})
}

func TestFetchOfManySmallPartitions(t *testing.T) {
	const partitions = 120
	c := connect(t)
	from := c.newTopic(partitions)
	var batches [][]byte
	for partition := range partitions {
		batches = append(batches, pair(strings.Repeat(string(rune('!'+partition%90)), 8000+partition%7*2000)))
	}
	ask(c, production(from, batches...))
	for _, p := range ask(c, fetching(from, make([]int64, partitions)...)).Topics[0].Partitions {
		if !bytes.Equal(p.RecordBatches, stored(batches[p.Partition], 0)) {
			t.Errorf("partition %d has %d bytes that are not its own", p.Partition, len(p.RecordBatches))
		}
	}
}

func TestLongPollWaitsForMinBytes(t *testing.T) {
	consumer := connect(t)
	producer := consumer.again()
	from, size := producer.newTopic(2), len(pair("value"))
	request := fetching(from, 0, 0)
	request.MaxWaitMillis, request.MinBytes = 2*timeoutMillis, int32(size+1)
	consumer.send(request)
	consumer.expectSilence()
	producer.append(from, 1, pair("value"))
	consumer.expectSilence()
	producer.append(from, 0, pair("value"))
	expect(t, "bytes", sizes(receive(consumer, request)), []int{size, size})

	request.MaxWaitMillis, request.MinBytes = 10, 1<<20
	expect(t, "bytes when time is up", sizes(ask(consumer, request)), []int{size, size})
}

func TestLongPollDoesNotWaitBehindAnErrorOrForNothing(t *testing.T) {
	c := connect(t)
	request := fetching(c.newTopic(2), 0, 9)
	request.MaxWaitMillis = 2 * timeoutMillis
	expect(t, "an offset out of range", sizes(ask(c, request)), []int{0, 0})
	request.Topics = fetching(absent(), 0).Topics
	expect(t, "only unknown partitions", sizes(ask(c, request)), []int{0})
	request.Topics = nil
	expect(t, "no partitions", len(ask(c, request).Topics), 0)
}

func TestUnknownPartitionDoesNotTurnALongPollIntoABusyLoop(t *testing.T) {
	consumer := connect(t)
	from := consumer.newTopic(1)
	request := fetching(from, 0, 0)
	request.MaxWaitMillis = 2 * timeoutMillis
	consumer.send(request)
	consumer.expectSilence()
	records := consumer.again().append(from, 0, pair("value"))
	expect(t, "bytes", slices.Max(sizes(receive(consumer, request))), len(records))
}

func TestLongPollEndsWhenItsTopicIsDeletedOrTheBrokerStops(t *testing.T) {
	s := start(t, nil)
	admin, first, second := s.dial(), s.dial(), s.dial()
	deleted := admin.newTopic(1)
	doomed, patient := fetching(deleted, 0), fetching(admin.newTopic(1), 0)
	doomed.MaxWaitMillis, patient.MaxWaitMillis = 2*timeoutMillis, 2*timeoutMillis
	before := s.metric("cordwood_request_bytes_total", "Fetch")
	second.send(patient)
	eventually(t, "the fetch has begun", func() bool { return s.metric("cordwood_request_bytes_total", "Fetch") > before })
	first.send(doomed)
	first.expectSilence()

	admin.deleteTopic(deleted)
	if code := receive(first, doomed).Topics[0].Partitions[0].ErrorCode; !kerr.IsRetriable(kerr.ErrorForCode(code)) || code == kerr.KafkaStorageError.Code {
		t.Errorf("got %v", kerr.ErrorForCode(code))
	}
	must(t, s.stop())
	expectCode(t, "at the stop", receive(second, patient).Topics[0].Partitions[0].ErrorCode, nil)
}

func TestFetchChecksLeaderEpochs(t *testing.T) {
	c := connect(t)
	from := c.newTopic(1)
	records := c.append(from, 0, pair("value"))
	fetch := func(offset int64, currentEpoch, lastEpoch int32) kmsg.FetchResponseTopicPartition {
		request := fetching(from, offset)
		request.Topics[0].Partitions[0].CurrentLeaderEpoch, request.Topics[0].Partitions[0].LastFetchedEpoch = currentEpoch, lastEpoch
		return ask(c, request).Topics[0].Partitions[0]
	}
	expect(t, "the right epochs", fetch(1, 0, 0).RecordBatches, records)
	expectCode(t, "a later leader", fetch(0, 1, -1).ErrorCode, kerr.UnknownLeaderEpoch)
	expect(t, "any negative epoch is none", fetch(0, -2, -2).RecordBatches, records)
	expectCode(t, "a last epoch that never was", fetch(0, 0, 7).ErrorCode, kerr.OffsetOutOfRange)
	ahead := fetch(9, 0, 0)
	expectCode(t, "a client that is ahead", ahead.ErrorCode, nil)
	expect(t, "where it diverged", ahead.DivergingEpoch, kmsg.FetchResponseTopicPartitionDivergingEpoch{Epoch: 0, EndOffset: 2})
}

func TestFetchInTheNameOfAFollowerFails(t *testing.T) {
	c := connect(t)
	from := c.newTopic(1)
	c.eachVersion(kmsg.Fetch, func(t *testing.T, c *conn, version int16) {
		request := fetching(from, 0)
		request.ReplicaID, request.ReplicaState.ID, request.Topics[0].Partitions[0].CurrentLeaderEpoch = 7, since[int32](version, 15, 7, -1), 0
		expectCode(t, "error", ask(c, request).Topics[0].Partitions[0].ErrorCode, since(version, 9, kerr.UnknownLeaderEpoch, kerr.NotLeaderForPartition))
	})
}

func TestUnknownTagsAreSkipped(t *testing.T) {
	c := connect(t)
	to := c.newTopic(1)
	produce, fetch := production(to, pair("value")), fetching(to, 0)
	for _, tags := range []*kmsg.Tags{
		&produce.UnknownTags, &produce.Topics[0].UnknownTags, &produce.Topics[0].Partitions[0].UnknownTags,
		&fetch.UnknownTags, &fetch.Topics[0].UnknownTags, &fetch.Topics[0].Partitions[0].UnknownTags,
	} {
		tags.Set(200, []byte("from a newer client"))
	}
	expectCode(t, "produce", ask(c, produce).Topics[0].Partitions[0].ErrorCode, nil)
	expect(t, "fetch", ask(c, fetch).Topics[0].Partitions[0].RecordBatches, stored(pair("value"), 0))
}

func TestReadCommittedListsAbortedTransactionsAndStopsAtAnOpenOne(t *testing.T) {
	s := start(t, nil)
	c := s.dial()
	from := c.newTopic(1)
	transactional := func(producerID, offset int64) []byte {
		return stored(build(batch.Fields{ProducerID: producerID, Transactional: true}, "value", epoch), offset)
	}
	decided := slices.Concat(transactional(7, 0), stored(batch.NewMarker(7, 0, batch.Marker{}, epoch), 1))
	partitionLog, err := s.logs.Log(logmanager.Partition{Topic: from.name})
	must(t, err)
	must(t, partitionLog.AppendReplicated(slices.Concat(decided, transactional(8, 2))))
	must(t, partitionLog.Commit(t.Context(), 3))

	c.eachVersion(kmsg.Fetch, func(t *testing.T, c *conn, _ int16) {
		request := fetching(from, 0)
		request.IsolationLevel = 1
		got := ask(c, request).Topics[0].Partitions[0]
		expect(t, "records", got.RecordBatches, decided)
		expect(t, "last stable offset and high watermark", []int64{got.LastStableOffset, got.HighWatermark}, []int64{2, 3})
		expect(t, "aborted", got.AbortedTransactions, []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: 7}})
	})
	query := listing(from, 0, latest)
	query.IsolationLevel = 1
	expect(t, "latest offset", ask(c, query).Topics[0].Partitions[0].Offset, 2)
}
