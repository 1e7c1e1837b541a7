package auth

import (
	"encoding/base64"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/e2e/authority"
	"github.com/cordwood/cordwood/internal/jaas"
)

func tokenSettings(url string, more ...string) []string {
	return append([]string{
		"sasl.enabled.mechanisms=OAUTHBEARER", "sasl.oauthbearer.jwks.endpoint.url=" + url,
		"sasl.oauthbearer.expected.audience=other," + authority.Audience, "sasl.oauthbearer.expected.issuer=" + authority.Issuer,
	}, more...)
}

func bearer(token string) string { return "n,,\x01auth=Bearer " + token + "\x01\x01" }

func (f *fixture) accepts(t *testing.T, issuer *authority.Authority) bool {
	return f.send(t, config.OAuthBearer, bearer(issuer.Token("alice", nil))) == "User:alice"
}

func TestTokens(t *testing.T) {
	issuer := authority.New("key")
	const sharedSecret = "0123456789abcdef0123456789abcdef"
	keys := strings.Replace(issuer.KeySet(), "[", `[{"kty":"new"},{"kty":"oct","kid":"key","k":"`+base64.RawURLEncoding.EncodeToString([]byte(sharedSecret))+`"},`, 1)
	f := open(t, "SASL_PLAINTEXT", tokenSettings("file://"+write(t, filepath.Join(t.TempDir(), "keys"), keys))...)

	in := func(offset time.Duration) int64 { return time.Now().Add(offset).Unix() }
	with := func(claims authority.Claims) string { return bearer(issuer.Token("alice", claims)) }
	good := issuer.Token("alice", nil)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: []byte(sharedSecret)}, nil)
	must(t, err)
	symmetric, err := jwt.Signed(signer).Claims(jwt.Claims{Subject: "alice"}).Serialize()
	must(t, err)
	unsigned := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + strings.Split(good, ".")[1] + "."
	for message, want := range map[string]string{
		bearer(good): "User:alice",
		"n,a=alice,\x01host=h\x01auth=bearer " + good + "\x01x=y\x01\x01": "User:alice",
		"n,a=bob,\x01auth=Bearer " + good + "\x01\x01":                    "act as another user",
		good: "not one of OAUTHBEARER",
		with(authority.Claims{"aud": []string{"x", "other"}}): "User:alice",
		with(authority.Claims{"nbf": in(20 * time.Second)}):   "User:alice",
		with(authority.Claims{"nbf": in(time.Hour)}):          "not valid yet",
		with(authority.Claims{"exp": in(-time.Minute)}):       `{"status":"invalid_token"} (the token has expired)`,
		with(authority.Claims{"exp": nil}):                    "no exp claim",
		with(authority.Claims{"aud": "x"}):                    "audience",
		with(authority.Claims{"aud": nil}):                    "audience",
		with(authority.Claims{"iss": "x"}):                    "issuer",
		with(authority.Claims{"sub": 7}):                      "malformed",
		with(authority.Claims{"sub": " "}):                    "no name in the claim sub",
		bearer(authority.New("key").Token("alice", nil)):      "signature is wrong",
		bearer(authority.New("other").Token("alice", nil)):    "not among the issuer's keys",
		bearer(unsigned):  "not a JWT with",
		bearer(symmetric): "not a JWT with",
	} {
		if got := f.send(t, config.OAuthBearer, message); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", message, got, want)
		}
	}
}

func TestSessionEndsWithTheTokenOrTheLimit(t *testing.T) {
	issuer := authority.New("key")
	f := open(t, "SASL_PLAINTEXT", tokenSettings("file:"+write(t, filepath.Join(t.TempDir(), "keys"), issuer.KeySet()),
		"connections.max.reauth.ms=7200000", "sasl.oauthbearer.sub.claim.name=azp", "sasl.oauthbearer.clock.skew.seconds=7200")...)
	for validFor, want := range map[time.Duration]time.Duration{time.Hour: time.Hour, 9 * time.Hour: 2 * time.Hour, -time.Hour: time.Hour} {
		token := issuer.Token("x", authority.Claims{"azp": "app", "exp": time.Now().Add(validFor).Unix()})
		_, identity, err := f.begin(t, config.OAuthBearer).Step(t.Context(), []byte(bearer(token)))
		if err != nil || identity.Principal != "User:app" || time.Until(identity.Expires).Round(time.Hour) != want {
			t.Errorf("valid for %v: got %+v, %v", validFor, identity, err)
		}
	}
}

// publisher serves a key set, or fails while it has none.
type publisher struct {
	keys    atomic.Value
	fetches atomic.Int32
}

func (p *publisher) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	p.fetches.Add(1)
	keys, _ := p.keys.Load().(string)
	if keys == "" {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_, _ = io.WriteString(w, keys)
}

func TestKeysOutliveAnOutageButNotTheirWithdrawal(t *testing.T) {
	var p publisher
	server := httptest.NewServer(&p)
	t.Cleanup(server.Close)
	first, second := authority.New("first"), authority.New("second")
	f := open(t, "SASL_PLAINTEXT", tokenSettings(server.URL,
		"sasl.oauthbearer.jwks.endpoint.refresh.ms=2", "sasl.oauthbearer.jwks.endpoint.retry.backoff.ms=1", "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms=4")...)
	if f.accepts(t, first) {
		t.Error("a token was accepted without keys")
	}
	p.keys.Store(first.KeySet())
	eventually(t, "the keys arrive", func() bool { return f.accepts(t, first) })
	p.keys.Store("")
	eventually(t, "the outage is logged", func() bool { return f.logged("keys_in_use=1") > 0 })
	if !f.accepts(t, first) {
		t.Error("the outage took the keys away")
	}
	p.keys.Store(second.KeySet())
	eventually(t, "the old key is withdrawn", func() bool { return !f.accepts(t, first) && f.accepts(t, second) })
}

func TestNewKeyIsFetchedAtOnceButClientsCannotFloodTheIssuer(t *testing.T) {
	var p publisher
	first, second := authority.New("first"), authority.New("second")
	p.keys.Store(first.KeySet())
	server := httptest.NewTLSServer(&p)
	t.Cleanup(server.Close)
	trust := write(t, filepath.Join(t.TempDir(), "trust"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	f := open(t, "SASL_PLAINTEXT", tokenSettings(server.URL, "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms=3600000",
		"sasl.jaas.config="+jaas.OAuthBearerModule+` required ssl.truststore.location="`+trust+`";`)...)
	eventually(t, "the keys arrive", func() bool { return len(f.tokens.keys.known("first")) > 0 })
	p.keys.Store(second.KeySet())
	if !f.accepts(t, second) {
		t.Error("the new key was not fetched")
	}
	for range 20 {
		f.accepts(t, first)
	}
	if got := p.fetches.Load(); got != 2 {
		t.Errorf("%d fetches", got)
	}
}

func TestBadKeyFileStopsTheStart(t *testing.T) {
	dir := t.TempDir()
	for path, want := range map[string]string{
		dir + "/none": "no such file", write(t, dir+"/page", "<html>"): "not a JSON web key set", write(t, dir+"/empty", `{"keys":[]}`): "holds no RSA",
	} {
		if _, err := tryOpen(t, "SASL_PLAINTEXT", tokenSettings("file:"+path)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
