package auth

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/netip"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/task"
	"github.com/cordwood/cordwood/internal/wire"
)

const (
	userPrefix = "User:"
	// The mechanisms, in metrics, of a certificate and of a client that names none that is offered.
	byCertificate = "TLS"
	byNothing     = "none"
)

// Gate lets in the clients of one listener. It is safe for concurrent use.
type Gate struct {
	manager  *Manager
	name     string
	security config.Security
	// Each of these is nil if the listener does not use it.
	tls    *tlsServer
	rules  mappingRules
	plain  plainUsers
	tokens *tokenVerifier
}

func (m *Manager) newGate(name string, security config.Security) (_ *Gate, err error) {
	g := &Gate{manager: m, name: name, security: security}
	if security.TLS != nil {
		if g.rules, err = parseMappingRules(security.TLS.PrincipalMappingRules); err != nil {
			return nil, fmt.Errorf("ssl.principal.mapping.rules: %w", err)
		}
		if g.tls, err = m.newTLSServer(name, *security.TLS); err != nil {
			return nil, err
		}
	}
	if mechanism, offered := g.mechanism(config.Plain); offered {
		g.plain = newPlainUsers(mechanism.Login)
	}
	if mechanism, offered := g.mechanism(config.OAuthBearer); offered {
		if g.tokens, err = m.newTokenVerifier(name, mechanism); err != nil {
			return nil, err
		}
	}
	return g, nil
}

// TLS returns nil for plaintext. Each handshake gets the newest keys.
func (g *Gate) TLS() *tls.Config {
	if g.tls == nil {
		return nil
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return g.tls.current.Load(), nil }}
}

// Reload reads the key and trust stores now. After an error, which wraps a Kafka error, the old ones
// stay in use.
func (g *Gate) Reload() error {
	if g.tls == nil {
		return fmt.Errorf("%w: listener %s does not use TLS", kerr.InvalidConfig, g.name)
	}
	if err := g.tls.reload(); err != nil {
		return fmt.Errorf("%w: listener %s keeps its old keys: %w", kerr.InvalidConfig, g.name, err)
	}
	return nil
}

// Mechanisms returns the names of the SASL mechanisms, of which a listener without SASL has none.
func (g *Gate) Mechanisms() (names []string) {
	if g.security.SASL != nil {
		for _, mechanism := range g.security.SASL.Mechanisms {
			names = append(names, mechanism.Name)
		}
	}
	return names
}

func (g *Gate) mechanism(name string) (config.Mechanism, bool) {
	if i := slices.Index(g.Mechanisms(), name); i >= 0 {
		return g.security.SASL.Mechanisms[i], true
	}
	return config.Mechanism{}, false
}

// Identify returns the principal of a client, on a listener without SASL, that has shown a verified
// chain or none.
func (g *Gate) Identify(remote netip.AddrPort, chain []*x509.Certificate) (string, error) {
	if len(chain) == 0 {
		return wire.Anonymous, nil
	}
	subject, err := distinguishedName(chain[0].RawSubject)
	name, matched := g.rules.apply(subject)
	if err != nil || !matched || name == "" {
		return "", g.record(remote, byCertificate, &failure{
			user: subject, reason: "no rule in ssl.principal.mapping.rules makes a name of the certificate's subject",
		})
	}
	g.admit(byCertificate)
	return userPrefix + name, nil
}

// Expire records that a connection is being closed because its sign-in has run out.
func (g *Gate) Expire() { g.manager.metrics.expiredSessions.WithLabelValues(g.name).Inc() }

// failure is why a sign-in failed.
type failure struct {
	// user is empty unless it is known to be a name.
	user string
	// reason is for the log.
	reason string
	// told replaces reason for the client, where that would say too much.
	told string
}

// wrongPassword tells the client the same whether or not the user exists.
func wrongPassword(user string, known bool) *failure {
	const told = "Authentication failed: Invalid username or password"
	if known {
		return &failure{user: user, reason: "wrong password", told: told}
	}
	return &failure{reason: "no such user", told: told}
}

func (g *Gate) admit(mechanism string) {
	g.manager.metrics.signIns.WithLabelValues(mechanism, "ok", g.name).Inc()
}

// refuse records a failure, waits to slow down guessing, and returns the error for the client.
func (g *Gate) refuse(ctx context.Context, remote netip.AddrPort, mechanism string, why *failure) error {
	err := g.record(remote, mechanism, why)
	_ = task.Sleep(ctx, g.manager.failureDelay) // A client that has left needs no slowing.
	return err
}

func (g *Gate) record(remote netip.AddrPort, mechanism string, why *failure) error {
	m := g.manager
	m.metrics.signIns.WithLabelValues(mechanism, "failed", g.name).Inc()
	if m.warnings.Allow() {
		m.logger.Warn("a sign-in failed", "listener", g.name, "client", remote, "mechanism", mechanism, "user", why.user, "reason", why.reason)
	}
	if why.told == "" {
		return fmt.Errorf("%w: Authentication failed: %s", kerr.SaslAuthenticationFailed, why.reason)
	}
	return fmt.Errorf("%w: %s", kerr.SaslAuthenticationFailed, why.told)
}
