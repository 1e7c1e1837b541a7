package wire

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"golang.org/x/sys/unix"
)

func TestFramesOfAnySizeSurviveAnySplit(t *testing.T) { overBoth(t, testFramesOfAnySize) }

func testFramesOfAnySize(t *testing.T, security *tls.Config) {
	// The budget is smaller than the large frames, so that they all have to overdraw it in turn.
	server := serveOver(t, security, handlerFunc(echo), Options{MemoryBytes: 200 << 10, toleratedLag: testTimeout})
	var senders sync.WaitGroup
	for seed := range byte(4) {
		source := rand.NewChaCha8([32]byte{seed})
		random, client := rand.New(source), dial(t, server)
		var stream []byte
		var checks []func()
		for id := range 150 {
			body := make([]byte, random.IntN(1<<random.IntN(20)))
			if id == 100 {
				body = make([]byte, maxPooledBufferBytes+1)
			}
			_, _ = source.Read(body)
			stream = append(stream, frame(int16(random.IntN(5)/4), id, body)...)
			checks = append(checks, func() { client.expect(id, body) })
		}
		senders.Go(func() {
			for _, check := range checks {
				check()
			}
		})
		senders.Go(func() {
			for len(stream) > 0 {
				n, err := client.Write(stream[:min(len(stream), 1+random.IntN(1<<random.IntN(19)))])
				if err != nil {
					t.Error(err)
					return
				}
				stream = stream[n:]
			}
		})
	}
	senders.Wait()
	eventually(t, "idle connections hold no buffers", func() bool { return server.budget.used() == 0 })
}

func TestTaggedHeaders(t *testing.T) {
	client := dial(t, serve(t, echo, Options{}))
	client.send([]byte("\x00\x00\x00\x15\x00\x01\x00\x01\x00\x00\x00\x07\x00\x02me\x01\x05\x02xybody"))
	client.expect(7, []byte("\x00body"))
}

func TestBadRequestClosesOnlyItsConnection(t *testing.T) {
	for name, test := range map[string]struct {
		input  []byte
		reason string
	}{
		"negative size":       {[]byte{0xff, 0xff, 0xff, 0xff}, "malformed"},
		"no room for header":  {[]byte{0, 0, 0, 9}, "malformed"},
		"client id too long":  {[]byte("\x00\x00\x00\x0a\x00\x01\x00\x00\x00\x00\x00\x01\x00\x09"), "malformed"},
		"tags too many":       {[]byte("\x00\x00\x00\x0f\x00\x01\x00\x01\x00\x00\x00\x01\xff\xff\xff\xff\xff\xff\x0f"), "malformed"},
		"HTTP":                {[]byte("GET / HTTP/1.1\r\n\r\n"), "wrong_protocol"},
		"over the type's cap": {frame(cappedKey, 1, make([]byte, cappedBytes))[:prefixBytes], "too_large"},
		"unknown key":         {frame(77, 1, nil), "refused"},
	} {
		t.Run(name, func(t *testing.T) {
			server := serve(t, echo, Options{})
			good, bad := dial(t, server), dial(t, server)
			bad.send(test.input)
			bad.expectClosed()
			expectDropped(t, server, test.reason)
			good.ping()
		})
	}
}

func TestSilentClientsAreDropped(t *testing.T) {
	server := serve(t, echo, Options{IdleTimeout: 20 * time.Millisecond})
	dial(t, server).expectClosed()
	expectDropped(t, server, "idle")

	server = serve(t, echo, Options{IdleTimeout: -1, StallTimeout: 20 * time.Millisecond})
	idle, stalled := dial(t, server), dial(t, server)
	stalled.send(frame(barrierKey, 1, nil)[:9])
	stalled.expectClosed()
	expectDropped(t, server, "stalled")
	idle.ping()
}

func TestConnectionLimits(t *testing.T) {
	for _, options := range []Options{
		{MaxConnections: 1},
		{MaxConnectionsPerIP: 1},
		{MaxConnectionsPerIP: -1, ConnectionOverrides: map[netip.Addr]int{netip.MustParseAddr("127.0.0.1"): 1}},
	} {
		server := serve(t, echo, options)
		first := dial(t, server)
		first.ping()
		dial(t, server).expectClosed()
		expectDropped(t, server, "too_many")
		_ = first.Close()
		eventually(t, "its place is free", func() bool { return testutil.ToFloat64(server.metrics.open) == 0 })
		dial(t, server).ping()
	}
}

func TestSocketBuffersAreSized(t *testing.T) {
	client := dial(t, serve(t, echo, Options{}))
	socket := client.Conn.(*net.TCPConn)
	raw, err := socket.SyscallConn()
	if err != nil {
		t.Fatal(err)
	}
	const size = 10_000
	server := &Server{connections: 10, options: Options{SendBufferBytes: size, ReceiveBufferBytes: 3 * size, UnsentBytes: 100 * size}}
	server.sizeSocketBuffers(socket, raw)
	for _, option := range []struct{ level, name, want int }{
		{unix.SOL_SOCKET, unix.SO_SNDBUF, size}, {unix.SOL_SOCKET, unix.SO_RCVBUF, 3 * size}, {unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 10 * size},
	} {
		_ = raw.Control(func(fd uintptr) {
			// Linux doubles the size of a buffer.
			if got, err := unix.GetsockoptInt(int(fd), option.level, option.name); got != option.want && got != 2*option.want {
				t.Errorf("%+v: got %d and error %v", option, got, err)
			}
		})
	}
}

func longPoll(started, ended *atomic.Int32) handlerFunc {
	return func(ctx context.Context, _ *Request, _ *Reply) error {
		started.Add(1)
		<-ctx.Done()
		ended.Add(1)
		return nil
	}
}

func TestLongPollEndsWhenTheClientGoes(t *testing.T) {
	t.Parallel()
	var started, ended atomic.Int32
	client := dial(t, serve(t, longPoll(&started, &ended), Options{}))
	client.send(frame(barrierKey, 1, nil))
	eventually(t, "the poll has started", func() bool { return started.Load() == 1 })
	client.send(frame(barrierKey, 2, nil)) // unread bytes must not hide the hang-up
	_ = client.Close()
	eventually(t, "the poll has ended", func() bool { return ended.Load() == 1 })
}

func TestCloseAnswersRequestsThatHaveBegun(t *testing.T) {
	g := newGate()
	var started, ended atomic.Int32
	server := serve(t, func(ctx context.Context, request *Request, reply *Reply) error {
		if request.Key == barrierKey {
			return longPoll(&started, &ended)(ctx, request, reply)
		}
		return gated(g, &started)(ctx, request, reply)
	}, Options{CloseTimeout: testTimeout})
	idle, poller, producer := dial(t, server), dial(t, server), dial(t, server)
	poller.send(frame(barrierKey, 1, nil))
	producer.send(frame(overlappingKey, 2, nil))
	eventually(t, "both have started", func() bool { return started.Load() == 2 })

	var closing sync.WaitGroup
	closing.Go(server.Close)
	idle.expectClosed()
	poller.expect(1, nil)
	poller.expectClosed()
	close(g.opened)
	producer.expect(2, nil)
	producer.expectClosed()
	closing.Wait()
}

func TestCloseGivesUpOnStuckWork(t *testing.T) {
	var handled atomic.Int32
	server := serve(t, gated(newGate(), &handled), Options{CloseTimeout: 10 * time.Millisecond})
	client := dial(t, server)
	client.send(frame(overlappingKey, 1, nil))
	eventually(t, "it is handled", func() bool { return handled.Load() == 1 })
	server.Close()
	client.expectClosed()
}

func BenchmarkPipelinedRequests(b *testing.B) {
	const inFlight = 5
	client := dial(b, serve(b, func(context.Context, *Request, *Reply) error { return nil }, Options{}))
	requests := bytes.Repeat(frame(overlappingKey, 1, make([]byte, 11<<10)), inFlight)
	replies := make([]byte, 8*inFlight)
	b.SetBytes(int64(len(requests)))
	b.ReportAllocs()
	for b.Loop() {
		if _, err := client.Write(requests); err != nil {
			b.Fatal(err)
		}
		if _, err := io.ReadFull(client, replies); err != nil {
			b.Fatal(err)
		}
	}
}
