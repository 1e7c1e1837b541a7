package wire

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	sizeBytes = 4
	// prefixBytes covers a frame's size, key and version: all that is needed to accept or refuse it.
	prefixBytes = sizeBytes + 4
	// minRequestBytes is a header with a null client id.
	minRequestBytes = 10

	// hangupCheckInterval is how often a request that keeps waiting looks whether its client is still
	// there. Ordinary long polls are over sooner, and so pay nothing for it.
	hangupCheckInterval = time.Second
)

// connection reads one client's requests and has them answered.
type connection struct {
	server   *Server
	listener Listener
	session  Session
	client   *Client
	link     *link
	account  *account
	reader   *reader
	pipeline *pipeline
	cancel   context.CancelFunc
	request  Request // reused, to save an allocation

	inBarrier   atomic.Bool
	hangupTimer *time.Timer
	signInTimer *time.Timer // nil unless the client is unauthenticated
	// dropped is the reason given to drop.
	dropped atomic.Pointer[error]
}

// serveConnection returns, with the reason, once every request that it began has been finished.
func serveConnection(server *Server, socket *net.TCPConn, listener Listener, client *Client) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	if client.Remote.Addr().IsLoopback() {
		stopPacing(raw)
	}
	server.sizeSocketBuffers(socket, raw)
	ctx, cancel := context.WithCancel(server.serving)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = socket.SetReadDeadline(time.Unix(0, 1)) })()
	defer context.AfterFunc(server.patience, func() { _ = socket.Close() })()

	c := &connection{server: server, listener: listener, client: client, link: &link{socket: socket, raw: raw}, cancel: cancel, request: Request{Client: client}}
	if listener.TLS != nil {
		if client.Certificates, err = c.link.secure(ctx, server, listener.TLS); err != nil {
			return err
		}
	}
	defer c.link.sayGoodbye()
	c.account = server.budget.open(ctx, client.Remote.Addr(), c.drop)
	client.account = c.account
	if c.session, err = server.handler.Connect(client); err != nil {
		return fmt.Errorf("%w: %w", errRefused, err)
	}
	c.reader, c.pipeline = newReader(server, c.link, c.account), newPipeline(server, c.link, c.account, cancel)
	err = c.serve(ctx)
	if reason := c.dropped.Load(); reason != nil {
		return *reason
	}
	return err
}

func (c *connection) serve(ctx context.Context) (err error) {
	c.hangupTimer = time.AfterFunc(hangupCheckInterval, c.checkHangup)
	defer c.hangupTimer.Stop()
	for err == nil {
		c.timeSignIn(c.client.Unauthenticated || c.client.seat.probation != nil)
		err = cmp.Or(c.serveRequest(ctx), ctx.Err())
	}
	c.reader.release()
	err = cmp.Or(c.pipeline.close(), err)
	c.timeSignIn(false)
	return err
}

// drop ends the connection at once, whatever it is waiting for. Any goroutine may call it.
func (c *connection) drop(reason error) {
	c.dropped.CompareAndSwap(nil, &reason)
	c.cancel()
	c.link.sever()
}

func (c *connection) timeSignIn(awaited bool) {
	switch {
	case awaited && c.signInTimer == nil:
		c.signInTimer = time.AfterFunc(c.server.options.AuthenticationTimeout, func() { c.drop(errNoSignIn) })
	case !awaited && c.signInTimer != nil:
		c.signInTimer.Stop()
		c.signInTimer = nil
	}
}

func (c *connection) serveRequest(ctx context.Context) error {
	frame, route, err := c.readFrame(ctx)
	if err != nil {
		return err
	}
	if !route.Overlaps {
		if err := c.pipeline.drain(); err != nil {
			return err
		}
	}
	reply, err := c.handle(ctx, frame, route)
	if err != nil {
		return err
	}
	thenClose, throttle := reply.ThenClose, reply.Throttle
	c.reader.consume(len(frame), c.client.Unauthenticated || throttle > 0)
	c.pipeline.add(reply)
	if route.Overlaps && thenClose == nil && throttle <= 0 {
		return nil
	}
	if err := c.pipeline.drain(); err != nil {
		return err
	}
	if thenClose != nil {
		return fmt.Errorf("%w: %w", errRefused, thenClose)
	}
	if c.client.IsPeer && !c.client.seat.isPeer {
		c.seatPeer()
	}
	if throttle > 0 {
		return c.pause(ctx, throttle)
	}
	return nil
}

func (c *connection) handle(ctx context.Context, frame []byte, route Route) (reply *Reply, err error) {
	if c.client.RawFrames {
		c.request.Key, c.request.Version, c.request.Body = RawKey, 0, frame[sizeBytes:]
		reply = newRawReply(c.account)
	} else {
		correlationID, err := parseHeader(frame[sizeBytes:], route, &c.request)
		if err != nil {
			return nil, err
		}
		reply = newReply(c.account, correlationID, route.TaggedReplyHeader)
	}
	reply.requestBytes = len(frame)
	if !route.Overlaps {
		c.inBarrier.Store(true)
		c.hangupTimer.Reset(hangupCheckInterval)
	}
	if route.Parks {
		c.account.input.begin(time.Now().Add(parkingAllowance))
	}
	err = c.session.Handle(ctx, &c.request, reply)
	c.request.Body = nil
	c.account.input.end()
	reply.settle()
	c.client.endReservation()
	if !route.Overlaps {
		c.inBarrier.Store(false)
		c.hangupTimer.Stop()
	}
	if err != nil {
		reply.release()
		return nil, fmt.Errorf("%w: %w", errRefused, err)
	}
	return reply, nil
}

// pause does not end as soon as the client hangs up: requests with acks=0 may still be waiting to be read. But a
// throttle can last for days, and a client that has gone must not keep its place for longer than an idle one.
func (c *connection) pause(ctx context.Context, duration time.Duration) error {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	idle := time.Tick(c.server.options.IdleTimeout)
	c.account.input.begin(time.Now().Add(parkingAllowance))
	defer c.account.input.end()
	for {
		select {
		case <-timer.C:
			return nil
		case <-ctx.Done():
			return nil
		case <-idle:
			if c.link.hasHungUp() {
				return errIdle
			}
		}
	}
}

// readFrame returns the next frame, size included, without consuming it.
func (c *connection) readFrame(ctx context.Context) ([]byte, Route, error) {
	prefix, err := c.peek(ctx, sizeBytes)
	if err != nil {
		return nil, Route{}, err
	}
	size := int(int32(binary.BigEndian.Uint32(prefix)))
	if err := c.checkSize(size); err != nil {
		return nil, Route{}, explainForeign(prefix, c.link.tls != nil, err)
	}
	var route Route
	if !c.client.RawFrames {
		if route, err = c.route(ctx, size); err != nil {
			return nil, Route{}, err
		}
	}
	frame, err := c.peek(ctx, sizeBytes+size)
	c.account.input.end()
	return frame, route, err
}

func (c *connection) checkSize(size int) error {
	switch options := &c.server.options; {
	case size < 0 || size < minRequestBytes && !c.client.RawFrames:
		return fmt.Errorf("%w: its size is given as %d bytes", errMalformed, size)
	case size > options.MaxRequestBytes:
		return fmt.Errorf("%w: %d bytes, and socket.request.max.bytes is %d", errTooLarge, size, options.MaxRequestBytes)
	case size > options.MaxUnauthenticatedBytes && (c.client.Unauthenticated || c.client.RawFrames):
		return fmt.Errorf("%w: %d bytes before authentication, and sasl.server.max.receive.size is %d",
			errTooLarge, size, options.MaxUnauthenticatedBytes)
	}
	return nil
}

// explainForeign improves on err if the bytes that were taken for a size begin another protocol.
func explainForeign(prefix []byte, secure bool, err error) error {
	switch start := string(prefix); {
	case strings.HasPrefix(start, tlsHandshakeStart) && !secure:
		return fmt.Errorf("%w: the client speaks TLS and this listener does not; check the client's security.protocol", errWrongProtocol)
	case start == "GET " || start == "HEAD" || start == "POST":
		return fmt.Errorf("%w: the client speaks HTTP, and this port is for Kafka clients", errWrongProtocol)
	}
	return err
}

func (c *connection) route(ctx context.Context, size int) (Route, error) {
	prefix, err := c.peek(ctx, prefixBytes)
	if err != nil {
		return Route{}, err
	}
	key, version := int16(binary.BigEndian.Uint16(prefix[4:])), int16(binary.BigEndian.Uint16(prefix[6:]))
	if key < 0 {
		return Route{}, fmt.Errorf("%w: its key is %d", errMalformed, key)
	}
	route, err := c.session.Route(key, version)
	if err != nil {
		return Route{}, fmt.Errorf("%w: %w", errRefused, err)
	}
	if limit := c.client.seat.probation; limit != nil && !route.Introduces {
		return Route{}, limit
	}
	if size > route.MaxBytes {
		return Route{}, fmt.Errorf("%w: %d bytes, and the limit for %s is %d",
			errTooLarge, size, kmsg.NameForKey(key), route.MaxBytes)
	}
	return route, nil
}

// peek sends replies on their way only when it has to go to the socket. So requests that arrived
// together share one commit and one write.
func (c *connection) peek(ctx context.Context, n int) ([]byte, error) {
	if c.reader.buffered() < n {
		c.pipeline.flush()
	}
	return c.reader.peek(ctx, n)
}

func parseHeader(frame []byte, route Route, request *Request) (correlationID int32, err error) {
	in := kbin.Reader{Src: frame}
	request.Key, request.Version, correlationID = in.Int16(), in.Int16(), in.Int32()
	// The client id has a 16-bit length in flexible versions too.
	if id := in.Span(max(int(in.Int16()), 0)); string(id) != request.Client.ID {
		request.Client.ID = string(id)
	}
	if route.TaggedRequestHeader {
		SkipTags(&in)
	}
	if !in.Ok() {
		return 0, fmt.Errorf("%w: the header runs past the end of the frame", errMalformed)
	}
	request.Body = in.Src
	return correlationID, nil
}

// SkipTags reads past a set of tagged fields. Unlike kmsg.SkipTags it does not move in to the heap.
func SkipTags(in *kbin.Reader) {
	for count := in.Uvarint(); count > 0 && in.Ok(); count-- {
		in.Uvarint()
		in.Span(int(in.Uvarint()))
	}
}

// checkHangup runs on a timer while the reader is busy in a handler and cannot see the client go.
func (c *connection) checkHangup() {
	if !c.inBarrier.Load() {
		return
	}
	if c.link.hasHungUp() {
		c.cancel()
	} else {
		c.hangupTimer.Reset(hangupCheckInterval)
	}
}
