package brokertest

import (
	"errors"
	"net"
)

// port keeps a loopback port for one test, whether or not anything listens on it, by being one end of an
// idle connection. The kernel hands out no port that is in use, yet lets a listener ask for it by number.
type port struct {
	addr             string
	dialed, accepted net.Conn
}

func reservePort() (*port, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer func() { _ = listener.Close() }() // It has nothing to flush.
	p := &port{addr: listener.Addr().String()}
	if p.dialed, err = net.Dial("tcp", p.addr); err != nil {
		return nil, err
	}
	for {
		if p.accepted, err = listener.Accept(); err != nil {
			return nil, errors.Join(err, p.dialed.Close())
		}
		if p.accepted.RemoteAddr().String() == p.dialed.LocalAddr().String() {
			return p, nil
		}
		_ = p.accepted.Close() // It is a client of whoever had the port before.
	}
}

func (p *port) release() error { return errors.Join(p.dialed.Close(), p.accepted.Close()) }
