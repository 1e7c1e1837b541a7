package broker

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

func startRetaining(t *testing.T, offsetsFactor string) *testCluster {
	return startCluster(t, map[string]string{
		"log.retention.check.interval.ms": "20", "log.initial.task.delay.ms": "0", "offsets.topic.replication.factor": offsetsFactor,
	})
}

// through sends one of Cordwood's own requests to a given node.
func through[Request, Response any](c *testCluster, node int32, operation extension.Operation[Request, Response], request Request) (Response, error) {
	client := c.client(append(extension.ClientOptions(), kgo.SeedBrokers(c.nodes[node].addr))...)
	defer client.Close()
	return operation.Send(bounded(c.t), client.SeedBrokers()[0], request)
}

// eachReplica visits the logs of a topic's partition on the running nodes.
func (c *testCluster) eachReplica(topic string, partition int32, visit func(node int32, l *log.Log)) {
	for id, n := range c.nodes {
		if n.Broker == nil {
			continue
		}
		if l, err := n.logs.Log(logmanager.Partition{Topic: topic, Index: partition}); err == nil {
			visit(id, l)
		}
	}
}

// fillSegments adds records to a partition, each in a segment of its own on every running replica.
func (c *testCluster) fillSegments(topic string, partition int32, count int) {
	c.t.Helper()
	client := c.client()
	defer client.Close()
	for range count {
		record := &kgo.Record{Topic: topic, Partition: partition, Value: []byte("v")}
		must(c.t, client.ProduceSync(bounded(c.t), record).FirstErr())
		c.eachReplica(topic, partition, func(_ int32, l *log.Log) {
			eventually(c.t, "the replica has the record", func() bool { return l.Offsets().End > record.Offset })
			must(c.t, l.Roll())
		})
	}
}

func (c *testCluster) setOnTopic(topic, name, value string) {
	c.t.Helper()
	responses, err := c.admin().AlterTopicConfigs(bounded(c.t), []kadm.AlterConfig{{Name: name, Value: &value}}, topic)
	must(c.t, err)
	must(c.t, responses[0].Err)
}

func (c *testCluster) commitAt(group, topic string, partition int32, offset int64) {
	c.t.Helper()
	must(c.t, c.admin().CommitAllOffsets(bounded(c.t), group, kadm.Offsets{topic: {partition: {Topic: topic, Partition: partition, At: offset, LeaderEpoch: -1}}}))
}

// awaitBlocker waits until a node's plan has partition 0 start at an offset, held by this holder first or by none.
func (c *testCluster) awaitBlocker(node int32, topic string, start int64, blocker string) {
	c.t.Helper()
	eventually(c.t, fmt.Sprintf("%s starts at %d, held by %q", topic, start, blocker), func() bool {
		plan, err := through(c, node, extension.PlanRetention, extension.PlanRequest{Topic: topic})
		if err != nil || plan.Partitions[0].Error != "" {
			return false
		}
		p, first := plan.Partitions[0], ""
		if len(p.Blockers) > 0 {
			if first = p.Blockers[0].Name; p.Blockers[0].Unknown {
				first += "?"
			}
		}
		return p.Start == start && p.Approved == start && first == blocker
	})
}

func (c *testCluster) expectStarts(topic string, partition int32, kept, start int64) {
	c.t.Helper()
	c.eachReplica(topic, partition, func(node int32, l *log.Log) {
		if offsets := l.Offsets(); offsets.Kept() != kept || offsets.Start != start {
			c.t.Errorf("node %d keeps %s from %d and starts at %d, want %d and %d", node, l.Name(), offsets.Kept(), offsets.Start, kept, start)
		}
	})
}

func TestAGroupOnAnotherBrokerHoldsAndIsNamed(t *testing.T) {
	t.Parallel()
	c := startRetaining(t, "1")
	c.createTopic("t", 1, 3)
	c.fillSegments("t", 0, 6)
	leader := c.awaitInSync("t", 3).Leader
	c.commitAt("first", "t", 0, 6)
	coordinator := others(leader)[0]
	group := "g"
	for i := 0; c.coordinatorOf(replica.OffsetsTopic, group) != coordinator; i++ {
		group = fmt.Sprint("g", i)
	}
	c.commitAt(group, "t", 0, 2)
	c.setOnTopic("t", "retention.hold.groups", group)
	c.setOnTopic("t", "retention.ms", "1")
	c.awaitBlocker(coordinator, "t", 2, "group "+group)

	deleted, err := c.admin().DeleteRecords(bounded(t), kadm.Offsets{"t": {0: {Topic: "t", At: 3}}})
	must(t, errors.Join(err, deleted.Error()))
	c.expectStarts("t", 0, 3, 3)
	want := fmt.Sprintf("cordwood_retention_passed_records_total{group=%q,topic=\"t\"} 1\n", group)
	if _, metrics := get(t, c.nodes[leader].HTTPAddr(), "/metrics"); !strings.Contains(metrics, want) {
		t.Errorf("the leader's metrics lack %s", want)
	}

	c.stop(coordinator)
	c.awaitBlocker(leader, "t", 3, "group "+group+"?")
	c.expectStarts("t", 0, 3, 3)
	c.start(coordinator)
	c.commitAt(group, "t", 0, 5)
	c.awaitBlocker(coordinator, "t", 5, "group "+group)
}

func TestALeaseOutlastsAChangeOfLeader(t *testing.T) {
	t.Parallel()
	c := startRetaining(t, "3")
	c.createTopic("t", 1, 3)
	c.fillSegments("t", 0, 4)
	leader := c.awaitInSync("t", 3).Leader
	topic, _ := c.nodes[leader].replicas.Image().Topic("t")
	lease := func(node int32, from ...int64) []extension.Position {
		request := extension.LeaseRequest{Name: "reader", Millis: 60_000}
		for _, offset := range from {
			request.From = append(request.From, extension.Position{TopicID: extension.TopicID(topic.ID), Offset: offset})
		}
		response, err := through(c, node, extension.Lease, request)
		must(t, err)
		return response.Gone
	}
	lease(others(leader)[0], 1)
	c.setOnTopic("t", "retention.ms", "1")
	c.awaitBlocker(leader, "t", 1, "lease reader")
	for _, id := range others(leader) { // Retention does not wait for them, and one that lacked the cut would keep more.
		eventually(t, "the followers have the cut", func() bool { return c.nodes[id].log("t").Offsets().Start == 1 })
	}
	if gone := lease(others(leader)[1], 0); len(gone) != 1 || gone[0].Offset != 1 {
		t.Errorf("a lease from before the start was told %v", gone)
	}
	c.stop(leader)
	c.awaitBlocker(others(leader)[0], "t", 1, "lease reader")

	c.cut(others(leader)...) // Now nobody knows what it holds.
	c.start(1, 2, 3)
	c.awaitBlocker(leader, "t", 1, "lease reader?")
	lease(leader)
	c.awaitBlocker(leader, "t", 4, "")
}

func TestAnAbsentReplicaHoldsAcrossElectionsAndRestarts(t *testing.T) {
	t.Parallel()
	c := startRetaining(t, "3")
	c.createTopic("t", 1, 3, "retention.hold.replicas=true")
	c.fillSegments("t", 0, 2)
	leader := c.awaitInSync("t", 3).Leader
	absent := others(leader)[0]
	c.stop(absent)
	c.fillSegments("t", 0, 3)
	c.cut(others(absent)...)
	c.start(others(absent)...)
	c.setOnTopic("t", "retention.ms", "1")
	c.awaitBlocker(leader, "t", 2, fmt.Sprintf("the replica on broker %d", absent))
	c.setOnTopic("t", "retention.hold.max.bytes", "100") // One of the three segments.
	c.awaitBlocker(leader, "t", 5, "")                   // Once it has yielded, there is nothing to keep the rest for.
	c.start(absent)
	if state := c.awaitInSync("t", 3); state.LeftAt != nil {
		t.Errorf("the metadata still has %v", state.LeftAt)
	}
}

func TestDetachAttachAndPurgeReachEveryLeaderAndFollower(t *testing.T) {
	t.Parallel()
	c := startRetaining(t, "3")
	c.createTopic("t", 3, 3)
	for partition := range int32(3) {
		c.fillSegments("t", partition, 3)
	}
	order := func(node int32, operation extension.Operation[extension.CutRequest, extension.CutResponse], before int64, refused bool, kept, start int64) {
		t.Helper()
		response, err := through(c, node, operation, extension.CutRequest{Topic: "t", BeforeOffset: before})
		must(t, err)
		if len(response.Partitions) != 3 || response.Refused != refused {
			t.Fatalf("%s: %+v", operation.Name, response)
		}
		for i, p := range response.Partitions {
			if c.expectStarts("t", int32(i), kept, start); p.Partition != int32(i) || p.Error != "" {
				t.Errorf("%s: %+v", operation.Name, p)
			}
		}
	}
	for partition, offset := range []int64{3, 1, 3} {
		c.commitAt("g", "t", int32(partition), offset)
	}
	order(1, extension.Detach, 2, true, 0, 0) // One leader's refusal stops the others.
	c.commitAt("g", "t", 1, 3)
	eventually(t, "every coordinator has loaded", func() bool {
		response, err := through(c, 1, extension.Detach, extension.CutRequest{Topic: "t", BeforeOffset: 2, DryRun: true})
		return err == nil && !response.Refused
	})
	order(1, extension.Detach, 2, false, 0, 2)
	order(2, extension.Attach, 0, false, 0, 0)
	order(3, extension.Detach, 1, false, 0, 1)
	c.cut(1)
	order(2, extension.Purge, 0, false, 1, 1)
	c.start(1)
	eventually(t, "the broker that was away has purged too", func() bool { return c.nodes[1].log("t").Offsets().Kept() == 1 })
	if _, err := through(c, 1, extension.Purge, extension.CutRequest{Topic: "none"}); !errors.Is(err, kerr.UnknownTopicOrPartition) {
		t.Errorf("a topic that does not exist: %v", err)
	}
}

func TestUndeleteInACluster(t *testing.T) {
	t.Parallel()
	for _, away := range []string{"nobody", "at the deletion", "at the undeletion", "at both", "wiped"} {
		t.Run(away, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, nil)
			c.createTopic("t", 2, 3, "min.insync.replicas=2")
			c.produce("t", "a")
			c.begin(c.client(kgo.TransactionalID("open")), "t", "undecided", 0, 1)
			leader := c.awaitInSync("t", 3).Leader
			asked := others(leader)[0]
			topic, _ := c.nodes[asked].replicas.Image().Topic("t")
			if slices.Contains([]string{"at the deletion", "at both"}, away) {
				c.cut(leader)
			}
			_, err := c.admin().DeleteTopic(bounded(t), "t")
			must(t, err)
			c.await("it is deleted", func(image *metadata.Image) bool { return image.TopicCount() == 1 })
			switch away {
			case "at the deletion":
				c.start(leader)
			case "at the undeletion":
				c.cut(leader)
			case "wiped":
				c.cut(leader)
				c.nodes[leader].disk = crashfs.New(9)
				c.start(leader)
			}
			response, err := through(c, asked, extension.Undelete, extension.DeletedTopicRequest{ID: extension.TopicID(topic.ID)})
			if must(t, err); away == "nobody" && response.Aborted != 2 {
				t.Errorf("it aborted %d transactions, want one in each partition", response.Aborted)
			}
			c.produce("t", "b")
			c.awaitCommitted("t", []string{"a", "b"}, 0)
			if c.nodes[leader].Broker == nil {
				c.start(leader)
			}
			c.awaitInSync("t", 3)
			eventually(t, "every replica has it all", func() bool {
				whole := 0
				c.eachReplica("t", 0, func(_ int32, l *log.Log) {
					if offsets := l.Offsets(); offsets.Start == 0 && offsets.LastStable == 4 && offsets.End == 4 {
						whole++
					}
				})
				return whole == 3
			})
		})
	}
}
