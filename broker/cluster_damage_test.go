package broker

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/journal"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/log"
)

var fruit = []string{"apple", "banana", "cherry", "damson", "elder", "feijoa"}

// startOrchard has fruit on all three nodes, and returns the leader.
func startOrchard(t *testing.T, settings map[string]string, topicSettings ...string) (*testCluster, int32) {
	c := startCluster(t, settings)
	c.createTopic("orchard", 1, 3, topicSettings...)
	leader := c.awaitInSync("orchard", 3).Leader
	c.produce("orchard", fruit...)
	c.awaitValues("orchard", fruit, 1, 2, 3)
	return c, leader
}

// spoil overwrites the first place where a file of a node has some text.
func (c *testCluster) spoil(id int32, path, text string) {
	c.t.Helper()
	n := c.nodes[id]
	data, err := vfs.ReadFile(n.disk, path, 1<<30)
	must(c.t, err)
	must(c.t, n.disk.Corrupt(path, int64(bytes.Index(data, []byte(text))), []byte("?")))
}

// rot damages a record, and leaves that to be found.
func (c *testCluster) rot(id int32, value string) {
	c.t.Helper()
	if n := c.nodes[id]; n.Broker != nil {
		must(c.t, n.log("orchard").Sync())
	}
	c.spoil(id, "/data/orchard-0/00000000000000000000.log", value)
}

func (c *testCluster) scrub(ids ...int32) {
	c.t.Helper()
	for _, id := range ids {
		l := c.nodes[id].log("orchard")
		if _, err := l.Verify(0, func(int64) error { return nil }); err == nil { // The repair can overtake it.
			eventually(c.t, fmt.Sprintf("node %d knows of its damage", id), func() bool { return l.Damaged() || len(l.Restored())+len(l.Losses()) > 0 })
		}
	}
}

func (c *testCluster) awaitWhole(want []string) {
	c.t.Helper()
	c.awaitValues("orchard", want, 1, 2, 3)
	for id, n := range c.nodes {
		eventually(c.t, fmt.Sprintf("node %d is whole", id), func() bool { return !n.log("orchard").Damaged() })
	}
	c.awaitInSync("orchard", 3)
}

func (c *testCluster) wantLosses(count int) {
	c.t.Helper()
	for id, n := range c.nodes {
		if losses := n.log("orchard").Losses(); len(losses) != count {
			c.t.Errorf("node %d has the losses %v", id, losses)
		}
	}
}

func (c *testCluster) wantConsumed(want ...string) {
	c.t.Helper()
	client := c.client(kgo.ConsumeTopics("orchard"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer client.Close()
	var got []string
	for ctx := bounded(c.t); len(got) < len(want) && ctx.Err() == nil; {
		client.PollFetches(ctx).EachRecord(func(r *kgo.Record) { got = append(got, string(r.Value)) })
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("consumed %q, not %q", got, want)
	}
}

func TestReplicasThatAreDamagedInDifferentPlacesRestoreEachOther(t *testing.T) {
	t.Parallel()
	c, _ := startOrchard(t, nil)
	for id := range int32(3) {
		c.rot(id+1, fruit[id])
		c.rot(id+1, fruit[id+1])
		c.rot(id+1, fruit[5-id%2])
	}
	c.scrub(1, 2, 3)
	c.wantConsumed(fruit...)
	c.awaitWhole(fruit)
	c.wantLosses(0)
	c.produce("orchard", "guava")
	c.cut(1, 2, 3)
	c.start(1, 2, 3)
	c.awaitWhole(append(slices.Clone(fruit), "guava"))
}

func TestADamagedReplicaNeitherLeadsNorRejoinsUntilItIsWhole(t *testing.T) {
	t.Parallel()
	c, leader := startOrchard(t, nil)
	second, away := others(leader)[0], others(leader)[1]
	c.stop(away)
	c.awaitPartition("orchard", "the node is dropped", func(p metadata.Partition) bool { return !p.IsComplete(away) })
	c.rot(leader, "cherry")
	c.rot(second, "cherry")
	c.scrub(leader)
	c.awaitPartition("orchard", "another leads", func(p metadata.Partition) bool { return p.Leader == second })

	// The only good copy is away, so nothing is given up, and writes go on.
	c.produce("orchard", "guava")
	eventually(t, "both have a hole, and the new record", func() bool {
		return !slices.ContainsFunc(others(away), func(id int32) bool {
			l := c.nodes[id].log("orchard")
			return len(l.Holes()) != 1 || l.Offsets().HighWatermark != 7
		})
	})
	c.awaitPartition("orchard", "the old leader stays out", func(p metadata.Partition) bool { return !p.IsComplete(leader) })
	if _, err := c.nodes[second].log("orchard").Read(2, log.ReadOptions{AtLeastOneBatch: true}); err == nil {
		t.Fatal("the leader serves its hole")
	}
	c.start(away)
	c.awaitWhole(append(slices.Clone(fruit), "guava"))
	c.wantLosses(0)
	if restored := c.nodes[second].log("orchard").Restored(); len(restored) != 1 {
		t.Errorf("restored %v", restored)
	}
}

func TestAPartitionGoesOnWithoutRecordsThatEveryReplicaHasLost(t *testing.T) {
	t.Parallel()
	c, _ := startOrchard(t, nil)
	for id := range c.nodes {
		c.rot(id, "cherry")
	}
	c.scrub(1, 2, 3)
	rest := []string{"apple", "banana", "damson", "elder", "feijoa"}
	c.wantConsumed(rest...)
	c.awaitWhole(rest)
	c.wantLosses(1)
}

func TestDamageThatAStartFindsIsRestored(t *testing.T) {
	t.Parallel()
	c, leader := startOrchard(t, nil, "cleanup.policy=compact")
	for id := range c.nodes {
		c.stop(id)
	}
	c.rot(leader, "feijoa")
	c.start(1, 2, 3)
	c.wantConsumed(fruit...)
	c.awaitWhole(fruit)
	c.wantLosses(0)
}

func TestDamageInAPartThatHasDivergedIsTruncatedAndNoLoss(t *testing.T) {
	t.Parallel()
	c, leader := startOrchard(t, nil)
	c.stop(leader)
	l, err := log.Open("/data/orchard-0", log.Options{FS: c.nodes[leader].disk, CleanShutdown: true})
	must(t, err)
	for _, value := range []string{"unripe", "unsold"} {
		_, err = l.AppendRecords(t.Context(), log.Record{Value: []byte(value)})
		must(t, err)
	}
	must(t, l.Close())
	c.rot(leader, "banana")
	c.rot(leader, "unsold")
	c.produce("orchard", "guava")
	c.start(leader)
	eventually(t, "the damage is found", func() bool {
		l := c.nodes[leader].log("orchard")
		_, _ = l.Verify(0, func(int64) error { return nil })
		return len(l.Restored()) > 0
	})
	c.awaitWhole(append(slices.Clone(fruit), "guava"))
	c.wantLosses(0)
}

func TestAReplicaWithADamagedJournalWaitsForAnother(t *testing.T) {
	t.Parallel()
	c, leader := startOrchard(t, nil)
	c.cut(1, 2, 3)
	c.spoil(leader, "/data/"+journal.SnapshotFiles[0], "")
	c.start(leader, others(leader)[0])
	c.awaitPartition("orchard", "another leads", func(p metadata.Partition) bool { return p.Leader == others(leader)[0] })
	c.start(others(leader)[1])
	c.awaitWhole(fruit)
}

func TestTombstonesWaitForAReplicaThatIsAway(t *testing.T) {
	t.Parallel()
	c, leader := startOrchard(t, map[string]string{"log.cleaner.backoff.ms": "20"},
		"cleanup.policy=compact", "delete.retention.ms=0", "min.cleanable.dirty.ratio=0", "max.compaction.lag.ms=1")
	away, client := others(leader)[0], c.client()
	c.stop(away)
	must(t, client.ProduceSync(bounded(t), &kgo.Record{Topic: "orchard", Key: []byte("apple")}).FirstErr())
	want := append(slices.Clone(fruit[1:]), "")
	for round := range 3 {
		value := strings.Repeat("z", round+1)
		c.produce("orchard", value)
		want = append(want, value)
		eventually(t, "the leader is compacted", func() bool { return c.nodes[leader].log("orchard").FirstDirtyOffset() == int64(len(want)+1) })
	}
	c.awaitValues("orchard", want, others(away)...)
	c.start(away)
	c.awaitValues("orchard", slices.DeleteFunc(want, func(value string) bool { return value == "" }), 1, 2, 3)
}

// repairMetrics has the metrics of a replica that waits for records, and of one that has got some.
func repairMetrics(t *testing.T) map[string]metric {
	c, leader := startOrchard(t, nil)
	c.stop(others(leader)[0])
	c.rot(leader, "apple")
	c.rot(leader, "cherry")
	c.rot(others(leader)[1], "cherry")
	c.scrub(leader)
	l := c.nodes[leader].log("orchard")
	eventually(t, "one of two holes is restored", func() bool { return len(l.Restored()) == 1 })
	return metricsOf(t, c.nodes[leader].metrics)
}

func TestAReplicaThatWasAssignedAwayAndBackWhileDownIsCopiedAfresh(t *testing.T) {
	t.Parallel()
	c, leader := startOrchard(t, map[string]string{"log.cleaner.backoff.ms": "20"},
		"cleanup.policy=compact", "delete.retention.ms=0", "min.cleanable.dirty.ratio=0", "max.compaction.lag.ms=1")
	away := others(leader)[0]
	reassign := func(target ...int32) {
		_, err := c.admin().AlterPartitionAssignments(bounded(t), kadm.AlterPartitionAssignmentsReq{"orchard": {0: target}})
		must(t, err)
		c.awaitPartition("orchard", "it is reassigned", func(p metadata.Partition) bool { return len(p.Replicas) == len(target) })
	}
	c.stop(away)
	reassign(others(away)...)
	must(t, c.client().ProduceSync(bounded(t), &kgo.Record{Topic: "orchard", Key: []byte("apple")}).FirstErr())
	c.awaitValues("orchard", fruit[1:], others(away)...)
	reassign(1, 2, 3)
	c.start(away)
	c.awaitWhole(fruit[1:])
}
