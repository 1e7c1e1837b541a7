package client

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Positions in a record batch.
const (
	lengthAt          = 8
	lengthEnd         = 12
	checksumAt        = 17
	checksumEnd       = 21
	lastOffsetDeltaAt = 23
	headerBytes       = 61
)

// Codecs is the number of compression types, counting none.
const Codecs = 5

var (
	castagnoli   = crc32.MakeTable(crc32.Castagnoli)
	decompressor = kgo.DefaultDecompressor()
	compressors  = sync.OnceValue(func() (all [Codecs]kgo.Compressor) {
		for i, codec := range []kgo.CompressionCodec{
			kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
		} {
			all[i+1], _ = kgo.DefaultCompressor(codec) // It fails only for an unknown codec.
		}
		return all
	})
)

// ErrOpenTransaction means that a partition's last stable offset is below its high watermark.
var ErrOpenTransaction = errors.New("a transaction is open")

// Batch describes a record batch to produce.
type Batch struct {
	Records []kmsg.Record // Only keys, values and headers count.
	Codec   kgo.CompressionCodecType

	Idempotent bool
	ProducerID int64
	Sequence   int32
}

// Encode returns the batch in wire format, stamped with the present time.
func (b Batch) Encode() []byte {
	var payload, scratch []byte
	for i, record := range b.Records {
		record.OffsetDelta, record.Length = int32(i), 0
		scratch = record.AppendTo(scratch[:0])
		payload = binary.AppendVarint(payload, int64(len(scratch)-1))
		payload = append(payload, scratch[1:]...)
	}
	if b.Codec != kgo.CodecNone {
		payload, _ = compressors()[b.Codec].Compress(new(bytes.Buffer), payload)
	}
	now, count := time.Now().UnixMilli(), int32(len(b.Records))
	header := kmsg.RecordBatch{
		Length: int32(headerBytes - lengthEnd + len(payload)), PartitionLeaderEpoch: -1, Magic: 2,
		Attributes: int16(b.Codec), LastOffsetDelta: count - 1, FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: count, Records: payload,
	}
	if b.Idempotent {
		header.ProducerID, header.ProducerEpoch, header.FirstSequence = b.ProducerID, 0, b.Sequence
	}
	return Seal(header)
}

// Seal returns a batch in wire format, with its checksum computed.
func Seal(batch kmsg.RecordBatch) []byte {
	encoded := batch.AppendTo(make([]byte, 0, headerBytes+len(batch.Records)))
	binary.BigEndian.PutUint32(encoded[checksumAt:], crc32.Checksum(encoded[checksumEnd:], castagnoli))
	return encoded
}

// Part is one partition's share of a Produce request.
type Part struct {
	Topic     string
	Partition int32
	Batch     []byte
}

// ProduceRequest builds a request with acks=all. The parts of one topic must be adjacent.
func ProduceRequest(parts ...Part) *kmsg.ProduceRequest {
	request := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: timeoutMillis}
	for i, part := range parts {
		if i == 0 || part.Topic != parts[i-1].Topic {
			request.Topics = append(request.Topics, kmsg.ProduceRequestTopic{Topic: part.Topic})
		}
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: part.Partition, Records: part.Batch})
	}
	return request
}

// Produce appends one batch and returns its first offset.
func (c *Conn) Produce(topic string, partition int32, batch []byte) (int64, error) {
	var response kmsg.ProduceResponse
	if err := c.Call(ProduceRequest(Part{topic, partition, batch}), &response); err != nil {
		return 0, err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return 0, errShape
	}
	answer := response.Topics[0].Partitions[0]
	return answer.BaseOffset, describe(answer.ErrorCode, answer.ErrorMessage, "produce to %s-%d", topic, partition)
}

// FetchRequest asks for up to 1 MiB of each partition in offsets, without a session.
func FetchRequest(topic string, offsets map[int32]int64, wait time.Duration) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID, request.SessionEpoch = -1, -1
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes = int32(wait.Milliseconds()), 1, 50<<20
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic}}
	for partition, offset := range offsets {
		wanted := kmsg.NewFetchRequestTopicPartition()
		wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = partition, offset, 1<<20
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, wanted)
	}
	return request
}

// Fetched is one partition's share of a Fetch reply. It is valid until the connection's next reply.
type Fetched struct {
	kmsg.FetchResponseTopicPartition
}

// Fetch reads from the given offsets of a topic's partitions.
func (c *Conn) Fetch(topic string, offsets map[int32]int64, wait time.Duration) ([]Fetched, error) {
	return c.fetch(FetchRequest(topic, offsets, wait))
}

func (c *Conn) fetch(request *kmsg.FetchRequest) ([]Fetched, error) {
	if err := c.Send(Encode(request)); err != nil {
		return nil, err
	}
	fetched, err := c.ReceiveFetch()
	if err == nil && len(fetched) != len(request.Topics[0].Partitions) {
		return nil, errShape
	}
	return fetched, err
}

// FetchOne reads from one partition without waiting. An error of the partition is returned as such.
func (c *Conn) FetchOne(topic string, partition int32, offset int64) (Fetched, error) {
	return c.fetchOne(FetchRequest(topic, map[int32]int64{partition: offset}, 0))
}

func (c *Conn) fetchOne(request *kmsg.FetchRequest) (Fetched, error) {
	request.Rack = c.Rack
	fetched, err := c.fetch(request)
	if err != nil {
		return Fetched{}, err
	}
	topic, wanted := request.Topics[0].Topic, request.Topics[0].Partitions[0]
	return fetched[0], describe(fetched[0].ErrorCode, nil, "fetch from %s-%d at %d", topic, wanted.Partition, wanted.FetchOffset)
}

// ReadAll visits a partition's records from offset to its high watermark. The visitor may keep them.
func (c *Conn) ReadAll(topic string, partition int32, offset int64, visit func(*kgo.Record)) error {
	for {
		fetched, err := c.FetchOne(topic, partition, offset)
		if err != nil || offset >= fetched.HighWatermark {
			return err
		}
		if offset, err = fetched.visit(topic, kgo.ProcessFetchPartitionOpts{Offset: offset}, visit); err != nil {
			return err
		}
	}
}

// ReadCommitted visits the records of a partition that a read_committed consumer gets, from offset 0. It fails
// with ErrOpenTransaction if that is not yet the last word on all that the partition holds.
func (c *Conn) ReadCommitted(topic string, partition int32, visit func(*kgo.Record)) error {
	for offset := int64(0); ; {
		request := FetchRequest(topic, map[int32]int64{partition: offset}, 0)
		request.IsolationLevel = 1
		fetched, err := c.fetchOne(request)
		switch {
		case err != nil:
			return err
		case offset >= fetched.HighWatermark:
			return nil
		case offset >= fetched.LastStableOffset:
			return fmt.Errorf("%s-%d at offset %d: %w", topic, partition, fetched.LastStableOffset, ErrOpenTransaction)
		}
		if offset, err = fetched.visit(topic, kgo.ProcessFetchPartitionOpts{Offset: offset, IsolationLevel: kgo.ReadCommitted()}, visit); err != nil {
			return err
		}
	}
}

// visit shows the visitor records that it may keep, and returns the offset to fetch next.
func (f Fetched) visit(topic string, options kgo.ProcessFetchPartitionOpts, visit func(*kgo.Record)) (int64, error) {
	f.RecordBatches = bytes.Clone(f.RecordBatches)
	decoded, next := kgo.ProcessFetchPartition(options, &f.FetchResponseTopicPartition, decompressor, nil)
	if decoded.Err != nil {
		return 0, decoded.Err
	}
	if next <= options.Offset {
		return 0, fmt.Errorf("%s-%d ends at %d, but a consumer cannot get past %d", topic, f.Partition, f.HighWatermark, options.Offset)
	}
	for _, record := range decoded.Records {
		visit(record)
	}
	return next, nil
}

// ReceiveFetch reads the reply to a FetchRequest.
func (c *Conn) ReceiveFetch() ([]Fetched, error) {
	var response kmsg.FetchResponse
	if err := c.Receive(&response); err != nil {
		return nil, err
	}
	if err := describe(response.ErrorCode, nil, "fetch"); err != nil {
		return nil, err
	}
	if len(response.Topics) != 1 {
		return nil, errShape
	}
	fetched := make([]Fetched, len(response.Topics[0].Partitions))
	for i, partition := range response.Topics[0].Partitions {
		fetched[i] = Fetched{partition}
	}
	return fetched, nil
}

// Records checks and decodes the records from offset on, and returns them with the offset to fetch next.
func (f Fetched) Records(offset int64) ([]*kgo.Record, int64, error) {
	partition, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: offset},
		&f.FetchResponseTopicPartition, decompressor, nil)
	return partition.Records, next, partition.Err
}

// Span reads only the headers of the whole batches. It returns the offsets that they cover, as
// [first, next), and their size, which is 0 if there are none.
func (f Fetched) Span() (first, next, sizeBytes int64, err error) {
	if err := kerr.ErrorForCode(f.ErrorCode); err != nil {
		return 0, 0, 0, err
	}
	for rest := f.RecordBatches; len(rest) >= headerBytes; {
		size := lengthEnd + int(binary.BigEndian.Uint32(rest[lengthAt:]))
		if size > len(rest) {
			break
		}
		base := int64(binary.BigEndian.Uint64(rest))
		if sizeBytes == 0 {
			first = base
		}
		if size < headerBytes || base < next {
			return 0, 0, 0, fmt.Errorf("a batch of %d bytes at offset %d follows offset %d", size, base, next-1)
		}
		next = base + int64(binary.BigEndian.Uint32(rest[lastOffsetDeltaAt:])) + 1
		sizeBytes, rest = sizeBytes+int64(size), rest[size:]
	}
	return first, next, sizeBytes, nil
}
