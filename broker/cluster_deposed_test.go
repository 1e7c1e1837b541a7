package broker

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestDeposedCoordinatorShowsNoOldOffsets(t *testing.T) {
	t.Parallel()
	c := startCluster(t, map[string]string{"offsets.topic.num.partitions": "1", "broker.session.timeout.ms": "500"})
	c.createTopic("orders", 1, 3)
	commit := func(admin *kadm.Client, offset int64) {
		var offsets kadm.Offsets
		offsets.AddOffset("orders", 0, offset, -1)
		eventually(t, "an offset is committed", func() bool { return admin.CommitAllOffsets(bounded(t), "readers", offsets) == nil })
	}
	commit(c.admin(), 1)
	old := c.awaitInSync("__consumer_offsets", 3).Leader
	direct, err := kgo.NewClient(kgo.SeedBrokers(c.nodes[old].addr))
	must(t, err)
	defer direct.Close()
	fetch := func() error {
		request := &kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{{Group: "readers"}}}
		response, err := request.RequestWith(bounded(t), direct.SeedBrokers()[0])
		must(t, err)
		return kerr.ErrorForCode(response.Groups[0].ErrorCode)
	}
	eventually(t, "the coordinator shows offsets", func() bool { return fetch() == nil })

	c.nodes[old].unplug()
	other := c.nodes[others(old)[0]]
	eventually(t, "another broker leads", func() bool {
		image := other.store.Image()
		topic, _ := image.Topic("__consumer_offsets")
		state, _ := image.Partition(topic.ID, 0)
		return state.Leader != old
	})
	commit(kadm.NewClient(c.client(kgo.SeedBrokers(other.addr))), 2)
	if err := fetch(); err != kerr.NotCoordinator { //nolint:errorlint // It comes from a code.
		t.Fatalf("the old coordinator answered %v", err)
	}
}
