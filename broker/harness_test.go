package broker

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/cordwood/cordwood/internal/testkit"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

const (
	freePort = "127.0.0.1:0"
	// patience bounds every wait for a broker.
	patience = time.Minute
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

var eventually = testkit.Eventually

// inMemory fills in free ports and a directory on a simulated disk.
func inMemory(options Options) Options {
	options.Listen, options.HTTP = cmp.Or(options.Listen, freePort), cmp.Or(options.HTTP, freePort)
	options.DataDir = cmp.Or(options.DataDir, "/data")
	if options.FS == nil {
		options.FS = crashfs.New(1)
	}
	return options
}

// fixture is a running broker with a client.
type fixture struct {
	*Broker
	t      *testing.T
	client *kgo.Client
	admin  *kadm.Client
}

func start(t *testing.T, options Options) fixture {
	t.Helper()
	b, err := Start(t.Context(), options)
	must(t, err)
	t.Cleanup(func() { _ = b.Close() }) // Tests that crash the disk leave it nothing to close.
	f := fixture{Broker: b, t: t}
	f.client = f.newClient(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	f.admin = kadm.NewClient(f.client)
	return f
}

func (f fixture) newClient(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(f.Addr()), kgo.MetadataMinAge(10*time.Millisecond))...)
	must(f.t, err)
	f.t.Cleanup(client.Close)
	return client
}

func (f fixture) createTopic(name string, partitions int32) {
	f.t.Helper()
	_, err := f.admin.CreateTopic(bounded(f.t), partitions, -1, nil, name)
	must(f.t, err)
}

// produce writes each value in a batch of its own, all under one key.
func (f fixture) produce(topic string, partition int32, values ...string) {
	f.t.Helper()
	for _, value := range values {
		record := &kgo.Record{Topic: topic, Partition: partition, Key: []byte("key"), Value: []byte(value)}
		must(f.t, f.client.ProduceSync(bounded(f.t), record).FirstErr())
	}
}

// first returns the first record that a partition still has.
func (f fixture) first(topic string, partition int32) *kgo.Record {
	f.t.Helper()
	client := f.newClient(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {partition: kgo.NewOffset().AtStart()}}))
	defer client.Close()
	fetches := client.PollRecords(bounded(f.t), 1)
	must(f.t, fetches.Err())
	return fetches.Records()[0]
}

func get(t *testing.T, addr, path string) (code int, body string) {
	t.Helper()
	client := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + addr + path)
	must(t, err)
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(data)
}
