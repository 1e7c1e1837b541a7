package console

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/broker"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/wire"
	"github.com/cordwood/cordwood/interop/internal/rig"
	"github.com/cordwood/cordwood/log"
)

// site is a broker with something to look at. Retention never runs in it, so its planned cuts stay.
type site struct {
	*broker.Broker
	t        *testing.T
	dir      string
	replicas *replica.Manager
	client   *kgo.Client
	admin    *kadm.Client
}

func startSite(t *testing.T) *site {
	s := &site{t: t, dir: t.TempDir()}
	var err error
	s.Broker, err = broker.Start(t.Context(), broker.Options{
		DataDir: s.dir, Listen: "127.0.0.1:0", HTTP: "127.0.0.1:0",
		OnServing: func(_ *wire.Server, replicas *replica.Manager) { s.replicas = replicas },
		Settings: map[string]string{
			"log.initial.task.delay.ms": "86400000", "group.initial.rebalance.delay.ms": "0",
			"offsets.topic.num.partitions": "3", "transaction.state.log.num.partitions": "1",
		},
	})
	rig.Check(t, err)
	t.Cleanup(func() { rig.Check(t, s.Close()) })
	s.client = s.newClient(extension.ClientOptions()...)
	s.admin = kadm.NewClient(s.client)
	return s
}

func (s *site) newClient(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options,
		kgo.SeedBrokers(s.Addr()), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.MetadataMinAge(10*time.Millisecond))...)
	rig.Check(s.t, err)
	s.t.Cleanup(client.Close)
	return client
}

// createTopic takes settings as key=value.
func (s *site) createTopic(name string, partitions int32, settings ...string) {
	topic := replica.NewTopic{Name: name, Partitions: partitions, ReplicationFactor: 1, Settings: map[string]string{}}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		topic.Settings[key] = value
	}
	rig.Check(s.t, s.replicas.CreateTopics([]replica.NewTopic{topic}, false)[0].Err)
}

func (s *site) log(name string, index int32) *log.Log {
	topic := s.replicas.Topic(name)
	partition, err := topic.Partition(index, replica.NoEpoch)
	rig.Check(s.t, err)
	return partition.Log
}

// append writes straight to a log, with a record a second up to a time.
func (s *site) append(topic string, index int32, count int, until time.Time, record func() *kgo.Record) {
	records := make([]log.Record, count)
	for i := range records {
		r := record()
		records[i] = log.Record{Key: r.Key, Value: r.Value, Timestamp: until.Add(time.Duration(i-count) * time.Second)}
		for _, header := range r.Headers {
			records[i].Headers = append(records[i].Headers, log.Header(header))
		}
	}
	_, err := s.log(topic, index).AppendRecords(s.t.Context(), records...)
	rig.Check(s.t, err)
}

func (s *site) commit(group, topic string, index int32, offset int64) {
	offsets := kadm.Offsets{}
	offsets.AddOffset(topic, index, offset, -1)
	rig.Check(s.t, s.admin.CommitAllOffsets(s.t.Context(), group, offsets))
}

// transact leaves its transaction open.
func (s *site) transact(id string, records ...*kgo.Record) *kgo.Client {
	client := s.newClient(kgo.TransactionalID(id), kgo.TransactionTimeout(15*time.Minute))
	rig.Check(s.t, client.BeginTransaction())
	rig.Check(s.t, client.ProduceSync(s.t.Context(), records...).FirstErr())
	return client
}

// repeat does a step again and again until the test ends.
func (s *site) repeat(step func(context.Context)) {
	var running sync.WaitGroup
	running.Go(func() {
		for s.t.Context().Err() == nil {
			step(s.t.Context())
		}
	})
	s.t.Cleanup(running.Wait)
}

func order() *kgo.Record {
	pick := func(choices ...string) string { return choices[rand.N(len(choices))] }
	id := fmt.Sprintf("ord_%06x", rand.N(1<<24))
	return &kgo.Record{
		Topic: "orders", Key: []byte(id),
		Value: fmt.Appendf(nil, `{"id":%q,"status":%q,"customer":{"id":%d,"country":%q},"items":[{"sku":%q,"cords":%d}],"total":%d.50,"delivery":null}`,
			id, pick("placed", "paid", "shipped"), 1000+rand.N(9000), pick("SE", "CA", "FI", "NZ"), pick("oak-split", "birch-round", "ash-kiln"), 1+rand.N(4), 90+rand.N(900)),
		Headers: []kgo.RecordHeader{{Key: "source", Value: []byte(pick("web", "app"))}, {Key: "trace-id", Value: fmt.Appendf(nil, "%016x", rand.Uint64())}},
	}
}

// openShop makes everyday topics and groups, with traffic that goes on in payments.
func (s *site) openShop() {
	s.createTopic("orders", 6, "retention.ms=43200000", "retention.hold.groups=analytics")
	s.createTopic("payments", 3)
	for name, partitions := range map[string]int32{"customers": 3, "inventory.changes": 4, "shipments": 2, "search-queries": 1} {
		s.createTopic(name, partitions)
		for index := range partitions {
			s.append(name, index, 200+rand.N(2000), time.Now(), order)
		}
	}
	s.fillOrders()
	s.commit("weekly-report", "shipments", 0, 20)
	_, err := s.admin.DeleteRecords(s.t.Context(), kadm.Offsets{"shipments": {0: {Topic: "shipments", At: 150}}})
	rig.Check(s.t, err)

	for _, id := range []string{"ledger-1", "ledger-2"} {
		member := s.newClient(kgo.ConsumerGroup("ledger"), kgo.ConsumeTopics("payments"), kgo.ClientID(id), kgo.HeartbeatInterval(500*time.Millisecond), kgo.AutoCommitInterval(time.Second))
		s.repeat(func(ctx context.Context) { member.PollFetches(ctx) })
	}
	began := time.Now()
	s.repeat(func(ctx context.Context) {
		records := make([]*kgo.Record, int(12+7*math.Sin(time.Since(began).Seconds()/9))+rand.N(4))
		for i := range records {
			records[i] = order()
			records[i].Topic, records[i].Partition = "payments", rand.Int32N(3)
		}
		s.client.ProduceSync(ctx, records...)
		time.Sleep(200 * time.Millisecond)
	})
}

// fillOrders gives partition 0 all that can be drawn but damage. Its segment i begins at offset 3000 times i.
func (s *site) fillOrders() {
	const segments, perSegment = 14, 3000
	l := s.log("orders", 0)
	for i := range segments {
		s.append("orders", 0, perSegment, time.Now().Add(time.Duration(i-segments)*90*time.Minute+30*time.Minute), order)
		if rig.Check(s.t, l.Roll()); i == 10 {
			rig.Check(s.t, l.Sync()) // This moves the recovery point.
		}
	}
	s.transact("checkout-7", order(), order())
	s.append("orders", 0, 2400, time.Now(), order)
	for index := int32(1); index < 6; index++ {
		s.append("orders", index, 1000+rand.N(2000), time.Now(), order)
		s.commit("billing", "orders", index, rand.Int64N(1000))
	}
	s.commit("analytics", "orders", 0, 13_480)
	s.commit("billing", "orders", 0, 26_211)
	s.commit("fraud-check", "orders", 0, 39_650)
	_, err := extension.Detach.Send(s.t.Context(), s.client, extension.CutRequest{Topic: "orders", Partition: new(int32(0)), BeforeOffset: 2 * perSegment, Force: true})
	rig.Check(s.t, err)
}
