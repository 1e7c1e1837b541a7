package broker

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

func TestAcknowledgedRecordsOutliveTheirLeader(t *testing.T) {
	t.Parallel()
	c := startCluster(t, nil)
	c.createTopic("t", 1, 3, "min.insync.replicas=2")
	var want []string
	for _, value := range []string{"a", "b", "c"} {
		c.produce("t", value)
		before := c.awaitInSync("t", 3)
		c.cut(before.Leader)
		c.produce("t", value+value)
		if after := c.awaitInSync("t", 2); after.LeaderEpoch <= before.LeaderEpoch {
			t.Errorf("the epoch went from %d to %d", before.LeaderEpoch, after.LeaderEpoch)
		}
		c.start(before.Leader)
		want = append(want, value, value+value)
		c.awaitValues("t", want, 1, 2, 3)
	}
}

func TestAPowerCutOnAllNodesLosesNothing(t *testing.T) {
	t.Parallel()
	c := startCluster(t, nil)
	c.createTopic("t", 1, 3)
	c.produce("t", "a", "b")
	before := c.awaitInSync("t", 3)
	c.cut(1, 2, 3)
	c.start(others(before.Leader)...)
	c.produce("t", "c")
	c.start(before.Leader)
	c.awaitValues("t", []string{"a", "b", "c"}, 1, 2, 3)
}

func TestAWipedNodeRejoinsAndGetsItsVoteBack(t *testing.T) {
	t.Parallel()
	c := startCluster(t, nil)
	c.createTopic("t", 1, 3, "min.insync.replicas=2")
	c.produce("t", "gone", "a")
	_, err := c.admin().DeleteRecords(bounded(t), kadm.Offsets{"t": {0: {Topic: "t", At: 1}}})
	must(t, err)
	for _, id := range []int32{1, 2, 3} {
		old, _ := c.nodes[id].store.Image().Member(id)
		c.cut(id)
		c.nodes[id].disk = crashfs.New(9)
		c.start(id)
		c.awaitValues("t", []string{"a"}, id)
		c.awaitInSync("t", 3)
		c.await("it votes as a new member", func(image *metadata.Image) bool {
			member, _ := image.Member(id)
			return member.Votes && member.ID != old.ID
		})
	}
}

func TestTooFewReplicasRefuseWritesAndStayFitToLead(t *testing.T) {
	t.Parallel()
	c := startCluster(t, nil)
	c.createTopic("t", 1, 2, "min.insync.replicas=2")
	c.produce("t", "a")
	leader := c.awaitInSync("t", 2).Leader
	follower := c.awaitInSync("t", 2).Replicas[1]
	c.stop(follower)
	c.awaitInSync("t", 1)
	client := c.client(kgo.DisableIdempotentWrite(), kgo.RecordRetries(1))
	if err := client.ProduceSync(bounded(t), &kgo.Record{Topic: "t"}).FirstErr(); !errors.Is(err, kerr.NotEnoughReplicas) {
		t.Fatalf("a write to one replica gave %v", err)
	}
	// The last replica that was in sync loses its disk. Nothing was committed without the other.
	c.cut(leader)
	c.nodes[leader].disk = crashfs.New(9)
	c.start(follower, leader)
	c.produce("t", "b")
	c.awaitValues("t", []string{"a", "b"}, leader, follower)
}

func TestAStoppingBrokerHandsItsPartitionsOver(t *testing.T) {
	t.Parallel()
	c := startCluster(t, map[string]string{"broker.session.timeout.ms": "600000", "leader.imbalance.check.interval.seconds": "1"})
	c.createTopic("t", 1, 3)
	first := c.awaitInSync("t", 3).Leader
	stopped := c.nodes[first].store
	c.stop(first)
	topic, _ := stopped.Image().Topic("t")
	if state, _ := stopped.Image().Partition(topic.ID, 0); state.Leader == first || state.Leader == metadata.NoLeader {
		t.Errorf("broker %d stopped with the partition as %+v", first, state)
	}
	c.start(first)
	c.awaitPartition("t", "the preferred replica leads again", func(p metadata.Partition) bool { return p.Leader == first })
}

func TestALoneBrokerGrowsIntoAClusterWithItsData(t *testing.T) {
	t.Parallel()
	c := planCluster(t, 3, nil)
	lone := start(t, Options{FS: c.nodes[2].disk, DataDir: "/data", Listen: freePort, Settings: map[string]string{"node.id": "2"}})
	lone.createTopic("t", 1)
	lone.produce("t", 0, "a")
	must(t, lone.Close())
	c.start(1, 2, 3)
	topic, _ := c.nodes[1].store.Image().Topic("t")
	_, err := c.nodes[1].replicas.Commit(metadata.Reassign{TopicID: topic.ID, Target: []int32{3, 1}})
	must(t, err)
	c.awaitPartition("t", "it has moved", func(p metadata.Partition) bool { return slices.Equal(p.Replicas, []int32{3, 1}) })
	c.produce("t", "b")
	c.awaitValues("t", []string{"a", "b"}, 1, 3)
	eventually(t, "the old replica is gone", func() bool { return c.nodes[2].log("t") == nil })

	c.stop(2)
	if _, err := Start(t.Context(), Options{FS: c.nodes[2].disk, DataDir: "/data", Listen: freePort}); err == nil || !strings.Contains(err.Error(), "node in a cluster") {
		t.Errorf("starting it alone again gave %v", err)
	}
}

func TestANodeFromAnotherClusterIsRefused(t *testing.T) {
	t.Parallel()
	c := startCluster(t, nil)
	stranger := c.add(4, "broker")
	lone := start(t, Options{FS: stranger.disk, DataDir: "/data", Listen: freePort, Settings: map[string]string{"node.id": "4"}})
	must(t, lone.Close())
	if err := c.tryStart(bounded(t), 4); err == nil || !strings.Contains(err.Error(), "belong to cluster") {
		t.Errorf("it started with %v", err)
	}
	if members := c.nodes[1].store.Image().Members(); len(members) != 3 {
		t.Errorf("the members are %+v", members)
	}
}

func TestBrokersNeedNotVoteAndVotersNeedNotBeBrokers(t *testing.T) {
	t.Parallel()
	c := planCluster(t, 1, nil)
	c.start(1)
	c.add(2, "broker")
	c.add(3, "controller")
	c.add(4, "controller")
	c.start(2, 3, 4)
	votes := func(want ...int32) func(*metadata.Image) bool {
		return func(image *metadata.Image) bool {
			return !slices.ContainsFunc(image.Members(), func(m metadata.Member) bool { return m.Votes != slices.Contains(want, m.Node) })
		}
	}
	c.await("the controllers vote", votes(1, 3, 4))
	c.createTopic("t", 1, 2)
	c.produce("t", "a")
	_, err := c.nodes[2].replicas.Commit(metadata.SetVoter{Node: 1})
	must(t, err)
	c.await("the first voter has retired", votes(3, 4))
	c.cut(1)
	c.produce("t", "b")
	c.awaitValues("t", []string{"a", "b"}, 2)
}

func TestAGroupsOffsetsMoveWithItsCoordinator(t *testing.T) {
	t.Parallel()
	c := startCluster(t, nil)
	c.createTopic("t", 1, 3)
	admin := c.admin()
	for round := range int64(2) {
		must(t, admin.CommitAllOffsets(bounded(t), "g", kadm.Offsets{"t": {0: {Topic: "t", At: round + 1, LeaderEpoch: -1}}}))
		node := admin.FindGroupCoordinators(bounded(t), "g")["g"].NodeID
		c.cut(node)
		var fetched kadm.OffsetResponses
		eventually(t, "another coordinator answers", func() bool {
			var err error
			admin = c.admin() // kgo would keep asking the old one.
			fetched, err = admin.FetchOffsets(bounded(t), "g")
			return err == nil
		})
		if fetched["t"][0].At != round+1 {
			t.Errorf("the offset is %d after round %d", fetched["t"][0].At, round)
		}
		c.start(node)
	}
}

func TestATopicDeletedWhileABrokerIsDownGoesThereToo(t *testing.T) {
	t.Parallel()
	c := startCluster(t, nil)
	c.createTopic("t", 1, 3, "undelete.window.ms=0")
	c.produce("t", "old")
	c.cut(3)
	_, err := c.admin().DeleteTopic(bounded(t), "t")
	must(t, err)
	c.createTopic("t", 1, 3)
	c.produce("t", "new")
	c.start(3)
	c.awaitValues("t", []string{"new"}, 1, 2, 3)
	c.await("it is forgotten", func(image *metadata.Image) bool { return len(slices.Collect(image.Tombstones())) == 0 })
}
