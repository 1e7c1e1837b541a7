package broker

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

func (c *testCluster) replication(id int32) extension.Replication {
	c.t.Helper()
	client := c.client(append(extension.ClientOptions(), kgo.SeedBrokers(c.nodes[id].addr))...)
	defer client.Close()
	status, err := extension.DescribeReplication.Send(bounded(c.t), client.SeedBrokers()[0], extension.ReplicationRequest{})
	must(c.t, err)
	return status
}

func (c *testCluster) outlooks(id int32) (lines []string) {
	for _, r := range c.replication(id).Replicas {
		lines = append(lines, fmt.Sprint(r.Topic, " ", r.Node, " ", r.State, " ", r.Outlook))
	}
	return lines
}

// setForAll sets a setting for every broker, or with "" deletes it.
func (c *testCluster) setForAll(key, value string) {
	c.t.Helper()
	change := kadm.AlterConfig{Name: key, Value: &value}
	if value == "" {
		change.Op = kadm.DeleteConfig
	}
	altered, err := c.admin().AlterBrokerConfigs(bounded(c.t), []kadm.AlterConfig{change})
	must(c.t, err)
	must(c.t, altered[0].Err)
	c.await(key+" is changed", func(image *metadata.Image) bool { return image.BrokerSettings(metadata.ClusterDefault)[key] == value })
}

func (c *testCluster) awaitPage(id int32, path string, code int, want ...string) {
	c.t.Helper()
	awaitPage(c.t, c.nodes[id].HTTPAddr(), path, code, want...)
}

func awaitPage(t *testing.T, addr, path string, code int, want ...string) {
	t.Helper()
	eventually(t, fmt.Sprintf("%s gives %d and %q", path, code, want), func() bool {
		got, body := get(t, addr, path)
		return got == code && !slices.ContainsFunc(want, func(text string) bool { return !strings.Contains(body, text) })
	})
}

func TestAThrottleHoldsOnlyTheReplicasThatAreCatchingUp(t *testing.T) {
	t.Parallel()
	for _, side := range []string{"leader", "follower"} {
		t.Run(side, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, nil)
			c.setForAll(side+".replication.throttled.rate", "1")
			c.createWith("slow", []int32{1, 3}, side+".replication.throttled.replicas", map[string]string{"leader": "0:1,0:3", "follower": "*"}[side])
			c.createWith("free", []int32{1})
			values := []string{rand.Text(), rand.Text(), rand.Text()}
			c.produce("slow", values...)
			c.produce("free", values...)

			must(t, c.reassign("slow", 2, 3))
			c.awaitValues("slow", values[:1], 2) // A first batch goes whatever its size.
			must(t, c.reassign("free", 1, 2))
			c.awaitInSync("free", 2)
			c.produce("slow", "more")
			moving, err := c.admin().ListPartitionReassignments(bounded(t), kadm.TopicsSet{"slow": {0: {}}, "free": {0: {}}})
			must(t, err)
			wantEqual(t, "the moves", moving.Sorted(), []kadm.ListPartitionReassignmentsResponse{
				{Topic: "slow", Replicas: []int32{2, 3, 1}, AddingReplicas: []int32{2}, RemovingReplicas: []int32{1}},
			})
			wantEqual(t, "the end of the throttled replica", c.nodes[2].log("slow").Offsets().End, 1)
			wantEqual(t, "outlooks", c.outlooks(3), []string{"slow 2 adding catch-up"})
			c.awaitPage(1, "/metrics", 200, "cordwood_reassigning_partitions 1\n", "cordwood_under_replicated_partitions 0\n", `lag_offsets{follower="2"} 3`)

			must(t, c.reassign("slow"))
			wantEqual[error](t, "cancelling twice", c.reassign("slow"), kerr.NoReassignmentInProgress)
			wantEqual[error](t, "an unknown broker", c.reassign("slow", 9), kerr.InvalidReplicaAssignment)
			must(t, c.reassign("slow", 2, 3))
			c.setForAll(side+".replication.throttled.rate", "")
			c.awaitPartition("slow", "it has moved", func(p metadata.Partition) bool { return p.Target == nil && p.Leader == 2 })
			c.awaitValues("slow", append(values, "more"), 2, 3)
		})
	}
}

func TestStatusSaysWhoCanCatchUpEvenAfterAnElection(t *testing.T) {
	t.Parallel()
	c := startCluster(t, nil)
	for _, topic := range []string{"cut", "kept"} {
		c.createWith(topic, []int32{1, 2, 3})
		c.produce(topic, "a", "b")
	}
	before, err := c.nodes[1].log("kept").Size()
	must(t, err)
	c.stop(3)
	c.produce("cut", "c", "d", "e")
	c.produce("kept", "c", "d", "e")
	cut := kadm.Offsets{}
	cut.AddOffset("cut", 0, 4, -1)
	deleted, err := c.admin().DeleteRecords(bounded(t), cut)
	must(t, cmp.Or(err, deleted.Error()))
	c.awaitPage(1, "/metrics", 200, "cordwood_under_replicated_partitions 2\n", "cordwood_isr_shrinks_total 2\n", "cordwood_fenced_brokers 1\n")
	for _, topic := range []string{"cut", "kept"} {
		must(t, c.reassign(topic, 2, 1, 3))
		must(t, c.elect(topic, kadm.ElectPreferredReplica))
	}
	want := []string{"cut 3 offline rebuild", "kept 3 offline catch-up"}
	eventually(t, "the new leader answers", func() bool { return slices.Equal(c.outlooks(1), want) })
	replicas, batchBytes := c.replication(1).Replicas, before/2
	wantEqual(t, "the gap to rebuild", *replicas[0].Gap, extension.ReplicaGap{End: 2, LeaderStart: 4, LeaderEnd: 5, Bytes: batchBytes})
	wantEqual(t, "the gap to catch up", *replicas[1].Gap, extension.ReplicaGap{End: 2, LeaderEnd: 5, Bytes: 3 * batchBytes})
	c.awaitPage(2, "/metrics", 200, "cordwood_leader_changes_total 2\n")

	c.cut(1)
	c.awaitPage(2, "/readyz", 200, "hears no leader of the quorum")
	wantEqual(t, "whether the quorum's leader answered", c.replication(2).Quorum.FromLeader, false)
	wantEqual(t, "outlooks without a quorum", c.outlooks(2), want)
}

func TestANodeIsReadyOnceItsReplicasAreInSync(t *testing.T) {
	t.Parallel()
	c := planCluster(t, 1, nil)
	c.nodes[1].addr, c.nodes[1].settings["process.roles"], c.nodes[1].settings["listeners"] = "", "controller", "CONTROLLER://"+c.nodes[1].controllerAddr
	c.add(2, "broker")
	waiter := c.add(3, "broker")
	httpAddr, err := server.FreeAddr()
	must(t, err)
	started := make(chan error, 1)
	var early *Broker
	go func() {
		var err error
		early, err = Start(bounded(t), Options{Settings: waiter.settings, FS: waiter.disk, HTTP: httpAddr})
		started <- err
	}()
	eventually(t, "HTTP is served", func() bool {
		conn, err := net.Dial("tcp", httpAddr)
		return err == nil && conn.Close() == nil
	})
	awaitPage(t, httpAddr, "/readyz", http.StatusServiceUnavailable, "waiting for the quorum")
	awaitPage(t, httpAddr, "/healthz", http.StatusOK)
	c.start(1, 2)
	must(t, <-started)
	waiter.Broker = early

	c.createWith("t", []int32{2, 3}, "leader.replication.throttled.replicas", "*")
	for id := range c.nodes {
		c.awaitPage(id, "/metrics", 200, "cordwood_ready 1\n", "cordwood_offline_partitions 0\n", "cordwood_quorum_leader_id 1\n", "cordwood_fenced 0\n")
	}
	c.setForAll("leader.replication.throttled.rate", "1")
	c.stop(3)
	c.produce("t", "a", "b")
	c.start(3)
	c.awaitPage(3, "/readyz", http.StatusServiceUnavailable, "catching up\n", "not in sync: 1")
	c.setForAll("leader.replication.throttled.rate", "")
	c.awaitPage(3, "/readyz", http.StatusOK)
	c.awaitPage(2, "/metrics", 200, "cordwood_isr_expands_total 1\n")
}

func TestReplicasMoveBetweenDirectoriesAndFailWithThem(t *testing.T) {
	t.Parallel()
	c := startCluster(t, map[string]string{"log.dirs": "/a,/b"})
	admin := c.admin()
	c.createWith("t", []int32{1, 2, 3})
	c.createWith("other", []int32{1, 2})
	c.produce("t", "a")
	move := func(id int32, topic, dir string) error {
		request := kadm.AlterReplicaLogDirsReq{}
		request.Add(dir, kadm.TopicsSet{topic: {0: {}}})
		moved, err := admin.AlterBrokerReplicaLogDirs(bounded(t), id, request)
		if err = cmp.Or(err, moved[topic][0].Err); err == nil {
			eventually(t, "it has moved", func() bool {
				dirs, _ := admin.DescribeBrokerLogDirs(bounded(t), id, nil)
				replica, found := dirs[dir].Topics.Lookup(topic, 0)
				return found && !replica.IsFuture
			})
		}
		return err
	}
	for _, id := range []int32{1, 2} {
		must(t, errors.Join(move(id, "t", "/b"), move(id, "t", "/a"), move(id, "t", "/b"), move(id, "other", "/a")))
	}
	wantEqual[error](t, "moving another broker's replica", move(3, "other", "/a"), kerr.ReplicaNotAvailable)
	c.produce("t", "b")
	c.awaitValues("t", []string{"a", "b"}, 1, 2, 3)

	for _, id := range []int32{2, 1} { // A follower, then the leader.
		c.nodes[id].disk.SetHook(func(op crashfs.Op) error {
			if op.Kind.Mutates() && strings.HasPrefix(op.Path, "/b") {
				return syscall.EIO
			}
			return nil
		})
		c.produce("t", fmt.Sprint("without ", id))
		c.awaitPartition("t", "the replica is offline", func(p metadata.Partition) bool { return slices.Contains(p.Offline, id) && !p.IsComplete(id) })
		dirs, err := admin.DescribeBrokerLogDirs(bounded(t), id, nil)
		wantEqual(t, "the directories' errors", []error{err, dirs["/a"].Err, dirs["/b"].Err}, []error{nil, nil, kerr.KafkaStorageError})
		c.awaitPage(id, "/readyz", http.StatusOK, "/b is offline", "offline partitions: 1")
	}
	c.produce("other", "unharmed")
	c.awaitValues("other", []string{"unharmed"}, 1, 2)
	topics, err := admin.ListTopics(bounded(t), "t")
	must(t, err)
	wantEqual(t, "leader and offline replicas", fmt.Sprint(topics["t"].Partitions[0].Leader, topics["t"].Partitions[0].OfflineReplicas), "3 [2 1]")

	for _, id := range []int32{1, 2} {
		c.cut(id)
		c.nodes[id].disk.SetHook(nil)
		c.start(id)
	}
	c.awaitInSync("t", 3)
	c.awaitValues("t", []string{"a", "b", "without 2", "without 1"}, 1, 2, 3)
}
