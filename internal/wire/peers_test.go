package wire

import (
	"bytes"
	"context"
	"net"
	"testing"
	"time"
)

func TestAPeerIsServedWhileClientsHoldAllTheMemory(t *testing.T) {
	socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	held := make(chan struct{})
	handler := handlerFunc(func(ctx context.Context, request *Request, reply *Reply) error {
		switch string(request.Body) {
		case "introduce":
			request.Client.IsPeer = true
		case "hog":
			_ = request.Client.Reserve(8 << 20)
			close(held)
			<-ctx.Done()
		}
		return echo(ctx, request, reply)
	})
	server := Serve(handler, []Listener{{Socket: socket, HasPeers: true}}, Options{MemoryBytes: 1 << 20, toleratedLag: time.Hour})
	t.Cleanup(server.Close)
	dial(t, server).send(frame(barrierKey, 1, []byte("hog")))
	<-held
	follower := dial(t, server)
	for i, body := range [][]byte{[]byte("introduce"), bytes.Repeat([]byte("x"), 4<<20)} {
		follower.send(frame(barrierKey, i, body))
		follower.expect(i, body)
	}
}
