package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

type recordSender struct {
	client *kgo.Client
	// fail is given the error of each record that the broker did not take.
	fail               func(error)
	sent, acknowledged atomic.Int64
}

// send reports whether it is worth going on.
func (s *recordSender) send(ctx context.Context, line int, record *kgo.Record) bool {
	if record.Partition != allPartitions {
		record.Context = context.WithValue(ctx, pinnedPartition{}, int(record.Partition))
	}
	s.sent.Add(1)
	s.client.Produce(ctx, record, func(_ *kgo.Record, err error) {
		switch {
		case err == nil:
			s.acknowledged.Add(1)
		case errors.Is(err, kerr.MessageTooLarge):
			s.fail(fmt.Errorf("line %d: %w", line, errTooLong))
		case errors.Is(err, kerr.InvalidTimestamp):
			s.fail(refusal(fmt.Sprintf("write the batch that has line %d", line), err,
				"a timestamp is further from now than the topic's message.timestamp settings allow; see --ignore timestamp"))
		default:
			s.fail(refusal(fmt.Sprintf("write line %d", line), err, ""))
		}
	})
	return ctx.Err() == nil
}

// wait gives up once records have been waiting for a whole timeout in which none was acknowledged. The
// client's own limit counts from a record's timestamp, and so would refuse old records at once.
func (s *recordSender) wait(ctx context.Context, done <-chan error, timeout time.Duration) error {
	const checks = 10
	interrupt, stop := interruptible(ctx)
	defer stop()
	ticker := time.NewTicker(timeout / checks)
	defer ticker.Stop()
	for stalled, seen := 0, int64(0); stalled <= checks; {
		select {
		case err := <-done:
			return cmp.Or(context.Cause(ctx), err)
		case <-interrupt.Done():
			return cmp.Or(context.Cause(ctx), errors.New("interrupted"))
		case <-ticker.C:
		}
		stalled++
		if now := s.acknowledged.Load(); now != seen || now == s.sent.Load() {
			stalled, seen = 0, now
		}
	}
	return errors.New("a record was not acknowledged within --timeout; the broker may be down, or its disk full or failed")
}

func (s *recordSender) describeProgress() string {
	acknowledged := s.acknowledged.Load()
	text := plural(acknowledged, "record") + " had been acknowledged"
	if open := s.sent.Load() - acknowledged; open > 0 {
		text += fmt.Sprintf(", of %d sent", acknowledged+open)
	}
	return text
}

// pinnedPartition is the key under which a record's context holds the partition that it must go to. The
// client overwrites the record's own field.
type pinnedPartition struct{}

// pinningPartitioner chooses as Kafka's clients do, for the records that are not pinned.
type pinningPartitioner struct{ kgo.TopicPartitioner }

func (pinningPartitioner) ForTopic(topic string) kgo.TopicPartitioner {
	return pinningPartitioner{kgo.StickyKeyPartitioner(nil).ForTopic(topic)}
}

func (p pinningPartitioner) OnNewBatch() {
	p.TopicPartitioner.(kgo.TopicPartitionerOnNewBatch).OnNewBatch()
}

func (p pinningPartitioner) RequiresConsistency(record *kgo.Record) bool {
	return record.Context.Value(pinnedPartition{}) != nil || p.TopicPartitioner.RequiresConsistency(record)
}

func (p pinningPartitioner) Partition(record *kgo.Record, partitions int) int {
	if pinned, ok := record.Context.Value(pinnedPartition{}).(int); ok {
		return pinned
	}
	return p.TopicPartitioner.Partition(record, partitions)
}
