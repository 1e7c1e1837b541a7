// Package console is the broker's HTTP side: /metrics, /healthz and /readyz. It is started before
// recovery, so that a long one can be watched and is not taken for a dead process.
package console

import (
	"cmp"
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
)

const (
	readTimeout    = 10 * time.Second
	writeTimeout   = time.Minute
	idleTimeout    = 5 * time.Minute
	maxHeaderBytes = 16 << 10
	// maxScrapes bounds the memory that scrapes take, which grows with the number of partitions.
	maxScrapes = 4
)

// Phase is a stage in a broker's life.
type Phase string

// Only a broker that is Serving is ready, and only one that has Failed is unhealthy.
const (
	Recovering Phase = "recovering"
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

// Options configures a Server. Only Logger is optional.
type Options struct {
	// Status is called for each probe, and must not wait for a disk.
	Status  func() Status
	Metrics prometheus.Gatherer
	Logger  *slog.Logger
}

// Server answers HTTP requests.
type Server struct {
	http *http.Server
	done chan struct{}
}

// Serve starts serving in the background. The server takes over the listener.
func Serve(listener net.Listener, options Options) *Server {
	logger := cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	errorLog := slog.NewLogLogger(logger.Handler(), slog.LevelWarn)

	// The runtime's collectors are slow to build, so the first scrape pays for them, not the start.
	metrics := sync.OnceValue(func() http.Handler {
		runtime := prometheus.NewRegistry()
		runtime.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		return promhttp.HandlerFor(prometheus.Gatherers{options.Metrics, runtime}, promhttp.HandlerOpts{
			ErrorLog: errorLog, ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: maxScrapes,
		})
	})
	routes := http.NewServeMux()
	routes.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) { metrics().ServeHTTP(w, r) })
	routes.Handle("GET /healthz", probe(options.Status, func(phase Phase) bool { return phase != Failed }))
	routes.Handle("GET /readyz", probe(options.Status, func(phase Phase) bool { return phase == Serving }))
	routes.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		writeLines(w, http.StatusOK, "Cordwood", "/metrics", "/healthz", "/readyz")
	})

	s := &Server{
		http: &http.Server{
			Handler: routes, ErrorLog: errorLog, MaxHeaderBytes: maxHeaderBytes,
			ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout,
		},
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

func writeLines(w http.ResponseWriter, code int, lines ...string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(code)
	for _, line := range lines {
		_, _ = io.WriteString(w, strings.ReplaceAll(line, "\n", "; ")+"\n") // It fails only if the client has gone.
	}
}
