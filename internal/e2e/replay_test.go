package e2e

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

func TestReplayKeepsTheCommittedRecordsOfARange(t *testing.T) {
	t.Parallel()
	source, other := newSite(t), newSite(t)
	check(t, source.CreateTopic("orders", 3, map[string]string{"retention.ms": "-1"}))
	first := time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
	producer := source.client(kgo.TransactionalID("orders"), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	var committed []*kgo.Record
	for transaction := range 9 {
		var records []*kgo.Record
		for i := 10 * transaction; i < 10*transaction+10; i++ {
			records = append(records, &kgo.Record{
				Topic: "orders", Partition: int32(i * i % 7 % 3), Timestamp: first.Add(time.Duration(i) * time.Second),
				Key: [][]byte{nil, {}, fmt.Append(nil, "key", i%5)}[i%3], Value: [][]byte{nil, {}, []byte(strings.Repeat("v", 9*i)), {0}}[i%4],
				Headers: []kgo.RecordHeader{{Key: "n", Value: fmt.Append(nil, i)}, {Key: "n"}, {Key: "", Value: []byte{}}},
			})
		}
		check(t, producer.BeginTransaction())
		check(t, producer.ProduceSync(t.Context(), records...).FirstErr())
		check(t, producer.EndTransaction(t.Context(), transaction%3 != 1))
		if transaction%3 != 1 {
			committed = append(committed, records...)
		}
	}
	source.begin("orders", "undecided")

	// A target that is missing gets the same partitions, and keeps records as old.
	source.launch("replay", "orders", "--to", "copy").expect(0, "replayed 60 records", "where a transaction is still open")
	for partition := range int32(3) {
		want := slices.DeleteFunc(slices.Clone(committed), func(r *kgo.Record) bool { return r.Partition != partition })
		requireSameRecords(t, source.records("copy", partition), want)
	}
	retention, err := dial(t, source.Server).Setting("copy", "retention.ms")
	check(t, err)
	requireEqual(t, "retention.ms", retention, "-1")

	// One partition shows the order in which they are sent. Both bounds lie inside batches, after markers with today's time.
	check(t, other.CreateTopic("merged", 1, nil))
	source.launch("replay", "orders", "--to", "merged", "--to-server", other.Addr, "--speed", "1000",
		"--from", "2020-01-01T00:00:25Z", "--until", "2020-01-01T00:01:05Z").expect(0, "older than the retention.ms of merged")
	requireSameRecords(t, other.records("merged", 0), committed[15:45])

	// With another count, a key goes where a producer would put it.
	check(t, other.CreateTopic("spread", 5, map[string]string{"retention.ms": "-1"}))
	source.launch("replay", "orders", "--to", "spread", "--to-server", other.Addr).expect(0, "replayed 60 records")
	byKey := kgo.StickyKeyPartitioner(nil).ForTopic("spread")
	for partition := range 5 {
		for _, record := range other.records("spread", int32(partition)) {
			if record.Key != nil {
				requireEqual(t, "the partition of "+string(record.Key), partition, byKey.Partition(record, 5))
			}
		}
	}

	check(t, other.CreateTopic("small", 1, map[string]string{"max.message.bytes": "600"}))
	source.launch("replay", "orders", "--to", "small", "--to-server", other.Addr).expect(1, "too large", "which another run would repeat")
}

func (s site) putNumbers(topic string, from, until int) {
	s.t.Helper()
	var records []*kgo.Record
	for i := from; i < until; i++ {
		records = append(records, &kgo.Record{Topic: topic, Value: fmt.Append(nil, i)})
	}
	check(s.t, s.client(kgo.ProducerBatchMaxBytes(1024)).ProduceSync(s.t.Context(), records...).FirstErr())
}

func TestReplayGoesOnAfterAKill(t *testing.T) {
	t.Parallel()
	const count = 20_000
	source, target := newSite(t), newSite(t)
	check(t, source.CreateTopic("numbers", 1, nil))
	source.putNumbers("numbers", 0, count)
	replay := []string{"replay", "numbers", "--to", "numbers", "--to-server", target.Addr, "--group", "job"}
	slowly := append(slices.Clone(replay), "--rate", "200")

	// An interrupted replay notes exactly how far it came.
	running := source.launch(slowly...)
	target.awaitGrowth("numbers")
	running.signal(os.Interrupt).expect(1, "interrupted before the end", "goes on from the group's position")
	interrupted := source.position("job", "numbers")
	requireEqual(t, "the position", interrupted, target.length("numbers"))

	// A killed one repeats what it sent since its last commit, and no more.
	running = source.launch(slowly...)
	awaitRelay(t, "a commit", func() bool { return source.position("job", "numbers") > interrupted })
	target.awaitGrowth("numbers")
	running.kill()
	saved := source.position("job", "numbers")

	// It outlives both brokers, and repeats nothing for that.
	running = source.launch(append(slowly, "--follow")...)
	running.awaitOutput("going on from the position")
	for _, broker := range []site{target, source} {
		target.awaitGrowth("numbers")
		broker.Kill()
		check(t, broker.Start())
	}
	target.awaitGrowth("numbers")
	running.signal(os.Interrupt).expect(0)

	// The range leads into the live stream.
	running = source.launch(append(replay, "--follow")...)
	awaitRelay(t, "the end", func() bool { return target.length("numbers") >= count })
	source.putNumbers("numbers", count, count+10)
	awaitRelay(t, "the live records", func() bool { return source.position("job", "numbers") == count+10 })
	running.signal(os.Interrupt).expect(0)

	next, repeats := 0, 0
	for _, record := range target.records("numbers", 0) {
		number, err := strconv.Atoi(string(record.Value))
		check(t, err)
		if number == int(saved) && number < next && repeats == 0 {
			next, repeats = number, 1
		}
		requireEqual(t, fmt.Sprint("offset ", record.Offset), number, next)
		next++
	}
	requireEqual(t, "the last number", next, count+10)
}

func TestReplayHoldsWhatItHasYetToSend(t *testing.T) {
	t.Parallel()
	source := newSite(t, "log.retention.check.interval.ms=20", "log.initial.task.delay.ms=0")
	conn := dial(t, source.Server)
	start := func(topic string) int64 {
		starts, err := conn.Offsets(topic, 1, client.Earliest)
		check(t, err)
		return starts[0]
	}
	topics := []string{"held", "free"}
	for _, topic := range topics {
		check(t, source.CreateTopic(topic, 1, map[string]string{"internal.segment.bytes": "2048"}))
		source.putNumbers(topic, 0, 3000)
	}
	running := source.launch("replay", "held", "--from", "1000", "--to", "copy", "--rate", "0.01")
	awaitRelay(t, "the first record", func() bool { return source.length("copy") > 0 })
	for _, topic := range topics {
		check(t, conn.Set(topic, "retention.bytes", "1"))
	}
	awaitRelay(t, "retention", func() bool { return start("free") > 2000 && start("held") > 0 })
	if start("held") > 1001 {
		t.Fatalf("retention has passed the replay, to offset %d", start("held"))
	}
	running.signal(os.Interrupt).expect(1)
	awaitRelay(t, "the end of the hold", func() bool { return start("held") > 2000 })
}
