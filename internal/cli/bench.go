package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/extension"
)

const (
	// A value begins with the id of its run and the time at which it was due.
	minBenchRecordBytes = 16
	// maxBenchRecordBytes leaves room for headers in the default max.message.bytes.
	maxBenchRecordBytes = 1_000_000
	maxBenchRate        = 100_000_000
)

var benchAcks = map[string]kgo.Acks{"all": kgo.AllISRAcks(), "-1": kgo.AllISRAcks(), "1": kgo.LeaderAck(), "0": kgo.NoAck()}

type benchOptions struct {
	client            clientOptions
	topic             string
	partitions        int32
	settings          []string
	recordBytes       byteSize
	rate              int
	acks, compression string
	duration, linger  time.Duration
	produceOnly       bool
}

func newBenchCommand() *cobra.Command {
	options := benchOptions{recordBytes: 1 << 10, acks: "all", compression: "none"}
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure the throughput and latency of any Kafka-compatible broker",
		Long: `Write records for a while, read them back as they arrive, and print throughput and latency.
It makes a topic of its own and deletes it afterwards. A topic given with --topic is written to, and kept.

Without --rate it writes as fast as it can, so the latencies are mostly time spent in queues. With --rate,
each counts from when its record was due, so a stall shows in every record that it held up.`,
		Example: `  broker bench
  broker bench --rate 5000 --record-size 200 --duration 1m
  broker bench -b kafka:9092 --partitions 24 --compression lz4 --produce-only --json`,
		Args: wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error { return options.run(cmd) },
	}
	options.client.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&options.topic, "topic", "", "add the records to this existing `TOPIC`, where they stay")
	flags.Int32Var(&options.partitions, "partitions", 6, "give the new topic `N` partitions")
	completeFlag(cmd, "topic", options.client.completeTopics())
	addTopicSettingsFlag(cmd, &options.settings, "give the new topic the setting")
	flags.Var(&options.recordBytes, "record-size", "the size of each value")
	flags.IntVar(&options.rate, "rate", 0, "write `N` records a second (default: as many as possible)")
	addChoiceFlag(cmd, &options.acks, "acks", "how many replicas to wait for; with all or -1, the producer is idempotent", "all", "-1", "1", "0")
	addCompressionFlag(cmd, &options.compression, "how to compress batches; values compress to about half")
	addDurationFlag(cmd, &options.duration, "duration", 10*time.Second, "how long to write for")
	addDurationFlag(cmd, &options.linger, "linger", 0, "how long a batch waits for more records")
	flags.BoolVar(&options.produceOnly, "produce-only", false, "do not read the records back")
	addJSONFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("topic", "partitions")
	cmd.MarkFlagsMutuallyExclusive("topic", "set")
	return cmd
}

func (o benchOptions) check(cmd *cobra.Command) error {
	switch {
	case cmd.Flags().Changed("topic") && o.topic == "":
		return usagef("--topic must not be empty")
	case o.partitions < 1:
		return usagef("--partitions must be at least 1")
	case o.recordBytes < minBenchRecordBytes || o.recordBytes > maxBenchRecordBytes:
		return usagef("--record-size must be from %d to %d", minBenchRecordBytes, maxBenchRecordBytes)
	case o.rate < 0 || o.rate > maxBenchRate:
		return usagef("--rate must be from 0 to %d", maxBenchRate)
	case o.duration <= 0:
		return usagef("--duration must be positive")
	case o.linger > time.Second/2:
		return usagef("--linger must be from 0 to 500ms")
	}
	return nil
}

func (o benchOptions) run(cmd *cobra.Command) (err error) {
	if err := o.check(cmd); err != nil {
		return err
	}
	// An interrupt ends the load and not the command, which has a topic to delete.
	ctx, stop := interruptible(cmd.Context())
	defer stop()
	if o.topic == "" {
		if o.topic, err = o.createTopic(cmd); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, o.deleteTopic(cmd)) }()
	}
	report, err := o.measure(ctx, cmd)
	if err != nil {
		return err
	}
	if err := printReport(cmd, report, func() error { return report.print(cmd) }); err != nil || ctx.Err() == nil {
		return err
	}
	return errors.New("interrupted before the end")
}

// createTopic fails if the name is taken, so the topic that it returns belongs to this run.
func (o benchOptions) createTopic(cmd *cobra.Command) (string, error) {
	settings, err := parseSettings(o.settings)
	if err != nil {
		return "", err
	}
	name := "cordwood-bench-" + strings.ToLower(rand.Text()[:12])
	return name, o.client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
		created, err := admin.CreateTopic(ctx, o.partitions, brokerDefault, topicConfigs(settings), name)
		return refusal(fmt.Sprintf("create topic %q", name), err, created.ErrMessage)
	})
}

func (o benchOptions) deleteTopic(cmd *cobra.Command) error {
	err := o.client.exchange(cmd, func(ctx context.Context, client *kgo.Client) error {
		deleted, err := kadm.NewClient(client).DeleteTopic(ctx, o.topic)
		if err == nil { // Another broker, or a topic that got no window, leaves nothing to purge.
			_, _ = extension.PurgeDeleted.Send(ctx, client, extension.DeletedTopicRequest{ID: extension.TopicID(deleted.ID)})
		}
		return refusal("delete it", err, deleted.ErrMessage)
	})
	if err != nil {
		return fmt.Errorf("topic %q is left behind: %w", o.topic, err)
	}
	return nil
}

// findEnds returns where the records of this run will begin. Only a topic that is new is waited for, since
// a cluster may take a moment to serve it.
func (o benchOptions) findEnds(cmd *cobra.Command) (ends map[int32]kgo.Offset, err error) {
	look := func(ctx context.Context, admin *kadm.Client) error {
		topic, err := lookUpTopic(ctx, admin, o.topic, allPartitions)
		if err != nil {
			return err
		}
		ends = map[int32]kgo.Offset{}
		for partition, stored := range listSpans(ctx, admin, topic) {
			if stored.err != nil {
				return refusal(fmt.Sprintf("find the end of %s-%d", o.topic, partition), stored.err, "")
			}
			ends[int32(partition)] = kgo.NewOffset().At(stored.end)
		}
		return nil
	}
	err = o.client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
		for {
			err := look(ctx, admin)
			if err == nil || cmd.Flags().Changed("topic") {
				return err
			}
			select {
			case <-ctx.Done():
				return err
			case <-time.After(quietPeriod / 2):
			}
		}
	})
	return ends, err
}
