// Package workload loads a broker, crashes it and audits what it kept. It speaks only Kafka's protocol,
// so it judges Cordwood and Kafka alike.
//
// Idempotent producers write batches of every codec and of very different sizes to four topics: one
// that keeps everything, one under size retention, one that DeleteRecords trims, and a compacted one.
// Consumers tail them, and an administrator creates, changes and deletes further topics. Every reply
// goes into a ledger. After a crash, an audit reads everything back and requires that
//
//   - each record that was acknowledged or read is at the same offset with the same bytes, unless
//     retention, DeleteRecords or a later record of its key had the right to remove it;
//   - each producer's records are there once and in order, although it resends unanswered batches;
//   - nothing that was deleted is back;
//   - each topic is as its last confirmed change left it, or as the unanswered one would have.
package workload

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
)

const (
	producers      = 3
	segmentBytes   = 256 << 10
	retentionBytes = 512 << 10
)

// Settings are the broker settings, common to Cordwood and Kafka, that keep retention and the cleaner
// busy in a broker that lives for a fraction of a second. None of them affects what is synced.
var Settings = []string{
	"log.initial.task.delay.ms=0",
	"log.retention.check.interval.ms=30",
	"log.segment.delete.delay.ms=20",
	"log.cleaner.backoff.ms=10",
	"log.cleaner.dedupe.buffer.size=4194304",
	"auto.create.topics.enable=false",
}

type policy int

const (
	kept policy = iota
	expiring
	trimmed
	compacted
)

type topic struct {
	name       string
	policy     policy
	partitions int32
	settings   map[string]string
	ledgers    []*ledger
}

// Workload is the clients of one broker and their ledgers, through any number of its lives.
type Workload struct {
	Report Report

	broker    *server.Server
	topics    []*topic
	producers []*producer
	admin     administrator
	lastStart time.Duration
	// producerIDs holds every id that the broker has handed out.
	producerIDs map[int64]bool
}

// New creates the topics on a running broker.
func New(broker *server.Server) (*Workload, error) {
	w := &Workload{broker: broker, producerIDs: map[int64]bool{}, topics: []*topic{
		{name: "kept", policy: kept, partitions: 8, settings: map[string]string{}},
		{name: "expiring", policy: expiring, partitions: 3, settings: map[string]string{"retention.bytes": strconv.Itoa(retentionBytes)}},
		{name: "trimmed", policy: trimmed, partitions: 2, settings: map[string]string{}},
		{name: "compacted", policy: compacted, partitions: 2, settings: map[string]string{
			"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0.01", "delete.retention.ms": "200",
		}},
	}}
	w.admin.report = &w.Report
	for _, topic := range w.topics {
		topic.settings["internal.segment.bytes"] = strconv.Itoa(segmentBytes)
		if err := broker.CreateTopic(topic.name, topic.partitions, topic.settings); err != nil {
			return nil, err
		}
		for partition := range topic.partitions {
			topic.ledgers = append(topic.ledgers, newLedger(topic, partition, rand.Uint64(), &w.Report))
		}
	}
	return w, w.ReplaceProducers()
}

func (w *Workload) awaitTopics() error {
	for _, topic := range w.topics {
		if _, err := w.broker.AwaitTopic(topic.name, topic.partitions); err != nil {
			return err
		}
	}
	return nil
}

// ReplaceProducers starts over with new producers. A broker that has lost their batches would refuse
// the old ones for ever, for the gap in their sequences.
func (w *Workload) ReplaceProducers() error {
	w.producers = make([]*producer, producers)
	for i := range w.producers {
		if err := w.replaceProducer(i); err != nil {
			return err
		}
	}
	return nil
}

func (w *Workload) replaceProducer(i int) error {
	var id int64
	err := w.broker.Await(func(conn *client.Conn) (err error) {
		id, err = conn.NewProducerID()
		return err
	})
	if err != nil {
		return err
	}
	if w.producerIDs[id] {
		w.Report.add(Doubled, "producer id %d was handed out twice", id)
	}
	w.producerIDs[id] = true
	w.producers[i] = &producer{
		id: id, number: uint32(len(w.producerIDs)), topics: w.topics, report: &w.Report, sequences: map[*ledger]uint32{},
	}
	return nil
}

// Run loads the broker for at least the given time, and until it has acknowledged something, and then
// calls crash, which must end the process. Clients take in every reply that had left the broker by then.
func (w *Workload) Run(duration time.Duration, crash func() error) error {
	// Now and then a producer gives up on its unanswered batches, and a new one takes its place.
	if rand.IntN(8) == 0 {
		if err := w.replaceProducer(rand.IntN(producers)); err != nil {
			return err
		}
	}
	clients := []func(*client.Conn) error{w.admin.run}
	for _, producer := range w.producers {
		clients = append(clients, producer.run)
	}
	for _, topic := range w.topics {
		clients = append(clients, topic.tail)
		if topic.policy == trimmed {
			clients = append(clients, topic.trim)
		}
	}
	before := w.Report.Acknowledged.Load()
	var running sync.WaitGroup
	early := make(chan error, len(clients))
	for _, run := range clients {
		running.Go(func() { early <- w.connect(run) })
	}
	time.Sleep(duration)
	for w.Report.Acknowledged.Load() == before && len(early) == 0 {
		time.Sleep(time.Millisecond)
	}
	var err error
	for len(early) > 0 {
		if ended := <-early; errors.Is(ended, client.ErrDisconnected) {
			err = errors.Join(errors.New("a client was cut off before the crash"), ended)
		}
	}
	err = errors.Join(err, crash())
	w.broker.Kill()
	running.Wait()
	w.Report.Crashes.Add(1)
	return err
}

// connect runs one client until it fails. Only the loss of the connection is expected.
func (w *Workload) connect(run func(*client.Conn) error) error {
	conn, err := client.Dial(w.broker.Addr)
	if err == nil {
		defer conn.Close()
		err = run(conn)
	}
	if !errors.Is(err, client.ErrDisconnected) {
		w.Report.add(Refused, "%v", err)
	}
	return err
}
