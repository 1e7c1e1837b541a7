package replica

import (
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/metadata"
)

func TestAMeterKeepsToItsRateWhateverTheBatches(t *testing.T) {
	const rate, seconds = 1 << 20, 100
	for _, batchBytes := range []int64{100, 16 << 10, 3 << 20} {
		var m meter
		var sent int64
		began := time.Unix(1e9, 0)
		for now := began; now.Sub(began) < seconds*time.Second; now = now.Add(time.Millisecond) {
			allowed, wait := m.charge(0, rate, now)
			if now = now.Add(wait); allowed > 0 {
				bytes := max(allowed/batchBytes, 1) * batchBytes
				m.charge(int(bytes), rate, now)
				sent += bytes
			}
		}
		if share := float64(sent) / (rate * seconds); share < 0.97 || share > 1.03 {
			t.Errorf("with batches of %d bytes, %.2f times the rate was sent", batchBytes, share)
		}
	}
}

func TestAFollowersRateIsSharedAmongItsLeaders(t *testing.T) {
	var edits []metadata.Edit
	for node := range int32(3) {
		edits = append(edits, metadata.RegisterBroker{Broker: metadata.Broker{ID: node + 1}})
	}
	id := metadata.TopicID{1}
	image, err := metadata.NewImage().Apply(append(edits,
		metadata.CreateTopic{
			Name: "t", ID: id, Settings: map[string]string{"follower.replication.throttled.replicas": "0:3,1:3"},
			Partitions: []metadata.Partition{metadata.NewPartition(0, 1), metadata.NewPartition(1, 2), metadata.NewPartition(2, 1)},
		},
		metadata.SetBrokerSettings{Node: 3, Settings: map[string]string{"follower.replication.throttled.rate": "1000"}},
		metadata.Reassign{TopicID: id, Target: []int32{3}}, metadata.Reassign{TopicID: id, Index: 1, Target: []int32{3}},
		metadata.Reassign{TopicID: id, Index: 2, Target: []int32{3}},
	)...)
	if err != nil {
		t.Fatal(err)
	}
	if plan := newThrottlePlan(image, 1); plan.followerRates[3] != 500 || len(plan.copies) != 1 || !plan.copies[copyID{idOf(id, 0), 3}].follower {
		t.Errorf("the plan has %v and %v", plan.followerRates, plan.copies)
	}
}
