package api_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"
)

func newClient(t *testing.T, addr string, options ...kgo.Opt) (*kgo.Client, context.Context) {
	t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(addr))...)
	must(t, err)
	t.Cleanup(client.Close)
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	return client, ctx
}

func TestFranzGoReadsBackWhatItWrote(t *testing.T) {
	const count = 2000
	c := connect(t)
	unsequenced := func(acks kgo.Acks) []kgo.Opt { return []kgo.Opt{kgo.DisableIdempotentWrite(), kgo.RequiredAcks(acks)} }
	for name, options := range map[string][]kgo.Opt{
		"defaults":       nil,
		"uncompressed":   {kgo.ProducerBatchCompression(kgo.NoCompression())},
		"gzip":           {kgo.ProducerBatchCompression(kgo.GzipCompression())},
		"lz4":            {kgo.ProducerBatchCompression(kgo.Lz4Compression())},
		"zstd":           {kgo.ProducerBatchCompression(kgo.ZstdCompression())},
		"acks=1":         unsequenced(kgo.LeaderAck()),
		"acks=0":         unsequenced(kgo.NoAck()),
		"read committed": {kgo.FetchIsolationLevel(kgo.ReadCommitted())},
		"tiny fetches":   {kgo.FetchMaxPartitionBytes(100)},
		"as Kafka 2.1":   {kgo.MaxVersions(kversion.V2_1_0())},
	} {
		t.Run(name, func(t *testing.T) {
			to := dial(t, c.addr).newTopic(3)
			client, ctx := newClient(t, c.addr, append(options, kgo.DefaultProduceTopic(to.name), kgo.ConsumeTopics(to.name),
				kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(8000))...)
			value := func(n int64) string { return fmt.Sprint(n, strings.Repeat(" padding", 10)) }
			records := make([]*kgo.Record, count)
			for n := range records {
				records[n] = &kgo.Record{Partition: int32(n % 3), Value: []byte(value(int64(n))), Headers: []kgo.RecordHeader{{Key: "h"}}}
			}
			must(t, client.ProduceSync(ctx, records...).FirstErr())
			for read := 0; read < count; {
				fetches := client.PollFetches(ctx)
				must(t, fetches.Err())
				for _, record := range fetches.Records() {
					if read++; string(record.Value) != value(3*record.Offset+int64(record.Partition)) || len(record.Headers) != 1 {
						t.Fatalf("offset %d of partition %d holds %q", record.Offset, record.Partition, record.Value)
					}
				}
			}
		})
	}
}

func TestFranzGoAdministersATopicThatItsProducerCreated(t *testing.T) {
	client, ctx := newClient(t, start(t, nil).addr, kgo.AllowAutoTopicCreation(), kgo.DefaultProduceTopic("made"))
	must(t, client.ProduceSync(ctx, kgo.StringRecord("a"), kgo.StringRecord("b")).FirstErr())
	admin := kadm.NewClient(client)

	ends, err := admin.ListEndOffsets(ctx, "made")
	must(t, err)
	deleted, err := admin.DeleteRecords(ctx, ends.Offsets())
	must(t, err)
	expect(t, "start offset", deleted["made"][0].LowWatermark, 2)

	altered, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact")}}, "made")
	must(t, err)
	must(t, altered[0].Err)
	expect(t, "a record without a key", client.ProduceSync(ctx, kgo.StringRecord("c")).FirstErr() != nil, true)
	must(t, client.ProduceSync(ctx, kgo.KeyStringRecord("key", "d")).FirstErr())

	_, err = admin.CreateTopic(ctx, 1, 1, nil, "made")
	expect(t, "creating it again", err, error(kerr.TopicAlreadyExists))
	_, err = admin.DeleteTopic(ctx, "made")
	must(t, err)
}
