package relay

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/task"
)

const (
	// A writer waits for the target when this much is unacknowledged.
	maxPendingRecords = 50_000
	maxPendingBytes   = 32 << 20
	// The limit on a batch is the topic's max.message.bytes, kept within what the client can send.
	minBatchBytes = 512
	maxBatchBytes = 64 << 20
)

// writer produces a replay's records idempotently, so that a retry repeats none.
type writer struct {
	client   *kgo.Client
	options  ReplayOptions
	patience patience
	// partitions is the target's count. byKey is nil if the source had as many, and records keep their partition.
	partitions int
	byKey      kgo.TopicPartitioner
	// retentionMs is negative if the target keeps old records, or once it has been said that it does not.
	retentionMs int64

	records, bytes atomic.Int64
	// failure is the first record's that the target refused.
	failure atomic.Pointer[error]
}

// openWriter creates the target if it is missing, so that it takes and keeps what the source does.
func openWriter(ctx context.Context, options ReplayOptions, source kadm.TopicDetail, sourceSettings map[string]setting) (*writer, error) {
	client, err := options.DialTarget(ctx)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	target, name := newCluster(client), options.To
	topics, err := target.topics(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("cannot find the target: %w", err)
	}
	topic, found := topics[name]
	if !found {
		wanted := map[string]*string{"message.timestamp.type": new("CreateTime")}
		for key, s := range sourceSettings {
			wanted[key] = &s.value
		}
		if err := target.create(ctx, name, len(source.Partitions), wanted); err != nil {
			return nil, err
		}
		if topic, err = target.awaitTopic(ctx, name, len(source.Partitions)); err != nil {
			return nil, err
		}
		options.Observer.Notice(fmt.Sprintf("created %s, with the partitions and the retention of %s", name, options.Topic))
	}
	if options.Follow && name == options.Topic && topic.ID == source.ID {
		return nil, errors.New("a topic cannot be followed into itself, since that would never end; give --to another, or --to-server")
	}
	settings, err := target.settings(ctx, nil, name)
	for errors.Is(err, kerr.UnknownTopicOrPartition) && task.Sleep(ctx, retryPause) == nil { // Not every broker knows of it yet.
		settings, err = target.settings(ctx, nil, name)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %w", err)
	}
	w := &writer{
		options: options, partitions: len(topic.Partitions), retentionMs: -1,
		patience: patience{observer: options.Observer, limit: options.Timeout, endless: options.Follow},
	}
	if len(source.Partitions) != w.partitions {
		w.byKey = kgo.StickyKeyPartitioner(nil).ForTopic(name)
	}
	return w, w.connect(ctx, settings[name])
}

func (w *writer) connect(ctx context.Context, settings map[string]setting) (err error) {
	switch name := w.options.To; {
	case settings[extension.MirrorSetting].value != "":
		return fmt.Errorf(`topic %q is a mirror, and takes no other records until "broker mirror promote"`, name)
	case settings["message.timestamp.type"].value == "LogAppendTime":
		w.options.Observer.Notice(name + " has message.timestamp.type=LogAppendTime, so the records get new timestamps")
	case strings.Contains(settings["cleanup.policy"].value, "delete"):
		if ms, err := strconv.ParseInt(settings["retention.ms"].value, 10, 64); err == nil {
			w.retentionMs = ms
		}
	}
	batchBytes, err := strconv.Atoi(settings["max.message.bytes"].value)
	if err != nil {
		batchBytes = 1_000_000 // Just under Kafka's default.
	}
	// There is no RecordDeliveryTimeout, because the client counts it from each record's timestamp.
	w.client, err = w.options.DialTarget(ctx,
		kgo.DefaultProduceTopic(w.options.To),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchMaxBytes(int32(min(max(batchBytes, minBatchBytes), maxBatchBytes))),
		kgo.MaxBufferedRecords(2*maxPendingRecords),
		kgo.ProducerLinger(2*time.Millisecond),
		kgo.StopProducerOnDataLossDetected())
	return err
}

// send takes a record with the source's partition and offset. It is on its way even if there is an error.
func (w *writer) send(ctx context.Context, record *kgo.Record) error {
	partition, offset := record.Partition, record.Offset
	switch {
	case w.byKey == nil || record.Key == nil:
		record.Partition %= int32(w.partitions)
	default:
		record.Partition = int32(w.byKey.Partition(record, w.partitions))
	}
	if ms := record.Timestamp.UnixMilli(); w.retentionMs >= 0 && ms >= 0 && time.Now().UnixMilli()-ms > w.retentionMs {
		w.options.Observer.Notice(fmt.Sprintf("the records are older than the retention.ms of %s, which may delete them at any time", w.options.To))
		w.retentionMs = -1
	}
	w.client.Produce(context.Background(), record, func(record *kgo.Record, err error) {
		if err != nil {
			if errors.Is(err, kerr.MessageTooLarge) {
				err = errors.New("it is too large for that topic's max.message.bytes")
			}
			w.failure.CompareAndSwap(nil, new(finalf("cannot write offset %d of %s-%d to %s: %w", offset, w.options.Topic, partition, w.options.To, err)))
			return
		}
		w.records.Add(1)
		w.bytes.Add(int64(len(record.Key) + len(record.Value)))
	})
	if w.failure.Load() != nil || w.client.BufferedProduceRecords() >= maxPendingRecords || w.client.BufferedProduceBytes() >= maxPendingBytes {
		return w.flush(ctx)
	}
	return nil
}

// flush returns nil only if every record that was ever sent has been acknowledged.
func (w *writer) flush(ctx context.Context) error {
	for {
		before := w.records.Load()
		flushCtx, cancel := context.WithTimeout(ctx, checkpointInterval)
		err := w.client.Flush(flushCtx)
		cancel()
		switch failure := w.failure.Load(); {
		case failure != nil:
			return *failure
		case err == nil:
			w.patience.recovered()
			return nil
		case w.records.Load() > before:
			w.patience.recovered()
		default:
			err = fmt.Errorf("%s acknowledges nothing; its broker may be down, or its disk full or failed", w.options.To)
			if err := w.patience.endure(ctx, err); err != nil {
				return err
			}
		}
	}
}

func (w *writer) totals() Totals { return Totals{Records: w.records.Load(), Bytes: w.bytes.Load()} }
