package wire

import (
	"crypto/tls"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// link is a client's socket, with TLS over it on a secure listener.
type link struct {
	socket *net.TCPConn
	raw    syscall.RawConn
	// These are nil for plaintext.
	tls     *tls.Conn
	carrier *carrier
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
			return total, nil //nolint:nilerr // The next call meets it again.
		}
	}
	return total, nil
}

// hasHungUp reports whether the client has gone, even if it has left bytes to read.
func (l *link) hasHungUp() (hungUp bool) {
	err := l.raw.Control(func(fd uintptr) {
		polled := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN | pollHangup}}
		_, err := unix.Poll(polled, 0)
		hungUp = err == nil && polled[0].Revents&(pollHangup|unix.POLLERR) != 0
	})
	return hungUp || err != nil
}

// sayGoodbye tells a TLS client that the connection ends here, if that can be done without waiting.
func (l *link) sayGoodbye() {
	if l.tls != nil {
		l.carrier.phase = closing
		_ = l.tls.CloseWrite()
	}
}

// sever fails every read and write, and has the kernel discard what it has not sent. It does not wait.
func (l *link) sever() {
	// These fail only on a socket that is closed already.
	_ = l.socket.SetLinger(0)
	_ = l.socket.CloseRead()
	_ = l.socket.CloseWrite()
	_ = l.socket.SetDeadline(time.Unix(0, 1))
}
