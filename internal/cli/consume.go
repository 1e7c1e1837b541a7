package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A position is an offset or one of these.
const (
	fromStart int64 = -2
	fromEnd   int64 = -1
	never     int64 = math.MaxInt64
)

// quietPeriod is how long a consumer goes without a record before it looks for a gap.
const quietPeriod = 500 * time.Millisecond

type consumeOptions struct {
	client       clientOptions
	from, until  string
	partition    int32
	keySeparator string
	offsets      bool
}

func newConsumeCommand() *cobra.Command {
	var options consumeOptions
	cmd := &cobra.Command{
		Use:   "consume TOPIC",
		Short: "Print the value of each record on a line",
		Long: `Print the value of each record on a line, without joining a consumer group.
Without --until it waits for new records until it is interrupted. An offset applies to each partition.`,
		Example: `  broker consume numbers --until end
  broker consume prices --partition 2 --from 100 --until 110 --offsets --key-separator =`,
		Args: wantArgs("TOPIC"),
		RunE: func(cmd *cobra.Command, args []string) error { return options.run(cmd, args[0]) },
	}
	options.client.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&options.from, "from", "start", "begin at `start|end|OFFSET`")
	flags.StringVar(&options.until, "until", "", "stop before `end|OFFSET`, where end is the end as it is now")
	addPartitionFlag(cmd, &options.partition, "read only partition `N`")
	flags.StringVar(&options.keySeparator, "key-separator", "", "print the key and `TEXT` before each value")
	flags.BoolVar(&options.offsets, "offsets", false, "begin each line with the partition and the offset")
	return cmd
}

func (o consumeOptions) run(cmd *cobra.Command, name string) error {
	from, ok := parsePosition(o.from, map[string]int64{"start": fromStart, "end": fromEnd})
	if !ok {
		return usagef("--from takes start, end or an offset, not %q", o.from)
	}
	until, ok := parsePosition(o.until, map[string]int64{"": never, "end": fromEnd})
	if !ok {
		return usagef("--until takes end or an offset, not %q", o.until)
	}
	if 0 <= until && until < from {
		return usagef("--until must not come before --from")
	}
	c := &consumer{consumeOptions: o, output: bufio.NewWriter(cmd.OutOrStdout()), remaining: map[int32]*span{}}
	err := o.client.administer(cmd, func(ctx context.Context, admin *kadm.Client) (err error) {
		if c.topic, err = lookUpTopic(ctx, admin, name, o.partition); err != nil {
			return err
		}
		return c.plan(listSpans(ctx, admin, c.topic), from, until)
	})
	if err != nil || len(c.remaining) == 0 {
		return err
	}

	offsets := map[int32]kgo.Offset{}
	for partition, left := range c.remaining {
		offsets[partition] = kgo.NewOffset().At(left.start)
	}
	c.fetcher, err = o.client.connect(cmd.Context(),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{name: offsets}),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()), // Records that were deleted meanwhile are an error.
		kgo.KeepControlRecords(),                    // The last offset may be a transaction's marker.
		kgo.KeepRetryableFetchErrors(),              // A deleted topic is one.
		kgo.WithHooks(&outageNotice{output: cmd.ErrOrStderr()}),
		kgo.FetchMaxWait(quietPeriod/2))
	if err != nil {
		return err
	}
	defer c.fetcher.Close()
	ctx, stop := interruptible(cmd.Context())
	defer stop()
	for len(c.remaining) > 0 && err == nil && ctx.Err() == nil {
		err = c.poll(ctx, until != never)
	}
	switch {
	case ctx.Err() == nil:
		return err
	case until != never && len(c.remaining) > 0:
		return errors.New("interrupted before the end")
	}
	return nil
}

func parsePosition(text string, words map[string]int64) (int64, bool) {
	if position, ok := words[text]; ok {
		return position, true
	}
	offset, err := strconv.ParseUint(text, 10, 63)
	return int64(offset), err == nil
}

type consumer struct {
	consumeOptions
	topic   kadm.TopicDetail
	fetcher *kgo.Client
	output  *bufio.Writer
	// remaining holds the offsets still to be read, for the partitions that have any.
	remaining map[int32]*span
}

func (c *consumer) plan(spans []span, from, until int64) error {
	for index, stored := range spans {
		if c.partition != allPartitions && c.partition != int32(index) {
			continue
		}
		if stored.err != nil {
			return c.readError(int32(index), stored.err)
		}
		wanted := span{start: stored.resolve(from), end: stored.resolve(until)}
		if wanted.start < stored.start || wanted.start > stored.end {
			advice := ""
			if c.partition == allPartitions && len(spans) > 1 {
				advice = "; choose one partition with --partition"
			}
			return fmt.Errorf("%s-%d starts at offset %d and ends at %d, so it cannot be read from %d%s",
				c.topic.Topic, index, stored.start, stored.end, wanted.start, advice)
		}
		if wanted.start < wanted.end {
			c.remaining[int32(index)] = &wanted
		}
	}
	return nil
}

func (s span) resolve(position int64) int64 {
	switch position {
	case fromStart:
		return s.start
	case fromEnd:
		return s.end
	}
	return position
}

// poll prints the next records, if any come within quietPeriod.
func (c *consumer) poll(ctx context.Context, bounded bool) error {
	pollCtx, cancel := context.WithTimeout(ctx, quietPeriod)
	defer cancel()
	fetches := c.fetcher.PollFetches(pollCtx)
	for record := range fetches.RecordsAll() {
		if left := c.remaining[record.Partition]; left != nil {
			if record.Offset < left.end && !record.Attrs.IsControl() {
				c.print(record)
			}
			c.advance(record.Partition, record.Offset+1)
		}
	}
	if err := c.output.Flush(); err != nil {
		return err
	}
	for _, failure := range fetches.Errors() {
		wanted := c.remaining[failure.Partition] != nil || failure.Topic != "" && failure.Partition < 0
		if wanted && (!kerr.IsRetriable(failure.Err) || isDeleted(failure.Err)) {
			return c.readError(failure.Partition, failure.Err)
		}
	}
	if bounded && fetches.NumRecords() == 0 {
		for partition := range c.remaining {
			if err := c.skipGap(ctx, partition); err != nil {
				return c.readError(partition, err)
			}
		}
	}
	return nil
}

// print leaves a write error for Flush to report.
func (c *consumer) print(record *kgo.Record) {
	line := c.output.AvailableBuffer()
	if c.offsets {
		line = fmt.Appendf(line, "%d\t%d\t", record.Partition, record.Offset)
	}
	if c.keySeparator != "" {
		line = append(append(line, record.Key...), c.keySeparator...)
	}
	_, _ = c.output.Write(append(append(line, record.Value...), '\n'))
}

func (c *consumer) advance(partition int32, next int64) {
	left := c.remaining[partition]
	if left.start = max(left.start, next); left.start >= left.end {
		delete(c.remaining, partition)
		c.fetcher.PauseFetchPartitions(map[string][]int32{c.topic.Topic: {partition}})
	}
}

// skipGap moves past batches without records, which compaction and repair leave behind. The client
// passes over them in silence, so a consumer whose last offset is in one would wait for ever. It also
// finds out if the broker has gone.
func (c *consumer) skipGap(ctx context.Context, partition int32) error {
	ctx, cancel := context.WithTimeout(ctx, c.client.timeout)
	defer cancel()
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = partition, c.remaining[partition].start, 1<<20
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{
		{Topic: c.topic.Topic, TopicID: c.topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}},
	}
	reply, err := c.fetcher.Broker(int(c.topic.Partitions[partition].Leader)).RetriableRequest(ctx, request)
	if err != nil {
		return err
	}
	topics := reply.(*kmsg.FetchResponse).Topics
	if len(topics) == 0 || len(topics[0].Partitions) == 0 {
		return nil
	}
	options := kgo.ProcessFetchPartitionOpts{Offset: wanted.FetchOffset, KeepControlRecords: true}
	fetched, next := kgo.ProcessFetchPartition(options, &topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	if fetched.Err == nil && len(fetched.Records) == 0 {
		c.advance(partition, next)
	}
	return fetched.Err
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
