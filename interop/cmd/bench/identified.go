//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

// Positions in a record batch.
const (
	checksumAt   = 17
	attributesAt = 21
	producerAt   = 43
	epochAt      = 51
	sequenceAt   = 53
)

const (
	transactionalAttribute = 0x10
	// implicitProduceVersion adds its partitions to the transaction by itself (KIP-890).
	implicitProduceVersion = 12
	transactionKey         = 1 // The type of coordinator.
	transactionTimeout     = time.Minute
	retryPause             = time.Millisecond
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// identity stamps one producer's prebuilt requests.
type identity struct {
	id        int64
	epoch     int16
	records   int32              // In each batch.
	sequences map[int32]int32    // The next, by partition.
	batches   []map[int32][]byte // For each frame, the parts of it that are batches, by partition.
}

func (p *identity) adopt(request *kmsg.ProduceRequest, frame []byte) []byte {
	batches := map[int32][]byte{}
	for _, part := range request.Topics[0].Partitions {
		before, _, _ := bytes.Cut(frame, part.Records)
		batch := frame[len(before):][:len(part.Records)]
		if batches[part.Partition] = batch; request.TransactionID != nil {
			batch[attributesAt+1] |= transactionalAttribute
		}
	}
	p.batches = append(p.batches, batches)
	return frame
}

func (p *identity) stamp(frame int) {
	for partition, batch := range p.batches[frame] {
		binary.BigEndian.PutUint64(batch[producerAt:], uint64(p.id))
		binary.BigEndian.PutUint16(batch[epochAt:], uint16(p.epoch))
		binary.BigEndian.PutUint32(batch[sequenceAt:], uint32(p.sequences[partition]))
		binary.BigEndian.PutUint32(batch[checksumAt:], crc32.Checksum(batch[attributesAt:], castagnoli))
		p.sequences[partition] += p.records
	}
}

func newIdentity(s shape) *identity {
	return &identity{records: int32(s.records), sequences: map[int32]int32{}}
}

// prepareIdempotent is the small load with a producer id for each connection.
func prepareIdempotent(t topic, maxBytes int64) (trial, error) {
	p := &producers{shape: small, topic: t, maxBytes: maxBytes}
	var err error
	if p.lanes, err = dialLanes(t.broker.Addr, small.connections, noFrames); err != nil {
		return nil, err
	}
	for i, l := range p.lanes {
		producer := newIdentity(small)
		err := t.broker.Await(func(conn *client.Conn) (err error) {
			producer.id, err = conn.NewProducerID()
			return err
		})
		if err != nil {
			return nil, err
		}
		for _, request := range small.deal(t.name, i) {
			l.frames = append(l.frames, producer.adopt(request, client.Encode(request)))
		}
		l.stamp = producer.stamp
	}
	return p, p.lanes.pump(firstPass, p.receive)
}

// transactor commits one request of the small load after another.
type transactor struct {
	*lane
	*identity
	name string
}

type transactors struct {
	topic topic
	lanes lanes
	all   []transactor
}

func prepareTransactions(t topic, _ int64) (trial, error) {
	opened, err := dialLanes(t.broker.Addr, small.connections, noFrames)
	if err != nil {
		return nil, err
	}
	prepared := &transactors{topic: t, lanes: opened}
	for i, l := range opened {
		p := transactor{l, newIdentity(small), fmt.Sprintf("producer%d", i)}
		if err := t.broker.Await(p.initialize); err != nil {
			return nil, err
		}
		for _, request := range small.deal(t.name, i) {
			request.Version, request.TransactionID = implicitProduceVersion, &p.name
			l.frames = append(l.frames, p.adopt(request, client.Encode(ownRequest{request})))
		}
		prepared.all = append(prepared.all, p)
	}
	for range int(small.partitions) / small.batches {
		if err := prepared.all[0].commitOne(); err != nil {
			return nil, err
		}
	}
	return prepared, nil
}

// findCoordinator makes a broker create the internal topic for a type of key.
func findCoordinator(conn *client.Conn, keyType int8, key string) error {
	found, err := call[*kmsg.FindCoordinatorResponse](conn, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: keyType, CoordinatorKey: key})
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(found.ErrorCode)
}

func (p transactor) initialize(conn *client.Conn) error {
	if err := findCoordinator(conn, transactionKey, p.name); err != nil {
		return err
	}
	return whileConcurrent(func() error {
		given, err := call[*kmsg.InitProducerIDResponse](conn, &kmsg.InitProducerIDRequest{
			Version: 5, TransactionalID: &p.name, TransactionTimeoutMillis: int32(transactionTimeout.Milliseconds()), ProducerID: -1, ProducerEpoch: -1,
		})
		p.id, p.epoch = given.ProducerID, given.ProducerEpoch
		return errors.Join(err, kerr.ErrorForCode(given.ErrorCode))
	})
}

// whileConcurrent repeats a request for as long as the previous transaction's markers are being written.
func whileConcurrent(try func() error) error {
	for began := time.Now(); ; time.Sleep(retryPause) {
		if err := try(); !errors.Is(err, kerr.ConcurrentTransactions) || time.Since(began) > transactionTimeout {
			return err
		}
	}
}

func (p transactor) commitOne() error {
	frame := p.sent % len(p.frames)
	p.sent++
	clear(p.sequences) // Each transaction has a new epoch.
	p.identity.stamp(frame)
	err := whileConcurrent(func() error {
		response := &kmsg.ProduceResponse{Version: implicitProduceVersion}
		if err := p.conn.Send(p.frames[frame]); err != nil {
			return err
		}
		if err := p.conn.Receive(ownResponse{response}); err != nil {
			return err
		}
		return checkProduced(response, small.batches)
	})
	if err != nil {
		return err
	}
	return whileConcurrent(func() error {
		ended, err := call[*kmsg.EndTxnResponse](p.conn,
			&kmsg.EndTxnRequest{Version: 5, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Commit: true})
		if err = errors.Join(err, kerr.ErrorForCode(ended.ErrorCode)); err == nil {
			p.id, p.epoch = ended.ProducerID, ended.ProducerEpoch
		}
		return err
	})
}

func (t *transactors) run(duration time.Duration) (outcome, error) {
	return repeat(len(t.all), duration, func(worker int) error { return t.all[worker].commitOne() })
}

// finish waits for the last markers, which may be written after the reply to EndTxn.
func (t *transactors) finish() error {
	t.lanes.close()
	var expected int64
	for _, l := range t.lanes {
		expected += int64(l.sent * small.batches * (small.records + 1))
	}
	for began := time.Now(); ; time.Sleep(retryPause) {
		ends, err := t.topic.broker.AwaitTopic(t.topic.name, t.topic.partitions)
		if err != nil || sum(ends) == expected {
			return err
		}
		if time.Since(began) > 10*time.Second {
			return fmt.Errorf("the transactions make %d records and markers, but the topic holds %d", expected, sum(ends))
		}
	}
}
