//go:build linux

package main

import (
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

const inFlight = 5

// lane is a connection that sends its prebuilt requests round and round.
type lane struct {
	conn           *client.Conn
	frames         [][]byte
	sent, received int
	// stamp, if it is set, changes the frame of the given index just before it is sent.
	stamp func(frame int)
}

func (l *lane) send() error {
	frame := l.sent % len(l.frames)
	if l.stamp != nil {
		l.stamp(frame)
	}
	l.sent++
	return l.conn.Send(l.frames[frame])
}

type lanes []*lane

func dialLanes(addr string, count int, build func(lane int) [][]byte) (all lanes, err error) {
	for i := range count {
		conn, err := client.Dial(addr)
		if err != nil {
			all.close()
			return nil, err
		}
		all = append(all, &lane{conn: conn, frames: build(i)})
	}
	return all, nil
}

func (all lanes) close() {
	for _, l := range all {
		l.conn.Close()
	}
}

// pump keeps each lane's pipeline full for as long as more says, and then drains it. Receive must read
// and check the reply to the frame of the given index. Both are called from several goroutines.
func (all lanes) pump(more func(*lane) bool, receive func(conn *client.Conn, frame int) error) error {
	var group errgroup.Group
	for _, l := range all {
		group.Go(func() error {
			for {
				for l.sent-l.received < inFlight && more(l) {
					if err := l.send(); err != nil {
						return err
					}
				}
				if l.received == l.sent {
					return nil
				}
				if err := receive(l.conn, l.received%len(l.frames)); err != nil {
					return err
				}
				l.received++
			}
		})
	}
	return group.Wait()
}

// repeat has several workers each take one step after another until the time is up, and counts the steps.
func repeat(workers int, duration time.Duration, step func(worker int) error) (outcome, error) {
	var (
		group errgroup.Group
		steps atomic.Int64
	)
	deadline := time.Now().Add(duration)
	for worker := range workers {
		group.Go(func() error {
			for first := true; first || time.Now().Before(deadline); first = false {
				if err := step(worker); err != nil {
					return err
				}
				steps.Add(1)
			}
			return nil
		})
	}
	err := group.Wait()
	return outcome{operations: steps.Load()}, err
}

// ownRequest and ownResponse keep the version that they were built with, in place of the bare client's.
type (
	ownRequest  struct{ kmsg.Request }
	ownResponse struct{ kmsg.Response }
)

func (ownRequest) SetVersion(int16)  {}
func (ownResponse) SetVersion(int16) {}

// call sends a request that has a version of its own, and waits for the reply.
func call[Response kmsg.Response](conn *client.Conn, request kmsg.Request) (Response, error) {
	response := request.ResponseKind()
	return response.(Response), conn.Call(ownRequest{request}, ownResponse{response})
}

func noFrames(int) [][]byte { return nil }
