package wire

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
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

// testRange claims to hold missing bytes more than it has.
type testRange struct {
	data           []byte
	missing        int
	sent, released atomic.Int32
}

func (r *testRange) Len() int { return len(r.data) + r.missing }
func (r *testRange) Release() { r.released.Add(1) }

func (r *testRange) AppendTo(dst []byte) ([]byte, error) { return append(dst, r.data...), nil }

func (r *testRange) WriteTo(w io.Writer) (int64, error) {
	if _, bare := w.(*net.TCPConn); bare {
		r.sent.Add(1)
	}
	n, err := w.Write(r.data)
	return int64(n), err
}

func TestSmallRangesAreCopiedAndLargeOnesSent(t *testing.T) {
	small := &testRange{data: bytes.Repeat([]byte("s"), minSendfileBytes-1)}
	large := &testRange{data: bytes.Repeat([]byte("L"), minSendfileBytes)}
	const smallCount = 40
	ranges, want := []*testRange{large}, append([]byte("|"), large.data...)
	for range smallCount {
		ranges, want = append(ranges, small), append(append(want, '|'), small.data...)
	}
	client := dial(t, serve(t, func(_ context.Context, _ *Request, reply *Reply) (err error) {
		for _, r := range ranges {
			reply.Bytes = append(reply.Bytes, '|')
			err = errors.Join(err, AppendRange(reply, r))
		}
		return err
	}, Options{}))
	client.send(frame(barrierKey, 1, nil))
	client.expect(1, want)
	eventually(t, "all are released", func() bool { return small.released.Load() == smallCount && large.released.Load() == 1 })
	if got, want := small.sent.Load(), int32(smallCount-(maxCopiedBytes/minSendfileBytes-1)); got != want || large.sent.Load() != 1 {
		t.Errorf("%d small and %d large ranges went to the socket directly, want %d and 1", got, large.sent.Load(), want)
	}
}

func TestShortSendClosesTheConnection(t *testing.T) {
	short := &testRange{data: make([]byte, minSendfileBytes), missing: 1}
	server := serve(t, func(_ context.Context, _ *Request, reply *Reply) error {
		err := AppendRange(reply, short)
		reply.Bytes = append(reply.Bytes, "must not be taken for the missing byte"...)
		return err
	}, Options{})
	client := dial(t, server)
	client.send(frame(barrierKey, 1, nil))
	if got, err := io.ReadAll(client); err != nil || len(got) != 8+len(short.data) {
		t.Errorf("got %d bytes and error %v, want the header and the part that exists", len(got), err)
	}
	expectDropped(t, server, "short_send")
	if short.released.Load() != 1 {
		t.Error("the range was not released")
	}
}

func TestClientThatDoesNotReadIsDropped(t *testing.T) {
	server := serve(t, func(_ context.Context, _ *Request, reply *Reply) error {
		reply.Bytes = append(reply.Bytes, make([]byte, 1<<20)...)
		return nil
	}, Options{WriteTimeout: 50 * time.Millisecond})
	dial(t, server).send(bytes.Repeat(frame(barrierKey, 1, nil), 200))
	expectDropped(t, server, "slow_reader")
}
