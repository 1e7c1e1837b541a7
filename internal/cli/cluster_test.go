package cli

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
	processes "github.com/cordwood/cordwood/internal/e2e/server"
)

type nodesKey struct{}

type nodes struct{ *processes.Cluster }

func scriptNodes(ts *testscript.TestScript, _ bool, args []string) {
	n := ts.Value(nodesKey{}).(*nodes)
	if n.Cluster == nil {
		var err error
		n.Cluster, err = processes.NewCluster("broker", ts.MkAbs("."), 3,
			"broker.session.timeout.ms=30000", "auto.leader.rebalance.enable=false", "log.journal.bytes=1048576")
		ts.Check(err)
		ts.Defer(n.Kill)
		ts.Setenv("ADDR", n.Node(1).Addr)
	}
	switch args[0] {
	case "start":
		ts.Check(n.Start())
	case "agree":
		eventually(ts, n.agree)
	default:
		id, err := strconv.Atoi(args[1])
		ts.Check(err)
		n.Node(int32(id)).Kill()
	}
}

func (n *nodes) agree() bool {
	views := map[string]bool{}
	for _, node := range n.Nodes {
		if !node.Running() {
			continue
		}
		conn, err := client.Dial(node.Addr)
		if err != nil {
			return false
		}
		var response kmsg.MetadataResponse
		err = conn.Call(&kmsg.MetadataRequest{}, &response)
		if conn.Close(); err != nil {
			return false
		}
		view := []string{fmt.Sprint(len(response.Brokers))}
		for _, topic := range response.Topics {
			for _, p := range topic.Partitions {
				view = append(view, fmt.Sprint(*topic.Topic, p.Partition, p.Leader, p.Replicas, p.ISR))
			}
		}
		slices.Sort(view)
		views[fmt.Sprint(view)] = true
	}
	return len(views) == 1
}

func TestNewReplicasGoToNewRacksAndEvenOut(t *testing.T) {
	cluster := kadm.Metadata{Topics: kadm.TopicDetails{"t": {Partitions: kadm.PartitionDetails{}}}}
	for node, rack := range []string{"a", "a", "b", "b"} {
		cluster.Brokers = append(cluster.Brokers, kadm.BrokerDetail{NodeID: int32(node), Rack: &rack})
	}
	for index := range int32(4) {
		cluster.Topics["t"].Partitions[index] = kadm.PartitionDetail{Partition: index, Replicas: []int32{0}}
	}
	p, got := newPlanner(cluster, noBroker), ""
	for range 4 {
		target, err := p.move([]int32{0}, []int32{0}, 2)
		got += fmt.Sprint(target, err)
	}
	if want := "[2 0] <nil>[3 0] <nil>[0 2] <nil>[0 3] <nil>"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestLoweringDropsWhatIsOutOfSyncAndThenKeepsRacks(t *testing.T) {
	var cluster kadm.Metadata
	for node, rack := range []string{"a", "a", "b", "c"} {
		cluster.Brokers = append(cluster.Brokers, kadm.BrokerDetail{NodeID: int32(node), Rack: &rack})
	}
	target, err := newPlanner(cluster, noBroker).move([]int32{0, 1, 2, 3}, []int32{0, 1, 3}, 2)
	if slices.Sort(target); err != nil || !slices.Equal(target, []int32{0, 3}) {
		t.Errorf("got %v, %v", target, err)
	}
}
