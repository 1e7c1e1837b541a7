//go:build linux

package main

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

const (
	untimedRecords = 100
	// parkingTime lets a Fetch reach the broker and begin to wait before the record is sent.
	parkingTime = 200 * time.Microsecond
	fetchWait   = 30 * time.Second
)

var single = shape{records: 1, valueBytes: 200}

// relay passes one record at a time from a producer to a consumer.
type relay struct {
	topic              string
	lanes              lanes
	producer, consumer *client.Conn
	frame              []byte
	offset             int64
}

func prepareLatency(t topic, _ int64) (trial, error) {
	pair, err := dialLanes(t.broker.Addr, 2, noFrames)
	if err != nil {
		return nil, err
	}
	r := &relay{
		topic: t.name, lanes: pair, producer: pair[0].conn, consumer: pair[1].conn,
		frame: client.Encode(client.ProduceRequest(client.Part{Topic: t.name, Batch: single.batch()})),
	}
	for i := 0; i < untimedRecords && err == nil; i++ {
		_, err = r.pass()
	}
	return r, err
}

// pause sleeps more exactly than the runtime's timers, which round up to a millisecond. A signal shortens it.
func pause(d time.Duration) { _ = unix.Nanosleep(new(unix.NsecToTimespec(int64(d))), nil) }

func (r *relay) pass() (time.Duration, error) {
	if err := r.consumer.Send(client.Encode(client.FetchRequest(r.topic, map[int32]int64{0: r.offset}, fetchWait))); err != nil {
		return 0, err
	}
	pause(parkingTime)
	began := time.Now()
	if err := r.producer.Send(r.frame); err != nil {
		return 0, err
	}
	fetched, err := r.consumer.ReceiveFetch()
	latency := time.Since(began)
	if err != nil {
		return 0, err
	}
	var response kmsg.ProduceResponse
	if err := r.producer.Receive(&response); err != nil {
		return 0, err
	}
	if err := kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode); err != nil {
		return 0, err
	}
	records, next, err := fetched[0].Records(r.offset)
	if err == nil && (len(records) != 1 || next != r.offset+1) {
		err = fmt.Errorf("a fetch from offset %d returned %d records", r.offset, len(records))
	}
	r.offset = next
	return latency, err
}

func (r *relay) run(duration time.Duration) (o outcome, err error) {
	for deadline := time.Now().Add(duration); o.latencies == nil || time.Now().Before(deadline); {
		latency, err := r.pass()
		if err != nil {
			return o, err
		}
		o.latencies = append(o.latencies, latency)
	}
	return o, nil
}

func (r *relay) finish() error {
	r.lanes.close()
	return nil
}
