package workload

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

const (
	// maxInFlight is the number of batches per producer and partition that a broker must recognise.
	maxInFlight   = 5
	maxValueBytes = 4096
)

type batch struct {
	ledger  *ledger
	records []identity
	encoded []byte
}

// request holds at most one batch of each partition.
type request []batch

// producer is an idempotent producer that outlives the broker, as a real one does.
type producer struct {
	id         int64
	number     uint32
	topics     []*topic
	report     *Report
	sequences  map[*ledger]uint32
	unanswered []request // Oldest first.
}

// run sends the unanswered requests again, and then new ones.
func (p *producer) run(conn *client.Conn) error {
	resent := len(p.unanswered)
	for sent := 0; ; sent-- {
		for window := 1 + rand.IntN(maxInFlight); sent < max(window, len(p.unanswered)); sent++ {
			if sent == len(p.unanswered) {
				p.unanswered = append(p.unanswered, p.newRequest())
			}
			if err := conn.Send(p.unanswered[sent].encode()); err != nil {
				// The replies that did arrive are promises too.
				for ; sent > 0 && p.receive(conn, resent > 0) == nil; sent-- {
					resent--
				}
				return err
			}
		}
		if err := p.receive(conn, resent > 0); err != nil {
			return err
		}
		resent--
		if rand.IntN(50) == 0 { // An idle broker commits by another path than a busy one.
			time.Sleep(rand.N(5 * time.Millisecond))
		}
	}
}

func (p *producer) newRequest() (batches request) {
	for len(batches) == 0 {
		for _, topic := range p.topics {
			share := 3
			if topic.policy == kept { // It grows for ever, and every audit reads all of it.
				share = 16
			}
			for _, ledger := range topic.ledgers {
				if rand.IntN(share) == 0 {
					batches = append(batches, p.newBatch(ledger))
				}
			}
		}
	}
	return batches
}

// newBatch makes mostly small batches, which Cordwood journals, and some large ones, which it may sync
// where they lie.
func (p *producer) newBatch(l *ledger) batch {
	count, valueBytes := 1+rand.IntN(6), uint32(200)
	if l.topic.policy != kept && rand.IntN(24) == 0 {
		count, valueBytes = 1+rand.IntN(segmentBytes/maxValueBytes-8), maxValueBytes
	}
	made := batch{ledger: l}
	description := client.Batch{Idempotent: true, ProducerID: p.id, Sequence: int32(p.sequences[l])}
	if rand.IntN(4) == 0 {
		description.Codec = kgo.CompressionCodecType(rand.IntN(client.Codecs))
	}
	for range count {
		id := identity{producer: p.number, sequence: p.sequences[l], valueBytes: valueBytes - rand.Uint32N(201)}
		p.sequences[l]++
		made.records = append(made.records, id)
		description.Records = append(description.Records, id.record(l.salt))
	}
	made.encoded = description.Encode()
	return made
}

func (r request) encode() []byte {
	parts := make([]client.Part, len(r))
	for i, batch := range r {
		parts[i] = client.Part{Topic: batch.ledger.topic.name, Partition: batch.ledger.partition, Batch: batch.encoded}
	}
	return client.Encode(client.ProduceRequest(parts...))
}

// receive takes the reply to the oldest unanswered request.
func (p *producer) receive(conn *client.Conn, resent bool) error {
	var response kmsg.ProduceResponse
	if err := conn.Receive(&response); err != nil {
		return err
	}
	left := p.unanswered[0]
	p.unanswered = p.unanswered[1:]
	var refusals error
	for _, topic := range response.Topics {
		for _, answer := range topic.Partitions {
			i := slices.IndexFunc(left, func(b batch) bool {
				return b.ledger.topic.name == topic.Topic && b.ledger.partition == answer.Partition
			})
			if i < 0 {
				return fmt.Errorf("a Produce reply names %s-%d, which the request did not", topic.Topic, answer.Partition)
			}
			refusals = errors.Join(refusals, p.answered(left[i], answer, resent))
			left = slices.Delete(left, i, i+1)
		}
	}
	if len(left) > 0 {
		return fmt.Errorf("a Produce reply leaves out %v", left[0].ledger)
	}
	return refusals
}

func (p *producer) answered(b batch, answer kmsg.ProduceResponseTopicPartition, resent bool) error {
	if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
		return fmt.Errorf("%v: the batch that begins with %v (resent: %t): %w", b.ledger, b.records[0], resent, err)
	}
	b.ledger.acknowledge(answer.BaseOffset, b.records)
	p.report.Acknowledged.Add(int64(len(b.records)))
	if resent {
		p.report.Resent.Add(1)
		if answer.BaseOffset < b.ledger.audited {
			p.report.Deduplicated.Add(1)
		}
	}
	return nil
}
