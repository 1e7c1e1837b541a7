package broker

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/internal/replica"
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
			client := c.client(append(options, kgo.TransactionalID(id))...)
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
