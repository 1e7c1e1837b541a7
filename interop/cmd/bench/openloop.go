//go:build linux

package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// maxUnanswered bounds the requests that one connection of an open loop has sent ahead.
const maxUnanswered = 1 << 14

// interval is a stretch of time. That of a request lasts from when it was due to be sent until its reply, so
// a stall counts against every request that it held up.
type interval struct{ from, until time.Time }

func (i interval) length() time.Duration { return i.until.Sub(i.from) }

func (i interval) overlaps(other interval) bool {
	return i.from.Before(other.until) && other.from.Before(i.until)
}

// latenciesDuring returns the latencies of the requests that met one of the intervals in during, and none in except.
func latenciesDuring(requests, during, except []interval) (latencies []time.Duration) {
	for _, request := range requests {
		if slices.ContainsFunc(during, request.overlaps) && !slices.ContainsFunc(except, request.overlaps) {
			latencies = append(latencies, request.length())
		}
	}
	return latencies
}

// openLoop sends requests at a fixed rate, however late the replies are, for as long as meanwhile runs.
func (p *producers) openLoop(perSecond float64, meanwhile func() error) ([]interval, error) {
	ctx, stop := context.WithCancel(context.Background())
	var group errgroup.Group
	due, answered := make([]chan time.Time, len(p.lanes)), make([][]interval, len(p.lanes))
	for i, l := range p.lanes {
		due[i] = make(chan time.Time, maxUnanswered)
		group.Go(func() (err error) {
			for from := range due[i] {
				if err == nil {
					err = p.receive(l.conn, 0)
					answered[i] = append(answered[i], interval{from, time.Now()})
					l.received++
				}
				if err != nil {
					l.conn.Close() // The sender may be waiting for room in it.
				}
			}
			return err
		})
	}
	group.Go(func() (err error) {
		began := time.Now()
		for n := 0; ctx.Err() == nil && err == nil; n++ {
			from := began.Add(time.Duration(float64(n) / perSecond * float64(time.Second)))
			for time.Until(from) > 0 {
				pause(time.Until(from))
			}
			due[n%len(due)] <- from
			err = p.lanes[n%len(due)].send()
		}
		for _, queue := range due {
			close(queue)
		}
		return err
	})
	err := meanwhile()
	stop()
	err = errors.Join(err, group.Wait())
	return slices.Concat(answered...), err
}
