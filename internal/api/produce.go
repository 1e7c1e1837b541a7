// Produce, versions 3 to 13. Version 7 allows zstd, 8 names the records at fault, 10 a new leader, 12 adds
// partitions to their transaction (KIP-890), and 13 names topics by id.
//
// Unlike in Kafka, acks=1 waits for the high watermark just as acks=all does, so for the disks of
// all replicas that are in sync, unless the topic has durability=page-cache.

package api

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/wire"
	"github.com/cordwood/cordwood/log"
)

const (
	// minCommitTimeout is the least time that the disk is given. Clients choose their timeout with
	// replication in mind, and some send none at acks=1.
	minCommitTimeout = 10 * time.Second
	overworkPause    = 3 * time.Second
	// maxExplainedBytes is the size of reply beyond which errors come without their messages.
	maxExplainedBytes = 1 << 20

	produceStorageErrorVersion = 4
	produceZstdVersion         = 7
)

var (
	errBadAcks       = fmt.Errorf("%w: acks must be 0, 1 or -1 (all)", kerr.InvalidRequiredAcks)
	errInternalTopic = fmt.Errorf("%w: only the broker writes to internal topics", kerr.InvalidTopicException)
	errOldForZstd    = fmt.Errorf("%w: zstd needs Produce version 7", kerr.UnsupportedCompressionType)
)

// production is a Produce request on its way. Its batches are appended at once, straight from the
// socket's buffer, and its reply is written as if their commits will succeed. It then stays with
// the reply, as its wire.Pending, to wait for them and to correct the reply if one fails.
type production struct {
	call
	acks    int16
	timeout time.Duration
	// These three point into the request, and are emptied before it is released.
	transactionalID []byte
	topics          []topicEntry
	batches         []producedBatch
	// transactional says that some batch is.
	transactional bool
	// overworked says that a batch was refused after costing much to decompress. The client pays with a
	// pause, and has to send the request's further batches again.
	overworked bool
	// refusal is an error for every partition.
	refusal error
	// writes[committed:] may still be waiting for the disk.
	writes    []pendingWrite
	committed int
	// failure is an error that some partition was given.
	failure error
	// moved holds the partitions that another broker leads.
	moved []producedPartition
}

type producedBatch struct {
	partition     int32
	transactional bool
	bytes         []byte
	// A transactional batch gets one of these from verifyBatches.
	verified log.Verified
	refusal  error
}

type pendingWrite struct {
	replica.Write
	partition producedPartition
	// outcomeAt is the position in the reply of the error code, which the offset and time follow.
	outcomeAt int
}

var productions = sync.Pool{New: func() any { return new(production) }}

func (c call) produce(ctx context.Context, body []byte, reply *wire.Reply) error {
	p := productions.Get().(*production)
	p.call = c
	// The whole request is decoded first, so that a malformed one appends nothing.
	if err := p.decode(body); err != nil {
		p.release()
		return err
	}
	if p.transactional {
		p.verifyBatches(ctx)
	}
	out := c.encoder(reply)
	out.expect(p.topics)
	out.length(len(p.topics))
	batches := p.batches
	for _, topic := range p.topics {
		out.topic(topic)
		p.appendTopic(out, p.lookUp(topic), batches[:topic.partitions])
		out.noTags()
		batches = batches[topic.partitions:]
	}
	out.int32(c.throttle(metadata.ProducerByteRate, c.charge(metadata.ProducerByteRate, len(body)), reply))
	out.noTags()
	p.transactionalID, p.topics, p.batches = nil, emptied(p.topics), emptied(p.batches)
	if p.overworked {
		reply.Throttle = max(reply.Throttle, overworkPause)
	}
	reply.Pending, reply.Omit = p, p.acks == 0
	return nil
}

func (p *production) decode(body []byte) error {
	in := p.decoder(body)
	p.transactionalID = in.nullableString()
	p.acks = in.Int16()
	p.timeout = max(time.Duration(in.Int32())*time.Millisecond, minCommitTimeout)
	for topics := in.count(); topics > 0 && in.Ok(); topics-- {
		topic := in.topic()
		p.topics = append(p.topics, topic)
		for i := 0; i < topic.partitions && in.Ok(); i++ {
			produced := producedBatch{partition: in.Int32(), bytes: in.nullableBytes()}
			produced.transactional = isTransactional(produced.bytes)
			p.batches, p.transactional = append(p.batches, produced), p.transactional || produced.transactional
			in.skipTags()
		}
		in.skipTags()
	}
	in.skipTags()
	return in.err()
}

func (p *production) lookUp(topic topicEntry) replica.Topic {
	if p.refusal != nil {
		return replica.NoTopic(p.refusal)
	}
	return p.call.lookUp(opWrite, topic)
}

func (p *production) appendTopic(out encoder, topic replica.Topic, batches []producedBatch) {
	var appendedBytes, appendedRecords int64
	for i := range batches {
		produced := &batches[i]
		out.int32(produced.partition)
		write, startOffset, err := p.appendBatch(&topic, produced)
		if err != nil {
			p.overworked = p.overworked || errors.Is(err, batch.ErrExpandsTooFar) || errors.Is(err, batch.ErrBusy)
			write.FirstOffset, write.AppendTime = -1, -1
		}
		if err == nil && !write.Duplicate {
			appendedBytes += int64(len(produced.bytes))
			appendedRecords += write.NextOffset - write.FirstOffset
		}
		outcomeAt := len(out.Bytes)
		out.int16(p.codeSince(produceStorageErrorVersion, err))
		out.int64(write.FirstOffset)
		out.int64(write.AppendTime)
		if p.version >= 5 {
			out.int64(startOffset)
		}
		if p.version >= 8 {
			encodeExplanation(out, err)
		}
		if partition := (producedPartition{topicID: topic.ID, index: produced.partition, tagsAt: len(out.Bytes)}); err != nil {
			p.noteFailure(partition, err)
		} else {
			p.writes = append(p.writes, pendingWrite{Write: write, partition: partition, outcomeAt: outcomeAt})
		}
		out.noTags()
	}
	if appendedBytes > 0 {
		p.metrics.countProduced(topic.Name, appendedBytes, appendedRecords)
	}
}

// appendBatch returns the log's start offset after an error too, or -1 if it did not reach a log.
func (p *production) appendBatch(topic *replica.Topic, produced *producedBatch) (write replica.Write, _ int64, _ error) {
	partition, err := p.admit(topic, produced)
	switch {
	case err != nil:
		return write, -1, err
	case p.overworked:
		partition.Log.Defer(produced.bytes)
		return write, -1, batch.ErrBusy
	case produced.transactional:
		write, err = appendTransactional(partition, produced)
	default:
		write, err = partition.Append(produced.bytes)
	}
	if produced.refusal != nil || err != nil && isMisshapen(produced.bytes, err) {
		return write, -1, err
	}
	return write, partition.Log.Offsets().Start, err
}

// isMisshapen reports whether bytes were refused for their framing, size or checksum. Kafka then gives
// no start offset.
func isMisshapen(bytes []byte, refusal error) bool {
	size, ok := batch.Peek(bytes)
	return !ok || size != len(bytes) || batch.Batch(bytes).Magic() != batch.CurrentMagic ||
		errors.Is(refusal, kerr.CorruptMessage) || errors.Is(refusal, kerr.MessageTooLarge) || errors.Is(refusal, kerr.RecordListTooLarge)
}

// admit finds a batch's partition, and makes the checks that depend on the request. The log checks the
// batch itself.
func (p *production) admit(topic *replica.Topic, produced *producedBatch) (replica.Partition, error) {
	partition, err := topic.Partition(produced.partition, replica.NoEpoch)
	_, hasHeader := batch.Peek(produced.bytes)
	switch {
	case err != nil:
	case hasHeader && p.version < produceZstdVersion && batch.Batch(produced.bytes).Codec() == batch.Zstd:
		err = errOldForZstd
	case p.acks < -1 || p.acks > 1:
		err = errBadAcks
	case replica.IsInternal(topic.Name):
		err = errInternalTopic
	case topic.IsMirror():
		err = replica.ErrMirror
	}
	return partition.WithAcks(p.acks), err
}

// encodeExplanation writes the records at fault and the error's message.
func encodeExplanation(out encoder, err error) {
	if err == nil || len(out.Bytes) > maxExplainedBytes {
		out.length(0)
		out.nullableString(nil)
		return
	}
	var records []batch.RecordError
	if recordsErr, ok := errors.AsType[*batch.RecordsError](err); ok {
		records = recordsErr.Records
	}
	out.length(len(records))
	for _, record := range records {
		out.int32(record.Index)
		out.nullableString(&record.Message)
		out.noTags()
	}
	out.nullableString(new(explain(err)))
}

// Ready implements wire.Pending.
func (p *production) Ready() bool {
	for p.committed < len(p.writes) && p.writes[p.committed].Committed() {
		p.committed++
	}
	return p.committed == len(p.writes)
}

// Finish implements wire.Pending. It runs at acks=0 too, since it is what starts the commit.
func (p *production) Finish(ctx context.Context, reply *wire.Reply) error {
	defer p.release()
	if !p.Ready() {
		p.commit(ctx, reply)
	}
	if len(p.moved) > 0 {
		p.addHints(reply)
	}
	p.done()
	if p.acks == 0 && p.failure != nil {
		// With no reply to carry the error, a closed connection tells the client to refresh its metadata.
		return fmt.Errorf("a Produce with acks=0 failed: %w", p.failure)
	}
	return nil
}

func (p *production) commit(ctx context.Context, reply *wire.Reply) {
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	if len(p.writes)-p.committed > 1 {
		p.replicas.StartCommits()
	}
	for _, write := range p.writes[p.committed:] {
		if err := write.Commit(ctx); err != nil {
			p.noteFailure(write.partition, err)
			const unknown = ^uint64(0) // -1
			outcome := reply.Bytes[write.outcomeAt:]
			binary.BigEndian.PutUint16(outcome, uint16(p.codeSince(produceStorageErrorVersion, err)))
			binary.BigEndian.PutUint64(outcome[2:], unknown)
			binary.BigEndian.PutUint64(outcome[10:], unknown)
		}
	}
}

func (p *production) release() {
	*p = production{topics: emptied(p.topics), batches: emptied(p.batches), writes: emptied(p.writes)}
	productions.Put(p)
}
