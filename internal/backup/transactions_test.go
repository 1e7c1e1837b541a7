package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

const ledgerPartitions = 4

var oneRecord = []kmsg.Record{{Value: []byte("value")}}

// transact writes "ID NUMBER" to each partition of the ledger, and commits number as the offset of the
// group that is named as the producer is.
func transact(ctx context.Context, producer *kgo.Client, id string, topicID [16]byte, number int, commit bool) error {
	if err := producer.BeginTransaction(); err != nil {
		return err
	}
	var records []*kgo.Record
	for partition := range int32(ledgerPartitions) {
		records = append(records, &kgo.Record{Topic: "ledger", Partition: partition, Value: fmt.Appendf(nil, "%s %d", id, number)})
	}
	if err := producer.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return err
	}
	request := kmsg.NewPtrTxnOffsetCommitRequest()
	request.TransactionalID, request.Group = id, id
	request.ProducerID, request.ProducerEpoch, _ = producer.ProducerID(ctx) // It has produced, so it has one.
	request.Topics = []kmsg.TxnOffsetCommitRequestTopic{{
		Topic: "ledger", TopicID: topicID, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: int64(number), LeaderEpoch: -1}},
	}}
	response, err := request.RequestWith(ctx, producer)
	if err == nil {
		err = kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
	}
	return errors.Join(err, producer.EndTransaction(ctx, kgo.TransactionEndTry(commit)))
}

// checkLedger requires each producer's commits, up to its group's offset and no further, in every
// partition. Every third transaction was aborted. It returns their number.
func checkLedger(t *testing.T, n *node, ids []string) (total int) {
	t.Helper()
	for _, id := range ids {
		offsets, err := n.admin.FetchOffsets(t.Context(), id)
		if !errors.Is(err, kerr.GroupIDNotFound) {
			check(t, err)
		}
		var want []string
		for number := 1; number <= int(offsets["ledger"][0].At); number++ {
			if number%3 != 0 {
				want = append(want, id+" "+strconv.Itoa(number))
			}
		}
		for partition := range int32(ledgerPartitions) {
			same(t, slices.DeleteFunc(n.committed("ledger", partition), func(value string) bool { return !strings.HasPrefix(value, id) }), want)
		}
		total += len(want)
	}
	return total
}

func TestEachTransactionIsRestoredWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	source, store := start(t, nil, t.TempDir()), newStore(t)
	source.create("ledger", ledgerPartitions)
	topics, err := source.admin.ListTopics(t.Context())
	check(t, err)
	// This one stays open, so the last stable offset of its partition is behind all the others.
	idler := source.newClient(kgo.TransactionalID("idler"), kgo.TransactionTimeout(10*time.Minute))
	check(t, idler.BeginTransaction())
	check(t, idler.ProduceSync(t.Context(), &kgo.Record{Topic: "ledger", Value: []byte("idler 1")}).FirstErr())

	ids := []string{"a", "b", "c", "d"}
	var load errgroup.Group
	var stop atomic.Bool
	var commits atomic.Int64
	for _, id := range ids {
		producer := source.newClient(kgo.TransactionalID(id))
		load.Go(func() error {
			for number := 1; !stop.Load(); number++ {
				if err := transact(t.Context(), producer, id, topics["ledger"].ID, number, number%3 != 0); err != nil {
					commits.Store(1 << 40)
					return err
				}
				if number%3 != 0 {
					commits.Add(1)
				}
			}
			return nil
		})
	}
	const generations = 8
	var atLeast []int64
	var results []Result
	for range generations {
		before := commits.Load()
		eventually(t, "commits", func() bool { return commits.Load() > before+4 || before >= 1<<40 })
		atLeast = append(atLeast, commits.Load())
		result, err := source.tryBackUp(Options{Store: store, Keep: Keep{Last: generations}})
		check(t, err)
		results = append(results, result)
	}
	stop.Store(true)
	check(t, load.Wait())

	ids = append(ids, "idler")
	for i, result := range results {
		if got := checkLedger(t, restore(t, RestoreOptions{Store: store, Generation: result.Number}), ids); int64(got) < atLeast[i] {
			t.Fatalf("generation %d has %d commits, and %d were acknowledged before it", result.Number, got, atLeast[i])
		}
		if i > 0 {
			between := result.Taken.Add(-result.Taken.Sub(results[i-1].Taken) / 2)
			if got := checkLedger(t, restore(t, RestoreOptions{Store: store, Until: between}), ids); int64(got) < atLeast[i-1] {
				t.Fatalf("after generation %d there are %d commits, and %d were acknowledged before it", i, got, atLeast[i-1])
			}
		}
	}
}

func TestProducersOfTheLostBrokerCanDoNoHarm(t *testing.T) {
	t.Parallel()
	source, store := start(t, nil, t.TempDir()), newStore(t)
	source.create("events", 1)
	idempotent, err := source.conn.NewProducerID()
	check(t, err)
	batch := client.Batch{Records: oneRecord, Idempotent: true, ProducerID: idempotent}.Encode()
	_, err = source.conn.Produce("events", 0, batch)
	check(t, err)
	survivor := source.newClient(kgo.TransactionalID("survivor"))
	check(t, survivor.BeginTransaction())
	check(t, survivor.ProduceSync(t.Context(), &kgo.Record{Topic: "events", Value: []byte("half")}).FirstErr())
	source.backUp(store)
	var lastID int64
	for range 1001 { // More than the block that the backup knows of.
		lastID, err = source.conn.NewProducerID()
		check(t, err)
	}

	restored := restore(t, RestoreOptions{Store: store})
	if offset, err := restored.conn.Produce("events", 0, batch); err != nil || offset != 0 {
		t.Fatalf("a retry from before the backup got offset %d: %v", offset, err)
	}
	if id, err := restored.conn.NewProducerID(); err != nil || id <= lastID {
		t.Fatalf("the restored broker gave out id %d, and the lost one had reached %d: %v", id, lastID, err)
	}
	end := kmsg.NewPtrEndTxnRequest()
	end.TransactionalID, end.Commit = "survivor", true
	end.ProducerID, end.ProducerEpoch, err = survivor.ProducerID(t.Context())
	check(t, err)
	if response, err := end.RequestWith(t.Context(), restored.client); err != nil || response.ErrorCode != kerr.InvalidProducerIDMapping.Code {
		t.Fatalf("the survivor's commit got %+v: %v", response, err)
	}
	successor := restored.newClient(kgo.TransactionalID("survivor"))
	check(t, successor.BeginTransaction())
	check(t, successor.ProduceSync(t.Context(), &kgo.Record{Topic: "events", Value: []byte("whole")}).FirstErr())
	check(t, successor.EndTransaction(t.Context(), kgo.TryCommit))
	same(t, restored.committed("events", 0), []string{"value", "whole"})

	// A consumer that had read further at the lost broker learns where the two part.
	request := kmsg.NewPtrOffsetForLeaderEpochRequest()
	request.ReplicaID = -1
	request.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: "events", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1}}}}
	if response, err := request.RequestWith(t.Context(), restored.client); err != nil || response.Topics[0].Partitions[0].EndOffset != 2 {
		t.Fatalf("the old epoch's end is %+v: %v", response, err)
	}
}

// tick returns a time that lies between all records before and all after.
func tick() time.Time {
	time.Sleep(2 * time.Millisecond)
	defer time.Sleep(2 * time.Millisecond)
	return time.Now()
}

func TestUntilTakesAMistakeBack(t *testing.T) {
	t.Parallel()
	source, store := start(t, nil, t.TempDir()), newStore(t)
	for _, topic := range []string{"events", "dropped", "ledger"} {
		source.create(topic, 2)
		source.fill(topic, 0, 2, 1)
	}
	source.create("state", 1, smallSegments)
	source.fill("state", 0, 2, 2)
	beforeAny, wantFirst := tick(), source.records("events", 0)
	source.fill("events", 0, 1, 1)
	source.backUp(store)
	source.fill("events", 0, 2, 1)
	source.commit("events", 0, 4)

	// Its record in partition 1 is stamped ahead of time, and comes after the later transaction's.
	early, late := source.newClient(kgo.TransactionalID("early")), source.newClient(kgo.TransactionalID("late"))
	check(t, errors.Join(early.BeginTransaction(), late.BeginTransaction()))
	check(t, late.ProduceSync(t.Context(), &kgo.Record{Topic: "ledger", Partition: 1, Value: []byte("late")}).FirstErr())
	check(t, early.ProduceSync(t.Context(), &kgo.Record{Topic: "ledger", Partition: 1, Value: []byte("early"), Timestamp: time.Now().Add(time.Minute)}).FirstErr())
	check(t, early.EndTransaction(t.Context(), kgo.TryCommit))
	wantEvents, wantDropped, wantState := source.records("events", 0), source.records("dropped", 0), source.records("state", 0)

	until := tick()
	check(t, late.EndTransaction(t.Context(), kgo.TryCommit))
	source.fill("events", 0, 2, 1)
	source.commit("events", 0, 7)
	check(t, source.conn.DeleteRecords("events", 0, 6))
	check(t, source.conn.DeleteTopic("dropped"))
	source.fill("state", 0, 10, 2)
	check(t, source.conn.Set("state", "cleanup.policy", "compact"))
	source.awaitCompaction("state", 12)
	source.backUp(store)

	said := new(notes)
	restored := restore(t, RestoreOptions{Store: store, Until: until, Reporter: said.reporter()})
	same(t, restored.records("events", 0), wantEvents)
	same(t, restored.records("dropped", 0), wantDropped)
	same(t, restored.records("state", 0), wantState)
	same(t, restored.committed("ledger", 1), []string{"early"})
	said.require(t, "topic dropped was deleted before the next backup")
	said.require(t, "state-0 is as in generation 1")
	if offsets, err := restored.admin.FetchOffsets(t.Context(), "readers"); err != nil || offsets["events"][0].At != 4 {
		t.Fatalf("the group is at %v: %v", offsets, err)
	}
	same(t, restore(t, RestoreOptions{Store: store, Until: beforeAny}).records("events", 0), wantFirst)
}

func TestNoCutIsTakenWhileATransactionIsHalfMarked(t *testing.T) {
	t.Parallel()
	disk, store := crashfs.New(0), newStore(t)
	const dirs = "/one,/two"
	source := start(t, disk, dirs)
	source.create("ledger", 2) // One partition in each directory.
	producer := source.newClient(kgo.TransactionalID("a"))
	check(t, producer.BeginTransaction())
	check(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "ledger", Value: []byte("a")}, &kgo.Record{Topic: "ledger", Partition: 1, Value: []byte("a")}).FirstErr())

	// The directory that does not have the coordinator's state stalls, so only one marker is committed.
	stalled, release := "/one", make(chan struct{})
	if _, err := disk.Stat(fmt.Sprintf("/one/__transaction_state-%d", coordinator.PartitionOf("a", 2))); err == nil {
		stalled = "/two"
	}
	disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Sync && strings.HasPrefix(op.Path, stalled) {
			<-release
		}
		return nil
	})
	defer close(release)
	check(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	eventually(t, "one marker", func() bool {
		return source.offset("ledger", 0, client.Latest)+source.offset("ledger", 1, client.Latest) == 3
	})
	if _, err := ask(t.Context(), Broker{source.client, patience}, extension.BackupCut, struct{}{}); !errors.Is(err, kerr.ConcurrentTransactions) {
		t.Fatalf("the cut gave %v", err)
	}

	// After a power cut the other marker has to be written again, and a backup waits for that.
	copied := disk.PowerCutLosingAll()
	source.crashed = true
	start(t, copied, dirs).backUp(store)
	restored := restore(t, RestoreOptions{Store: store})
	same(t, slices.Concat(restored.committed("ledger", 0), restored.committed("ledger", 1)), []string{"a", "a"})
}
