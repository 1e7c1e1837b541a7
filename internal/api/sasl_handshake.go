// SaslHandshake, versions 0 and 1. After version 0 the mechanism's messages travel as bare frames, and
// after version 1 in SaslAuthenticate. A client whose session has an end sends version 1 to sign in again (KIP-368).

package api

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/wire"
)

func (c call) saslHandshake(ctx context.Context, body []byte, reply *wire.Reply) error {
	request, err := decode[*kmsg.SASLHandshakeRequest](c, body)
	if err != nil {
		return err
	}
	s, response := c.session, kmsg.NewPtrSASLHandshakeResponse()
	switch {
	case s.gate == nil, s.identity != nil && s.identity.Expires.IsZero():
		response.ErrorCode = c.code(kerr.IllegalSaslState)
		return encode(reply, response, c.version)
	case s.exchange != nil, s.identity != nil && c.version == 0:
		err = fmt.Errorf("%w: a SaslHandshake came out of turn", kerr.IllegalSaslState)
	default:
		s.exchange, err = s.gate.Begin(ctx, request.Mechanism, c.image, c.client.Remote, s.identity)
	}
	if err != nil {
		reply.ThenClose = errors.New(explain(err))
	}
	c.client.RawFrames = err == nil && c.version == 0
	response.ErrorCode, response.SupportedMechanisms = c.code(err), s.gate.Mechanisms()
	return encode(reply, response, c.version)
}

// rawToken answers a bare frame. Such a frame has no room for an error, so a failure only closes the connection.
func (s *session) rawToken(ctx context.Context, message []byte, reply *wire.Reply) error {
	answer, err := s.step(ctx, message)
	if err != nil {
		return errors.New(explain(err))
	}
	reply.Bytes = append(reply.Bytes, answer...)
	return nil
}
