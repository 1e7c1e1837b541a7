package broker

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/txn"
	"github.com/cordwood/cordwood/log"
)

// coordinatorOf returns the leader of the partition of an internal topic that holds a key.
func (c *testCluster) coordinatorOf(topic, key string) (node int32) {
	c.t.Helper()
	client := c.admin()
	eventually(c.t, key+" has a coordinator", func() bool {
		find := client.FindGroupCoordinators
		if topic == replica.TransactionsTopic {
			find = client.FindTxnCoordinators
		}
		found := find(bounded(c.t), key)[key]
		node = found.NodeID
		return found.Err == nil && c.nodes[node].Broker != nil
	})
	return node
}

// keyAt returns a group or transactional id that a node coordinates.
func (c *testCluster) keyAt(topic string, node int32) string {
	c.t.Helper()
	c.coordinatorOf(topic, "any")
	c.awaitInSync(topic, 3)
	internal := c.nodes[node].replicas.Topic(topic)
	for i := range 100 {
		key := fmt.Sprint("key-", i)
		if state, _ := internal.State(coordinator.PartitionOf(key, internal.PartitionCount)); state.Leader == node {
			return key
		}
	}
	c.t.Fatalf("node %d leads no partition of %s", node, topic)
	return ""
}

// begin writes a value to each of some partitions, in a new transaction.
func (c *testCluster) begin(client *kgo.Client, topic, value string, partitions ...int32) {
	c.t.Helper()
	must(c.t, client.BeginTransaction())
	for _, partition := range partitions {
		must(c.t, client.ProduceSync(bounded(c.t), &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)}).FirstErr())
	}
}

// awaitCommitted waits until a read_committed consumer has had just these values from each of the partitions.
func (c *testCluster) awaitCommitted(topic string, want []string, partitions ...int32) {
	c.t.Helper()
	starts, got := map[int32]kgo.Offset{}, map[int32][]string{}
	for _, partition := range partitions {
		starts[partition] = kgo.NewOffset().AtStart()
	}
	client, ctx := c.client(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts}),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(50*time.Millisecond)), bounded(c.t)
	defer client.Close()
	for _, partition := range partitions {
		for len(got[partition]) < len(want) && ctx.Err() == nil {
			client.PollFetches(ctx).EachRecord(func(r *kgo.Record) { got[r.Partition] = append(got[r.Partition], string(r.Value)) })
		}
		if !slices.Equal(got[partition], want) {
			c.t.Fatalf("partition %d has %q, want %q", partition, got[partition], want)
		}
	}
}

// protocols has the options of a producer that follows each.
var protocols = map[string][]kgo.Opt{"classic": {kgo.MaxVersions(kversion.V3_9_0())}, "KIP-890": nil}

func TestTransactionsSpanBrokersAndOutliveTheirCoordinator(t *testing.T) {
	t.Parallel()
	for name, options := range protocols {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, nil)
			c.createTopic("t", 3, 3, "min.insync.replicas=2")
			id := c.keyAt(replica.TransactionsTopic, 1)
			client := c.client(append(options, kgo.TransactionalID(id), retryRefusals)...)
			c.begin(client, "t", "a", 0, 1, 2)
			must(t, client.EndTransaction(bounded(t), kgo.TryCommit))
			c.begin(client, "t", "aborted", 0, 1, 2)
			must(t, client.EndTransaction(bounded(t), kgo.TryAbort))
			c.begin(client, "t", "b", 0, 1, 2)
			c.cut(1)
			must(t, client.EndTransaction(bounded(t), kgo.TryCommit))
			c.begin(client, "t", "c", 0, 1, 2)
			must(t, client.EndTransaction(bounded(t), kgo.TryCommit))
			c.awaitCommitted("t", []string{"a", "b", "c"}, 0, 1, 2)
		})
	}
}

func TestOffsetsInATransactionReachAGroupOnAnotherBroker(t *testing.T) {
	t.Parallel()
	c := startCluster(t, map[string]string{"group.initial.rebalance.delay.ms": "0"})
	id, group := c.keyAt(replica.TransactionsTopic, 1), c.keyAt(replica.OffsetsTopic, 2)
	for name, options := range protocols {
		c.createTopic(name, 1, 3)
		c.produce(name, "a", "b")
		client := c.client(append(options, kgo.TransactionalID(id), kgo.ConsumerGroup(group), kgo.ConsumeTopics(name))...)
		session, err := kgo.NewGroupTransactSession(client.Opts()...)
		client.Close()
		must(t, err)
		must(t, session.PollRecords(bounded(t), 1).Err())
		must(t, session.Begin())
		if committed, err := session.End(bounded(t), kgo.TryCommit); err != nil || !committed {
			t.Fatalf("%s: committed %v, error %v", name, committed, err)
		}
		session.Close()
		offsets, err := c.admin().FetchOffsets(kadm.RequireStable(bounded(t)), group)
		if found, _ := offsets.Lookup(name, 0); err != nil || found.At != 1 {
			t.Errorf("%s: the offset is %+v, error %v", name, found, err)
		}
	}
}

// createOn creates a topic whose one partition has its only replica on a node.
func (c *testCluster) createOn(topic string, node int32) {
	c.t.Helper()
	request := &kmsg.CreateTopicsRequest{TimeoutMillis: 10_000, Topics: []kmsg.CreateTopicsRequestTopic{{
		Topic: topic, NumPartitions: -1, ReplicationFactor: -1,
		ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{node}}},
	}}}
	response, err := request.RequestWith(bounded(c.t), c.client())
	must(c.t, err)
	must(c.t, kerr.ErrorForCode(response.Topics[0].ErrorCode))
	c.awaitPartition(topic, "it is placed", func(p metadata.Partition) bool { return p.IsPlacedOn(node) })
}

func (c *testCluster) awaitState(id, want string) {
	c.t.Helper()
	admin := c.admin()
	eventually(c.t, id+" is "+want, func() bool {
		described, _ := admin.DescribeTransactions(bounded(c.t), id)
		return described[id].State == want
	})
}

func TestANewCoordinatorFinishesAndTimesOutTransactionsUnasked(t *testing.T) {
	t.Parallel()
	c := startCluster(t, nil)
	c.createOn("far", 3)
	c.createOn("near", 2)
	c.createOn("doomed", 3)
	id := c.keyAt(replica.TransactionsTopic, 1)
	decided := c.client(kgo.TransactionalID(id), retryRefusals)
	c.begin(decided, "far", "decided", 0)
	must(t, decided.ProduceSync(bounded(t), &kgo.Record{Topic: "doomed"}).FirstErr())
	c.stop(3)
	must(t, decided.EndTransaction(bounded(t), kgo.TryCommit))
	decided.Close()
	c.awaitState(id, "PrepareCommit")

	// Adding three to the last character leaves an id in its partition.
	neighbour := id[:len(id)-1] + string(id[len(id)-1]+3)
	other := c.client(kgo.TransactionalID(neighbour), kgo.TransactionTimeout(1500*time.Millisecond), retryRefusals)
	c.begin(other, "near", "unhindered", 0)
	must(t, other.EndTransaction(bounded(t), kgo.TryCommit))
	c.awaitState(neighbour, "CompleteCommit")
	_, err := kadm.NewClient(other).DeleteTopic(bounded(t), "doomed")
	must(t, err)
	c.begin(other, "near", "forgotten", 0)
	other.Close()

	c.cut(1)
	c.start(3)
	c.produce("near", "plain")
	c.awaitCommitted("far", []string{"decided"}, 0)
	c.awaitCommitted("near", []string{"unhindered", "plain"}, 0)
	c.awaitState(id, "CompleteCommit")
}

func TestALeaderRefusesWhatTheCoordinatorDoesNotKnowAndALateMarker(t *testing.T) {
	t.Parallel()
	c := startCluster(t, nil)
	c.createOn("t", 2)
	c.createOn("other", 2)
	id := c.keyAt(replica.TransactionsTopic, 1)
	client := c.client(append(protocols["classic"], kgo.TransactionalID(id), retryRefusals)...)
	c.begin(client, "t", "first", 0)
	must(t, client.EndTransaction(bounded(t), kgo.TryCommit))
	c.begin(client, "t", "second", 0)

	for bytes, err := range c.nodes[2].log("t").Batches(0) {
		must(t, err)
		b := batch.Batch(bytes)
		if marker, isMarker := b.Marker(); isMarker {
			late := log.Marker{
				ProducerID: b.ProducerID(), ProducerEpoch: b.ProducerEpoch(), Commit: true,
				CoordinatorEpoch: marker.CoordinatorEpoch, TimestampMs: b.MaxTimestamp(), MayBeLate: true,
			}
			if err := c.nodes[2].transactions.WriteMarkers(bounded(t), late, []txn.Partition{{Topic: "t"}})[0]; !errors.Is(err, kerr.TransactionCoordinatorFenced) {
				t.Errorf("a copy of the first marker got %v", err)
			}
		}
	}
	producerID, epoch, err := client.ProducerID(bounded(t))
	must(t, err)
	for want, epoch := range map[*kerr.Error]int16{kerr.TransactionAbortable: epoch, kerr.InvalidProducerEpoch: epoch + 1} {
		fields := batch.Plain()
		fields.ProducerID, fields.ProducerEpoch, fields.BaseSequence, fields.Transactional = producerID, epoch, 0, true
		builder := batch.NewBuilder(fields)
		builder.Add(time.Now().UnixMilli(), nil, []byte("stray"))
		records, err := builder.Build()
		must(t, err)
		response, err := (&kmsg.ProduceRequest{TransactionID: &id, Acks: -1, TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{
			{Topic: "other", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}}},
		}}).RequestWith(bounded(t), client.Broker(2))
		must(t, err)
		if got := kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode); !errors.Is(got, want) {
			t.Errorf("a write at epoch %d got %v, want %v", epoch, got, want)
		}
	}
	must(t, client.EndTransaction(bounded(t), kgo.TryAbort))
	c.produce("t", "plain")
	c.awaitCommitted("t", []string{"first", "plain"}, 0)
}
