package wire

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// tlsHandshakeStart is how every TLS client begins.
	tlsHandshakeStart = "\x16\x03"
	// maxHandshakeBytes bounds what a client sends in a handshake, its certificates included.
	maxHandshakeBytes = 64 << 10
	// plaintextBytes is how much of a reply is gathered to be encrypted: two full records.
	plaintextBytes = 32 << 10
)

var errHandshakeTooLarge = fmt.Errorf("the client sent more than %d bytes", maxHandshakeBytes)

// secure runs the TLS handshake, and returns the client's verified chain if it showed one.
func (l *link) secure(ctx context.Context, server *Server, config *tls.Config) ([]*x509.Certificate, error) {
	timeout := server.options.AuthenticationTimeout
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	l.carrier = &carrier{Conn: l.socket, link: l, server: server, abandoned: bounded.Done()}
	l.carrier.suspect = server.budget.isSuspect(addrPort(l.socket.RemoteAddr()).Addr())
	l.tls = tls.Server(l.carrier, config)
	err := l.tls.HandshakeContext(bounded)
	l.carrier.endTurn()
	header, isHeader := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case isHangup(err):
		return nil, err
	case isHeader && header.Conn != nil: // It is set only for the first record.
		return nil, fmt.Errorf("%w: this listener speaks TLS and the client does not; check the client's security.protocol", errWrongProtocol)
	case err != nil && bounded.Err() != nil:
		return nil, fmt.Errorf("%w: it was not finished within %v", errHandshake, timeout)
	case err != nil:
		return nil, fmt.Errorf("%w: %w", errHandshake, err)
	}
	l.carrier.phase, l.carrier.abandoned = established, nil
	if chains := l.tls.ConnectionState().VerifiedChains; len(chains) > 0 {
		return chains[0], nil
	}
	return nil, nil
}

type phase int8

const (
	// While handshaking, the connection computes only when it has one of the server's few turns, and gives
	// that up to wait for the client. So handshakes leave processors for served clients, and slow ones
	// hold up no others.
	handshaking phase = iota
	// Once established, reads do not block, so a connection needs no buffer to wait in. EAGAIN is a
	// temporary error, after which a tls.Conn carries on.
	established
	// While closing, writes do not block either.
	closing
)

// carrier is the socket as crypto/tls sees it.
type carrier struct {
	net.Conn
	link   *link
	server *Server
	phase  phase

	abandoned      <-chan struct{}
	suspect        bool
	hasTurn        bool
	handshakeBytes int

	fd uintptr // valid during link.read
	// replying is set while the output writes, under a deadline of its own.
	replying atomic.Bool
}

func (c *carrier) Read(into []byte) (int, error) {
	if c.phase != handshaking {
		n, err := readSocket(c.fd, into)
		if n == 0 && err == nil {
			return 0, io.EOF
		}
		return n, err
	}
	if c.handshakeBytes >= maxHandshakeBytes {
		return 0, errHandshakeTooLarge
	}
	c.endTurn()
	n, err := c.Conn.Read(into)
	if c.handshakeBytes += n; err != nil {
		return n, err
	}
	return n, c.awaitTurn()
}

func (c *carrier) Write(data []byte) (n int, err error) {
	switch {
	case c.phase == handshaking:
		c.endTurn()
		if n, err = c.Conn.Write(data); err == nil {
			err = c.awaitTurn()
		}
	case c.phase == closing:
		return c.writeAtOnce(data)
	case c.replying.Load():
		n, err = c.Conn.Write(data)
	default: // A read is answering a change of keys.
		if err = c.SetWriteDeadline(time.Now().Add(c.server.options.WriteTimeout)); err == nil {
			n, err = c.Conn.Write(data)
		}
	}
	return n, err
}

func (c *carrier) writeAtOnce(data []byte) (n int, err error) {
	controlErr := c.link.raw.Control(func(fd uintptr) { n, err = writeSocket(fd, [][]byte{data}) })
	return n, errors.Join(err, controlErr)
}

func (c *carrier) awaitTurn() error {
	if c.suspect {
		select {
		case c.server.suspectHandshakes <- struct{}{}:
			defer func() { <-c.server.suspectHandshakes }()
		case <-c.abandoned:
			return net.ErrClosed
		}
	}
	select {
	case c.server.handshakes <- struct{}{}:
		c.hasTurn = true
		return nil
	case <-c.abandoned:
		return net.ErrClosed
	}
}

func (c *carrier) endTurn() {
	if c.hasTurn {
		<-c.server.handshakes
		c.hasTurn = false
	}
}

var plaintextBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, plaintextBytes) }}

// writeSecure gathers the replies, with their ranges read from the files, into full TLS records.
func (o *output) writeSecure(replies []*Reply) error {
	o.account.charge(plaintextBytes)
	o.link.carrier.replying.Store(true)
	gathered := plaintextBuffers.Get().(*bufio.Writer)
	gathered.Reset((*encryptor)(o))
	defer func() {
		gathered.Reset(nil)
		plaintextBuffers.Put(gathered)
		o.link.carrier.replying.Store(false)
		o.account.giveBack(plaintextBytes)
	}()
	for _, reply := range replies {
		if reply.Omit {
			continue
		}
		position := 0
		for _, s := range reply.splices {
			_, _ = gathered.Write(reply.Bytes[position:s.position]) // A bufio.Writer keeps its error.
			position = s.position
			n, err := s.source.WriteTo(gathered)
			if err := checkWhole(s.source, n, err); err != nil {
				return err
			}
		}
		_, _ = gathered.Write(reply.Bytes[position:])
	}
	return gathered.Flush()
}

// encryptor writes to an output's TLS connection in steps, to note the client's progress.
type encryptor output

func (e *encryptor) Write(data []byte) (written int, _ error) {
	for step := range slices.Chunk(data, plaintextBytes) {
		n, err := e.link.tls.Write(step)
		e.account.output.advance(n)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}
