package console

import (
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"sync"
)

// maxConnections keeps the port, which needs no sign-in, from taking the descriptors that the logs need.
const maxConnections = 64

// connections makes room for a newcomer by closing the connection that has gone longest without beginning or ending
// a request. Refusing the newcomer would let idle clients fail a probe.
type connections struct {
	mu sync.Mutex
	// open has the least recently used first.
	open []net.Conn
}

func (c *connections) track(conn net.Conn, state http.ConnState) {
	if secure, isTLS := conn.(*tls.Conn); isTLS {
		conn = secure.NetConn() // Closing that does not wait for the client.
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.Index(c.open, conn)
	if i >= 0 {
		c.open = slices.Delete(c.open, i, i+1)
	}
	if state == http.StateNew || i >= 0 && state != http.StateClosed {
		c.open = append(c.open, conn)
	}
	if len(c.open) > maxConnections {
		_ = c.open[0].Close() // It fails only if it is closed already.
		c.open = slices.Delete(c.open, 0, 1)
	}
}
