package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/task"
)

const (
	// quietPeriod is how long a consumer goes without a record before it looks for a gap.
	quietPeriod = 500 * time.Millisecond
	// growthPeriod is how often a consumer without a group looks for new partitions.
	growthPeriod = 2 * time.Second
)

// consumer is a run of consume.
type consumer struct {
	*consumeOptions
	cmd     *cobra.Command
	topic   kadm.TopicDetail
	fetcher *kgo.Client
	output  *bufio.Writer
	printed int64
	// stored holds each partition's offsets at the beginning, and planned those that the flags ask for.
	stored  []span
	planned map[int32]span

	// mu guards the rest against a group's callbacks and watchGrowth.
	mu sync.Mutex
	// remaining holds the offsets still to be read, for the partitions that have any.
	remaining map[int32]span
	// joining is true while a group has yet to say what remains.
	joining bool
	// uncommitted holds the positions that the group has yet to be told.
	uncommitted map[int32]int64
}

func (c *consumer) finished() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A member without partitions may get some later.
	return c.printed == c.count || len(c.remaining) == 0 && !c.joining && c.until.text != ""
}

// poll prints the next records, if any come within quietPeriod.
func (c *consumer) poll(ctx context.Context) error {
	pollCtx, cancel := context.WithTimeout(ctx, quietPeriod)
	defer cancel()
	fetches := c.fetcher.PollFetches(pollCtx)
	defer c.fetcher.AllowRebalance()
	c.mu.Lock()
	defer c.mu.Unlock()
	for record := range fetches.RecordsAll() {
		if c.printed == c.count {
			break
		}
		if record.Offset < c.remaining[record.Partition].end && !record.Attrs.IsControl() {
			_, _ = c.output.Write(c.format.append(c.output.AvailableBuffer(), record)) // Flush reports a failure.
			c.printed++
		}
		c.advance(record.Partition, record.Offset+1)
	}
	if err := c.output.Flush(); err != nil {
		clear(c.uncommitted) // There is no telling how much of it was printed.
		return err
	}
	err := c.firstFailure(fetches)
	if err == nil && c.until.text != "" && fetches.NumRecords() == 0 {
		err = c.skipGaps(ctx)
	}
	if ctx.Err() != nil {
		err = nil
	}
	return cmp.Or(c.commit(ctx), err)
}

// watchGrowth reads the partitions that the topic gains, from their start. It leaves failures for the fetches to report.
func (c *consumer) watchGrowth(ctx context.Context) {
	for task.Sleep(ctx, growthPeriod) == nil {
		topic, _ := lookUpTopic(ctx, kadm.NewClient(c.fetcher), c.topic.Topic, allPartitions)
		c.addPartitions(topic)
	}
}

func (c *consumer) addPartitions(topic kadm.TopicDetail) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for partition := range topic.Partitions {
		if _, known := c.remaining[partition]; !known && topic.ID == c.topic.ID {
			c.remaining[partition] = c.wanted(partition)
			c.fetcher.AddConsumePartitions(map[string]map[int32]kgo.Offset{topic.Topic: {partition: kgo.NewOffset().AtStart()}})
		}
	}
}

func (c *consumer) firstFailure(fetches kgo.Fetches) error {
	for _, failure := range fetches.Errors() {
		if session, ok := errors.AsType[*kgo.ErrGroupSession](failure.Err); ok {
			if !isPassing(session.Err) {
				return refusal(fmt.Sprintf("join group %q", c.group), session.Err, "")
			}
			continue
		}
		_, wanted := c.remaining[failure.Partition]
		if failure.Topic != "" && (wanted || failure.Partition < 0) && (!kerr.IsRetriable(failure.Err) || isDeleted(failure.Err)) {
			return c.readError(failure.Partition, failure.Err)
		}
	}
	return nil
}

func (c *consumer) advance(partition int32, next int64) {
	left, wanted := c.remaining[partition]
	if wanted {
		left.start = min(max(left.start, next), left.end)
		c.remaining[partition], c.uncommitted[partition] = left, left.start
	}
	if left.start == left.end {
		delete(c.remaining, partition)
		c.fetcher.PauseFetchPartitions(map[string][]int32{c.topic.Topic: {partition}})
	}
}

// skipGaps moves past batches without records, which compaction and repair leave behind. The client
// passes over them in silence, so a consumer whose last offset is in one would wait for ever. It also
// finds out if the broker has gone.
func (c *consumer) skipGaps(ctx context.Context) error {
	for partition, left := range maps.Clone(c.remaining) {
		if left.start == unknownOffset {
			continue
		}
		records, next, err := c.fetchOnce(ctx, c.fetcher, partition, left.start)
		if err != nil {
			return err
		}
		if len(records) == 0 {
			c.advance(partition, next)
		}
	}
	return nil
}

// fetchOnce returns some of a partition's records and markers from an offset on, and where the rest begin.
func (c *consumer) fetchOnce(ctx context.Context, client *kgo.Client, partition int32, offset int64) ([]*kgo.Record, int64, error) {
	ctx, cancel := context.WithTimeout(ctx, c.client.timeout)
	defer cancel()
	// The leader may have changed. The client remembers the answer for a moment.
	topic, err := lookUpTopic(ctx, kadm.NewClient(client), c.topic.Topic, partition)
	if err = cmp.Or(err, topic.Partitions[partition].Err); err != nil {
		return nil, 0, c.readError(partition, err)
	}
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = partition, offset, 1<<20
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic.Topic, TopicID: c.topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	if c.isolation == readCommitted {
		request.IsolationLevel = 1
	}
	reply, err := client.Broker(int(topic.Partitions[partition].Leader)).RetriableRequest(ctx, request)
	if err != nil {
		return nil, 0, c.readError(partition, err)
	}
	topics := reply.(*kmsg.FetchResponse).Topics
	if len(topics) == 0 || len(topics[0].Partitions) == 0 {
		return nil, offset, nil
	}
	options := kgo.ProcessFetchPartitionOpts{Offset: offset, KeepControlRecords: true, IsolationLevel: c.isolationLevel()}
	fetched, next := kgo.ProcessFetchPartition(options, &topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	if errors.Is(fetched.Err, kerr.NotLeaderForPartition) {
		return nil, offset, nil
	}
	return fetched.Records, next, c.readError(partition, fetched.Err)
}

func (c *consumer) readError(partition int32, err error) error {
	action := fmt.Sprintf("read %s-%d", c.topic.Topic, partition)
	switch {
	case errors.Is(err, kerr.OffsetOutOfRange):
		return refusal(action, err, "its next records have been deleted")
	case isDeleted(err):
		return refusal(action, err, "the topic has been deleted")
	}
	return refusal(action, err, "")
}

func isDeleted(err error) bool {
	return errors.Is(err, kerr.UnknownTopicID) || errors.Is(err, kerr.UnknownTopicOrPartition)
}

// outageNotice says, once for each outage, why no records are coming. The client carries on by itself
// when the broker is back.
type outageNotice struct {
	output io.Writer
	down   atomic.Bool
}

// OnBrokerConnect implements kgo.HookBrokerConnect.
func (n *outageNotice) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	down := err != nil && !errors.Is(err, context.Canceled)
	if !n.down.Swap(down) && down {
		_, _ = fmt.Fprintln(n.output, "broker: waiting for the broker:", oneLine(err.Error())) // It is only a notice.
	}
}
