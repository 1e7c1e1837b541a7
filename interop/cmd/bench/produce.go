//go:build linux

package main

import (
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

// shape describes a produce load.
type shape struct {
	connections         int
	partitions          int32
	batches             int // In a request, each for another partition.
	records, valueBytes int // In a batch, and in a record.
	framesPerConnection int // A multiple of the requests that it takes to reach every partition.
}

var (
	small  = shape{connections: 8, partitions: 100, batches: 10, records: 10, valueBytes: 100, framesPerConnection: 50}
	wide   = shape{connections: 8, partitions: 1000, batches: 50, records: 4, valueBytes: 1024, framesPerConnection: 20}
	stream = shape{connections: 2, partitions: 1, batches: 1, records: 250, valueBytes: 1024, framesPerConnection: 8}
)

func (s shape) requestBytes() int64 { return int64(s.batches * s.records * s.valueBytes) }

func randomBatch(records, valueBytes int) []byte {
	batch := client.Batch{Records: make([]kmsg.Record, records)}
	for i := range batch.Records {
		batch.Records[i].Value = make([]byte, valueBytes)
		rand.Read(batch.Records[i].Value)
	}
	return batch.Encode()
}

// frames deals out the partitions in shuffled passes. The order depends only on the connection, so it is
// the same for every broker.
func (s shape) frames(topic string, connection int) (frames [][]byte) {
	random := mathrand.New(mathrand.NewPCG(uint64(connection), 0))
	var deck []int
	for range s.framesPerConnection {
		if len(deck) == 0 {
			deck = random.Perm(int(s.partitions))
		}
		parts := make([]client.Part, s.batches)
		for i := range parts {
			parts[i] = client.Part{Topic: topic, Partition: int32(deck[i]), Batch: randomBatch(s.records, s.valueBytes)}
		}
		frames, deck = append(frames, client.Encode(client.ProduceRequest(parts...))), deck[s.batches:]
	}
	return frames
}

// producers write one shape to one topic.
type producers struct {
	shape
	topic    topic
	lanes    lanes
	maxBytes int64
	requests atomic.Int64 // Acknowledged ones.
}

// connect also writes once to every partition, since a first write costs more than the later ones.
func (s shape) connect(t topic, maxBytes int64) (p *producers, err error) {
	p = &producers{shape: s, topic: t, maxBytes: maxBytes}
	if p.lanes, err = dialLanes(t.broker.Addr, s.connections, func(i int) [][]byte { return s.frames(t.name, i) }); err != nil {
		return nil, err
	}
	return p, p.lanes[:1].pump(func(l *lane) bool { return l.sent < len(l.frames) }, p.receive)
}

func (s shape) prepare(t topic, maxBytes int64) (trial, error) { return s.connect(t, maxBytes) }

func (p *producers) receive(conn *client.Conn, _ int) error {
	var response kmsg.ProduceResponse
	if err := conn.Receive(&response); err != nil {
		return err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != p.batches {
		return fmt.Errorf("a Produce reply does not answer for %d partitions of one topic", p.batches)
	}
	for _, answer := range response.Topics[0].Partitions {
		if answer.ErrorCode != 0 {
			return fmt.Errorf("produce to partition %d: %w", answer.Partition, kerr.ErrorForCode(answer.ErrorCode))
		}
	}
	p.requests.Add(1)
	return nil
}

func (p *producers) writtenBytes() int64 { return p.requests.Load() * p.requestBytes() }

// fill writes until the topic holds at least totalBytes of values.
func (p *producers) fill(totalBytes int64) error {
	return p.lanes.pump(func(*lane) bool { return p.writtenBytes() < totalBytes }, p.receive)
}

func (p *producers) run(duration time.Duration) (outcome, error) {
	before, deadline := p.writtenBytes(), time.Now().Add(duration)
	err := p.lanes.pump(func(*lane) bool { return p.writtenBytes()-before < p.maxBytes && time.Now().Before(deadline) }, p.receive)
	return outcome{valueBytes: p.writtenBytes() - before}, err
}

// ends returns the partitions' end offsets, which must add up to what was acknowledged.
func (p *producers) ends() ([]int64, error) {
	ends, err := p.topic.broker.AwaitTopic(p.topic.name, p.partitions)
	var stored int64
	for _, end := range ends {
		stored += end
	}
	if acknowledged := p.requests.Load() * int64(p.batches*p.records); err == nil && stored != acknowledged {
		err = fmt.Errorf("%d records were acknowledged, but the topic holds %d", acknowledged, stored)
	}
	return ends, err
}

func (p *producers) finish() error {
	p.lanes.close()
	_, err := p.ends()
	return err
}
