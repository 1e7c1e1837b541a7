package api

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/auth"
	"github.com/cordwood/cordwood/internal/wire"
)

var errSessionExpired = errors.New("its sign-in has run out, by connections.max.reauth.ms or its token's expiry, and it did not sign in again")

// session is what is known of one connection. Only its goroutine uses it.
type session struct {
	handler *Handler
	client  *wire.Client
	// gate is nil on a listener without SASL.
	gate *auth.Gate
	// exchange is the sign-in under way, and identity the last that succeeded.
	exchange *auth.Exchange
	identity *auth.Identity
}

// Connect implements wire.Handler.
func (h *Handler) Connect(client *wire.Client) (_ wire.Session, err error) {
	s := &session{handler: h, client: client}
	if h.auth == nil {
		return s, nil
	}
	if gate := h.auth.Gate(client.Listener); len(gate.Mechanisms()) > 0 {
		s.gate, client.Unauthenticated = gate, true
	} else if client.Principal, err = gate.Identify(client.Remote, client.Certificates); err != nil {
		return nil, errors.New(explain(err))
	}
	return s, nil
}

// admit refuses a request that the state of the sign-in does not allow.
func (s *session) admit(r *route) error {
	switch {
	case s.gate == nil, r.key == kmsg.SASLHandshake, r.key == kmsg.SASLAuthenticate:
		return nil
	case s.exchange != nil:
		return fmt.Errorf("a %s request came in the middle of a SASL exchange", r.name)
	case s.identity == nil && r.key != kmsg.ApiVersions:
		return fmt.Errorf("a %s request came before a sign-in, and listener %s needs SASL; check the client's security.protocol", r.name, s.client.Listener)
	case s.identity != nil && !s.identity.Expires.IsZero() && time.Now().After(s.identity.Expires):
		s.gate.Expire()
		return errSessionExpired
	}
	return nil
}

// step passes a message to the exchange, which it ends with the last one or with an error.
func (s *session) step(ctx context.Context, message []byte) ([]byte, error) {
	answer, identity, err := s.exchange.Step(ctx, message)
	if identity != nil {
		s.identity, s.client.Principal, s.client.Unauthenticated = identity, identity.Principal, false
	}
	if identity != nil || err != nil {
		s.exchange, s.client.RawFrames = nil, false
	}
	return answer, err
}
