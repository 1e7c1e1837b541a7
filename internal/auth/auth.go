// Package auth finds out who a client is: by its TLS certificate, by SASL, or by the credentials of an
// HTTP request. What that principal may do is the business of package acl.
//
// No error or log line holds a password, a key, a token, or a name that is not a known user's, since
// that may be a password typed into the wrong field.
package auth

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/metadata"
)

const (
	// httpName stands for the HTTP port in logs and metrics. Listeners' names are in upper case.
	httpName = "http"
	// maxPasswordChecks bounds the processors that hashing the passwords of HTTP requests can take.
	maxPasswordChecks = 2
)

// Options configures a Manager. Only Settings is required.
type Options struct {
	Settings *config.Broker
	// WatchInterval is how often key and trust stores are looked at. The default is 2 seconds.
	WatchInterval time.Duration
	Logger        *slog.Logger
	Metrics       prometheus.Registerer
}

// Manager holds the gates of a broker's listeners, and keeps their keys fresh. It is safe for
// concurrent use.
type Manager struct {
	gates        map[string]*Gate
	http         *Gate
	initialUsers []initialUser

	failureDelay   time.Duration
	passwordChecks chan struct{}
	logger         *slog.Logger
	warnings       *rate.Limiter
	metrics        metrics

	stop context.CancelFunc
	jobs sync.WaitGroup
}

// Open reads every file that the listeners' settings name. It does not wait for the network.
func Open(options Options) (_ *Manager, err error) {
	settings := options.Settings
	m := &Manager{
		gates:          map[string]*Gate{},
		failureDelay:   settings.FailedAuthenticationDelay,
		passwordChecks: make(chan struct{}, maxPasswordChecks),
		logger:         cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		warnings:       rate.NewLimiter(rate.Every(time.Second), 20),
		metrics:        newMetrics(options.Metrics),
	}
	if m.initialUsers, err = parseInitialUsers(settings.InitialUsers); err != nil {
		return nil, fmt.Errorf("sasl.scram.initial.users cannot be read: %w", err)
	}
	for _, listener := range settings.Listeners {
		if m.gates[listener.Name], err = m.newGate(listener.Name, listener.Security); err != nil {
			return nil, fmt.Errorf("listener %s: %w", listener.Name, err)
		}
	}
	if m.http, err = m.gates[settings.HTTP.Listener].forHTTP(settings.HTTP.TLS); err != nil {
		return nil, fmt.Errorf("http.ssl.enable: %w", err)
	}

	var ctx context.Context
	ctx, m.stop = context.WithCancel(context.Background())
	watch := func(gate *Gate) {
		if gate.tls != nil {
			m.jobs.Go(func() { gate.tls.watch(ctx, cmp.Or(options.WatchInterval, 2*time.Second)) })
		}
	}
	watch(m.http)
	for _, gate := range m.gates {
		if watch(gate); gate.tokens != nil {
			m.jobs.Go(func() { gate.tokens.keys.keepFresh(ctx) })
		}
	}
	return m, nil
}

// Close stops the background work.
func (m *Manager) Close() {
	m.stop()
	m.jobs.Wait()
}

// Gate returns the gate of a listener in the settings.
func (m *Manager) Gate(listener string) *Gate { return m.gates[listener] }

// HTTP returns the gate of the HTTP port.
func (m *Manager) HTTP() *Gate { return m.http }

// CreateInitialUsers adds those credentials of sasl.scram.initial.users that the metadata lacks. change commits a plan's
// edits, and runs it again if another node has come between.
func (m *Manager) CreateInitialUsers(image *metadata.Image, change func(plan func(*metadata.Image) ([]metadata.Edit, error)) error) error {
	for _, user := range m.initialUsers {
		_, exists := image.Credential(user.name, user.mechanism)
		if exists {
			continue
		}
		err := change(func(latest *metadata.Image) ([]metadata.Edit, error) {
			if _, exists = latest.Credential(user.name, user.mechanism); exists {
				return nil, nil
			}
			return []metadata.Edit{user.credential()}, nil
		})
		if err != nil {
			return fmt.Errorf("cannot create the users of sasl.scram.initial.users: %w", err)
		}
		if !exists {
			m.logger.Info("created a credential from sasl.scram.initial.users", "user", user.name, "mechanism", user.mechanism)
		}
	}
	return nil
}

type metrics struct {
	signIns, expiredSessions, loadFailures *prometheus.CounterVec
	certificateExpiry                      *prometheus.GaugeVec
}

func newMetrics(registerer prometheus.Registerer) metrics {
	factory := promauto.With(registerer)
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append(labels, "listener"))
	}
	return metrics{
		signIns: counters("cordwood_authentications_total",
			"Sign-ins and repeated sign-ins, whose result is ok or failed.", "mechanism", "result"),
		expiredSessions: counters("cordwood_authentications_expired_total",
			"Connections that were closed because they did not sign in again in time."),
		loadFailures: counters("cordwood_key_load_failures_total",
			"Failures to read changed TLS stores or an issuer's keys, whose source is tls or jwks. The old ones stay in use.", "source"),
		certificateExpiry: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "cordwood_certificate_expiry_timestamp_seconds", Help: "When the certificate that a listener shows expires.",
		}, []string{"listener"}),
	}
}
