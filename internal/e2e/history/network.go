package history

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/task"
)

const (
	sizeBytes        = 4
	repliesPerLoss   = 100
	firstNewEndTxn   = 5
	maxResponseBytes = 64 << 20
)

var errReplyLost = &net.OpError{Op: "read", Net: "tcp", Err: io.ErrUnexpectedEOF}

// Tamper changes messages between the clients and the broker, in place, to plant a fault. Either function may
// be nil. They are called concurrently.
type Tamper struct {
	Request  func(kmsg.Request)
	Response func(kmsg.Response)
}

// link is one client's network. It loses a reply now and then, with its connection, so that the client
// repeats a request that has taken effect.
type link struct {
	run *run
	// Ending the context cuts the client off without a word to the broker.
	ctx context.Context

	mu           sync.Mutex
	random       *rand.Rand
	stalledUntil time.Time
	// offsetsAnswered is when the last reply to a TxnOffsetCommit came, which the client does not tell.
	offsetsAnswered time.Duration
}

func (l *link) lastOffsetsAnswer() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.offsetsAnswered
}

// stall holds up all requests for a while, as a pause of the whole process would.
func (l *link) stall(duration time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stalledUntil = time.Now().Add(duration)
}

func (l *link) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if l.ctx.Err() != nil {
		return nil, net.ErrClosed
	}
	socket, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(l.ctx, func() { _ = socket.Close() })
	return &conn{Conn: socket, link: l}, nil
}

// conn relies on the client writing one whole request at a time, each of which has a reply.
type conn struct {
	net.Conn
	link   *link
	unread []byte

	// Guarded by link.mu.
	unanswered []kmsg.Request // Oldest first. Only their kinds and versions are set.
	lost       bool
}

func (c *conn) Write(frame []byte) (int, error) {
	header := kbin.Reader{Src: frame[sizeBytes:]}
	request := kmsg.RequestForKey(header.Int16())
	request.SetVersion(header.Int16())
	header.Int32()          // The correlation id.
	header.NullableString() // The client id.
	if request.IsFlexible() {
		kmsg.SkipTags(&header)
	}
	c.count(request)

	sent := frame
	if tamper := c.link.run.Tamper.Request; tamper != nil {
		headerBytes := len(frame) - len(header.Src)
		if err := request.ReadFrom(slices.Clone(header.Src)); err != nil {
			return 0, err
		}
		tamper(request)
		sent = withSize(request.AppendTo(slices.Clone(frame[:headerBytes])))
	}
	c.link.mu.Lock()
	c.unanswered = append(c.unanswered, request)
	lost, stalledUntil := c.lost, c.link.stalledUntil
	c.link.mu.Unlock()
	_ = task.Sleep(c.link.ctx, time.Until(stalledUntil))
	if lost || c.link.ctx.Err() != nil {
		return 0, net.ErrClosed
	}
	if _, err := c.Conn.Write(sent); err != nil {
		return 0, err
	}
	return len(frame), nil
}

func (c *conn) count(request kmsg.Request) {
	switch key := kmsg.Key(request.Key()); {
	case key == kmsg.ConsumerGroupHeartbeat:
		c.link.run.count(newHeartbeatRequests, 1)
	case key == kmsg.EndTxn && request.GetVersion() >= firstNewEndTxn:
		c.link.run.count(newEndTxnRequests, 1)
	case key == kmsg.EndTxn:
		c.link.run.count(oldEndTxnRequests, 1)
	}
}

func (c *conn) Read(buffer []byte) (n int, err error) {
	if len(c.unread) == 0 {
		if c.unread, err = c.receive(); err != nil {
			return 0, err
		}
	}
	n = copy(buffer, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *conn) receive() ([]byte, error) {
	frame := make([]byte, sizeBytes)
	if _, err := io.ReadFull(c.Conn, frame); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(frame)
	if size > maxResponseBytes {
		return nil, errors.New("the reply is too large")
	}
	frame = append(frame, make([]byte, size)...)
	if _, err := io.ReadFull(c.Conn, frame[sizeBytes:]); err != nil {
		return nil, err
	}
	request, lost := c.answered()
	if lost {
		c.link.run.count(lostReplies, 1)
		return nil, errReplyLost
	}
	tamper := c.link.run.Tamper.Response
	if tamper == nil || kmsg.Key(request.Key()) == kmsg.ApiVersions { // Whose header and version are special.
		return frame, nil
	}
	response := request.ResponseKind()
	header := kbin.Reader{Src: frame[sizeBytes:]}
	header.Int32() // The correlation id.
	if response.IsFlexible() {
		kmsg.SkipTags(&header)
	}
	if err := response.ReadFrom(header.Src); err != nil {
		return nil, err
	}
	tamper(response)
	return withSize(response.AppendTo(slices.Clone(frame[:len(frame)-len(header.Src)]))), nil
}

// answered takes the oldest request off the list, and decides whether its reply is lost. It is never lost with
// anything but Produce requests behind it. The broker might get to those after their retries, and neither
// OffsetCommit nor the older EndTxn is safe against that, by design.
func (c *conn) answered() (request kmsg.Request, lost bool) {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	request, c.unanswered = c.unanswered[0], c.unanswered[1:]
	if kmsg.Key(request.Key()) == kmsg.TxnOffsetCommit {
		c.link.offsetsAnswered = time.Since(c.link.run.began)
	}
	c.lost = c.link.random.IntN(repliesPerLoss) == 0 &&
		!slices.ContainsFunc(c.unanswered, func(behind kmsg.Request) bool { return kmsg.Key(behind.Key()) != kmsg.Produce })
	return request, c.lost
}

func withSize(frame []byte) []byte {
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-sizeBytes))
	return frame
}
