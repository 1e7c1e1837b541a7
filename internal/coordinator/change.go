package coordinator

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/log"
)

// change runs a step against a machine and its log, under the shard's lock.
type change[M Machine] func(machine M, p replica.Partition, step *Step) outcome

type outcome struct {
	// end follows the batch that was appended, and is 0 if there was none.
	end int64
	// answer is for the caller.
	answer error
	// failure says that the machine is now ahead of its log.
	failure error
}

func plain[M Machine](operation func(M, *Step) error) change[M] {
	return func(machine M, p replica.Partition, step *Step) outcome {
		return store(p, step, batch.Plain(), operation(machine, step))
	}
}

func transactional[M Machine](verified log.Verified, operation func(M, *Step) error) change[M] {
	fields := batch.Plain()
	fields.ProducerID, fields.ProducerEpoch, fields.BaseSequence, fields.Transactional = verified.ProducerID, verified.ProducerEpoch, 0, true
	return func(machine M, p replica.Partition, step *Step) outcome {
		// Markers take the shard's lock too, so none can come between the check and the append.
		if err := p.Log.CheckVerified(verified); err != nil {
			return outcome{answer: refusal(err)}
		}
		return store(p, step, fields, operation(machine, step))
	}
}

func marking[M Machine](marker log.Marker) change[M] {
	return func(machine M, p replica.Partition, step *Step) outcome {
		if step.ReadOnly {
			return outcome{answer: ErrReadOnly}
		}
		appended, err := p.Log.AppendMarker(marker)
		if err != nil {
			return outcome{answer: refusal(err)}
		}
		machine.EndTransaction(marker.ProducerID, marker.Commit)
		return outcome{end: appended.NextOffset}
	}
}

// refusal keeps the log's verdict on a producer, and turns any other error into one that is retried.
func refusal(err error) error {
	if coded, ok := errors.AsType[*kerr.Error](err); ok && !coded.Retriable {
		return err
	}
	return unavailable(err)
}

func store(p replica.Partition, step *Step, fields batch.Fields, answer error) outcome {
	if len(step.records) == 0 {
		return outcome{answer: answer}
	}
	if step.sizeBytes > MaxStepBytes {
		return outcome{failure: fmt.Errorf("a step wrote %d bytes, and the limit is %d", step.sizeBytes, MaxStepBytes)}
	}
	builder := batch.NewBuilder(fields)
	for _, record := range step.records {
		builder.Add(step.Now.UnixMilli(), record.Key, record.Value)
	}
	b, err := builder.Build()
	if err != nil {
		return outcome{failure: err}
	}
	appended, err := p.Leader().AppendInternal(b)
	return outcome{end: appended.NextOffset, answer: answer, failure: err}
}

// replay applies a stored batch.
func replay(machine Machine, b batch.Batch) error {
	if b.IsControl() {
		if marker, ok := b.Marker(); ok {
			machine.EndTransaction(b.ProducerID(), marker.Commit)
		}
		return nil
	}
	producerID := int64(NoProducer)
	if b.IsTransactional() {
		producerID = b.ProducerID()
	}
	for record, err := range b.Records() {
		if err == nil {
			err = machine.Replay(Record{Key: record.Key, Value: record.Value, ProducerID: producerID})
		}
		if err != nil {
			return fmt.Errorf("the record at offset %d cannot be read: %w", max(record.Offset, b.BaseOffset()), err)
		}
	}
	return nil
}
