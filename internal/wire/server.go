package wire

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
)

// acceptRetryDelay is the pause after a failed accept, which usually means no descriptors are left.
const acceptRetryDelay = 100 * time.Millisecond

// minUnsentBytes is the least share of Options.UnsentBytes.
const minUnsentBytes = 64 << 10

// DefaultMemoryBytes is the default of Options.MemoryBytes.
const DefaultMemoryBytes = 256 << 20

// Options are a server's limits. The zero value of each stands for its default.
type Options struct {
	// MaxRequestBytes is socket.request.max.bytes. The default is 100 MiB.
	MaxRequestBytes int
	// MaxUnauthenticatedBytes is sasl.server.max.receive.size. The default is 512 KiB.
	MaxUnauthenticatedBytes int
	// MemoryBytes is queued.max.request.bytes: the requests and replies of all connections together. The
	// default, for negative values too, is DefaultMemoryBytes.
	MemoryBytes int64
	// MaxConnections is max.connections. The default is 100,000.
	MaxConnections int
	// MaxConnectionsPerIP is max.connections.per.ip. By default only MaxConnections applies; negative
	// means that none are allowed.
	MaxConnectionsPerIP int
	// ConnectionOverrides replaces MaxConnectionsPerIP for some addresses. Here zero means none.
	ConnectionOverrides map[netip.Addr]int
	// SendBufferBytes and ReceiveBufferBytes size each socket's buffers. By default, and for negative
	// values, the kernel tunes them.
	SendBufferBytes, ReceiveBufferBytes int
	// UnsentBytes, if positive, is shared out among the connections as they come, as what the kernel may hold
	// for each beyond what is in flight. A cgroup pays for that memory.
	UnsentBytes int64
	// IdleTimeout is connections.max.idle.ms. The default is 10 minutes; negative means none.
	IdleTimeout time.Duration
	// AuthenticationTimeout bounds a TLS handshake, and then a sign-in. The default is 10 seconds.
	AuthenticationTimeout time.Duration
	// StallTimeout bounds a pause in the middle of a request. The default is 30 seconds.
	StallTimeout time.Duration
	// WriteTimeout bounds the writing of a reply. The default is 2 minutes.
	WriteTimeout time.Duration
	// CloseTimeout is how long Close lets requests finish. The default is 5 seconds.
	CloseTimeout time.Duration

	Logger  *slog.Logger
	Metrics prometheus.Registerer

	// toleratedLag lets a test rule evictions out.
	toleratedLag time.Duration
}

func (o Options) withDefaults() Options {
	o.MaxRequestBytes = cmp.Or(o.MaxRequestBytes, 100<<20)
	o.MemoryBytes = cmp.Or(max(o.MemoryBytes, 0), DefaultMemoryBytes)
	o.MaxConnections = cmp.Or(o.MaxConnections, 100_000)
	o.MaxConnectionsPerIP = max(cmp.Or(o.MaxConnectionsPerIP, o.MaxConnections), 0)
	o.IdleTimeout = cmp.Or(o.IdleTimeout, 10*time.Minute)
	o.MaxUnauthenticatedBytes = cmp.Or(o.MaxUnauthenticatedBytes, 512<<10)
	o.AuthenticationTimeout = cmp.Or(o.AuthenticationTimeout, 10*time.Second)
	o.StallTimeout = cmp.Or(o.StallTimeout, 30*time.Second)
	o.WriteTimeout = cmp.Or(o.WriteTimeout, 2*time.Minute)
	o.CloseTimeout = cmp.Or(o.CloseTimeout, 5*time.Second)
	o.toleratedLag = cmp.Or(o.toleratedLag, defaultToleratedLag)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	return o
}

// Listener is a bound port, with the name it has in the listeners setting.
type Listener struct {
	Name   string
	Socket *net.TCPListener
	// TLS is nil for plaintext.
	TLS *tls.Config
	// HasPeers says that other brokers connect to it.
	HasPeers bool
}

// Server accepts connections and serves them.
type Server struct {
	handler   Handler
	options   Options
	listeners []Listener
	budget    budget
	// peerBudget is for other brokers.
	peerBudget budget
	metrics    metrics
	// handshakes is a semaphore over the computing that TLS handshakes do.
	handshakes chan struct{}
	// suspectHandshakes lets only one of the clients that come back after evictions wait for that.
	suspectHandshakes chan struct{}
	// warnings keeps misbehaving clients from flooding the log. The metrics count them all.
	warnings *rate.Limiter

	// serving ends when Close is called, and patience Options.CloseTimeout later.
	serving, patience         context.Context
	stopServing, losePatience context.CancelFunc
	goroutines                sync.WaitGroup

	mu              sync.Mutex
	connections     int
	connectionsByIP map[netip.Addr]int
	// These are not among connections.
	peers, onProbation int
	// sockets holds those that are being served. It is nil after Sever.
	sockets map[*net.TCPConn]struct{}
}

// Serve starts serving in the background. The server takes over the listeners.
func Serve(handler Handler, listeners []Listener, options Options) *Server {
	s := &Server{
		handler:           handler,
		options:           options.withDefaults(),
		listeners:         listeners,
		warnings:          rate.NewLimiter(1, 20),
		handshakes:        make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)),
		suspectHandshakes: make(chan struct{}, 1),
		connectionsByIP:   make(map[netip.Addr]int),
		sockets:           make(map[*net.TCPConn]struct{}),
	}
	s.budget = budget{limitBytes: s.options.MemoryBytes, maxWait: s.options.StallTimeout, toleratedLag: s.options.toleratedLag, suspects: map[netip.Addr]time.Time{}}
	s.peerBudget = budget{
		limitBytes: peerMemoryBytes, maxWait: s.options.StallTimeout, toleratedLag: s.options.StallTimeout,
		suspects: map[netip.Addr]time.Time{},
	}
	s.metrics = newMetrics(options.Metrics, &s.budget)
	s.patience, s.losePatience = context.WithCancel(context.Background())
	s.serving, s.stopServing = context.WithCancel(s.patience)
	for _, listener := range listeners {
		s.goroutines.Go(func() { s.accept(listener) })
	}
	return s
}

// Close stops accepting connections and requests, and cuts long polls short. Requests that have
// begun get Options.CloseTimeout to be answered. On return the Handler is no longer in use.
func (s *Server) Close() {
	s.stopServing()
	for _, listener := range s.listeners {
		_ = listener.Socket.Close() // it fails only if it is closed already
	}
	timer := time.AfterFunc(s.options.CloseTimeout, s.losePatience)
	s.goroutines.Wait()
	timer.Stop()
	s.losePatience()
}

// Sever closes the listeners and every connection, as the death of the process would. On return no client
// can be told anything more. Close is still needed.
func (s *Server) Sever() {
	for _, listener := range s.listeners {
		_ = listener.Socket.Close() // it fails only if it is closed already
	}
	s.mu.Lock()
	sockets := s.sockets
	s.sockets = nil
	s.mu.Unlock()
	for socket := range sockets {
		_ = socket.Close()
	}
	s.losePatience()
}

// track puts a socket within the reach of Sever, until the function that it returns is called.
func (s *Server) track(socket *net.TCPConn) (untrack func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sockets == nil {
		_ = socket.Close() // it was accepted just before Sever
	} else {
		s.sockets[socket] = struct{}{}
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.sockets, socket)
	}
}

func (s *Server) accept(listener Listener) {
	for {
		socket, err := listener.Socket.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.warn("cannot accept a connection", "listener", listener.Name, "error", err)
			time.Sleep(acceptRetryDelay)
			continue
		}
		s.metrics.accepted.Inc()
		client := &Client{Listener: listener.Name, Principal: Anonymous, Local: addrPort(socket.LocalAddr()), Remote: addrPort(socket.RemoteAddr())}
		if client.seat.probation = s.admit(client.Remote.Addr()); client.seat.probation != nil && !s.admitOnProbation(listener, client) {
			s.hangUp(socket, client, client.seat.probation)
			continue
		}
		s.goroutines.Go(func() {
			defer s.track(socket)()
			err := serveConnection(s, socket, listener, client)
			s.vacate(client)
			s.hangUp(socket, client, err)
		})
	}
}

// sizeSocketBuffers ignores failure: the socket is then closed, which the first read reports.
func (s *Server) sizeSocketBuffers(socket *net.TCPConn, raw syscall.RawConn) {
	if s.options.UnsentBytes > 0 {
		s.mu.Lock()
		share := min(max(s.options.UnsentBytes/int64(max(s.connections, 1)), minUnsentBytes), math.MaxInt32)
		s.mu.Unlock()
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, int(share))
		})
	}
	if size := s.options.SendBufferBytes; size > 0 {
		_ = socket.SetWriteBuffer(size)
	}
	if size := s.options.ReceiveBufferBytes; size > 0 {
		_ = socket.SetReadBuffer(size)
	}
}

// addrPort gives an IPv4 peer of a dual-stack socket its plain address.
func addrPort(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	mapped := tcp.AddrPort()
	return netip.AddrPortFrom(mapped.Addr().Unmap(), mapped.Port())
}

func (s *Server) admit(ip netip.Addr) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.connections >= s.options.MaxConnections {
		return fmt.Errorf("%w: max.connections, ulimit -n and the memory limit allow %d", errTooMany, s.options.MaxConnections)
	}
	if limit, overridden := s.options.ConnectionOverrides[ip.WithZone("")]; overridden && s.connectionsByIP[ip] >= limit {
		return fmt.Errorf("%w: max.connections.per.ip.overrides allows this address %d", errTooMany, limit)
	} else if !overridden && s.connectionsByIP[ip] >= s.options.MaxConnectionsPerIP {
		return fmt.Errorf("%w: max.connections.per.ip is %d", errTooMany, s.options.MaxConnectionsPerIP)
	}
	s.connections++
	s.connectionsByIP[ip]++
	s.metrics.open.Inc()
	return nil
}

func (s *Server) forget(ip netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.connections--
	if s.connectionsByIP[ip]--; s.connectionsByIP[ip] == 0 {
		delete(s.connectionsByIP, ip)
	}
	s.metrics.open.Dec()
}

// hangUp closes a connection, and reports the reason unless it is an everyday one.
func (s *Server) hangUp(socket net.Conn, client *Client, reason error) {
	if drop, ok := errors.AsType[*dropError](reason); ok {
		s.metrics.dropped.WithLabelValues(drop.label).Inc()
		if !errors.Is(reason, errIdle) {
			s.warn("closed a connection", "listener", client.Listener, "client", client.Remote, "reason", reason)
		}
	}
	_ = socket.Close() // there is nobody left to tell
}

func (s *Server) warn(message string, attributes ...any) {
	if s.warnings.Allow() {
		s.options.Logger.Warn(message, attributes...)
	}
}
