package peer

import (
	"context"
	"sync"
	"time"

	"github.com/cordwood/cordwood/internal/clientconfig"
)

const (
	// maxIdle bounds the connections that are kept for one address, and maxIdleTime how long.
	maxIdle     = 16
	maxIdleTime = 30 * time.Second
	// maxBusy bounds the requests in flight to one address. Further ones wait.
	maxBusy = 256
)

// Options say how a Pool presents itself.
type Options struct {
	ClientID string
	// Introduce is for listeners that clients use too. See extension.Introduce.
	Introduce bool
	// Security is called for each connection, so that it can have the latest certificates.
	Security func() (clientconfig.Config, error)
}

// Pool is the Network of real sockets. Each request has a connection to itself, so one that waits holds up
// no other. It starts no goroutines.
type Pool struct {
	options Options

	mu     sync.Mutex
	hosts  map[string]*host
	closed bool
}

type host struct {
	busy chan struct{} // A semaphore.
	idle []*conn       // The last to be used comes last.
}

// NewPool connects to nothing yet.
func NewPool(options Options) *Pool { return &Pool{options: options, hosts: map[string]*host{}} }

// Exchange implements Network.
func (p *Pool) Exchange(ctx context.Context, address string, request Request, buffer []byte) (_ []byte, err error) {
	h := p.host(address)
	select {
	case h.busy <- struct{}{}:
		defer func() { <-h.busy }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	c := p.take(h)
	if c == nil {
		if c, err = dial(ctx, address, &p.options); err != nil {
			return nil, err
		}
	}
	if buffer, err = c.exchange(ctx, request, buffer); err != nil {
		c.close()
		p.mu.Lock()
		defer p.mu.Unlock()
		h.closeIdle() // They are to the same process.
		return nil, err
	}
	p.keep(h, c)
	return buffer, nil
}

func (p *Pool) host(address string) *host {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.hosts[address] == nil {
		p.hosts[address] = &host{busy: make(chan struct{}, maxBusy)}
	}
	return p.hosts[address]
}

func (p *Pool) take(h *host) *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for now := time.Now(); len(h.idle) > 0; {
		c := h.idle[len(h.idle)-1]
		h.idle = h.idle[:len(h.idle)-1]
		if now.Sub(c.used) < maxIdleTime && (c.expires.IsZero() || now.Before(c.expires)) {
			return c
		}
		c.close()
	}
	return nil
}

func (p *Pool) keep(h *host, c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.used = time.Now(); p.closed || len(h.idle) == maxIdle {
		c.close()
	} else {
		h.idle = append(h.idle, c)
	}
}

func (h *host) closeIdle() {
	for _, c := range h.idle {
		c.close()
	}
	h.idle = nil
}

// Close closes the connections, each as soon as it is not in use.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, h := range p.hosts {
		h.closeIdle()
	}
}
