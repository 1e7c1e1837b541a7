// SaslAuthenticate, versions 0 to 2. Version 1 tells the client when it must sign in again.
//
// A bad OAUTHBEARER token fails at once, without the error challenge that Kafka sends first.

package api

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/wire"
)

func (c call) saslAuthenticate(ctx context.Context, body []byte, reply *wire.Reply) error {
	request, err := decode[*kmsg.SASLAuthenticateRequest](c, body)
	if err != nil {
		return err
	}
	s, response := c.session, kmsg.NewPtrSASLAuthenticateResponse()
	closes := s.gate != nil && (s.exchange != nil || s.identity == nil)
	switch {
	case s.gate == nil:
		err = fmt.Errorf("%w: this listener does not use SASL; check the client's security.protocol", kerr.IllegalSaslState)
	case s.exchange == nil:
		err = fmt.Errorf("%w: a SaslAuthenticate came without a SaslHandshake", kerr.IllegalSaslState)
	default:
		response.SASLAuthBytes, err = s.step(ctx, request.SASLAuthBytes)
	}
	if err != nil && closes {
		reply.ThenClose = errors.New(explain(err))
	}
	if err == nil && s.exchange == nil && !s.identity.Expires.IsZero() {
		response.SessionLifetimeMillis = max(1, time.Until(s.identity.Expires).Milliseconds())
	}
	response.ErrorCode, response.ErrorMessage = c.failure(err)
	return encode(reply, response, c.version)
}
