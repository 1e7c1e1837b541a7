package interop

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

// firstOrderTime is the timestamp of the first record that produceOrders writes. The others follow a second apart.
var firstOrderTime = time.Now().Add(-time.Hour).Truncate(time.Second)

func newClient(t *testing.T, broker *server.Server, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(broker.Addr))...)
	rig.Check(t, err)
	t.Cleanup(client.Close)
	return client
}

func produceOrders(t *testing.T, producer *kgo.Client, count int) {
	t.Helper()
	var records []*kgo.Record
	for i := range count {
		records = append(records, &kgo.Record{Topic: "orders", Timestamp: firstOrderTime.Add(time.Duration(i) * time.Second)})
	}
	rig.Check(t, producer.ProduceSync(t.Context(), records...).FirstErr())
}

// joinAndCommit reads one record of the topic "orders" as a new member of a group, commits it, and returns its offset.
func joinAndCommit(t *testing.T, broker *server.Server, group string, options ...kgo.Opt) (*kgo.Client, int64) {
	t.Helper()
	member := newClient(t, broker, append(options,
		kgo.ClientID("clerk"), kgo.ConsumerGroup(group), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())...)
	ctx, cancel := context.WithTimeout(t.Context(), clientTimeout)
	defer cancel()
	fetches := member.PollRecords(ctx, 1)
	rig.Check(t, fetches.Err())
	rig.Check(t, member.CommitRecords(ctx, fetches.Records()...))
	return member, fetches.Records()[0].Offset
}

// requireRow finds a line of a tool's table that begins with the given cells. The cell * stands for any.
func requireRow(t *testing.T, table, row string) {
	t.Helper()
	wanted := strings.Fields(row)
	for line := range strings.Lines(table) {
		cells := strings.Fields(line)
		if slices.EqualFunc(cells[:min(len(cells), len(wanted))], wanted, func(cell, want string) bool { return want == "*" || cell == want }) {
			return
		}
	}
	t.Fatalf("the row %q is missing from:\n%s", row, table)
}

func TestConsumerGroupCommand(t *testing.T) {
	t.Parallel()
	broker := rig.StartBroker(t)
	groups := remote(t, broker, "consumer.group.ConsumerGroupCommand")
	rig.Check(t, broker.CreateTopic("orders", 1, nil))
	produceOrders(t, newClient(t, broker), 10)
	// One group has the classic protocol, and one that of KIP-848.
	classic, _ := joinAndCommit(t, broker, "old", kgo.Balancers(kgo.RangeBalancer()))
	consumer, _ := joinAndCommit(t, broker, "new", kgo.Balancers(kgo.StickyBalancer()), kgo.ServerSideBalancer())
	requireRows := func(arguments, cells string) {
		t.Helper()
		table := groups("--group old --group new " + arguments)
		requireRow(t, table, "old "+cells)
		requireRow(t, table, "new "+cells)
	}

	listed := groups("--list --type --state")
	requireRow(t, listed, "old Classic Stable")
	requireRow(t, listed, "new Consumer Stable")
	requireRows("--describe", "orders 0 1 10 9 * /127.0.0.1 clerk")
	members := groups("--all-groups --describe --members --verbose")
	requireRow(t, members, "old * /127.0.0.1 clerk 1 - orders:0")
	requireRow(t, members, "new * /127.0.0.1 clerk 1 * orders:0 * orders:0")
	states := groups("--all-groups --describe --state")
	requireRow(t, states, "old "+broker.Addr+" (1) range Stable 1")
	requireRow(t, states, "new "+broker.Addr+" (1) uniform Stable 1")
	if deleted := groups("--delete --all-groups"); strings.Count(deleted, "GroupNotEmptyException") != 2 {
		t.Errorf("groups with members were not both refused:\n%s", deleted)
	}

	classic.Close()
	consumer.Close()
	const reset = "--reset-offsets --execute --topic orders "
	requireRows(reset+"--to-latest", "orders 0 10")
	requireRows(reset+"--shift-by -3", "orders 0 7")
	requireRows(reset+"--to-datetime "+firstOrderTime.Add(4*time.Second).UTC().Format("2006-01-02T15:04:05.000Z"), "orders 0 4")
	member, offset := joinAndCommit(t, broker, "old")
	if member.Close(); offset != 4 {
		t.Errorf("after a reset to 4 the group went on from %d", offset)
	}

	requireRow(t, groups("--delete-offsets --group new --topic orders"), "orders 0 Successful")
	requireContains(t, groups("--delete --group old"), "was successful")
	if left := groups("--describe --all-groups"); strings.Contains(left, "orders") || strings.Contains(left, "old") {
		t.Errorf("a deleted group or offset is still there:\n%s", left)
	}
}
