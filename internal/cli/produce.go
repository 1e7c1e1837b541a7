package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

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

var codecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

func addCompressionFlag(cmd *cobra.Command, codec *string, usage string) {
	addChoiceFlag(cmd, codec, "compression", usage, "none", "gzip", "snappy", "lz4", "zstd")
}

type produceOptions struct {
	client                    clientOptions
	partition                 int32
	json, whole               bool
	keySeparator, compression string
	// key and null are nil unless they were given.
	key, null []byte
	headers   []kgo.RecordHeader
	ignored   []string
}

func newProduceCommand() *cobra.Command {
	options := &produceOptions{compression: "snappy"}
	cmd := &cobra.Command{
		Use:   "produce TOPIC",
		Short: "Write a record for each line of standard input",
		Long: `Write a record for each line of standard input, creating the topic if the broker allows that.
Exit status 0 means that the broker has acknowledged every record. A bad line stops it after those before.

With --json, each line is an object like those that "broker consume --json" prints. Only "value" is needed:

  {"key":"k","value":"v","headers":[{"key":"h","value":null}],"timestamp":"2026-03-01T14:30:00Z","partition":0}

A key or value is a string, null, or any other JSON, which is written as it stands. "key_base64" and
"value_base64" take binary data. "topic" and "offset" have no effect.`,
		Example: `  seq 1000 | broker produce numbers
  echo 'AAPL=231.4' | broker produce prices --key-separator = --header source=nasdaq
  broker produce images --whole --key logo < logo.png
  broker consume orders --until end --json | broker produce orders-copy --json --ignore partition`,
		Args:              wantArgs("TOPIC"),
		ValidArgsFunction: firstArg(options.client.completeTopics()),
		RunE:              func(cmd *cobra.Command, args []string) error { return options.run(cmd, args[0]) },
	}
	options.client.addFlags(cmd)
	flags := cmd.Flags()
	addPartitionFlag(cmd, &options.partition, "write to partition `N` (default: choose by key, as Kafka's clients do)")
	flags.BoolVar(&options.json, "json", false, "read a JSON object from each line")
	flags.BoolVar(&options.whole, "whole", false, "write all the input, byte for byte, as one value")
	flags.StringVar(&options.keySeparator, "key-separator", "", "take what comes before the first `TEXT` of a line as its key")
	flags.FuncP("key", "k", "give every record the key `TEXT`", func(text string) error { options.key = []byte(text); return nil })
	flags.Func("null", "take a key or value that is `TEXT` for null", func(text string) error { options.null = []byte(text); return nil })
	flags.FuncP("header", "H", "add the header `KEY=VALUE` to every record; may be repeated", options.addHeader)
	flags.Func("ignore", "with --json, pass over the `FIELDS` partition, timestamp or both", options.ignore)
	completeFlag(cmd, "ignore", cobra.FixedCompletions([]string{"partition", "timestamp"}, cobra.ShellCompDirectiveNoFileComp))
	addCompressionFlag(cmd, &options.compression, "how to compress batches")
	cmd.MarkFlagsMutuallyExclusive("json", "whole", "key-separator")
	cmd.MarkFlagsMutuallyExclusive("json", "whole", "null")
	cmd.MarkFlagsMutuallyExclusive("json", "key", "key-separator")
	return cmd
}

func (o *produceOptions) addHeader(pair string) error {
	key, value, found := strings.Cut(pair, "=")
	if !found {
		return errors.New("a header is KEY=VALUE")
	}
	o.headers = append(o.headers, kgo.RecordHeader{Key: key, Value: []byte(value)})
	return nil
}

func (o *produceOptions) ignore(fields string) error {
	o.ignored = append(o.ignored, strings.Split(fields, ",")...)
	if slices.ContainsFunc(o.ignored, func(field string) bool { return field != "partition" && field != "timestamp" }) {
		return errors.New("it takes partition, timestamp, or both with a comma")
	}
	return nil
}

func (o *produceOptions) run(cmd *cobra.Command, topic string) error {
	if len(o.ignored) > 0 && !o.json {
		return usagef("--ignore needs --json")
	}
	if err := checkKeySeparator(cmd, o.keySeparator); err != nil {
		return err
	}
	target, err := o.prepareTopic(cmd, topic)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(cmd.Context())
	defer fail(nil)
	sender := &recordSender{fail: fail}
	sender.client, err = o.client.connect(ctx,
		kgo.DefaultProduceTopic(topic),
		kgo.ProducerBatchMaxBytes(int32(target.batchBytes)),
		kgo.ProducerBatchCompression(codecs[o.compression]),
		kgo.MaxBufferedBytes(maxBufferedBytes),
		kgo.RecordPartitioner(pinningPartitioner{}),
		kgo.AllowIdempotentProduceCancellation(), // Nothing is sent again after a failure.
		kgo.StopProducerOnDataLossDetected())
	if err != nil {
		return err
	}
	defer sender.client.Close()
	if isTerminal(cmd.InOrStdin()) {
		cmd.PrintErrln("Type the records, and end with Ctrl-D.")
	}

	// The input is read aside, so that a failure is reported without waiting for another line.
	done := make(chan error, 1)
	go func() {
		err := recordReader{o, target}.each(cmd.InOrStdin(), func(line int, record *kgo.Record) bool { return sender.send(ctx, line, record) })
		done <- cmp.Or(err, sender.client.Flush(ctx))
	}()
	if err := sender.wait(ctx, done, o.client.timeout); err != nil {
		return fmt.Errorf("%w; %s", err, sender.describeProgress())
	}
	if isTerminal(cmd.ErrOrStderr()) {
		cmd.PrintErrf("wrote %s to %s\n", plural(sender.acknowledged.Load(), "record"), oneLine(topic))
	}
	return nil
}

// checkKeySeparator keeps an unset shell variable from doing away with the keys.
func checkKeySeparator(cmd *cobra.Command, separator string) error {
	if cmd.Flags().Changed("key-separator") && separator == "" {
		return usagef("--key-separator is empty")
	}
	if separator == `\t` {
		return usagef(`--key-separator is taken as it is; for a tab, write $'\t'`)
	}
	return nil
}

// produceTarget is what a topic demands of records.
type produceTarget struct {
	partitions, batchBytes int
	compacted              bool
}

// prepareTopic has the topic created if need be.
func (o *produceOptions) prepareTopic(cmd *cobra.Command, topic string) (target produceTarget, _ error) {
	client, err := o.client.connect(cmd.Context())
	if err != nil {
		return target, err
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
		return target, refusal(fmt.Sprintf("find topic %q", topic), err, "")
	}
	admin := kadm.NewClient(client)
	found, err := lookUpTopic(ctx, admin, topic, o.partition)
	if err != nil {
		return target, err
	}
	if err := found.Partitions[o.partition].Err; err != nil {
		return target, refusal(fmt.Sprintf("write to %s-%d", topic, o.partition), err, "")
	}
	target = produceTarget{partitions: len(found.Partitions), batchBytes: usualBatchBytes}
	settings, err := describeSettings(ctx, admin, topic)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return target, nil // The right to write does not include that to see the settings.
	}
	values := settingValues(settings)
	if limit, err := strconv.Atoi(values["max.message.bytes"]); err == nil {
		target.batchBytes = min(max(limit, minBatchBytes), maxBatchBytes)
	}
	target.compacted = strings.Contains(values["cleanup.policy"], "compact")
	return target, err
}
