package api_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/cordwood/cordwood/internal/txn"
)

func TestFranzGoReadsOnlyCommittedTransactions(t *testing.T) {
	c := connect(t)
	for name, versions := range map[string]*kversion.Versions{"newest": kversion.Stable(), "3.7": kversion.V3_7_0(), "2.1": kversion.V2_1_0()} {
		t.Run(name, func(t *testing.T) {
			to := dial(t, c.addr).newTopic(3)
			client, ctx := newClient(t, c.addr, kgo.MaxVersions(versions), kgo.TransactionalID(to.name), kgo.DefaultProduceTopic(to.name),
				kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ConsumeTopics(to.name), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
			var want, got []string
			for round := range 10 {
				must(t, client.BeginTransaction())
				var records []*kgo.Record
				for partition := range int32(3) {
					records = append(records, &kgo.Record{Partition: partition, Value: fmt.Append(nil, round, "-", partition)})
					if round%3 == 0 {
						want = append(want, string(records[partition].Value))
					}
				}
				must(t, client.ProduceSync(ctx, records...).FirstErr())
				must(t, client.EndTransaction(ctx, round%3 == 0))
			}
			for len(got) < len(want) {
				fetches := client.PollFetches(ctx)
				must(t, fetches.Err())
				fetches.EachRecord(func(record *kgo.Record) { got = append(got, string(record.Value)) })
			}
			expect(t, "values", slices.Sorted(slices.Values(got)), want)
		})
	}
}

func TestInitProducerIDFencesAndAborts(t *testing.T) {
	connect(t).eachVersion(kmsg.InitProducerID, func(t *testing.T, c *conn, version int16) {
		to, zombie := c.newTopic(1), c.newTransactor()
		expect(t, "the first epoch", zombie.Epoch, 0)
		zombie.put(to, 0, "zombie")
		successor := c.transactor(zombie.name)
		expectCode(t, "the successor", successor.initialise(), nil)
		expect(t, "its producer", successor.Producer, txn.Producer{ID: zombie.ID, Epoch: 2})
		expect(t, "stable offset", c.stableOffset(to, 0), 2)
		expectCode(t, "the zombie's Produce", zombie.try(to, 0, "late"), kerr.InvalidProducerEpoch)
		expectCode(t, "its EndTxn", zombie.end(true), kerr.ProducerFenced)
		if version >= 3 {
			expectCode(t, "its InitProducerId", zombie.initialise(), since(version, 4, kerr.ProducerFenced, kerr.InvalidProducerEpoch))
			retry := successor.twin()
			expectCode(t, "raising its own epoch", successor.initialise(), nil)
			expectCode(t, "the same request again", retry.initialise(), nil)
			expect(t, "epochs", []int16{successor.Epoch, retry.Epoch}, []int16{3, 3})
		}
		successor.put(to, 0, "successor")
		successor.finish(true)
		expect(t, "values", c.committedValues(to, 0, 0), []string{"successor"})
		for _, successor.timeoutMs = range []int32{-1, 0, 900_001} {
			expectCode(t, "a bad timeout", successor.initialise(), kerr.InvalidTransactionTimeout)
		}
	})
}

func TestAddPartitionsToTxn(t *testing.T) {
	c := connect(t)
	to := c.newTopic(2)
	c.eachVersion(kmsg.AddPartitionsToTxn, func(t *testing.T, c *conn, version int16) {
		p := c.newTransactor()
		add := p.add
		if version >= 4 {
			add = func(of topic, partitions ...int32) []int16 { return p.addAsBroker(false, of, partitions...) }
		}
		expect(t, "with an unknown partition", add(to, 0, 2), []int16{kerr.OperationNotAttempted.Code, kerr.UnknownTopicOrPartition.Code})
		expect(t, "the state after that", p.status().State, "Empty")
		expect(t, "known ones", add(to, 1), []int16{0})
		if version >= 4 {
			expect(t, "verifying", p.addAsBroker(true, to, 0, 1), []int16{kerr.TransactionAbortable.Code, 0})
		}
		expect(t, "topics", p.status().Topics, []kmsg.DescribeTransactionsResponseTransactionStateTopic{{Topic: to.name, Partitions: []int32{1}}})
		p.Epoch++
		expectCode(t, "another epoch", add(to, 0)[0], since(version, 2, kerr.ProducerFenced, kerr.InvalidProducerEpoch))
		p.ID++
		expectCode(t, "another producer", add(to, 0)[0], kerr.InvalidProducerIDMapping)
		p.name += "-unknown"
		expectCode(t, "an unknown id", add(to, 0)[0], kerr.InvalidProducerIDMapping)
		p.name = ""
		expectCode(t, "an empty id", add(to, 0)[0], kerr.InvalidRequest)
	})
}

func (p *transactor) addAsBroker(verifyOnly bool, of topic, partitions ...int32) []int16 {
	p.t.Helper()
	codes := make([]int16, len(partitions))
	for _, answer := range ask(p.conn, &kmsg.AddPartitionsToTxnRequest{Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{{
		TransactionalID: p.name, ProducerID: p.ID, ProducerEpoch: p.Epoch, VerifyOnly: verifyOnly,
		Topics: []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: of.name, Partitions: partitions}},
	}}}).Transactions[0].Topics[0].Partitions {
		codes[slices.Index(partitions, answer.Partition)] = answer.ErrorCode
	}
	return codes
}

func TestProduceIsVerifiedWithTheCoordinator(t *testing.T) {
	connect(t).eachVersion(kmsg.Produce, func(t *testing.T, c *conn, version int16) {
		to, p := c.newTopic(2), c.newTransactor().classic()
		p.put(to, 0, "added")
		notAdded := since(version, 12, nil, since(version, 11, kerr.TransactionAbortable, kerr.InvalidTxnState))
		expectCode(t, "a partition that was not added", p.try(to, 1, "other"), notAdded)
		anonymous := p.production(to, 0, "anonymous")
		anonymous.TransactionID = nil
		expectCode(t, "no transactional id", ask(c, anonymous).Topics[0].Partitions[0].ErrorCode, kerr.TransactionalIDAuthorizationFailed)
		mixed := p.production(to, 0, "mixed")
		mixed.Topics[0].Partitions = append(mixed.Topics[0].Partitions, c.newTransactor().production(to, 1, "mixed").Topics[0].Partitions...)
		for _, answer := range ask(c, mixed).Topics[0].Partitions {
			expectCode(t, "two producers in a request", answer.ErrorCode, kerr.InvalidProducerIDMapping)
		}
		ahead := p.twin()
		ahead.Epoch++
		expectCode(t, "an epoch that was never given out", ahead.try(to, 0, "ahead"), kerr.InvalidProducerEpoch)
		ahead.ID++
		expectCode(t, "another's producer id", ahead.try(to, 0, "stranger"), kerr.InvalidProducerIDMapping)
		p.finish(true)
		if version < 12 {
			expectCode(t, "after the end", p.try(to, 0, "late"), notAdded)
		}
		expect(t, "values", c.committedValues(to, 0, 0), []string{"added"})
	})
}

func TestFirstBatchOfAnEpochMustHaveSequenceZero(t *testing.T) {
	c := connect(t)
	to, p := c.newTopic(1), c.newTransactor()
	for range 2 {
		early := p.twin()
		early.sequences[txn.Partition{Topic: to.name}] = 1
		expectCode(t, "the second batch first", early.try(to, 0, "second"), kerr.OutOfOrderSequenceNumber)
		retry := p.twin()
		p.put(to, 0, "first")
		retry.put(to, 0, "first")
		p.finish(true)
	}
	expect(t, "values", c.committedValues(to, 0, 0), []string{"first", "first"})
}

func TestEndTxn(t *testing.T) {
	connect(t).eachVersion(kmsg.EndTxn, func(t *testing.T, c *conn, version int16) {
		to, p := c.newTopic(1), c.newTransactor().classic()
		expectCode(t, "committing nothing", p.end(true), kerr.InvalidTxnState)
		expectCode(t, "aborting nothing", p.end(false), since(version, 5, nil, kerr.InvalidTxnState))
		for _, commit := range []bool{true, false} {
			p.put(to, 0, fmt.Sprint(commit))
			before := p.twin()
			p.finish(commit)
			expect(t, "epoch", p.Epoch, before.Epoch+since[int16](version, 5, 1, 0))
			expectCode(t, "the other outcome", before.end(!commit), kerr.InvalidTxnState)
			expectCode(t, "the same again", before.end(commit), nil)
			expect(t, "its answer", before.Producer, p.Producer)
		}
		expect(t, "values", c.committedValues(to, 0, 0), []string{"true"})
		expect(t, "end offset", c.listOffset(to, 0, latest).Offset, 4)
		p.Epoch += 5
		expectCode(t, "another epoch", p.end(false), since(version, 2, kerr.ProducerFenced, kerr.InvalidProducerEpoch))
		p.ID++
		expectCode(t, "another producer", p.end(false), kerr.InvalidProducerIDMapping)
	})
}

func TestDelayedRequestsCannotTouchTheNextTransaction(t *testing.T) {
	c := connect(t)
	to, p := c.newTopic(2), c.newTransactor()
	p.put(to, 0, "first")
	delayed := p.twin()
	p.finish(true)
	p.put(to, 0, "second")
	expectCode(t, "a delayed EndTxn", delayed.end(true), kerr.ProducerFenced)
	expectCode(t, "a delayed Produce", delayed.try(to, 0, "late"), kerr.InvalidProducerEpoch)
	expectCode(t, "one to another partition", delayed.try(to, 1, "late"), kerr.InvalidProducerEpoch)
	p.finish(false)
	expect(t, "values", slices.Concat(c.committedValues(to, 0, 0), c.committedValues(to, 1, 0)), []string{"first"})
}

func TestTransactionTimesOut(t *testing.T) {
	t.Parallel()
	connect(t).bothProtocols(func(t *testing.T, p *transactor, kip890 bool) {
		to, ordinary := p.newTopic(1), p.timeoutMs
		p.timeoutMs = 1
		expectCode(t, "InitProducerId", p.initialise(), nil)
		expect(t, "adding", p.add(to, 0), []int16{0})
		p.awaitCompletion()
		expectCode(t, "Produce", p.try(to, 0, "late"), kerr.InvalidProducerEpoch)
		if p.timeoutMs = ordinary; kip890 {
			expectCode(t, "committing", p.end(true), kerr.InvalidTxnState)
			expectCode(t, "aborting", p.end(false), nil)
		} else {
			expectCode(t, "committing", p.end(true), kerr.ProducerFenced)
		}
		expectCode(t, "the producer carries on", p.initialise(), nil)
		p.put(to, 0, "next")
		p.finish(true)
		expect(t, "values", p.committedValues(to, 0, 0), []string{"next"})
	})
}

func (c *conn) writeMarker(to topic, partition int32, marker kmsg.WriteTxnMarkersRequestMarker) int16 {
	c.t.Helper()
	marker.Topics = []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: to.name, Partitions: []int32{partition}}}
	return ask(c, &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{marker}}).Markers[0].Topics[0].Partitions[0].ErrorCode
}

func TestWriteTxnMarkers(t *testing.T) {
	connect(t).eachVersion(kmsg.WriteTxnMarkers, func(t *testing.T, c *conn, version int16) {
		to, p := c.newTopic(1), c.newTransactor()
		p.finish(false)
		p.put(to, 0, "hanging")
		marker := kmsg.WriteTxnMarkersRequestMarker{ProducerID: p.ID, ProducerEpoch: p.Epoch - 1, CoordinatorEpoch: 5}
		expectCode(t, "an old epoch", c.writeMarker(to, 0, marker), kerr.InvalidProducerEpoch)
		expectCode(t, "an unknown topic", c.writeMarker(absent(), 0, marker), kerr.UnknownTopicOrPartition)
		if marker.ProducerEpoch++; version >= 2 {
			marker.TransactionVersion = 2
			expectCode(t, "the same epoch under KIP-890", c.writeMarker(to, 0, marker), kerr.InvalidProducerEpoch)
			marker.ProducerEpoch++
		}
		expect(t, "stable offset before", c.stableOffset(to, 0), 0)
		expectCode(t, "aborting", c.writeMarker(to, 0, marker), nil)
		expectCode(t, "the same again", c.writeMarker(to, 0, marker), nil)
		expect(t, "stable offset after", c.stableOffset(to, 0), 3)
		expect(t, "values", c.committedValues(to, 0, 0), nil)
		marker.CoordinatorEpoch--
		expectCode(t, "an old coordinator", c.writeMarker(to, 0, marker), kerr.TransactionCoordinatorFenced)
	})
}

func TestDescribeAndListTransactions(t *testing.T) {
	c := connect(t)
	to, open, idle := c.newTopic(2), c.newTransactor(), c.newTransactor()
	open.put(to, 1, "value")
	status := open.status()
	expect(t, "started", status.StartTimestamp > epoch, true)
	expect(t, "the open one", status, kmsg.DescribeTransactionsResponseTransactionState{
		TransactionalID: open.name, State: "Ongoing", TimeoutMillis: open.timeoutMs, StartTimestamp: status.StartTimestamp, ProducerID: open.ID,
		Topics: []kmsg.DescribeTransactionsResponseTransactionStateTopic{{Topic: to.name, Partitions: []int32{1}}},
	})
	expect(t, "the idle one's start", idle.status().StartTimestamp, -1)
	expectCode(t, "an unknown id", c.transactor(absent().name).status().ErrorCode, kerr.TransactionalIDNotFound)

	c.eachVersion(kmsg.ListTransactions, func(t *testing.T, c *conn, version int16) {
		list := func(narrow func(*kmsg.ListTransactionsRequest)) (states []string, response *kmsg.ListTransactionsResponse) {
			request := kmsg.NewPtrListTransactionsRequest()
			request.ProducerIDFilters = []int64{idle.ID, open.ID}
			narrow(request)
			response = ask(c, request)
			for _, found := range response.TransactionStates {
				states = append(states, found.TransactionState)
			}
			return slices.Sorted(slices.Values(states)), response
		}
		both := []string{"Empty", "Ongoing"}
		states, _ := list(func(r *kmsg.ListTransactionsRequest) { r.ProducerIDFilters = r.ProducerIDFilters[:1] })
		expect(t, "by producer", states, both[:1])
		states, response := list(func(r *kmsg.ListTransactionsRequest) { r.StateFilters = []string{"Ongoing", "Dead", "empty"} })
		expect(t, "by state", states, both[1:])
		expect(t, "unknown states", response.UnknownStateFilters, []string{"empty"})
		states, _ = list(func(r *kmsg.ListTransactionsRequest) { r.DurationFilterMillis = 3_600_000 })
		expect(t, "by duration", states, since(version, 1, both[:1], both))
		states, _ = list(func(r *kmsg.ListTransactionsRequest) {
			r.TransactionalIDPattern = new(idle.name[:20] + "|" + open.name[:20] + ".*")
		})
		expect(t, "by pattern", states, since(version, 2, both[1:], both))
		_, response = list(func(r *kmsg.ListTransactionsRequest) { r.TransactionalIDPattern = new("a)(b") })
		expectCode(t, "a bad pattern", response.ErrorCode, since(version, 2, kerr.InvalidRegularExpression, nil))
		_, response = list(func(r *kmsg.ListTransactionsRequest) {
			r.TransactionalIDPattern = new("(abcdefghijklmnopqrstuvwxyz){1000}")
		})
		expectCode(t, "a costly pattern", response.ErrorCode, since(version, 2, kerr.InvalidRegularExpression, nil))
	})
}

func TestReadCommittedEndsAtTheOldestOpenTransaction(t *testing.T) {
	c := connect(t)
	to, slow, quick := c.newTopic(1), c.newTransactor(), c.newTransactor()
	c.append(to, 0, pair("plain"))
	slow.put(to, 0, "slow")
	quick.put(to, 0, "kept")
	quick.finish(true)
	quick.put(to, 0, "dropped")
	quick.finish(false)
	expect(t, "stable offset and end", []int64{c.stableOffset(to, 0), c.listOffset(to, 0, latest).Offset}, []int64{2, 7})
	expect(t, "values", c.committedValues(to, 0, 0), []string{"plain", "plain"})
	for _, timestamp := range []int64{epoch + 1, -3} {
		request := listing(to, 0, timestamp)
		request.IsolationLevel = 1
		expect(t, "an offset by time is stable", ask(c, request).Topics[0].Partitions[0].Offset < 2, true)
	}

	waiting, poll := c.again(), fetching(to, 2)
	poll.IsolationLevel, poll.MaxWaitMillis = 1, 2*timeoutMillis
	waiting.send(poll)
	waiting.expectSilence()
	slow.finish(false)
	expect(t, "aborted transactions", receive(waiting, poll).Topics[0].Partitions[0].AbortedTransactions,
		[]kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: quick.ID, FirstOffset: 5}, {ProducerID: slow.ID, FirstOffset: 2}})
	for offset := range int64(8) {
		expect(t, fmt.Sprint("values from ", offset), c.committedValues(to, 0, offset), append([]string(nil),
			[]string{"plain", "plain", "kept"}[[]int{0, 1, 2, 2, 3, 3, 3, 3}[offset]:]...))
	}
}
