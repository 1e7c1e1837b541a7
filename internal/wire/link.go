package wire

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"
)

// tlsHandshakeStart is how every TLS client begins.
const tlsHandshakeStart = "\x16\x03"

// link is a client's socket, with TLS over it on a secure listener.
type link struct {
	socket *net.TCPConn
	raw    syscall.RawConn
	// These are nil for plaintext.
	tls     *tls.Conn
	carrier *carrier
}

// secure runs the TLS handshake, and returns the client's verified chain if it showed one.
func (l *link) secure(ctx context.Context, server *Server, config *tls.Config) ([]*x509.Certificate, error) {
	l.carrier = &carrier{Conn: l.socket}
	l.tls = tls.Server(l.carrier, config)
	ctx, cancel := context.WithTimeout(ctx, server.options.AuthenticationTimeout)
	defer cancel()
	err := l.tls.HandshakeContext(ctx)
	if _, foreign := errors.AsType[tls.RecordHeaderError](err); foreign {
		return nil, fmt.Errorf("%w: this listener speaks TLS and the client does not; check the client's security.protocol", errWrongProtocol)
	} else if isHangup(err) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w", errHandshake, err)
	}
	l.carrier.established = true
	if chains := l.tls.ConnectionState().VerifiedChains; len(chains) > 0 {
		return chains[0], nil
	}
	return nil, nil
}

// read is read(2) on the non-blocking socket fd, with TLS taken off.
func (l *link) read(fd uintptr, into []byte) (int, error) {
	if l.tls == nil {
		return readSocket(fd, into)
	}
	l.carrier.fd = fd
	total := 0
	for total < len(into) {
		n, err := l.tls.Read(into[total:])
		if total += n; err != nil && total == 0 {
			return 0, err
		} else if err != nil {
			break // The next call meets it again.
		}
	}
	return total, nil
}

func (l *link) writer() io.Writer {
	if l.tls != nil {
		return l.tls
	}
	return l.socket
}

// sever fails every read and write, and has the kernel discard what it has not sent. It does not wait.
func (l *link) sever() {
	// These fail only on a socket that is closed already.
	_ = l.socket.SetLinger(0)
	_ = l.socket.CloseRead()
	_ = l.socket.CloseWrite()
	_ = l.socket.SetDeadline(time.Unix(0, 1))
}

// carrier is the socket as crypto/tls sees it. After the handshake its reads do not block, so that a
// connection needs no buffer to wait in: EAGAIN is a temporary error, after which a tls.Conn carries on.
type carrier struct {
	net.Conn
	established bool
	fd          uintptr // valid during link.read
}

func (c *carrier) Read(into []byte) (int, error) {
	if !c.established {
		return c.Conn.Read(into)
	}
	n, err := readSocket(c.fd, into)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}
