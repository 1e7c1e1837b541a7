package auth

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/metadata"
)

// Identity is the outcome of a SASL exchange.
type Identity struct {
	Principal, Mechanism string
	// Expires is when the client must have signed in again, or zero for never.
	Expires time.Time
}

// Exchange is one sign-in by SASL. It must not be used after an error or an Identity.
type Exchange struct {
	gate      *Gate
	mechanism config.Mechanism
	remote    netip.AddrPort
	earlier   *Identity
	step      func(ctx context.Context, message string) (step, *failure)
}

// step is a mechanism's answer to one message.
type step struct {
	reply string
	// user is set once the client has proved who it is.
	user    string
	expires time.Time
}

// Begin starts an exchange against the users in the latest image. A client that signs in again, for which earlier
// is not nil, must keep its mechanism and its principal. An error wraps a Kafka error for the client.
func (g *Gate) Begin(ctx context.Context, name string, image func() *metadata.Image, remote netip.AddrPort, earlier *Identity) (*Exchange, error) {
	mechanism, offered := g.mechanism(name)
	if !offered || earlier != nil && earlier.Mechanism != name {
		reason := "the client asks for a mechanism other than " + strings.Join(g.Mechanisms(), ", ")
		if earlier != nil {
			reason = "the client signs in again by a mechanism other than " + earlier.Mechanism
		}
		_ = g.refuse(ctx, remote, byNothing, &failure{reason: reason}) // Kafka has a code of its own for this.
		return nil, fmt.Errorf("%w: %s", kerr.UnsupportedSaslMechanism, reason)
	}
	e := &Exchange{gate: g, mechanism: mechanism, remote: remote, earlier: earlier}
	switch name {
	case config.Plain:
		e.step = g.plain.step
	case config.OAuthBearer:
		e.step = g.tokens.step
	default:
		e.step = newScramExchange(name, image).step
	}
	return e, nil
}

// Step answers a message of the client's. It returns an Identity with the last answer. An error wraps
// a Kafka error for the client, and comes after connection.failed.authentication.delay.ms.
func (e *Exchange) Step(ctx context.Context, message []byte) ([]byte, *Identity, error) {
	next, why := e.step(ctx, string(message))
	if why == nil && next.user != "" && e.earlier != nil && e.earlier.Principal != userPrefix+next.user {
		why = &failure{user: next.user, reason: "a connection cannot sign in again as another user"}
	}
	if why != nil {
		return nil, nil, e.gate.refuse(ctx, e.remote, e.mechanism.Name, why)
	}
	if next.user == "" {
		return []byte(next.reply), nil, nil
	}
	identity := &Identity{Principal: userPrefix + next.user, Mechanism: e.mechanism.Name, Expires: next.expires}
	if limit := time.Now().Add(e.mechanism.MaxSession); e.mechanism.MaxSession > 0 && (next.expires.IsZero() || limit.Before(next.expires)) {
		identity.Expires = limit
	}
	e.gate.admit(e.mechanism.Name)
	return []byte(next.reply), identity, nil
}

func malformed(mechanism string) *failure {
	return &failure{reason: "the message is not one of " + mechanism}
}

// actingAs refuses an authorization id other than the user's own name.
func actingAs(user, authorizationID string) *failure {
	if authorizationID == "" || authorizationID == user {
		return nil
	}
	return &failure{user: user, reason: "the client asks to act as another user"}
}
