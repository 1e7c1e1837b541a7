package wire

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"
)

// settle gives the server time to do something that it must not do.
func settle() { time.Sleep(30 * time.Millisecond) }

func TestRequestsOverlapAndRepliesKeepTheirOrder(t *testing.T) {
	gates := []*gate{newGate(), newGate(), newGate()}
	var handled atomic.Int32
	client := dial(t, serve(t, func(ctx context.Context, request *Request, reply *Reply) error {
		return gated(gates[request.Body[0]], &handled)(ctx, request, reply)
	}, Options{}))

	for i := range gates {
		client.send(frame(overlappingKey, i, []byte{byte(i)}))
		eventually(t, "the request is handled", func() bool { return int(handled.Load()) == i+1 })
	}
	close(gates[2].opened)
	close(gates[0].opened)
	client.expect(0, []byte{0})
	close(gates[1].opened)
	client.expect(1, []byte{1})
	client.expect(2, []byte{2})
}

func TestBarrierWaitsForEarlierRequests(t *testing.T) {
	g := newGate()
	var handled atomic.Int32
	client := dial(t, serve(t, gated(g, &handled), Options{}))
	client.send(frame(overlappingKey, 1, nil), frame(barrierKey, 2, nil), frame(overlappingKey, 3, nil))
	eventually(t, "the first is handled", func() bool { return handled.Load() > 0 })
	settle()
	if n := handled.Load(); n != 1 {
		t.Fatalf("%d requests were handled while the first was pending", n)
	}
	close(g.opened)
	for id := 1; id <= 3; id++ {
		client.expect(id, nil)
	}
}

func TestReadAheadIsBounded(t *testing.T) {
	for name, test := range map[string]struct{ bodyBytes, want int }{
		"by count": {0, maxUnansweredRequests},
		"by bytes": {maxUnansweredBytes / 4, 4},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGate()
			var handled atomic.Int32
			client := dial(t, serve(t, func(_ context.Context, _ *Request, reply *Reply) error {
				reply.Pending = g
				handled.Add(1)
				return nil
			}, Options{}))
			for id := range test.want {
				client.send(frame(overlappingKey, id, make([]byte, test.bodyBytes)))
			}
			client.send(frame(overlappingKey, test.want, nil))
			eventually(t, "the queue is full", func() bool { return int(handled.Load()) >= test.want })
			settle()
			if n := int(handled.Load()); n != test.want {
				t.Fatalf("%d requests were handled, want %d", n, test.want)
			}
			close(g.opened)
			for id := range test.want + 1 {
				client.expect(id, nil)
			}
		})
	}
}

func TestPendingWorkIsFinishedAfterTheClientHasGone(t *testing.T) {
	g := newGate()
	var handled atomic.Int32
	client := dial(t, serve(t, gated(g, &handled), Options{}))
	client.send(frame(overlappingKey, 1, nil), frame(overlappingKey, 2, nil))
	eventually(t, "both are handled", func() bool { return handled.Load() == 2 })
	_ = client.Close()
	settle()
	if g.finished.Load() != 0 {
		t.Fatal("the client's going cut the pending work short")
	}
	close(g.opened)
	eventually(t, "both are finished", func() bool { return g.finished.Load() == 2 })
}

func TestFailureClosesTheConnectionAfterEarlierReplies(t *testing.T) {
	failing := newGate()
	failing.err = errors.New("no")
	close(failing.opened)
	server := serve(t, func(_ context.Context, request *Request, reply *Reply) error {
		switch string(request.Body) {
		case "omit":
			reply.Omit = true
		case "fail now":
			return errors.New("no")
		case "fail later":
			reply.Pending = failing
		}
		return nil
	}, Options{})
	for _, failure := range []string{"fail now", "fail later"} {
		client := dial(t, server)
		client.send(frame(overlappingKey, 1, []byte("omit")), frame(overlappingKey, 2, nil),
			frame(overlappingKey, 3, []byte(failure)), frame(overlappingKey, 4, nil))
		client.expect(2, nil)
		client.expectClosed()
	}
}
