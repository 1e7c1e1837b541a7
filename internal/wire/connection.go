package wire

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"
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
	raw      syscall.RawConn
	reader   *reader
	pipeline *pipeline
	cancel   context.CancelFunc
	request  Request // reused, to save an allocation

	inBarrier   atomic.Bool
	hangupTimer *time.Timer
}

// serveConnection returns, with the reason, once every request that it began has been finished.
func serveConnection(server *Server, socket *net.TCPConn, client *Client) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	if client.Remote.Addr().IsLoopback() {
		stopPacing(raw)
	}
	ctx, cancel := context.WithCancel(server.serving)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = socket.SetReadDeadline(time.Unix(0, 1)) })()
	defer context.AfterFunc(server.patience, func() { _ = socket.Close() })()

	c := &connection{
		server:   server,
		raw:      raw,
		reader:   newReader(server, socket, raw),
		pipeline: newPipeline(server, socket, raw, cancel),
		cancel:   cancel,
		request:  Request{Client: client},
	}
	c.hangupTimer = time.AfterFunc(hangupCheckInterval, c.checkHangup)
	defer c.hangupTimer.Stop()
	for err == nil {
		err = cmp.Or(c.serveRequest(ctx), ctx.Err())
	}
	c.reader.release()
	return cmp.Or(c.pipeline.close(), err)
}

func (c *connection) serveRequest(ctx context.Context) error {
	frame, route, err := c.readFrame(ctx)
	if err != nil {
		return err
	}
	correlationID, err := parseHeader(frame[sizeBytes:], route, &c.request)
	if err != nil {
		return err
	}
	if !route.Overlaps {
		if err := c.pipeline.drain(); err != nil {
			return err
		}
		c.inBarrier.Store(true)
		c.hangupTimer.Reset(hangupCheckInterval)
	}
	reply := newReply(correlationID, route.TaggedReplyHeader)
	reply.requestBytes = len(frame)
	err = c.server.handler.Handle(ctx, &c.request, reply)
	c.request.Body = nil
	c.reader.consume(len(frame))
	if !route.Overlaps {
		c.inBarrier.Store(false)
		c.hangupTimer.Stop()
	}
	if err != nil {
		reply.release()
		return fmt.Errorf("%w: %w", errRefused, err)
	}
	c.pipeline.add(reply)
	if !route.Overlaps {
		return c.pipeline.drain()
	}
	return nil
}

// readFrame returns the next frame, size included, without consuming it.
func (c *connection) readFrame(ctx context.Context) ([]byte, Route, error) {
	prefix, err := c.peek(ctx, sizeBytes)
	if err != nil {
		return nil, Route{}, err
	}
	size := int(int32(binary.BigEndian.Uint32(prefix)))
	if size < minRequestBytes {
		return nil, Route{}, fmt.Errorf("%w: its size is given as %d bytes", errMalformed, size)
	}
	if limit := c.server.options.MaxRequestBytes; size > limit {
		return nil, Route{}, fmt.Errorf("%w: %d bytes, and socket.request.max.bytes is %d (TLS or HTTP sent to this port looks like this)",
			errTooLarge, size, limit)
	}
	if prefix, err = c.peek(ctx, prefixBytes); err != nil {
		return nil, Route{}, err
	}
	key, version := int16(binary.BigEndian.Uint16(prefix[4:])), int16(binary.BigEndian.Uint16(prefix[6:]))
	route, err := c.server.handler.Route(key, version)
	if err != nil {
		return nil, Route{}, fmt.Errorf("%w: %w", errRefused, err)
	}
	if size > route.MaxBytes {
		return nil, Route{}, fmt.Errorf("%w: %d bytes, and the limit for %s is %d",
			errTooLarge, size, kmsg.NameForKey(key), route.MaxBytes)
	}
	frame, err := c.peek(ctx, sizeBytes+size)
	return frame, route, err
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
	hungUp := false
	err := c.raw.Control(func(fd uintptr) {
		polled := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN | pollHangup}}
		_, err := unix.Poll(polled, 0)
		hungUp = err == nil && polled[0].Revents&(pollHangup|unix.POLLERR) != 0
	})
	if hungUp || err != nil {
		c.cancel()
	} else {
		c.hangupTimer.Reset(hangupCheckInterval)
	}
}
