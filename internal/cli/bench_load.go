package cli

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// These bound the records that are not yet acknowledged, much as buffer.memory does in Kafka's producer.
	benchBufferedBytes   = 32 << 20
	benchBufferedRecords = 100_000
	// benchTextBytes is more than a batch holds, so no value is repeated within one.
	benchTextBytes = 4 << 20
)

// benchLoad is one run. Its times count from began, on the monotonic clock.
type benchLoad struct {
	benchOptions
	id    uint64 // Tells its records from any others in the topic.
	began time.Time
	fail  context.CancelCauseFunc
	// Only the client's callbacks use produced, one at a time, and only the consumer's goroutine uses consumed.
	produced, consumed *tally
	arrived            atomic.Int64
}

// measure stops writing early if interrupted ends.
func (o benchOptions) measure(interrupted context.Context, cmd *cobra.Command) (benchReport, error) {
	ends, err := o.findEnds(cmd)
	if err != nil {
		return benchReport{}, err
	}
	ctx, fail := context.WithCancelCause(cmd.Context())
	defer fail(nil)
	load := &benchLoad{benchOptions: o, id: rand.Uint64(), fail: fail, produced: newTally(), consumed: newTally()}
	producer, err := o.connectProducer(ctx)
	if err != nil {
		return benchReport{}, err
	}
	defer producer.Close()
	var fetcher *kgo.Client
	if !o.produceOnly {
		fetcher, err = o.client.connect(ctx, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{o.topic: ends}),
			kgo.ConsumeResetOffset(kgo.NoResetOffset()), kgo.FetchMaxWait(quietPeriod/2))
		if err != nil {
			return benchReport{}, err
		}
		defer fetcher.Close()
	}
	if err := load.drive(ctx, interrupted, producer, fetcher); err != nil {
		return benchReport{}, err
	}
	// At a fixed rate the last record has its share of time too, even if it needs less.
	scheduled := o.dueAt(load.produced.latencies.TotalCount())
	report := benchReport{
		Topic: o.topic, Partitions: len(ends), RecordBytes: int(o.recordBytes), Acks: o.acks, Compression: o.compression, Rate: nullIfZero(o.rate),
		Produce: load.produced.summarize(int(o.recordBytes), scheduled),
	}
	if !o.produceOnly {
		report.Consume = load.consumed.summarize(int(o.recordBytes), scheduled)
	}
	return report, nil
}

func (o benchOptions) connectProducer(ctx context.Context) (*kgo.Client, error) {
	options := []kgo.Opt{
		kgo.DefaultProduceTopic(o.topic),
		kgo.RequiredAcks(benchAcks[o.acks]),
		kgo.ProducerBatchCompression(codecs[o.compression]),
		kgo.ProducerLinger(o.linger),
		kgo.ProducerBatchMaxBytes(1 << 20),
		kgo.MaxBufferedBytes(benchBufferedBytes),
		kgo.MaxBufferedRecords(benchBufferedRecords),
		kgo.RecordDeliveryTimeout(o.client.timeout),
	}
	if benchAcks[o.acks] == kgo.AllISRAcks() {
		options = append(options, kgo.AllowIdempotentProduceCancellation(), kgo.StopProducerOnDataLossDetected())
	} else {
		options = append(options, kgo.DisableIdempotentWrite(), kgo.MaxProduceRequestsInflightPerBroker(5))
	}
	return o.client.connect(ctx, options...)
}

// drive returns once every record has been acknowledged and, if there is a fetcher, read.
func (l *benchLoad) drive(ctx, interrupted context.Context, producer, fetcher *kgo.Client) error {
	// Sixteen letters carry four bits each.
	text := make([]byte, benchTextBytes+int(l.recordBytes))
	for i := range text {
		text[i] = 'a' + rand.N[byte](16)
	}
	if err := l.warmUp(ctx, producer, fetcher, text); err != nil {
		return err
	}
	l.began = time.Now()
	consumerDone := make(chan struct{})
	go func() {
		defer close(consumerDone)
		for fetcher != nil && ctx.Err() == nil {
			if err := l.poll(ctx, fetcher); err != nil {
				l.fail(err)
			}
		}
	}()
	sent := l.produce(ctx, interrupted, producer, text)
	err := producer.Flush(ctx)
	if err == nil && fetcher != nil {
		err = l.awaitArrival(ctx, sent)
	}
	err = cmp.Or(context.Cause(ctx), err)
	l.fail(nil)
	<-consumerDone
	return err
}

// warmUp passes one record that does not count, so that the first that does waits for no connection or producer id.
func (l *benchLoad) warmUp(ctx context.Context, producer, fetcher *kgo.Client, text []byte) error {
	if err := producer.ProduceSync(ctx, &kgo.Record{Value: text[:int(l.recordBytes)]}).FirstErr(); err != nil || fetcher == nil {
		return l.writeError(err)
	}
	ctx, cancel := context.WithTimeout(ctx, l.client.timeout)
	defer cancel()
	if err := l.poll(ctx, fetcher); ctx.Err() == nil {
		return err
	}
	return fmt.Errorf("the first record could not be read back from %s within --timeout", l.topic)
}

// produce returns how many records it handed to the client. At a fixed rate it sends every record that is due
// within the duration, however far behind it has fallen, unless that is more than the timeout.
func (l *benchLoad) produce(ctx, interrupted context.Context, producer *kgo.Client, text []byte) (sent int64) {
	acknowledge := func(record *kgo.Record, err error) {
		if err != nil {
			l.fail(l.writeError(err))
			return
		}
		l.produced.add(stampedDue(record.Value), time.Since(l.began))
	}
	for ; ctx.Err() == nil && interrupted.Err() == nil; sent++ {
		now := time.Since(l.began)
		due := now
		if l.rate > 0 {
			due = l.dueAt(sent)
		}
		if due >= l.duration && sent > 0 {
			break
		}
		if now-due > l.client.timeout {
			l.fail(fmt.Errorf("the records fell more than --timeout behind --rate %d, at about %.0f a second", l.rate, float64(sent)/now.Seconds()))
		}
		time.Sleep(due - now)
		value := make([]byte, int(l.recordBytes))
		copy(value, text[sent*int64(int(l.recordBytes))%benchTextBytes:])
		binary.BigEndian.PutUint64(value, l.id)
		binary.BigEndian.PutUint64(value[8:], uint64(due))
		producer.Produce(ctx, &kgo.Record{Value: value}, acknowledge)
	}
	return sent
}

// dueAt returns when the record of the given number is due, which is at once if there is no rate.
func (o benchOptions) dueAt(number int64) time.Duration {
	if o.rate == 0 {
		return 0
	}
	return time.Duration(float64(number) * float64(time.Second) / float64(o.rate))
}

func stampedDue(value []byte) time.Duration { return time.Duration(binary.BigEndian.Uint64(value[8:])) }

func (l *benchLoad) writeError(err error) error {
	switch {
	case errors.Is(err, kgo.ErrRecordTimeout):
		return errors.New("a record was not acknowledged within --timeout; the broker may be down, or its disk full or failed")
	case errors.Is(err, kerr.MessageTooLarge):
		return refusal("write to "+l.topic, err, "batches are up to 1 MiB, which is more than the topic's max.message.bytes")
	case errors.Is(err, kerr.InvalidRecord):
		return refusal("write to "+l.topic, err, "the records have no keys, so the topic must not be compacted")
	}
	return refusal("write to "+l.topic, err, "")
}

func (l *benchLoad) poll(ctx context.Context, fetcher *kgo.Client) error {
	fetches := fetcher.PollFetches(ctx)
	now := time.Since(l.began)
	for record := range fetches.RecordsAll() {
		if len(record.Value) == int(l.recordBytes) && binary.BigEndian.Uint64(record.Value) == l.id {
			l.consumed.add(stampedDue(record.Value), now)
		}
	}
	l.arrived.Store(l.consumed.latencies.TotalCount())
	return refusal("read "+l.topic, fetches.Err(), "")
}

// awaitArrival waits for as long as records keep coming.
func (l *benchLoad) awaitArrival(ctx context.Context, sent int64) error {
	progressed := time.Now()
	for arrived := int64(0); arrived < sent && ctx.Err() == nil; time.Sleep(time.Millisecond) {
		if now := l.arrived.Load(); now > arrived {
			arrived, progressed = now, time.Now()
		} else if time.Since(progressed) > l.client.timeout {
			return fmt.Errorf("%s of %d could not be read back within --timeout", plural(sent-arrived, "record"), sent)
		}
	}
	return nil
}
