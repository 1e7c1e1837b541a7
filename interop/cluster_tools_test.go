package interop

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/interop/internal/rig"
)

func TestKafkasToolsAdministerACluster(t *testing.T) {
	t.Parallel()
	cluster := rig.StartCluster(t)
	broker := cluster.Node(1)
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs()...), kgo.DefaultProduceTopic("orders"))
	rig.Check(t, err)
	defer client.Close()
	_, err = (&kmsg.CreateTopicsRequest{TimeoutMillis: 30_000, Topics: []kmsg.CreateTopicsRequestTopic{{
		Topic: "orders", NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{1, 2}}},
	}}}).RequestWith(t.Context(), client)
	rig.Check(t, err)
	for range 20 { // At the throttle's rate, they would take a quarter of an hour.
		value := make([]byte, 50_000)
		_, _ = rand.Read(value)
		rig.Check(t, client.ProduceSync(t.Context(), &kgo.Record{Value: value}).FirstErr())
	}
	plan := filepath.Join(t.TempDir(), "plan.json")
	rig.Check(t, os.WriteFile(plan, []byte(`{"version":1,"partitions":[{"topic":"orders","partition":0,"replicas":[3,1]}]}`), 0o600))
	reassign := func(arguments string) string {
		return remote(t, broker, "reassign.ReassignPartitionsCommand")("--reassignment-json-file " + plan + " " + arguments)
	}

	requireContains(t, reassign("--execute --throttle 1024"), "The inter-broker throttle limit was set to 1024 B/s", "Successfully started")
	requireContains(t, reassign("--cancel"), "Successfully cancelled partition reassignment for: orders-0", "Clearing broker-level throttles")
	requireContains(t, reassign("--execute --throttle 10000000"), "Successfully started")
	rig.Check(t, cluster.AwaitInSync("orders"))
	requireContains(t, reassign("--verify"), "Reassignment of partition orders-0 is completed", "Clearing topic-level throttles on topic orders")

	elected := remote(t, broker, "LeaderElectionCommand")("--election-type preferred --all-topic-partitions")
	requireContains(t, elected, "Successfully completed leader election (PREFERRED) for partitions orders-0")
	described := remote(t, broker, "MetadataQuorumCommand")("describe --replication")
	if got := fmt.Sprint(strings.Count(described, "Leader"), strings.Count(described, "Follower")); got != "1 2" {
		t.Errorf("the quorum is described as:\n%s", described)
	}
}
