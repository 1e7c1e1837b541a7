package clientconfig_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/cordwood/cordwood/brokertest"
	"github.com/cordwood/cordwood/internal/clientconfig"
	"github.com/cordwood/cordwood/internal/e2e/authority"
	"github.com/cordwood/cordwood/internal/jaas"
)

// secret is part of every password here, and must be in no error.
const secret = "hush"

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// properties takes settings as key=value, of which the last counts.
func properties(lines ...string) map[string]string {
	settings := map[string]string{}
	for line := range strings.Lines(strings.Join(lines, "\n")) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		settings[key] = value
	}
	return settings
}

func login(mechanism, options string) string {
	return "sasl.mechanism=" + mechanism + "\nsasl.jaas.config=Module required " + options + ";"
}

// site has an authority, its files, and its token endpoint.
type site struct {
	*testing.T
	issuer *authority.Authority
	grants atomic.Int32
}

func (s *site) file(contents string) string {
	path := filepath.Join(s.TempDir(), "file")
	check(s, os.WriteFile(path, []byte(contents), 0o600))
	return path
}

func (s *site) pkcs12() string {
	identity := []byte(s.issuer.Issue("alice", time.Hour))
	pair, err := tls.X509KeyPair(identity, identity)
	check(s, err)
	store, err := pkcs12.Modern.Encode(pair.PrivateKey, pair.Leaf, nil, secret)
	check(s, err)
	return s.file(string(store))
}

func (s *site) serve(protocol string, more ...string) string {
	return brokertest.Start(s, brokertest.Options{Settings: properties(append(more,
		"listeners="+protocol+"://127.0.0.1:0", "connection.failed.authentication.delay.ms=0",
		"ssl.keystore.location="+s.file(s.issuer.Issue("broker", time.Hour)), "ssl.truststore.location="+s.file(s.issuer.PEM()),
		"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,OAUTHBEARER", "sasl.scram.initial.users=SCRAM-SHA-256=[name=alice,password=hush]",
		"listener.name."+strings.ToLower(protocol)+".plain.sasl.jaas.config="+jaas.PlainModule+` required user_alice="hush";`,
		"sasl.oauthbearer.jwks.endpoint.url=file://"+s.file(s.issuer.KeySet()),
		"sasl.oauthbearer.expected.issuer="+authority.Issuer, "sasl.oauthbearer.expected.audience="+authority.Audience,
	)...)}).Addr()
}

// tokenEndpoint returns the setting of its URL, and the JAAS option that trusts it.
func (s *site) tokenEndpoint() (url, trust string) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		id, password, _ := r.BasicAuth()
		if id != "app" || password != secret || r.FormValue("scope") != "kafka" || r.FormValue("grant_type") != "client_credentials" {
			w.WriteHeader(http.StatusUnauthorized)
			_, _ = fmt.Fprintf(w, `{"error":"invalid_client","error_description":%q}`, password+r.FormValue("client_secret"))
			return
		}
		s.grants.Add(1)
		_, _ = fmt.Fprintf(w, `{"access_token":%q,"expires_in":3600}`, s.issuer.Token(id, nil))
	}))
	s.Cleanup(server.Close)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return "sasl.oauthbearer.token.endpoint.url=" + server.URL, fmt.Sprintf(" ssl.truststore.location=%q", s.file(string(certificate)))
}

// expect connects twice. want is part of the explanation, or empty for success.
func (s *site) expect(want, addr string, lines ...string) {
	s.Helper()
	config, err := clientconfig.FromProperties(properties(lines...))
	check(s, err)
	ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
	defer cancel()
	for range 2 {
		client, err := kgo.NewClient(append(config.Options(), kgo.SeedBrokers(addr), kgo.DisableClientMetrics())...)
		check(s, err)
		err = client.Ping(ctx)
		client.Close()
		got := ""
		if err != nil {
			got = cmp.Or(config.Explain(err), fmt.Errorf("unexplained: %w", err)).Error()
		}
		if (got == "") != (want == "") || !strings.Contains(got, want) || strings.Contains(got, secret) {
			s.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestTLS(t *testing.T) {
	s := &site{T: t, issuer: authority.New("ours")}
	open, mutual, plaintext := s.serve("SSL"), s.serve("SSL", "ssl.client.auth=required"), s.serve("PLAINTEXT")
	ssl := "security.protocol=ssl\nssl.truststore.location=" + s.file(s.issuer.PEM())
	stranger, anyHost := "ssl.truststore.location="+s.file(authority.New("theirs").PEM()), "ssl.endpoint.identification.algorithm="
	byName := strings.Replace(open, "127.0.0.1", "localhost", 1)

	s.expect("", plaintext)
	s.expect("", open, ssl)
	s.expect("", byName, ssl, anyHost)
	s.expect("", mutual, ssl, "ssl.keystore.location="+s.file(s.issuer.Issue("alice", time.Hour)))
	s.expect("", mutual, ssl, "ssl.keystore.location="+s.pkcs12(), "ssl.keystore.password=hush")

	s.expect("ssl.endpoint.identification.algorithm", byName, ssl)
	s.expect("unknown authority", open, ssl, stranger)
	s.expect("unknown authority", open, ssl, stranger, anyHost)
	s.expect("client certificate", mutual, ssl)
	s.expect("security.protocol", open)
	s.expect("security.protocol", plaintext, ssl)
}

func TestSASL(t *testing.T) {
	s := &site{T: t, issuer: authority.New("ours")}
	addr, plaintext := s.serve("SASL_PLAINTEXT"), s.serve("PLAINTEXT")
	const sasl, alice, wrong = "security.protocol=SASL_PLAINTEXT", `username="alice" password="hush"`, `username="alice" password="hush!"`
	s.expect("", addr, sasl, login("PLAIN", alice))
	s.expect("", addr, sasl, login("SCRAM-SHA-256", alice))
	s.expect("refused the PLAIN credentials", addr, sasl, login("PLAIN", wrong))
	s.expect("refused the SCRAM-SHA-256 credentials", addr, sasl, login("SCRAM-SHA-256", wrong))
	s.expect("does not offer SCRAM-SHA-512", addr, sasl, login("SCRAM-SHA-512", alice))
	s.expect("does not use SASL", plaintext, sasl, login("PLAIN", alice))
	s.expect("needs TLS or SASL", addr)

	const fromFile = "sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=file://"
	s.expect("", addr, sasl, fromFile+s.file(s.issuer.Token("app", nil)+"\n"))
	s.expect("refused the OAUTHBEARER credentials", addr, sasl, fromFile+s.file(authority.New("theirs").Token("app", nil)))
	s.expect("cannot get a token", addr, sasl, fromFile+s.file(""))

	url, trust := s.tokenEndpoint()
	s.expect("", addr, sasl, url, login("OAUTHBEARER", `clientId="app" clientSecret="hush" scope="kafka" extension_tenant="a"`+trust))
	if grants := s.grants.Load(); grants != 1 {
		t.Errorf("two connections took %d tokens", grants)
	}
	s.expect("", addr, sasl, url, login("OAUTHBEARER", trust), "sasl.oauthbearer.scope=kafka",
		"sasl.oauthbearer.client.credentials.client.id=app", "sasl.oauthbearer.client.credentials.client.secret=hush",
		"sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler")
	s.expect(`status 401 and error "invalid_client"`, addr, sasl, url, login("OAUTHBEARER", `clientId="app" clientSecret="hush!"`+trust))
	s.expect("token endpoint cannot be reached", addr, sasl, url, login("OAUTHBEARER", `clientId="app" clientSecret="hush"`))
}

func TestSettingsThatCannotWork(t *testing.T) {
	const sasl = "security.protocol=SASL_PLAINTEXT\n"
	s := &site{T: t, issuer: authority.New("ours")}
	for lines, want := range map[string]string{
		"security.protocol=hush": "security.protocol must be",
		"security.protocol=SSL\nssl.endpoint.identification.algorithm=hush":                       "must be https",
		"security.protocol=SSL\nssl.keystore.password=hush!\nssl.keystore.location=" + s.pkcs12(): "ssl.keystore.password is missing or wrong",
		sasl:                          "sasl.mechanism must be",
		sasl + "sasl.mechanism=PLAIN": "PlainLoginModule required username",
		sasl + login("PLAIN", `username="a password="hush"`):                            "sasl.jaas.config: ",
		sasl + login("SCRAM-SHA-256", `username="a" password="hush" tokenauth="true"`):  "delegation tokens",
		sasl + login("OAUTHBEARER", `clientSecret="hush"`):                              "needs sasl.oauthbearer.token.endpoint.url",
		sasl + "sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=http:a": "clientId and clientSecret",
		sasl + "sasl.login.callback.handler.class=com.example.Handler":                  "sasl.login.callback.handler.class is not supported",
	} {
		if _, err := clientconfig.FromProperties(properties(lines)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%q: got %v, want %q", lines, err, want)
		}
	}
}
