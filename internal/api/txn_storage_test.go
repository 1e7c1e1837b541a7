package api_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/txn"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

func TestMarkersForManyPartitionsShareACommit(t *testing.T) {
	s := start(t, nil)
	c := s.dial()
	to, p := c.newTopic(100), c.newTransactor()
	for partition := range int32(100) {
		p.put(to, partition, "value")
	}
	var syncs atomic.Int64
	s.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Sync && strings.Contains(op.Path, "cordwood-journal") {
			syncs.Add(1)
		}
		return nil
	})
	p.finish(true)
	// One for each step, and room for those that the journal makes by itself.
	if syncs.Load() > 10 {
		t.Errorf("the commit took %d syncs", syncs.Load())
	}
}

func TestATransactionOutlivesItsTopics(t *testing.T) {
	connect(t).bothProtocols(func(t *testing.T, p *transactor, _ bool) {
		kept, deleted, old := p.newTopic(1), p.newTopic(1), p.newTopic(1)
		for _, to := range []topic{kept, deleted, old} {
			p.put(to, 0, "value")
		}
		p.deleteTopic(deleted)
		p.deleteTopic(old)
		reborn := topic{old.name, p.createTopics(creation(old.name, 1))[0].TopicID}
		settled(t, "the topic was served", func() bool { return p.again().produce(reborn, 0, pair("plain")).ErrorCode == 0 })
		other := p.newTransactor()
		other.put(reborn, 0, "other")
		p.finish(false)
		expect(t, "stable offsets", []int64{p.stableOffset(kept, 0), p.stableOffset(reborn, 0)}, []int64{2, 2})
		other.finish(true)
		expect(t, "the new topic's values", p.committedValues(reborn, 0, 0), []string{"plain", "plain", "other"})
	})
}

func TestATransactionWaitsForAnOfflinePartitionAndMarksTheOthersOnce(t *testing.T) {
	t.Parallel()
	s := startTransactional(t, nil)
	p, to := s.apart()
	p.put(to, 0, "value")
	p.put(to, 1, "value")
	s.fail("/second", crashfs.Sync, syscall.EIO)
	expectCode(t, "EndTxn", p.end(true), nil)
	eventually(t, "it has been tried again", func() bool { return s.metric("cordwood_transaction_marker_retries_total") >= 3 })
	expect(t, "the healthy partition's stable offset", p.stableOffset(to, 0), 2)
	expect(t, "open transactions", s.metric("cordwood_open_transactions"), 1)
	expect(t, "the oldest has waited", s.metric("cordwood_oldest_open_transaction_age_seconds") >= 1, true)
	expectCode(t, "the next transaction", p.try(to, 0, "next"), kerr.ConcurrentTransactions)

	p.reconnect(s.powerCut())
	p.awaitCompletion()
	expect(t, "values", slices.Concat(p.committedValues(to, 0, 0), p.committedValues(to, 1, 0)), []string{"value", "value"})
	expect(t, "the oldest age", s.metric("cordwood_oldest_open_transaction_age_seconds"), 0)
}

func TestTransactionsEndOnAFullDisk(t *testing.T) {
	t.Parallel()
	s := startTransactional(t, settings{"log.dirs": "/data"})
	c := s.dial()
	to, hog, committer, zombie := c.newTopic(2), c.newTopic(1), c.newTransactor(), c.newTransactor()
	committer.put(to, 0, "committed")
	zombie.put(to, 0, "aborted")
	expect(t, "adding a partition that has no space set aside", committer.add(to, 1), []int16{0})
	committer.expectOffset(to, true, -1, nil)
	eventually(t, "the disk is full", func() bool { return c.produce(hog, 0, pair(strings.Repeat("x", 256<<10))).ErrorCode != 0 })
	usage, err := s.disk.Usage("/")
	must(t, err)
	stranger, err := s.disk.Open("/stranger", vfs.Create)
	must(t, err)
	must(t, stranger.Allocate(0, usage.FreeBytes))
	expectCode(t, "a producer", c.produce(to, 1, pair("refused")).ErrorCode, kerr.KafkaStorageError)

	committer.putOffset(to, 7)
	committer.finish(true)
	expectCode(t, "fencing", c.transactor(zombie.name).initialise(), nil)
	committer.reconnect(s.powerCut())
	expect(t, "values", committer.committedValues(to, 0, 0), []string{"committed"})
	expect(t, "stable offsets", []int64{committer.stableOffset(to, 0), committer.stableOffset(to, 1)}, []int64{4, 1})
	committer.expectOffset(to, true, 7, nil)
}

func TestANewProducersSecondBatchCannotReplaceItsRefusedFirst(t *testing.T) {
	s := start(t, nil)
	c := s.dial()
	to := c.newTopic(1)
	s.fail("/data/"+to.name, crashfs.Allocate, syscall.ENOSPC)
	expectCode(t, "the first", c.produce(to, 0, sequenced(5, 0, 0)).ErrorCode, kerr.KafkaStorageError)
	s.disk.SetHook(nil)
	expectCode(t, "the second", c.produce(to, 0, sequenced(5, 0, 2)).ErrorCode, kerr.OutOfOrderSequenceNumber)
	c.append(to, 0, sequenced(5, 0, 0))
	c.append(to, 0, sequenced(5, 0, 2))
}

func TestOpenTransactionsSurviveMovesAndRestarts(t *testing.T) {
	s := startTransactional(t, nil)
	p, to := s.apart()
	aborter := p.newTransactor()
	p.put(to, 0, "first")
	p.putOffset(to, 7)
	aborter.put(to, 0, "aborted")
	for _, dir := range []string{"/second", "/first"} {
		for _, moved := range []topic{to, transactionState, {name: "__consumer_offsets"}} {
			p.place(moved, 0, dir)
		}
		expect(t, "stable offset", p.stableOffset(to, 0), 0)
		p.put(to, 0, dir)
	}
	aborter.finish(false)
	p.place(to, 0, "/second")
	must(t, s.stop())
	s.serve(s.disk)
	p.reconnect(s.dial())
	expect(t, "stable offset after a clean stop", p.stableOffset(to, 0), 0)
	p.finish(true)
	expect(t, "values", p.committedValues(to, 0, 0), []string{"first", "/second", "/first"})
	p.expectOffset(to, true, 7, nil)
}

func TestATransactionStaysOpenWhenItsFirstRecordsAreRemoved(t *testing.T) {
	s := startTransactional(t, nil)
	p, to := s.apart("file.delete.delay.ms=0")
	p.put(to, 0, "removed")
	expectCode(t, "DeleteRecords", p.deleteRecords(to, 0, latest).ErrorCode, nil)
	p.reconnect(s.powerCut())
	p.append(to, 0, pair("plain"))
	expect(t, "stable offset", p.stableOffset(to, 0), 1)
	p.put(to, 0, "aborted")
	p.finish(false)
	expect(t, "values", s.powerCut().committedValues(to, 0, 1), []string{"plain", "plain"})
}

// storedKinds counts the records and the markers in a partition.
func (c *conn) storedKinds(of topic) (records, markers int) {
	c.t.Helper()
	for offset, end := int64(0), c.listOffset(of, 0, latest).Offset; offset < end; {
		for data := c.fetch(of, 0, offset).RecordBatches; len(data) > 0; {
			b := batch.Batch(data[:batch.Batch(data).Size()])
			if data, offset = data[len(b):], b.LastOffset()+1; b.IsControl() {
				markers += int(b.Count())
			} else {
				records += int(b.Count())
			}
		}
	}
	return records, markers
}

func TestCompactionKeepsWhatTransactionsDecided(t *testing.T) {
	t.Parallel()
	for _, kip890 := range []bool{false, true} {
		s := startTransactional(t, settings{"log.initial.task.delay.ms": "0", "log.cleaner.backoff.ms": "5"})
		p := s.dial().newTransactor()
		if !kip890 {
			p.classic()
		}
		to := p.newTopic(1, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0", "max.compaction.lag.ms=1", "delete.retention.ms=0")
		for _, value := range []string{"a superseded", "a committed", "a aborted", "b aborted", "c committed"} {
			p.put(to, 0, value)
			p.finish(!strings.HasSuffix(value, "aborted"))
		}
		must(t, s.logOf(to).Roll()) // Or the open transaction would keep the cleaner off all the rest.
		p.put(to, 0, "c open")
		eventually(t, "only two records and the open one are left", func() bool {
			records, _ := p.storedKinds(to)
			return records == 3
		})
		want := []string{"a committed", "c committed"}
		expect(t, "values", p.committedValues(to, 0, 0), want)
		p.finish(false)
		p.reconnect(s.powerCut())
		p.put(to, 0, "d committed")
		p.finish(true)
		// A marker goes in a later round than its records, and it takes new records to bring one about.
		eventually(t, "only the markers of those records are left", func() bool {
			p.append(to, 0, keyed(batch.Plain(), "filler"))
			_, markers := p.storedKinds(to)
			return markers == 3
		})
		c := s.powerCut()
		expect(t, "values at the end", c.committedValues(to, 0, 0)[:4], append(want, "d committed", "filler"))
		expect(t, "stable offset", c.stableOffset(to, 0), c.listOffset(to, 0, latest).Offset)
	}
}

func TestCoordinatorsLoadTheirCompactedTopics(t *testing.T) {
	t.Parallel()
	s := startTransactional(t, settings{
		"log.initial.task.delay.ms": "0", "log.cleaner.backoff.ms": "5", "log.cleaner.min.cleanable.ratio": "0",
		"log.cleaner.max.compaction.lag.ms": "1", "log.cleaner.delete.retention.ms": "0",
	})
	c := s.dial()
	of, p := c.newTopic(1), c.newTransactor()
	for offset := range int64(4) {
		p.putOffset(of, offset)
		p.finish(offset < 3)
	}
	offsets, state := topic{"__consumer_offsets", c.metadata("__consumer_offsets").TopicID}, topic{transactionState.name, c.metadata(transactionState.name).TopicID}
	must(t, s.logOf(offsets).Roll())
	p.putOffset(of, 9)
	eventually(t, "both topics are compacted", func() bool {
		offsetRecords, _ := c.storedKinds(offsets)
		stateRecords, _ := c.storedKinds(state)
		return offsetRecords == 2 && stateRecords == 1
	})
	p.reconnect(s.powerCut())
	p.expectOffset(of, false, 2, nil)
	p.expectOffset(of, true, -1, kerr.UnstableOffsetCommit)
	p.finish(true)
	p.expectOffset(of, true, 9, nil)
}

func TestLimitsOnProducersAndTransactions(t *testing.T) {
	s := startTransactional(t, settings{"transactional.id.max.count": "1", "transaction.max.partitions": "2"})
	c := s.dial()
	to, p := c.newTopic(3, "max.producer.ids=1"), c.newTransactor()
	expectCode(t, "a second transactional id", c.transactor("second").initialise(), kerr.PolicyViolation)
	p.put(to, 0, "value")
	expectCode(t, "a second producer in a partition", c.produce(to, 0, sequenced(p.ID+1, 0, 0)).ErrorCode, kerr.PolicyViolation)
	c.append(to, 0, pair("no producer id"))
	c.append(to, 1, sequenced(p.ID+1, 0, 0))
	expectCode(t, "a transactional one", p.try(to, 1, "value"), kerr.PolicyViolation)
	expectCode(t, "a third partition", p.try(to, 2, "value"), kerr.PolicyViolation)
	p.finish(false)

	c = s.powerCut()
	expectCode(t, "the first id after a restart", c.transactor(p.name).initialise(), nil)
	expectCode(t, "the second", c.transactor("second").initialise(), kerr.PolicyViolation)
}

func TestOutcomesAreCountedAndIdleIDsExpire(t *testing.T) {
	s := startTransactional(t, nil)
	c := s.dial()
	to, p := c.newTopic(1), c.newTransactor()
	for _, commit := range []bool{true, true, false} {
		p.put(to, 0, "value")
		p.finish(commit)
	}
	p.put(to, 0, "value")
	p.timeoutMs = 1
	expectCode(t, "InitProducerId", p.initialise(), nil)
	p.add(to, 0)
	p.awaitCompletion()
	eventually(t, "the outcomes are counted", func() bool {
		var counts []float64
		for _, outcome := range []string{"committed", "aborted", "fenced", "timed_out"} {
			counts = append(counts, s.metric("cordwood_transactions_total", outcome))
		}
		return fmt.Sprint(counts) == "[2 1 1 1]"
	})
	expect(t, "ids", s.metric("cordwood_transactional_ids"), 1)

	s.settings["transactional.id.expiration.ms"] = "1"
	p.reconnect(s.powerCut())
	eventually(t, "the id expires", func() bool { return p.status().ErrorCode == kerr.TransactionalIDNotFound.Code })
	expect(t, "ids afterwards", s.metric("cordwood_transactional_ids"), 0)
}

func TestWithoutVerificationAStrayWriteHangsUntilAnOperatorAbortsIt(t *testing.T) {
	c := startTransactional(t, settings{"transaction.partition.verification.enable": "false"}).dial()
	to, p := c.newTopic(1), c.newTransactor().classic()
	expectCode(t, "the stray write", p.try(to, 0, "stray"), nil)
	expect(t, "state", p.status().State, "Empty")
	expect(t, "stable offset", c.stableOffset(to, 0), 0)
	marker := kmsg.WriteTxnMarkersRequestMarker{ProducerID: p.ID}
	expectCode(t, "aborting", c.writeMarker(to, 0, marker), nil)
	expect(t, "stable offset afterwards", c.stableOffset(to, 0), 2)
	expectCode(t, "the coordinator's own topic", c.writeMarker(transactionState, 0, marker), kerr.InvalidTopicException)
	p.Producer = txn.NoProducer
	expectCode(t, "a write with no producer id", p.try(to, 0, "stray"), kerr.InvalidProducerIDMapping)
}
