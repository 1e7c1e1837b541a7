package relay

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/cordwood/cordwood/brokertest"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/extension"
)

// The sources here are franz-go's fake clusters, which can have several brokers and misbehave on request.
// internal/e2e has the tests between two Cordwoods, and the interop module that with Kafka.

const testTimeout = 30 * time.Second

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type testObserver struct{ t *testing.T }

func (o testObserver) Notice(text string)   { o.t.Log(text) }
func (testObserver) Progress(Totals, int64) {}

func connect(t *testing.T, addrs []string, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(slices.Concat(extension.ClientOptions(), []kgo.Opt{
		kgo.SeedBrokers(addrs...), kgo.MetadataMinAge(10 * time.Millisecond), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }),
	}, options)...)
	check(t, err)
	t.Cleanup(client.Close)
	return client
}

func startCordwood(t *testing.T) (addrs []string) {
	target := brokertest.Start(t, brokertest.Options{Settings: map[string]string{"quota.window.num": "1"}})
	return []string{target.Addr()}
}

// pair is a fake source and a Cordwood.
type pair struct {
	t       *testing.T
	source  *kfake.Cluster
	target  []string
	options MirrorOptions
}

func newPair(t *testing.T, options ...kfake.Opt) pair {
	source, err := kfake.NewCluster(options...)
	check(t, err)
	t.Cleanup(source.Close)
	addrs := startCordwood(t)
	return pair{t, source, addrs, MirrorOptions{
		Source: connect(t, source.ListenAddrs()), Target: connect(t, addrs),
		Interval: 20 * time.Millisecond, Timeout: testTimeout, Observer: testObserver{t},
	}}
}

// write gives each partition of "log" a record whose value is the number.
func (p pair) write(partitions int32, number int) {
	var records []*kgo.Record
	for index := range partitions {
		records = append(records, &kgo.Record{Topic: "log", Partition: index, Key: []byte{byte(number)}, Value: fmt.Append(nil, number)})
	}
	check(p.t, p.options.Source.ProduceSync(p.t.Context(), records...).FirstErr())
}

// expect reads a topic of the target until each partition has given its numbers, which must be their offsets.
func (p pair) expect(topic string, partitions int32, count int) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), testTimeout)
	defer cancel()
	consumer := connect(p.t, p.target, kgo.ConsumeTopics(topic), kgo.FetchMaxWait(50*time.Millisecond))
	for left := int(partitions) * count; left > 0; {
		for record := range consumer.PollFetches(ctx).RecordsAll() {
			if left--; string(record.Value) != fmt.Sprint(record.Offset) {
				p.t.Fatalf("%s-%d has %s at offset %d", topic, record.Partition, record.Value, record.Offset)
			}
		}
		check(p.t, ctx.Err())
	}
}

func TestJobsFollowLeadersAcrossBrokers(t *testing.T) {
	for name, versions := range map[string]*kversion.Versions{"with topic ids": kversion.Stable(), "without": kversion.V2_6_0()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const partitions, rounds = 6, 4
			p := newPair(t, kfake.NumBrokers(3), kfake.SeedTopics(partitions, "log"), kfake.MaxVersions(versions))
			ctx, stop := context.WithCancel(t.Context())
			var jobs errgroup.Group
			defer func() {
				stop()
				check(t, jobs.Wait())
			}()
			jobs.Go(func() error {
				_, err := Mirror(ctx, p.options)
				return err
			})
			source := connect(t, p.source.ListenAddrs())
			jobs.Go(func() error {
				_, err := Replay(ctx, ReplayOptions{
					Source: source, Topic: "log", To: "replayed", Partition: -1, Follow: true, Timeout: testTimeout, Observer: testObserver{t},
					DialTarget: func(_ context.Context, options ...kgo.Opt) (*kgo.Client, error) {
						return kgo.NewClient(append(options, kgo.SeedBrokers(p.target...))...)
					},
				})
				return err
			})
			for round := range rounds {
				for index := range int32(partitions) {
					check(t, p.source.MoveTopicPartition("log", index, (index+int32(round))%3))
				}
				p.write(partitions, round)
				p.expect("log", partitions, round+1)
				p.expect("replayed", partitions, round+1)
			}
		})
	}
}

// serveTail answers a Fetch of "log" at offset 2 with the given batches, and a later one with none.
func (p pair) serveTail(batches []byte) {
	p.source.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		p.source.KeepControl()
		topic := request.(*kmsg.FetchRequest).Topics[0]
		answer := kmsg.FetchResponseTopicPartition{HighWatermark: 9, LastStableOffset: 9}
		if topic.Partitions[0].FetchOffset == 2 {
			answer.RecordBatches = batches
		}
		response := request.ResponseKind().(*kmsg.FetchResponse)
		response.Topics = []kmsg.FetchResponseTopic{{Topic: topic.Topic, TopicID: topic.TopicID, Partitions: []kmsg.FetchResponseTopicPartition{answer}}}
		return response, nil, topic.Partitions[0].FetchOffset >= 2
	})
}

func TestMirrorAtAnOddTail(t *testing.T) {
	overlapping := batch.NewBuilder(batch.Plain())
	for range 9 {
		overlapping.Add(0, nil, nil)
	}
	records, err := overlapping.Build()
	check(t, err)
	damaged := batch.Empty(2, 8, 0)
	damaged[len(damaged)-1] ^= 1
	for name, test := range map[string]struct {
		policy  string
		batches []byte
		crossed bool
	}{
		"compaction has left nothing":           {"compact", nil, true},
		"a slow source sends nothing":           {"delete", nil, false},
		"an empty batch reaches back":           {"delete", batch.Empty(0, 8, 0), true},
		"a batch with records reaches back":     {"delete", records, false},
		"a batch has a checksum that is wrong":  {"delete", damaged, false},
		"the answer does not hold Kafka's data": {"compact", make([]byte, 100), false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPair(t, kfake.NumBrokers(1))
			check(t, p.source.CreateTopic("log", 1, map[string]string{"cleanup.policy": test.policy}))
			p.options.Once = true
			p.write(1, 0)
			p.write(1, 1)
			_, err := Mirror(t.Context(), p.options)
			check(t, err)
			for number := 2; number < 9; number++ {
				p.write(1, number)
			}
			p.serveTail(test.batches)
			wantEnd := int64(9)
			if !test.crossed {
				p.options.Timeout, wantEnd = 300*time.Millisecond, 2
			}
			if _, err = Mirror(t.Context(), p.options); (err == nil) != test.crossed {
				t.Errorf("the mirror ended with: %v", err)
			}
			t.Log(err)
			ends, err := kadm.NewClient(p.options.Target).ListEndOffsets(t.Context(), "log")
			if err != nil || ends["log"][0].Offset != wantEnd {
				t.Errorf("the copy ends at %d, not %d: %v", ends["log"][0].Offset, wantEnd, err)
			}
		})
	}
}

func TestAMirrorWaitsOutQuotasOnBothSides(t *testing.T) {
	t.Parallel()
	const records = 6
	sourceAddrs, p := startCordwood(t), pair{t: t, target: startCordwood(t)}
	var throttled throttleCount
	p.options = MirrorOptions{
		Source: connect(t, sourceAddrs, kgo.WithHooks(&throttled)), Target: connect(t, p.target),
		Once: true, Interval: time.Second, Timeout: testTimeout, Observer: testObserver{t},
	}
	_, err := kadm.NewClient(p.options.Source).CreateTopic(t.Context(), 1, 1, nil, "log")
	check(t, err)
	for number := range records {
		p.write(1, number)
	}
	for client, quota := range map[*kgo.Client]kadm.AlterClientQuotaOp{
		p.options.Source: {Key: "consumer_byte_rate", Value: 2000}, p.options.Target: {Key: "producer_byte_rate", Value: 1000},
	} {
		_, err := kadm.NewClient(client).AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{
			{Entity: kadm.ClientQuotaEntity{{Type: "user"}}, Ops: []kadm.AlterClientQuotaOp{quota}},
		})
		check(t, err)
	}
	_, err = Mirror(t.Context(), p.options)
	check(t, err)
	if p.expect("log", 1, records); throttled.Load() == 0 {
		t.Error("the source did not throttle")
	}
}

type throttleCount struct{ atomic.Int32 }

func (c *throttleCount) OnBrokerThrottle(kgo.BrokerMetadata, time.Duration, bool) { c.Add(1) }

func TestSpeedScalesTheGapsBetweenTimestamps(t *testing.T) {
	r := &replay{ReplayOptions: ReplayOptions{Speed: 4}}
	at := func(ms int64) time.Time { return r.due(&kgo.Record{Timestamp: time.UnixMilli(ms)}) }
	if !at(-1).IsZero() {
		t.Error("a record without a timestamp waits")
	}
	began := at(10_000)
	for ms, want := range map[int64]time.Duration{10_002: 500 * time.Microsecond, 70_000: 15 * time.Second, 5: 0} {
		if got := at(ms).Sub(began); got != want {
			t.Errorf("timestamp %d is due after %v, not %v", ms, got, want)
		}
	}
	if r.Speed = 0.001; !at(maxTimestamp).After(began) {
		t.Error("a very long wait overflows")
	}
}

func TestRateSpacesRecordsEvenly(t *testing.T) {
	r := &replay{limiter: rate.NewLimiter(0.001, 1)}
	first := r.due(&kgo.Record{})
	for i := range 3 {
		if got, want := r.due(&kgo.Record{}).Sub(first).Round(time.Second), time.Duration(i+1)*1000*time.Second; got != want {
			t.Errorf("a record is due after %v, not %v", got, want)
		}
	}
}
