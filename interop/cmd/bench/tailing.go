//go:build linux

package main

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

const (
	tailingConsumers = 2
	tailingWait      = 500 * time.Millisecond
	catchUpTimeout   = time.Minute
)

// reader consumes some partitions from their start, through an incremental fetch session.
type reader struct {
	conn           *client.Conn
	topic          string
	offsets        map[int32]int64
	moved          map[int32]int64 // The offsets that the session has yet to be told.
	session, epoch int32
}

// newReader reads every step-th partition, from the first on.
func newReader(t topic, first, step int32) (r *reader, err error) {
	r = &reader{topic: t.name, offsets: map[int32]int64{}, moved: map[int32]int64{}}
	for partition := first; partition < t.partitions; partition += step {
		r.offsets[partition], r.moved[partition] = 0, 0
	}
	r.conn, err = client.Dial(t.broker.Addr)
	return r, err
}

func (r *reader) ask(wait time.Duration) error {
	request := client.FetchRequest(r.topic, r.moved, wait)
	request.SessionID, request.SessionEpoch = r.session, r.epoch
	if len(r.moved) == 0 {
		request.Topics = nil
	}
	clear(r.moved)
	r.epoch++
	return r.conn.Send(client.Encode(request))
}

// take reads the reply to ask, and checks that each partition goes on from where it was.
func (r *reader) take() (records, sizeBytes int64, err error) {
	var response kmsg.FetchResponse
	if err := r.conn.Receive(&response); err != nil {
		return 0, 0, err
	}
	if r.session = response.SessionID; response.ErrorCode != 0 || r.session == 0 {
		return 0, 0, errors.Join(errors.New("the broker keeps no fetch session"), kerr.ErrorForCode(response.ErrorCode))
	}
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			first, next, size, err := client.Fetched{FetchResponseTopicPartition: partition}.Span()
			switch offset := r.offsets[partition.Partition]; {
			case err != nil:
				return 0, 0, err
			case size == 0:
				continue
			case first != offset:
				return 0, 0, fmt.Errorf("a fetch from offset %d of partition %d began at %d", offset, partition.Partition, first)
			}
			r.offsets[partition.Partition], r.moved[partition.Partition] = next, next
			records, sizeBytes = records+next-first, sizeBytes+size
		}
	}
	return records, sizeBytes, nil
}

func (r *reader) poll(wait time.Duration) (records, sizeBytes int64, err error) {
	if err := r.ask(wait); err != nil {
		return 0, 0, err
	}
	return r.take()
}

// tailed are producers whose every record is also read, as soon as it can be.
type tailed struct {
	*producers
	readers  []*reader
	group    errgroup.Group
	consumed atomic.Int64
	stopped  atomic.Bool
}

func connectTailed(t topic, maxBytes int64) (*tailed, error) {
	p, err := small.connect(t, maxBytes)
	if err != nil {
		return nil, err
	}
	return tail(p)
}

func tail(p *producers) (*tailed, error) {
	t := &tailed{producers: p}
	for i := range int32(tailingConsumers) {
		r, err := newReader(p.topic, i, tailingConsumers)
		if err != nil {
			return nil, errors.Join(err, t.finish())
		}
		t.readers = append(t.readers, r)
		t.group.Go(func() error {
			for {
				records, _, err := r.poll(tailingWait)
				if t.consumed.Add(records); err != nil {
					if t.stopped.Swap(true) {
						return nil
					}
					return err
				}
			}
		})
	}
	return t, t.catchUp()
}

func prepareTailing(t topic, maxBytes int64) (trial, error) { return connectTailed(t, maxBytes) }

func (t *tailed) catchUp() error {
	for began := time.Now(); t.consumed.Load() != t.writtenRecords(); time.Sleep(time.Millisecond) {
		if t.stopped.Load() || time.Since(began) > catchUpTimeout {
			return errors.Join(t.stopReaders(), fmt.Errorf("the consumers got %d of %d records", t.consumed.Load(), t.writtenRecords()))
		}
	}
	return nil
}

// run ends when the consumers have everything.
func (t *tailed) run(duration time.Duration) (outcome, error) {
	o, err := t.producers.run(duration)
	if err != nil {
		return o, err
	}
	return o, t.catchUp()
}

func (t *tailed) stopReaders() error {
	t.stopped.Store(true)
	for _, r := range t.readers {
		r.conn.Close()
	}
	return t.group.Wait()
}

func (t *tailed) finish() error { return errors.Join(t.stopReaders(), t.producers.finish()) }
