// Package console is the broker's HTTP side. /metrics, /healthz and /readyz are open to all, and
// the web console, which only reads, needs the sign-in and the rights that a Kafka client would. It is
// started before recovery, so that a long one can be watched and is not taken for a dead process.
package console

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/time/rate"
)

const (
	readTimeout  = 10 * time.Second
	writeTimeout = time.Minute
	idleTimeout  = 5 * time.Minute
	// maxHeaderBytes has room for a large bearer token.
	maxHeaderBytes = 32 << 10
	// maxScrapes bounds the memory that scrapes take, which grows with the number of partitions.
	maxScrapes = 4
)

// Phase is a stage in a broker's life.
type Phase string

// Only a broker that is Serving is ready, and only one that has Failed is unhealthy.
const (
	Waiting    Phase = "waiting for the quorum"
	Recovering Phase = "recovering"
	// CatchingUp is for a node that serves clients, and whose replicas or vote the cluster cannot count on yet.
	CatchingUp Phase = "catching up"
	Serving    Phase = "serving"
	Stopping   Phase = "stopping"
	Failed     Phase = "failed"
)

// Status is what the probes report.
type Status struct {
	Phase Phase
	// Problems are listed for people to read. They do not fail a probe, because taking a broker away
	// for one bad disk would take its good ones too.
	Problems []string
}

// Options configures a Server. Only Hosts, TLS and Logger are optional.
type Options struct {
	// Status is called for each probe, and must not wait for a disk.
	Status  func() Status
	Metrics prometheus.Gatherer
	Access  Access
	// Hosts are the names that the console answers to, beyond addresses, localhost and that of the machine.
	Hosts []string
	// TLS is nil for plain HTTP.
	TLS    *tls.Config
	Logger *slog.Logger
}

// Server answers HTTP requests.
type Server struct {
	http *http.Server
	addr net.Addr
	done chan struct{}
}

// Serve starts serving in the background. The server takes over the listener.
func Serve(listener net.Listener, options Options) *Server {
	logger := cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	errorLog := slog.NewLogLogger(sparing{logger.Handler(), rate.NewLimiter(rate.Every(time.Second), 10)}, slog.LevelWarn)

	// The runtime's collectors are slow to build, so the first scrape pays for them, not the start.
	metrics := sync.OnceValue(func() http.Handler {
		runtime := prometheus.NewRegistry()
		runtime.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		return promhttp.HandlerFor(prometheus.Gatherers{options.Metrics, runtime}, promhttp.HandlerOpts{
			ErrorLog: errorLog, ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: maxScrapes,
		})
	})
	mux := newMux(options, func(w http.ResponseWriter, r *http.Request) { metrics().ServeHTTP(w, r) }, isLoopback(listener))
	if options.TLS != nil {
		listener = tls.NewListener(listener, options.TLS)
	}

	s := &Server{
		http: &http.Server{
			Handler: mux, ErrorLog: errorLog, MaxHeaderBytes: maxHeaderBytes,
			ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout, ConnState: new(connections).track,
		},
		addr: listener.Addr(),
		done: make(chan struct{}),
	}
	go func() {
		defer close(s.done)
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("the HTTP server stopped", "error", err)
		}
	}()
	return s
}

// newMux lets scrapers and probes come by any name, since they use whichever their platform has given the broker. On
// loopback a web page is the only stranger that can reach the metrics, and no platform is in between, so those are guarded too.
func newMux(options Options, metrics http.HandlerFunc, onLoopback bool) *http.ServeMux {
	mux, own, busy := http.NewServeMux(), newHosts(options.Hosts), make(chan struct{}, maxAnswers)
	if onLoopback {
		metrics = own.guard(metrics)
	}
	mux.Handle("GET /metrics", metrics)
	mux.Handle("GET /healthz", probe(options.Status, func(phase Phase) bool { return phase != Failed }))
	mux.Handle("GET /readyz", probe(options.Status, func(phase Phase) bool { return phase == Serving }))
	for pattern, serve := range routes() {
		mux.Handle("GET "+pattern, own.guard(options.Access.signedIn(options.Status, busy, serve)))
	}
	return mux
}

// sparing drops warnings beyond a rate, since any stranger can fail a TLS handshake.
type sparing struct {
	slog.Handler
	limiter *rate.Limiter
}

func (s sparing) Enabled(ctx context.Context, level slog.Level) bool {
	return s.Handler.Enabled(ctx, level) && s.limiter.Allow()
}

// Addr returns the address that is served.
func (s *Server) Addr() net.Addr { return s.addr }

// Close frees the port and drops every connection.
func (s *Server) Close() error {
	err := s.http.Close()
	<-s.done
	return err
}

func probe(status func() Status, passes func(Phase) bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		current, code := status(), http.StatusOK
		if !passes(current.Phase) {
			code = http.StatusServiceUnavailable
		}
		writeLines(w, code, append([]string{string(current.Phase)}, current.Problems...)...)
	}
}

func writeHeader(w http.ResponseWriter, code int, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Security-Policy", contentPolicy)
	w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.WriteHeader(code)
}

func writeLines(w http.ResponseWriter, code int, lines ...string) {
	writeHeader(w, code, "text/plain; charset=utf-8")
	for _, line := range lines {
		_, _ = io.WriteString(w, strings.ReplaceAll(line, "\n", "; ")+"\n") // It fails only if the client has gone.
	}
}
