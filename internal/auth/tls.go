package auth

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/keystore"
	"github.com/cordwood/cordwood/internal/task"
)

// tlsServer holds a listener's TLS configuration, and replaces it when its files change. Connections
// that are open stay open.
type tlsServer struct {
	policy   *tls.Config
	logger   *slog.Logger
	failures prometheus.Counter
	expiry   prometheus.Gauge
	current  atomic.Pointer[tls.Config]

	loading sync.Mutex
	// loaded is what current came from, and lastProblem is why newer ones failed.
	loaded      keystore.Files
	lastProblem string
}

func (m *Manager) newTLSServer(listener string, settings config.TLS) (_ *tlsServer, err error) {
	s := &tlsServer{
		logger:   m.logger.With("listener", listener),
		failures: m.metrics.loadFailures.WithLabelValues("tls", listener), expiry: m.metrics.certificateExpiry.WithLabelValues(listener),
	}
	if s.policy, err = tlsPolicy(settings); err != nil {
		return nil, err
	}
	if err := s.load(settings.Stores.Read()); err != nil {
		return nil, err
	}
	if expires := s.expires(); time.Now().After(expires) {
		s.logger.Warn("the certificate has expired, so clients will refuse it", "expired", expires)
	}
	return s, nil
}

func (s *tlsServer) expires() time.Time { return s.leaf().NotAfter }

// load needs s.loading, unless s is not shared yet.
func (s *tlsServer) load(files keystore.Files) error {
	identity, err := files.Identity()
	if err != nil {
		return err
	}
	if now := time.Now(); s.current.Load() != nil && now.After(identity.Leaf.NotAfter) && now.Before(s.expires()) {
		return fmt.Errorf("the new certificate expired on %s", identity.Leaf.NotAfter.Format(time.DateOnly))
	}
	next := s.policy.Clone()
	next.Certificates = []tls.Certificate{*identity}
	if next.ClientAuth != tls.NoClientCert {
		if next.ClientCAs, err = files.Trust(); err != nil {
			return err
		}
	}
	s.current.Store(next)
	s.loaded, s.lastProblem = files, ""
	s.expiry.Set(float64(identity.Leaf.NotAfter.Unix()))
	return nil
}

func (s *tlsServer) reload() error {
	s.loading.Lock()
	defer s.loading.Unlock()
	err := s.load(s.loaded.Reread())
	if err == nil {
		s.logger.Info("reloaded the key and trust stores", "expires", s.expires())
		return nil
	}
	if s.failures.Inc(); err.Error() != s.lastProblem {
		s.lastProblem = err.Error()
		s.logger.Error("cannot reload the key and trust stores, so the old ones stay in use", "error", err)
	}
	return err
}

func (s *tlsServer) watch(ctx context.Context, interval time.Duration) {
	for task.Sleep(ctx, interval) == nil {
		s.loading.Lock()
		changed := s.lastProblem != "" || !s.loaded.Equal(s.loaded.Reread())
		s.loading.Unlock()
		if changed {
			_ = s.reload() // It is logged.
		}
	}
}

// tlsPolicy returns all of a configuration but its certificates.
func tlsPolicy(settings config.TLS) (*tls.Config, error) {
	// Without tickets, no client outlives its authority's removal from the trust store by resuming.
	policy := &tls.Config{SessionTicketsDisabled: true, ClientAuth: map[config.ClientAuth]tls.ClientAuthType{
		config.ClientAuthRequested: tls.VerifyClientCertIfGiven, config.ClientAuthRequired: tls.RequireAndVerifyClientCert,
	}[settings.ClientAuth]}
	allow12, allow13 := slices.Contains(settings.Protocols, "TLSv1.2"), slices.Contains(settings.Protocols, "TLSv1.3")
	if len(settings.Protocols) == 0 {
		allow12, allow13 = true, true
	} else if !allow12 && !allow13 {
		return nil, errors.New("ssl.enabled.protocols must hold TLSv1.2 or TLSv1.3")
	}
	if len(settings.CipherSuites) > 0 {
		var allowed []uint16
		for _, suite := range tls.CipherSuites() {
			if slices.Contains(settings.CipherSuites, suite.Name) {
				allowed = append(allowed, suite.ID)
				if slices.Contains(suite.SupportedVersions, tls.VersionTLS12) {
					policy.CipherSuites = append(policy.CipherSuites, suite.ID)
				}
			}
		}
		// Go cannot be told which suites of TLS 1.3 to choose from. It nearly always chooses this one,
		// and any other that is not listed is refused afterwards.
		allow12, allow13 = allow12 && len(policy.CipherSuites) > 0, allow13 && slices.Contains(allowed, tls.TLS_AES_128_GCM_SHA256)
		policy.VerifyConnection = func(state tls.ConnectionState) error {
			if !slices.Contains(allowed, state.CipherSuite) {
				return fmt.Errorf("%s is not in ssl.cipher.suites", tls.CipherSuiteName(state.CipherSuite))
			}
			return nil
		}
	}
	policy.MinVersion, policy.MaxVersion = tls.VersionTLS12, tls.VersionTLS13
	switch {
	case !allow12 && !allow13:
		return nil, errors.New("ssl.cipher.suites leaves nothing to use: TLSv1.3 needs TLS_AES_128_GCM_SHA256, " +
			"and TLSv1.2 a suite such as TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384")
	case !allow12:
		policy.MinVersion = tls.VersionTLS13
	case !allow13:
		policy.MaxVersion = tls.VersionTLS12
	}
	return policy, nil
}
