package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// The limit on a batch is the topic's max.message.bytes, kept within what the client can send.
	minBatchBytes = 512
	maxBatchBytes = 64 << 20
	// usualBatchBytes is that setting's default.
	usualBatchBytes = 1<<20 + 12
	// maxBufferedBytes bounds the lines that have been read and not yet acknowledged.
	maxBufferedBytes = 2 * maxBatchBytes
)

type produceOptions struct {
	client       clientOptions
	partition    int32
	keySeparator string
}

func newProduceCommand() *cobra.Command {
	var options produceOptions
	cmd := &cobra.Command{
		Use:   "produce TOPIC",
		Short: "Write a record for each line of standard input",
		Long: `Write a record for each line of standard input, creating the topic if the broker allows that.
Exit status 0 means that the broker has acknowledged every line.`,
		Example: `  seq 1000 | broker produce numbers
  echo 'AAPL=231.4' | broker produce prices --key-separator =`,
		Args: wantArgs("TOPIC"),
		RunE: func(cmd *cobra.Command, args []string) error { return options.run(cmd, args[0]) },
	}
	options.client.addFlags(cmd)
	addPartitionFlag(cmd, &options.partition, "write to partition `N` (default: choose by key, as Kafka's clients do)")
	cmd.Flags().StringVar(&options.keySeparator, "key-separator", "", "take what comes before the first `TEXT` of a line as its key")
	return cmd
}

func (o produceOptions) run(cmd *cobra.Command, topic string) error {
	batchBytes, err := o.prepareTopic(cmd, topic)
	if err != nil {
		return err
	}
	options := []kgo.Opt{
		kgo.DefaultProduceTopic(topic),
		kgo.ProducerBatchMaxBytes(int32(batchBytes)),
		kgo.MaxBufferedBytes(maxBufferedBytes),
		kgo.RecordDeliveryTimeout(o.client.timeout),
		kgo.AllowIdempotentProduceCancellation(), // Nothing is sent again after a timeout.
		kgo.StopProducerOnDataLossDetected(),
	}
	if o.partition != allPartitions {
		options = append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	client, err := o.client.connect(cmd.Context(), options...)
	if err != nil {
		return err
	}
	defer client.Close()

	// The input is read aside, so that a failure is reported without waiting for another line.
	ctx, fail := context.WithCancelCause(cmd.Context())
	defer fail(nil)
	sender := &lineSender{produceOptions: o, client: client, maxLineBytes: batchBytes, fail: fail}
	done := make(chan error, 1)
	go func() { done <- cmp.Or(sender.send(ctx, cmd.InOrStdin()), client.Flush(ctx)) }()
	select {
	case err = <-done:
	case <-ctx.Done():
	}
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return fmt.Errorf("%w; %s had been acknowledged", err, plural(sender.acknowledged.Load(), "line"))
	}
	return nil
}

// prepareTopic has the topic created if need be, and returns the size of its largest batch.
func (o produceOptions) prepareTopic(cmd *cobra.Command, topic string) (batchBytes int, err error) {
	client, err := o.client.connect(cmd.Context())
	if err != nil {
		return 0, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(cmd.Context(), o.client.timeout)
	defer cancel()

	request := kmsg.NewPtrMetadataRequest()
	request.Topics, request.AllowAutoTopicCreation = []kmsg.MetadataRequestTopic{{Topic: &topic}}, true
	reply, err := request.RequestWith(ctx, client)
	if err == nil && len(reply.Topics) == 1 && reply.Topics[0].ErrorCode == kerr.UnknownTopicOrPartition.Code {
		// The answer that creates a topic does not have it yet, and the client remembers the last answer.
		reply, err = request.RequestWith(ctx, client)
	}
	if err == nil && len(reply.Topics) == 1 && reply.Topics[0].ErrorCode == kerr.InvalidTopicException.Code {
		err = kerr.InvalidTopicException
	}
	if err != nil {
		return 0, refusal(fmt.Sprintf("find topic %q", topic), err, "")
	}
	admin := kadm.NewClient(client)
	found, err := lookUpTopic(ctx, admin, topic, o.partition)
	if err != nil {
		return 0, err
	}
	if err := found.Partitions[o.partition].Err; err != nil {
		return 0, refusal(fmt.Sprintf("write to %s-%d", topic, o.partition), err, "")
	}
	settings, err := describeSettings(ctx, admin, topic)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return usualBatchBytes, nil // The right to write does not include that to see the settings.
	}
	for _, setting := range settings {
		switch value := setting.MaybeValue(); {
		case setting.Key == "max.message.bytes":
			batchBytes, err = strconv.Atoi(value)
		case setting.Key == "cleanup.policy" && strings.Contains(value, "compact") && o.keySeparator == "":
			return 0, fmt.Errorf("topic %q is compacted, so each record needs a key: give --key-separator", topic)
		}
	}
	return min(max(batchBytes, minBatchBytes), maxBatchBytes), err
}

type lineSender struct {
	produceOptions
	client       *kgo.Client
	maxLineBytes int
	// fail is given the error of each record that the broker did not take.
	fail         func(error)
	acknowledged atomic.Int64
}

// send hands the lines to the client, up to the first that cannot be a record.
func (s *lineSender) send(ctx context.Context, input io.Reader) error {
	lines := bufio.NewScanner(input)
	lines.Buffer(nil, s.maxLineBytes)
	next := 1
	for ; lines.Scan() && ctx.Err() == nil; next++ {
		number := next
		record := &kgo.Record{Partition: s.partition, Value: append([]byte{}, lines.Bytes()...)}
		if s.keySeparator != "" {
			var found bool
			if record.Key, record.Value, found = bytes.Cut(record.Value, []byte(s.keySeparator)); !found {
				return fmt.Errorf("line %d has no key, because it has no %q", number, s.keySeparator)
			}
		}
		s.client.Produce(ctx, record, func(_ *kgo.Record, err error) {
			if err != nil {
				s.fail(lineError(number, err))
				return
			}
			s.acknowledged.Add(1)
		})
	}
	if err := lines.Err(); err != nil {
		return lineError(next, err)
	}
	return nil
}

func lineError(number int, err error) error {
	if errors.Is(err, bufio.ErrTooLong) || errors.Is(err, kerr.MessageTooLarge) {
		return fmt.Errorf("line %d is too long for the topic's max.message.bytes", number)
	}
	if errors.Is(err, kgo.ErrRecordTimeout) {
		return fmt.Errorf("line %d was not acknowledged within --timeout; the broker may be down, or its disk full or failed", number)
	}
	return refusal(fmt.Sprintf("write line %d", number), err, "")
}
