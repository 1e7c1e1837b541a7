package e2e

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/extension"
)

// TestKillsWhileATopicIsDetachedDeletedAndBroughtBackLoseNothing sends SIGKILL to a broker that does nothing else.
func TestKillsWhileATopicIsDetachedDeletedAndBroughtBackLoseNothing(t *testing.T) {
	const topic, partitions, kills = "archive", 3, 8
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	broker := newBroker(t, t.TempDir())
	check(t, broker.Start())
	check(t, broker.CreateTopic(topic, partitions, map[string]string{"internal.segment.bytes": "1024"}))
	random := rand.New(rand.NewPCG(1, 0))
	for round := int64(1); round <= kills; round++ {
		own, err := kgo.NewClient(append(extension.ClientOptions(), kgo.SeedBrokers(broker.Addr), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
		check(t, err)
		t.Cleanup(own.Close)
		check(t, bringBack(ctx, own, topic))
		for partition := range int32(partitions) {
			check(t, own.ProduceSync(ctx, &kgo.Record{Topic: topic, Partition: partition, Value: make([]byte, 600)}).FirstErr())
		}
		starts, startErr := dial(t, broker).Offsets(topic, partitions, client.Earliest)
		ends, endErr := broker.AwaitTopic(topic, partitions)
		if slices.Max(starts) != 0 || slices.Min(ends) != round || slices.Max(ends) != round {
			t.Fatalf("round %d: the partitions reach from %v to %v: %v", round, starts, ends, errors.Join(startErr, endErr))
		}

		churning, stop := context.WithCancel(ctx)
		stopped := make(chan error)
		go func() { stopped <- churn(churning, own, topic) }()
		select {
		case err := <-stopped:
			t.Fatal(err)
		case <-time.After(time.Duration(random.IntN(80)) * time.Millisecond):
		}
		broker.Kill()
		stop()
		t.Log("the kill ended the churn with:", <-stopped)
		own.Close()
		check(t, broker.Start())
	}
	stopAndVerify(t, broker)
}

// churn goes on until it fails.
func churn(ctx context.Context, own *kgo.Client, topic string) error {
	for {
		if _, err := extension.Detach.Send(ctx, own, extension.CutRequest{Topic: topic, BeforeTime: time.Now()}); err != nil {
			return err
		}
		if _, err := kadm.NewClient(own).DeleteTopic(ctx, topic); err != nil {
			return err
		}
		if err := bringBack(ctx, own, topic); err != nil {
			return err
		}
	}
}

func bringBack(ctx context.Context, own *kgo.Client, topic string) error {
	deleted, err := extension.ListDeleted.Send(ctx, own, struct{}{})
	if len(deleted.Topics) > 0 {
		_, err = extension.Undelete.Send(ctx, own, extension.DeletedTopicRequest{ID: deleted.Topics[0].ID})
	}
	if err != nil {
		return err
	}
	attached, err := extension.Attach.Send(ctx, own, extension.CutRequest{Topic: topic})
	if attached.Refused {
		return errors.New("the detached records are damaged")
	}
	return err
}
