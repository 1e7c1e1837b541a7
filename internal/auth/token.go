package auth

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/cordwood/cordwood/internal/config"
)

const (
	maxTokenBytes   = 64 << 10
	maxSubjectBytes = 1024
)

// signatureAlgorithms leaves out "none", and those with a shared secret, for which a public key would do.
var signatureAlgorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// bearerMessage is the client's message in RFC 7628. The pairs other than auth are ignored.
var bearerMessage = regexp.MustCompile(`^[ny],(?:a=([^,]+))?,\x01(?:[^\x01]+\x01)*?auth=(?i:bearer) +([^\x01]+)\x01(?:[^\x01]+\x01)*\x01$`)

// tokenVerifier checks JSON web tokens.
type tokenVerifier struct {
	settings config.Tokens
	keys     *keySet
}

func (m *Manager) newTokenVerifier(listener string, mechanism config.Mechanism) (*tokenVerifier, error) {
	keys, err := m.newKeySet(listener, mechanism)
	return &tokenVerifier{settings: *mechanism.Tokens, keys: keys}, err
}

// step fails at once, where RFC 7628 has one more round trip that tells a Kafka client nothing new.
func (v *tokenVerifier) step(ctx context.Context, message string) (step, *failure) {
	if len(message) > maxTokenBytes {
		return step{}, invalidToken("", "the token is larger than 64 KiB")
	}
	parts := bearerMessage.FindStringSubmatch(message)
	if parts == nil {
		return step{}, malformed(config.OAuthBearer)
	}
	verified, why := v.verify(ctx, parts[2])
	if why != nil {
		return step{}, why
	}
	return verified, actingAs(verified.user, strings.NewReplacer("=2C", ",", "=3D", "=").Replace(parts[1]))
}

func invalidToken(user, reason string) *failure {
	return &failure{user: user, reason: reason, told: `{"status":"invalid_token"} (` + reason + ")"}
}

func (v *tokenVerifier) verify(ctx context.Context, text string) (step, *failure) {
	token, err := jwt.ParseSigned(text, signatureAlgorithms)
	if err != nil {
		return step{}, invalidToken("", "the token is not a JWT with an RSA, ECDSA or EdDSA signature")
	}
	header := token.Headers[0]
	keys := v.keys.find(ctx, header.KeyID)
	if len(keys) == 0 {
		return step{}, invalidToken("", "the token's key is not among the issuer's keys, or those could not be read")
	}
	for _, key := range keys {
		var standard jwt.Claims
		var all map[string]any
		if (key.Algorithm == "" || key.Algorithm == header.Algorithm) && token.Claims(key.Key, &standard, &all) == nil {
			user, _ := all[v.settings.SubjectClaim].(string)
			return v.checkClaims(strings.TrimSpace(user), standard, time.Now())
		}
	}
	return step{}, invalidToken("", "the token's signature is wrong, or its claims are malformed")
}

func (v *tokenVerifier) checkClaims(user string, claims jwt.Claims, now time.Time) (step, *failure) {
	if user == "" || len(user) > maxSubjectBytes {
		return step{}, invalidToken("", "the token has no name in the claim "+v.settings.SubjectClaim)
	}
	err := claims.ValidateWithLeeway(jwt.Expected{Issuer: v.settings.Issuer, AnyAudience: v.settings.Audience, Time: now}, v.settings.ClockSkew)
	switch {
	case claims.Expiry == nil:
		return step{}, invalidToken(user, "the token has no exp claim")
	case errors.Is(err, jwt.ErrInvalidIssuer):
		return step{}, invalidToken(user, "the token's issuer is not sasl.oauthbearer.expected.issuer")
	case errors.Is(err, jwt.ErrInvalidAudience):
		return step{}, invalidToken(user, "the token's audience is not in sasl.oauthbearer.expected.audience")
	case errors.Is(err, jwt.ErrExpired):
		return step{}, invalidToken(user, "the token has expired")
	case err != nil:
		return step{}, invalidToken(user, "the token is not valid yet")
	}
	expires := claims.Expiry.Time()
	if !expires.After(now) {
		expires = expires.Add(v.settings.ClockSkew)
	}
	return step{user: user, expires: expires}, nil
}
