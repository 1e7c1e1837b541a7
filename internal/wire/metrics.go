package wire

import (
	"errors"
	"io"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// dropError is a reason for the server to close a connection of its own accord.
type dropError struct{ label, text string }

func (e *dropError) Error() string { return e.text }

var (
	errIdle          error = &dropError{"idle", "no request within connections.max.idle.ms"}
	errStalled       error = &dropError{"stalled", "the client stopped in the middle of a request"}
	errSlowReader    error = &dropError{"slow_reader", "the client is not reading its replies"}
	errMalformed     error = &dropError{"malformed", "malformed request"}
	errTooLarge      error = &dropError{"too_large", "request too large"}
	errRefused       error = &dropError{"refused", "request refused"}
	errNoMemory      error = &dropError{"no_memory", "no room for the request within queued.max.request.bytes"}
	errEvicted       error = &dropError{"evicted", "the client was holding memory without using it while others waited for room in queued.max.request.bytes"}
	errShortSend     error = &dropError{"short_send", "a file could not be sent in full"}
	errWrongProtocol error = &dropError{"wrong_protocol", "wrong protocol"}
	errHandshake     error = &dropError{"tls", "the TLS handshake failed"}
	errNoSignIn      error = &dropError{"unauthenticated", "the client did not authenticate in time"}
	errTooMany       error = &dropError{"too_many", "too many connections"}
)

// isHangup reports whether err only says that the client has gone.
func isHangup(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET)
}

type metrics struct {
	open                               prometheus.Gauge
	accepted, receivedBytes, sentBytes prometheus.Counter
	dropped                            *prometheus.CounterVec
}

func newMetrics(registerer prometheus.Registerer, memory *budget) metrics {
	factory := promauto.With(registerer)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "cordwood_request_buffer_bytes",
		Help: "Memory that holds requests and replies, and counts against queued.max.request.bytes.",
	}, func() float64 { return float64(memory.used()) })
	return metrics{
		open: factory.NewGauge(prometheus.GaugeOpts{
			Name: "cordwood_connections",
			Help: "Open client connections.",
		}),
		accepted:      counter("cordwood_connections_accepted_total", "Client connections accepted."),
		receivedBytes: counter("cordwood_network_received_bytes_total", "Bytes read from clients."),
		sentBytes:     counter("cordwood_network_sent_bytes_total", "Bytes of replies written to clients."),
		dropped: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "cordwood_connections_dropped_total",
			Help: "Client connections that the broker closed, by reason.",
		}, []string{"reason"}),
	}
}
