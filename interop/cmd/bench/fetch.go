//go:build linux

package main

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

const (
	// maxStreamBytes fits in one segment, so no reply ends early at a segment's end.
	maxStreamBytes = 900 * mebibyte
	// batchesPerFetch of the stream load fit in 1 MiB. Knowing it lets the requests be built ahead.
	batchesPerFetch = 4
)

// consumers each read the whole of a stream, again and again.
type consumers struct {
	lanes   lanes
	records atomic.Int64
}

func recordsPerFetch() int64 { return int64(batchesPerFetch * stream.records) }

func prepareFetch(t topic, maxBytes int64) (trial, error) {
	p, err := stream.connect(t, 0)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(p.fill(min(maxBytes, maxStreamBytes)), p.finish()); err != nil {
		return nil, err
	}
	c := &consumers{}
	c.lanes, err = dialLanes(t.broker.Addr, stream.connections, func(int) (frames [][]byte) {
		for i := range p.requests.Load() / batchesPerFetch {
			frames = append(frames, client.Encode(client.FetchRequest(t.name, map[int32]int64{0: i * recordsPerFetch()}, 0)))
		}
		return frames
	})
	// The readers keep apart, so that one does not warm the processor's cache for another.
	for i, l := range c.lanes {
		l.sent = i * len(l.frames) / len(c.lanes)
		l.received = l.sent
	}
	return c, err
}

func (c *consumers) receive(conn *client.Conn, frame int) error {
	fetched, err := conn.ReceiveFetch()
	if err != nil {
		return err
	}
	if len(fetched) != 1 {
		return fmt.Errorf("a Fetch reply has %d partitions", len(fetched))
	}
	first, next, _, err := fetched[0].Span()
	if offset := int64(frame) * recordsPerFetch(); err == nil && (first != offset || next != offset+recordsPerFetch()) {
		err = fmt.Errorf("a fetch from offset %d returned offsets %d to %d", offset, first, next-1)
	}
	c.records.Add(next - first)
	return err
}

func (c *consumers) run(duration time.Duration) (outcome, error) {
	deadline := time.Now().Add(duration)
	err := c.lanes.pump(func(*lane) bool { return time.Now().Before(deadline) }, c.receive)
	return outcome{valueBytes: c.records.Load() * int64(stream.valueBytes)}, err
}

func (c *consumers) finish() error {
	c.lanes.close()
	return nil
}
