// Package client is a bare Kafka client for tests and benchmarks. It never retries, reorders or
// reconnects, so its caller knows exactly what a broker was sent and what it answered. It shares no
// record handling with the broker.
package client

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	replyTimeout  = 5 * time.Minute
	timeoutMillis = int32(replyTimeout / time.Millisecond)
	maxReplyBytes = 128 << 20
)

// ErrDisconnected is wrapped by the errors that mean the broker is gone, as opposed to those it answered with.
var ErrDisconnected = errors.New("connection lost")

// versions are served by both Cordwood and Kafka 4, and name topics rather than identify them.
var versions = map[kmsg.Key]int16{
	kmsg.Produce: 11, kmsg.Fetch: 12, kmsg.ListOffsets: 7, kmsg.Metadata: 12, kmsg.CreateTopics: 7,
	kmsg.DeleteTopics: 5, kmsg.DeleteRecords: 2, kmsg.InitProducerID: 4, kmsg.DescribeConfigs: 4,
	kmsg.IncrementalAlterConfigs: 1,
}

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("cordwood-e2e"))

// Conn is one connection. It is for one goroutine, but any may close it.
type Conn struct {
	// Rack, if set, is named when one partition is read, which lets a follower answer.
	Rack string

	socket         net.Conn
	reader         *bufio.Reader
	reply          []byte
	sent, received int32
}

// Dial connects to the broker at addr.
func Dial(addr string) (*Conn, error) {
	socket, err := net.DialTimeout("tcp", addr, replyTimeout)
	if err != nil {
		return nil, disconnected(err)
	}
	return &Conn{socket: socket, reader: bufio.NewReaderSize(socket, 16<<10)}, nil
}

// Close closes the connection.
func (c *Conn) Close() { _ = c.socket.Close() }

// Encode frames a request, which can then be sent any number of times.
func Encode(request kmsg.Request) []byte {
	request.SetVersion(versions[kmsg.Key(request.Key())])
	return formatter.AppendRequest(nil, request, 0)
}

// Send numbers a frame from Encode, in place, and writes it without waiting for the reply.
func (c *Conn) Send(frame []byte) error {
	c.sent++
	binary.BigEndian.PutUint32(frame[8:], uint32(c.sent))
	if err := c.socket.SetDeadline(time.Now().Add(replyTimeout)); err != nil {
		return disconnected(err)
	}
	if _, err := c.socket.Write(frame); err != nil {
		return disconnected(err)
	}
	return nil
}

// SendExactly writes a request at the version that it has. A Produce with acks=0 has no reply to receive.
func (c *Conn) SendExactly(request kmsg.Request, clientID string) error {
	if produce, ok := request.(*kmsg.ProduceRequest); ok && produce.Acks == 0 {
		c.received++
	}
	return c.Send(kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID)).AppendRequest(nil, request, 0))
}

// Receive decodes the next reply. Its byte slices are valid until the next call.
func (c *Conn) Receive(response kmsg.Response) error {
	response.SetVersion(versions[kmsg.Key(response.Key())])
	return c.ReceiveExactly(response)
}

// ReceiveExactly is Receive at the version that the response has.
func (c *Conn) ReceiveExactly(response kmsg.Response) error {
	var prefix [4]byte
	if _, err := io.ReadFull(c.reader, prefix[:]); err != nil {
		return disconnected(err)
	}
	size := int(binary.BigEndian.Uint32(prefix[:]))
	if size > maxReplyBytes {
		return fmt.Errorf("a reply claims to have %d bytes", size)
	}
	c.reply = slices.Grow(c.reply[:0], size)[:size]
	if _, err := io.ReadFull(c.reader, c.reply); err != nil {
		return disconnected(err)
	}
	c.received++
	body := kbin.Reader{Src: c.reply}
	if id := body.Int32(); id != c.received {
		return fmt.Errorf("the reply to request %d came in place of %d", id, c.received)
	}
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		kmsg.SkipTags(&body)
	}
	return response.ReadFrom(body.Src)
}

// Call sends a request and waits for its reply.
func (c *Conn) Call(request kmsg.Request, response kmsg.Response) error {
	if err := c.Send(Encode(request)); err != nil {
		return err
	}
	return c.Receive(response)
}

// disconnected leaves a timeout unmarked: a broker that is there and does not answer is at fault.
func disconnected(err error) error {
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
		return err
	}
	return fmt.Errorf("%w: %w", ErrDisconnected, err)
}
