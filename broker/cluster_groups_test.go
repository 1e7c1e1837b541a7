package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/cordwood/cordwood/internal/replica"
)

var quickGroups = map[string]string{
	"group.initial.rebalance.delay.ms": "0", "group.consumer.heartbeat.interval.ms": "50", "group.consumer.min.heartbeat.interval.ms": "50",
}

// retryRefusals is for a client that outlives a node. franz-go gives a request up if it is refused by the same
// broker twice in a row.
var retryRefusals = kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: net.ErrClosed}
	}
	return conn, nil
})

// testMember counts the times that it has had to give partitions up.
type testMember struct {
	*kgo.Client
	t           *testing.T
	disturbance atomic.Int64
}

func (c *testCluster) member(protocol, group, topic string) *testMember {
	m := &testMember{t: c.t}
	disturbed := func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		m.disturbance.Add(int64(len(partitions)))
	}
	options := []kgo.Opt{
		kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(), kgo.HeartbeatInterval(50 * time.Millisecond),
		kgo.FetchMaxWait(50 * time.Millisecond), kgo.OnPartitionsLost(disturbed), kgo.OnPartitionsRevoked(disturbed), retryRefusals,
	}
	if protocol == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	m.Client = c.client(options...)
	return m
}

// take reads one record, and commits it.
func (m *testMember) take(want string) {
	m.t.Helper()
	fetches := m.PollRecords(bounded(m.t), 1)
	must(m.t, fetches.Err())
	if got := string(fetches.Records()[0].Value); got != want {
		m.t.Fatalf("got %q, want %q", got, want)
	}
	must(m.t, m.CommitUncommittedOffsets(bounded(m.t)))
}

// groupsAt returns the type of each group that one broker lists.
func (c *testCluster) groupsAt(node int32) map[string]string {
	c.t.Helper()
	client, types := c.client(), map[string]string{}
	defer client.Close()
	response, err := kmsg.NewPtrListGroupsRequest().RequestWith(bounded(c.t), client.Broker(int(node)))
	must(c.t, err)
	must(c.t, kerr.ErrorForCode(response.ErrorCode))
	for _, group := range response.Groups {
		types[group.Group] = group.GroupType
	}
	return types
}

func TestMembersCarryOnWhenTheirCoordinatorMoves(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"classic", "consumer"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, quickGroups)
			c.createTopic("t", 1, 3)
			c.produce("t", "a", "b", "c")
			group := c.keyAt(replica.OffsetsTopic, 1)
			m := c.member(protocol, group, "t")
			m.take("a")
			id, generation := m.GroupMetadata()
			c.cut(1)
			m.take("b")
			c.start(1)
			c.awaitInSync(replica.OffsetsTopic, 3)
			c.stop(c.coordinatorOf(replica.OffsetsTopic, group))
			m.take("c")
			if nowID, now := m.GroupMetadata(); nowID != id || now != generation || m.disturbance.Load() > 0 {
				t.Errorf("%s of generation %d is now %s of %d, and gave up %d topics", id, generation, nowID, now, m.disturbance.Load())
			}
			coordinator := c.coordinatorOf(replica.OffsetsTopic, group)
			for id, n := range c.nodes {
				if n.Broker != nil && (c.groupsAt(id)[group] == protocol) != (id == coordinator) {
					t.Errorf("node %d lists %v, and the coordinator is %d", id, c.groupsAt(id), coordinator)
				}
			}
		})
	}
}

// commitThrough sends a commit for partition 0 to one broker, once, and by the topic's name.
func (c *testCluster) commitThrough(client *kgo.Client, node int32, group, topic string, offset int64) error {
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group, request.Topics = group, []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset}}}}
	response, err := request.RequestWith(bounded(c.t), client.Broker(int(node)))
	must(c.t, err)
	return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
}

func (c *testCluster) wantOffset(admin *kadm.Client, group, topic string, want int64) {
	c.t.Helper()
	offsets, err := admin.FetchOffsets(bounded(c.t), group)
	must(c.t, err)
	if got, found := offsets.Lookup(topic, 0); found != (want >= 0) || found && got.At != want {
		c.t.Fatalf("got %+v, want the offset %d", got, want)
	}
}

func TestACoordinatorWithTooFewReplicasRefusesOnlyChanges(t *testing.T) {
	t.Parallel()
	c := startCluster(t, quickGroups)
	c.createTopic("t", 1, 3)
	c.produce("t", "a", "b")
	group, byName := c.keyAt(replica.OffsetsTopic, 1), c.client(kgo.MaxVersions(kversion.V3_9_0()), retryRefusals)
	m := c.member("classic", group, "t")
	m.take("a")
	_, err := c.admin().AlterTopicConfigs(bounded(t), []kadm.AlterConfig{{Name: "min.insync.replicas", Value: new("3")}}, replica.OffsetsTopic)
	must(t, err)
	c.stop(3)
	c.awaitInSync(replica.OffsetsTopic, 2)
	if err := c.commitThrough(byName, 1, group, "t", 7); !errors.Is(err, kerr.CoordinatorNotAvailable) {
		t.Errorf("a commit got %v", err)
	}
	c.wantOffset(kadm.NewClient(byName), group, "t", 1)
	id, generation := m.GroupMetadata()
	beat, err := (&kmsg.HeartbeatRequest{Group: group, MemberID: id, Generation: generation}).RequestWith(bounded(t), byName.Broker(1))
	must(t, err)
	must(t, kerr.ErrorForCode(beat.ErrorCode))

	c.start(3)
	m.take("b")
	c.wantOffset(kadm.NewClient(byName), group, "t", 2)
	if m.disturbance.Load() > 0 {
		t.Error("the member gave up its partition")
	}
}

func TestOffsetsFollowTopicsThatChangeThroughAnotherBroker(t *testing.T) {
	t.Parallel()
	c := startCluster(t, nil)
	coordinator := others(c.nodes[1].cluster.quorum.Status().Leader)[0]
	group, changer := c.keyAt(replica.OffsetsTopic, coordinator), c.nodes[others(coordinator)[0]]
	byName := c.client(kgo.MaxVersions(kversion.V3_9_0()), retryRefusals)
	admin := kadm.NewClient(byName)
	for round := range int64(10) {
		must(t, changer.replicas.CreateTopics([]replica.NewTopic{{Name: "t", Partitions: 1, ReplicationFactor: 3}}, false)[0].Err)
		must(t, c.commitThrough(byName, coordinator, group, "t", round))
		c.wantOffset(admin, group, "t", round)
		_, err := admin.DeleteTopic(bounded(t), "t")
		must(t, err)
		c.wantOffset(admin, group, "t", -1)
	}
}

func TestLagIsCountedInPartitionsThatOthersLead(t *testing.T) {
	t.Parallel()
	c := startCluster(t, nil)
	group, byName := c.keyAt(replica.OffsetsTopic, 1), c.client(kgo.MaxVersions(kversion.V3_9_0()), retryRefusals)
	for node := range c.nodes {
		topic := fmt.Sprint("on-", node)
		c.createOn(topic, node)
		c.produce(topic, "a", "b", "c")
		must(t, c.commitThrough(byName, 1, group, topic, 1))
	}
	for id, n := range c.nodes {
		_, page := get(t, n.HTTPAddr(), "/metrics")
		for node := range c.nodes {
			if series := fmt.Sprintf(`cordwood_group_lag_offsets{group=%q,topic="on-%d"} 2`, group, node); strings.Contains(page, series) != (id == 1) {
				t.Errorf("node %d is wrong about %s", id, series)
			}
		}
	}
}
