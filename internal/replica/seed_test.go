package replica_test

import (
	"slices"
	"testing"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/uuid"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
)

func TestSeededDirectoryTakesItsNodeIDAtTheFirstStart(t *testing.T) {
	disk, id := crashfs.New(1), uuid.New()
	must(t, vfs.MkdirAll(disk, "/first/orders-0"))
	placed, err := log.Open("/first/orders-0", log.Options{Config: log.DefaultConfig(), TopicID: id, FS: disk})
	must(t, err)
	must(t, placed.Close())
	must(t, metadata.WriteSeed(disk, []string{"/first"}, metadata.Seed{
		Topics: []metadata.CreateTopic{{Name: "orders", ID: id, Partitions: []metadata.Partition{
			metadata.PlacedPartition(0, metadata.Unclaimed, 4), metadata.NewPartition(1, metadata.Unclaimed),
		}}},
		Brokers:        []metadata.SetBrokerSettings{{Node: metadata.Unclaimed, Settings: map[string]string{"log.retention.ms": "-1"}}},
		NextProducerID: 5000,
	}))

	for written := range int64(2) {
		n, err := tryBoot(t, disk, map[string]string{"node.id": "7"})
		must(t, err)
		if got := n.records("orders"); !slices.Equal(got, []int64{written, 0}) {
			t.Fatalf("the partitions have %v records", got)
		}
		must(t, n.write("orders", 0))
		if partition, _ := n.Image().Partition(id, 0); partition.Leader != 7 || partition.LeaderEpoch != 4 {
			t.Errorf("the partition is %+v", partition)
		}
		if got := n.Layers(n.Image()).Dynamic["log.retention.ms"]; got != "-1" {
			t.Errorf("the node's retention is %q", got)
		}
		if producer, err := n.NewProducerID(); err != nil || producer < 5000 {
			t.Errorf("got producer id %d, %v", producer, err)
		}
		must(t, n.stop())
	}
}
