package wire

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.uber.org/goleak"

	"github.com/cordwood/cordwood/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The keys of the test protocol. Version 1 has tagged headers.
const (
	overlappingKey = 0
	barrierKey     = 1
	cappedKey      = 2
	cappedBytes    = 100

	testTimeout = 20 * time.Second
)

type handlerFunc func(ctx context.Context, request *Request, reply *Reply) error

func (f handlerFunc) Connect(*Client) (Session, error) { return f, nil }

func (handlerFunc) Route(key, version int16) (Route, error) {
	route := Route{MaxBytes: 1 << 30, Overlaps: key == overlappingKey, Parks: key == barrierKey, TaggedRequestHeader: version == 1, TaggedReplyHeader: version == 1}
	switch key {
	case overlappingKey, barrierKey:
	case cappedKey:
		route.MaxBytes = cappedBytes
	default:
		return route, errors.New("unknown key")
	}
	return route, nil
}

func (f handlerFunc) Handle(ctx context.Context, request *Request, reply *Reply) error {
	return f(ctx, request, reply)
}

func echo(_ context.Context, request *Request, reply *Reply) error {
	reply.Bytes = append(reply.Bytes, request.Body...)
	return nil
}

// gate is a Pending that the test opens.
type gate struct {
	opened   chan struct{}
	err      error
	finished atomic.Int32
}

func newGate() *gate { return &gate{opened: make(chan struct{})} }

func (g *gate) Ready() bool {
	select {
	case <-g.opened:
		return true
	default:
		return false
	}
}

func (g *gate) Finish(ctx context.Context, _ *Reply) error {
	defer g.finished.Add(1)
	select {
	case <-g.opened:
		return g.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// gated returns a handler that echoes, and holds back the replies to overlapping requests.
func gated(g *gate, handled *atomic.Int32) handlerFunc {
	return func(ctx context.Context, request *Request, reply *Reply) error {
		if request.Key == overlappingKey {
			reply.Pending = g
		}
		handled.Add(1)
		return echo(ctx, request, reply)
	}
}

func serve(t testing.TB, handler handlerFunc, options Options) *Server {
	t.Helper()
	return serveOver(t, nil, handler, options)
}

func serveOver(t testing.TB, security *tls.Config, handler Handler, options Options) *Server {
	t.Helper()
	socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	server := Serve(handler, []Listener{{Name: "TEST", Socket: socket, TLS: security}}, options)
	t.Cleanup(server.Close)
	return server
}

type peer struct {
	net.Conn
	t testing.TB
}

// dial speaks TLS if the server does.
func dial(t testing.TB, server *Server) peer {
	t.Helper()
	client := dialPlain(t, server)
	if security := server.listeners[0].TLS; security != nil {
		client.Conn = tls.Client(client.Conn, clientSecurity(security))
	}
	return client
}

func dialPlain(t testing.TB, server *Server) peer {
	t.Helper()
	socket, err := net.Dial("tcp", server.listeners[0].Socket.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	if err := socket.SetDeadline(time.Now().Add(testTimeout)); err != nil {
		t.Fatal(err)
	}
	return peer{socket, t}
}

func frame(key int16, correlationID int, body []byte) []byte {
	out := binary.BigEndian.AppendUint32(nil, uint32(minRequestBytes+len(body)))
	out = binary.BigEndian.AppendUint32(out, uint32(key)<<16)
	out = binary.BigEndian.AppendUint32(out, uint32(correlationID))
	return append(append(out, 0xff, 0xff), body...)
}

func (p peer) send(frames ...[]byte) {
	p.t.Helper()
	if _, err := p.Write(bytes.Join(frames, nil)); err != nil {
		p.t.Fatal(err)
	}
}

func (p peer) expect(correlationID int, body []byte) {
	p.t.Helper()
	want := binary.BigEndian.AppendUint32(nil, uint32(4+len(body)))
	want = append(binary.BigEndian.AppendUint32(want, uint32(correlationID)), body...)
	got := make([]byte, len(want))
	if _, err := io.ReadFull(p, got); err != nil {
		p.t.Fatalf("reading reply %d: %v", correlationID, err)
	}
	if !bytes.Equal(got, want) {
		p.t.Fatalf("got reply %.40x, want %.40x", got, want)
	}
}

func (p peer) expectClosed() {
	p.t.Helper()
	if rest, err := io.ReadAll(p); len(rest) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		p.t.Fatalf("got %d bytes and error %v, want a closed connection", len(rest), err)
	}
}

func (p peer) ping() {
	p.t.Helper()
	p.send(frame(barrierKey, 99, []byte("ping")))
	p.expect(99, []byte("ping"))
}

var eventually = testkit.Eventually

func expectDropped(t *testing.T, server *Server, reason string) {
	t.Helper()
	eventually(t, "a connection is dropped as "+reason, func() bool {
		return testutil.ToFloat64(server.metrics.dropped.WithLabelValues(reason)) == 1
	})
}

func awaitReceived(t *testing.T, server *Server, count int) {
	t.Helper()
	eventually(t, "the server has read everything", func() bool {
		return testutil.ToFloat64(server.metrics.receivedBytes) == float64(count)
	})
}
