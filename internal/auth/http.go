package auth

import (
	"context"
	"crypto/x509"
	"errors"
	"net/http"
	"net/netip"
	"strings"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/metadata"
)

// forHTTP returns a gate with the same users, and with TLS of its own or none.
func (g *Gate) forHTTP(settings *config.TLS) (_ *Gate, err error) {
	shared := *g
	shared.name, shared.tls = httpName, nil
	if settings != nil {
		own := *settings
		if own.ClientAuth == config.ClientAuthRequired {
			own.ClientAuth = config.ClientAuthRequested // Probes have no certificate. SignIn insists on one.
		}
		shared.tls, err = g.manager.newTLSServer(httpName, own)
	}
	return &shared, err
}

// Challenges returns the values of WWW-Authenticate.
func (g *Gate) Challenges() (challenges []string) {
	if len(g.passwordMechanisms()) > 0 {
		challenges = append(challenges, `Basic realm="Cordwood", charset="UTF-8"`)
	}
	if g.tokens != nil {
		challenges = append(challenges, `Bearer realm="Cordwood"`)
	}
	return challenges
}

func (g *Gate) passwordMechanisms() (names []string) {
	for _, name := range g.Mechanisms() {
		if name != config.OAuthBearer {
			names = append(names, name)
		}
	}
	return names
}

// SignIn returns the principal of an HTTP request, which needs all that the listener asks of its own
// clients. An error is for the client to read.
func (g *Gate) SignIn(request *http.Request, image *metadata.Image) (string, error) {
	ctx := request.Context()
	remote, _ := netip.ParseAddrPort(request.RemoteAddr)
	var chain []*x509.Certificate
	if request.TLS != nil && len(request.TLS.VerifiedChains) > 0 {
		chain = request.TLS.VerifiedChains[0]
	}
	if security := g.security.TLS; security != nil && security.ClientAuth == config.ClientAuthRequired && chain == nil {
		return "", errors.New("a client certificate is needed, over HTTPS, which http.ssl.enable=true turns on")
	}
	if g.security.SASL == nil {
		principal, err := g.Identify(remote, chain)
		if err != nil {
			return "", errors.New("the certificate's subject maps to no user")
		}
		return principal, nil
	}
	var mechanism string
	var why *failure
	user, password, isBasic := request.BasicAuth()
	switch scheme, token, _ := strings.Cut(request.Header.Get("Authorization"), " "); {
	case isBasic && len(g.passwordMechanisms()) > 0:
		mechanism, why = "Basic", g.checkPassword(ctx, image, user, password)
	case strings.EqualFold(scheme, "Bearer") && g.tokens != nil:
		var verified step
		verified, why = g.tokens.verify(ctx, strings.TrimSpace(token))
		mechanism, user = "Bearer", verified.user
	default:
		return "", errors.New("sign in as a client of the broker would, by " + strings.Join(g.Mechanisms(), " or "))
	}
	if why != nil {
		_ = g.refuse(ctx, remote, mechanism, why) // That error is worded for Kafka's clients.
		return "", errors.New(why.told)
	}
	g.admit(mechanism)
	return userPrefix + user, nil
}

func (g *Gate) checkPassword(ctx context.Context, image *metadata.Image, user, password string) *failure {
	select {
	case g.manager.passwordChecks <- struct{}{}:
		defer func() { <-g.manager.passwordChecks }()
	case <-ctx.Done():
		return &failure{reason: "the client left before its turn", told: "the broker is busy"}
	}
	knownToAny := false
	for _, mechanism := range g.passwordMechanisms() {
		var known, right bool
		if mechanism == config.Plain {
			known, right = g.plain.check(user, password)
		} else {
			known, right = checkScramPassword(image, mechanism, user, password)
		}
		if right {
			return nil
		}
		knownToAny = knownToAny || known
	}
	return wrongPassword(user, knownToAny)
}
