//go:build linux

package main

import (
	"golang.org/x/sync/errgroup"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

const inFlight = 5

// lane is a connection that sends its prebuilt requests round and round.
type lane struct {
	conn           *client.Conn
	frames         [][]byte
	sent, received int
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
				for ; l.sent-l.received < inFlight && more(l); l.sent++ {
					if err := l.conn.Send(l.frames[l.sent%len(l.frames)]); err != nil {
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
