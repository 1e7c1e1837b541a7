//go:build linux

package main

import (
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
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
	// codec, if it is set, also makes the values text that it can compress.
	codec kgo.CompressionCodecType
}

var (
	small  = shape{connections: 8, partitions: 100, batches: 10, records: 10, valueBytes: 100, framesPerConnection: 50}
	wide   = shape{connections: 8, partitions: 1000, batches: 50, records: 4, valueBytes: 1024, framesPerConnection: 20}
	stream = shape{connections: 2, partitions: 1, batches: 1, records: 250, valueBytes: 1024, framesPerConnection: 8}
)

func compressed(codec kgo.CompressionCodecType) shape {
	return shape{connections: 4, partitions: 16, batches: 4, records: 64, valueBytes: 1024, framesPerConnection: 16, codec: codec}
}

func (s shape) requestBytes() int64 { return int64(s.batches * s.records * s.valueBytes) }

func randomValue(sizeBytes int) []byte {
	value := make([]byte, sizeBytes)
	rand.Read(value)
	return value
}

// textValue resembles events in JSON, which shrink three to six times.
func textValue(sizeBytes int) (value []byte) {
	for len(value) < sizeBytes {
		value = fmt.Appendf(value, `{"user":%d,"action":%q,"path":"/catalogue/items/%d","status":200,"elapsed_ms":%d}`, mathrand.N(1000000),
			[]string{"view", "search", "add_to_basket", "order"}[mathrand.N(4)], mathrand.N(10000), mathrand.N(500))
	}
	return value[:sizeBytes]
}

func (s shape) batch() []byte {
	value := randomValue
	if s.codec != kgo.CodecNone {
		value = textValue
	}
	batch := client.Batch{Records: make([]kmsg.Record, s.records), Codec: s.codec}
	for i := range batch.Records {
		batch.Records[i].Value = value(s.valueBytes)
	}
	return batch.Encode()
}

// deal gives out the partitions in shuffled passes. The order depends only on the connection, so it is
// the same for every broker.
func (s shape) deal(topic string, connection int) (requests []*kmsg.ProduceRequest) {
	random := mathrand.New(mathrand.NewPCG(uint64(connection), 0))
	var deck []int
	for range s.framesPerConnection {
		if len(deck) == 0 {
			deck = random.Perm(int(s.partitions))
		}
		parts := make([]client.Part, s.batches)
		for i := range parts {
			parts[i] = client.Part{Topic: topic, Partition: int32(deck[i]), Batch: s.batch()}
		}
		requests, deck = append(requests, client.ProduceRequest(parts...)), deck[s.batches:]
	}
	return requests
}

func (s shape) frames(topic string, connection int) (frames [][]byte) {
	for _, request := range s.deal(topic, connection) {
		frames = append(frames, client.Encode(request))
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
	return p, p.lanes[:1].pump(firstPass, p.receive)
}

func firstPass(l *lane) bool { return l.sent < len(l.frames) }

func (s shape) prepare(t topic, maxBytes int64) (trial, error) { return s.connect(t, maxBytes) }

func (p *producers) receive(conn *client.Conn, _ int) error {
	var response kmsg.ProduceResponse
	if err := conn.Receive(&response); err != nil {
		return err
	}
	if err := checkProduced(&response, p.batches); err != nil {
		return err
	}
	p.requests.Add(1)
	return nil
}

func checkProduced(response *kmsg.ProduceResponse, batches int) error {
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != batches {
		return fmt.Errorf("a Produce reply does not answer for %d partitions of one topic", batches)
	}
	for _, answer := range response.Topics[0].Partitions {
		if answer.ErrorCode != 0 {
			return fmt.Errorf("produce to partition %d: %w", answer.Partition, kerr.ErrorForCode(answer.ErrorCode))
		}
	}
	return nil
}

func (p *producers) writtenRecords() int64 { return p.requests.Load() * int64(p.batches*p.records) }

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
	if stored, acknowledged := sum(ends), p.writtenRecords(); err == nil && stored != acknowledged {
		err = fmt.Errorf("%d records were acknowledged, but the topic holds %d", acknowledged, stored)
	}
	return ends, err
}

func (p *producers) finish() error {
	p.lanes.close()
	_, err := p.ends()
	return err
}

func sum(offsets []int64) (total int64) {
	for _, offset := range offsets {
		total += offset
	}
	return total
}
