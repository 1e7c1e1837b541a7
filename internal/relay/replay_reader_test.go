package relay

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// followLog starts a Cordwood whose topic "log" has one record. next reads that topic's live stream.
func followLog(t *testing.T) (_ *kadm.Client, addrs []string, next func() (*kgo.Record, error)) {
	addrs = startCordwood(t)
	client := connect(t, addrs)
	source := newCluster(client)
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	check(t, source.create(ctx, "log", 1, nil))
	topic, err := source.awaitTopic(ctx, "log", 1)
	check(t, err)
	check(t, client.ProduceSync(ctx, &kgo.Record{Topic: "log"}).FirstErr())
	reader := newMergeReader(ReplayOptions{Source: client, Partition: -1, Follow: true, Timeout: testTimeout, Observer: testObserver{t}}, topic, nil)
	reader.add(topic.Partitions[0])
	return source.admin, addrs, func() (*kgo.Record, error) {
		for {
			reader.nextRefresh = time.Time{}
			if record, err := reader.peek(ctx); err != nil {
				return nil, err
			} else if record != nil {
				return reader.take(), nil
			}
		}
	}
}

func TestLiveStreamTakesInNewPartitionsAndEndsWithItsTopic(t *testing.T) {
	t.Parallel()
	admin, addrs, next := followLog(t)
	_, err := next()
	check(t, err)
	_, err = admin.UpdatePartitions(t.Context(), 2, "log")
	check(t, err)
	check(t, connect(t, addrs).ProduceSync(t.Context(), &kgo.Record{Topic: "log", Partition: 1}).FirstErr())
	if record, err := next(); err != nil || record.Partition != 1 {
		t.Fatalf("got %v, %v", record, err)
	}
	_, err = admin.DeleteTopic(t.Context(), "log")
	check(t, err)
	if _, err := next(); err == nil || !strings.Contains(err.Error(), "has been deleted") {
		t.Errorf("got %v", err)
	}
}

func TestReplayDoesNotPassOverDeletedRecords(t *testing.T) {
	t.Parallel()
	admin, _, next := followLog(t)
	offsets := kadm.Offsets{}
	offsets.AddOffset("log", 0, 1, -1)
	_, err := admin.DeleteRecords(t.Context(), offsets)
	check(t, err)
	if _, err := next(); err == nil || !strings.Contains(err.Error(), "log-0 no longer has offset 0") {
		t.Errorf("got %v", err)
	}
}
