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
	small := &testRange{data: bytes.Repeat([]byte("small"), (minSendfileBytes-1)/5)}
	large := &testRange{data: bytes.Repeat([]byte("L"), minSendfileBytes)}
	const smallCount = 3 * maxCopiedBytes / minSendfileBytes
	ranges, want := []*testRange{large}, append([]byte("|"), large.data...)
	for range smallCount {
		ranges, want = append(ranges, small), append(append(want, '|'), small.data...)
	}
	client := dial(t, serve(t, func(_ context.Context, _ *Request, reply *Reply) (err error) {
		for _, r := range ranges {
			reply.Bytes = append(reply.Bytes, '|')
			err = errors.Join(err, AppendRange(reply, r))
		}
		if len(reply.Bytes) > maxCopiedBytes+smallCount {
			t.Errorf("the reply holds %d bytes", len(reply.Bytes))
		}
		return err
	}, Options{}))
	client.send(frame(barrierKey, 1, nil))
	client.expect(1, want)
	eventually(t, "all are released", func() bool { return small.released.Load() == smallCount && large.released.Load() == 1 })
	if small.sent.Load() != 0 || large.sent.Load() != 1 {
		t.Errorf("%d small and %d large ranges went to the socket directly, want 0 and 1", small.sent.Load(), large.sent.Load())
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

func TestSmallRangeThatComesUpShortWhileItIsWrittenClosesTheConnection(t *testing.T) {
	short := &testRange{data: []byte("abc"), missing: 1}
	server := serve(t, func(_ context.Context, _ *Request, reply *Reply) error {
		reply.Bytes = append(reply.Bytes, make([]byte, maxCopiedBytes)...)
		return AppendRange(reply, short)
	}, Options{})
	client := dial(t, server)
	client.send(frame(barrierKey, 1, nil))
	client.expectClosed()
	expectDropped(t, server, "short_send")
}
