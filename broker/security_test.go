package broker

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/e2e/authority"
	"github.com/cordwood/cordwood/internal/jaas"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/testkit"
	"github.com/cordwood/cordwood/internal/vfs"
)

// Every password in these tests starts with this, so that a leak can be searched for.
const (
	planted       = "hunter2"
	alicePassword = planted + "-alice"
	adminPassword = planted + "-admin"
)

// secured is a broker with a listener of each protocol and every mechanism. Its admin is a super user.
type secured struct {
	fixture
	options Options
	ca      *authority.Authority
	log     *testkit.Transcript
}

func writeFile(t *testing.T, path, contents string) string {
	must(t, os.WriteFile(path, []byte(contents), 0o600))
	return path
}

func startSecured(t *testing.T, settings map[string]string) *secured {
	s, dir := &secured{ca: authority.New("ca"), log: &testkit.Transcript{}}, t.TempDir()
	s.options = inMemory(Options{Logger: slog.New(slog.NewTextHandler(s.log, &slog.HandlerOptions{Level: slog.LevelDebug})), Settings: map[string]string{
		"listeners":                   fmt.Sprintf("SASL_SSL://%s,SSL://%[1]s,SASL_PLAINTEXT://%[1]s,PLAINTEXT://%[1]s", freePort),
		"ssl.keystore.location":       writeFile(t, filepath.Join(dir, "keys.pem"), s.ca.Issue("broker", time.Hour)),
		"ssl.truststore.certificates": s.ca.PEM(), "ssl.client.auth": "required", "ssl.key.password": planted,
		"ssl.principal.mapping.rules": "RULE:^CN=([A-Za-z]+),O=Tests$/$1/L",
		"sasl.enabled.mechanisms":     "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
		"sasl.jaas.config":            jaas.PlainModule + ` required user_alice="` + alicePassword + `" user_bob="` + planted + `";`,
		"sasl.scram.initial.users":    "SCRAM-SHA-512=[name=admin,password=" + adminPassword + "]",

		"sasl.oauthbearer.jwks.endpoint.url": "file:" + writeFile(t, filepath.Join(dir, "jwks"), s.ca.KeySet()),
		"sasl.oauthbearer.expected.audience": authority.Audience, "sasl.oauthbearer.expected.issuer": authority.Issuer,

		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": "User:admin",
		"http.ssl.enable": "true", "connection.failed.authentication.delay.ms": "1",
	}})
	s.options.Listen = ""
	maps.Copy(s.options.Settings, settings)
	s.run(t)
	return s
}

func (s *secured) run(t *testing.T) {
	s.fixture = start(t, s.options)
	s.admin = kadm.NewClient(s.connect("SASL_SSL", "", scram.Auth{User: "admin", Pass: adminPassword}.AsSha512Mechanism()))
}

func (s *secured) addr(listener string) string {
	i := slices.IndexFunc(s.settings.Listeners, func(l config.Listener) bool { return l.Name == listener })
	return s.listeners[i].Socket.Addr().String()
}

// connect shows identity, a key with its certificate, unless that is empty.
func (s *secured) connect(listener, identity string, mechanisms ...sasl.Mechanism) *kgo.Client {
	options := []kgo.Opt{kgo.SeedBrokers(s.addr(listener)), kgo.SASL(mechanisms...), kgo.RequestRetries(0), kgo.ProducerLinger(0)}
	if strings.HasSuffix(listener, "SSL") {
		options = append(options, kgo.DialTLSConfig(s.ca.Client(identity)))
	}
	client, err := kgo.NewClient(options...)
	must(s.t, err)
	s.t.Cleanup(client.Close)
	return client
}

// admitAlice makes the topics "alices" and "hidden", lets alice use the first, and gives her SCRAM credentials.
func (s *secured) admitAlice() {
	s.createTopic("alices", 1)
	s.createTopic("hidden", 1)
	_, err := s.admin.CreateACLs(bounded(s.t), kadm.NewACLs().Allow("User:alice").AllowHosts("127.0.0.1").
		Topics("alices").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead, kadm.OpWrite))
	must(s.t, err)
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		altered, err := s.admin.AlterUserSCRAMs(bounded(s.t), nil, []kadm.UpsertSCRAM{{User: "alice", Mechanism: mechanism, Iterations: 4096, Password: alicePassword}})
		must(s.t, cmp.Or(err, altered.Error()))
	}
}

// visible returns the topics that a client may see, or its error.
func (s *secured) visible(client *kgo.Client) string {
	defer client.Close()
	topics, err := kadm.NewClient(client).ListTopics(bounded(s.t))
	if err != nil {
		return "error: " + err.Error()
	}
	return fmt.Sprint(topics.Names())
}

func (s *secured) mechanisms(password string, issuer *authority.Authority) []sasl.Mechanism {
	return []sasl.Mechanism{
		plain.Auth{User: "alice", Pass: password}.AsMechanism(), scram.Auth{User: "alice", Pass: password}.AsSha256Mechanism(),
		scram.Auth{User: "alice", Pass: password}.AsSha512Mechanism(), oauth.Auth{Token: issuer.Token("alice", nil)}.AsMechanism(),
	}
}

func TestEachMechanismGivesItsPrincipal(t *testing.T) {
	s := startSecured(t, nil)
	s.admitAlice()
	record := func() *kgo.Record { return &kgo.Record{Topic: "alices", Value: []byte("value")} }
	for _, listener := range []string{"SASL_SSL", "SASL_PLAINTEXT"} {
		for _, mechanism := range s.mechanisms(alicePassword, s.ca) {
			client := s.connect(listener, "", mechanism)
			must(t, client.ProduceSync(bounded(t), record()).FirstErr())
			if got := s.visible(client); got != "[alices]" {
				t.Errorf("%s on %s sees %s", mechanism.Name(), listener, got)
			}
		}
	}
	for _, mechanism := range s.mechanisms("wrong", authority.New("ca")) {
		if got := s.visible(s.connect("SASL_SSL", "", mechanism)); !strings.Contains(got, kerr.SaslAuthenticationFailed.Message) {
			t.Errorf("%s with the wrong secret sees %s", mechanism.Name(), got)
		}
	}
	for _, test := range []struct{ name, listener, identity, want string }{
		{"a certificate", "SSL", s.ca.Issue("Alice", time.Hour), "[alices]"},
		{"no certificate", "SSL", "", "error"},
		{"an expired one", "SSL", s.ca.Issue("Alice", -time.Hour), "error"},
		{"a stranger's", "SSL", authority.New("ca").Issue("Alice", time.Hour), "error"},
		{"one that no rule maps", "SSL", s.ca.Issue("4lice", time.Hour), "error"},
		{"a certificate in place of SASL", "SASL_SSL", s.ca.Issue("Alice", time.Hour), "error"},
		{"no SASL", "SASL_PLAINTEXT", "", "error"},
		{"nothing", "PLAINTEXT", "", "[]"},
	} {
		if got := s.visible(s.connect(test.listener, test.identity)); !strings.HasPrefix(got, test.want) {
			t.Errorf("%s on %s sees %s", test.name, test.listener, got)
		}
	}
}

func TestScramUsersAreManagedAndKept(t *testing.T) {
	s := startSecured(t, nil)
	s.admitAlice()
	upsert := func(user string, mechanism kadm.ScramMechanism, iterations int32) kadm.UpsertSCRAM {
		return kadm.UpsertSCRAM{User: user, Mechanism: mechanism, Iterations: iterations, Salt: []byte("salt"), SaltedPassword: []byte("salted")}
	}
	altered, err := s.admin.AlterUserSCRAMs(bounded(t),
		[]kadm.DeleteSCRAM{{User: "alice", Mechanism: kadm.ScramSha256}, {User: "nobody", Mechanism: kadm.ScramSha256}},
		[]kadm.UpsertSCRAM{
			upsert("both", 1, 5000), upsert("both", 2, 6000), upsert("half", 1, 4096), upsert("half", 2, 4095), upsert("slow", 1, 16385),
			upsert("twice", 1, 4096), upsert("twice", 1, 4096), upsert("", 1, 4096), upsert("admin", 2, 4097),
		})
	must(t, err)
	for user, want := range map[string]error{
		"alice": nil, "both": nil, "admin": nil, "nobody": kerr.ResourceNotFound, "twice": kerr.DuplicateResource,
		"half": kerr.UnacceptableCredential, "slow": kerr.UnacceptableCredential, "": kerr.UnacceptableCredential,
	} {
		if got, answered := altered[user]; !answered || fmt.Sprint(got.Err) != fmt.Sprint(want) {
			t.Errorf("%q: got %v, want %v", user, got.Err, want)
		}
	}

	must(t, s.Close())
	s.run(t)
	admin := s.connect("SSL", s.ca.Issue("admin", time.Hour))
	odd, err := (&kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
		{Name: "odd", Mechanism: 3, Iterations: 4096, Salt: []byte("salt")},
	}}).RequestWith(bounded(t), admin)
	if err != nil || odd.Results[0].ErrorCode != kerr.UnsupportedSaslMechanism.Code {
		t.Errorf("an unknown mechanism gave %v, %v", odd, err)
	}
	described, err := kadm.NewClient(admin).DescribeUserSCRAMs(bounded(t))
	must(t, err)
	var got []string
	for _, user := range described.Sorted() {
		got = append(got, fmt.Sprint(user.User, user.CredInfos))
	}
	// The initial user's changed credential is not set back.
	const want = "[admin[SCRAM-SHA-512=iterations=4097] alice[SCRAM-SHA-512=iterations=4096] both[SCRAM-SHA-256=iterations=5000 SCRAM-SHA-512=iterations=6000]]"
	if fmt.Sprint(got) != want {
		t.Errorf("got %v", got)
	}
	mechanisms := s.mechanisms(alicePassword, s.ca)
	if deleted, kept := s.visible(s.connect("SASL_SSL", "", mechanisms[1])), s.visible(s.connect("SASL_SSL", "", mechanisms[2])); kept != "[alices]" || deleted == kept {
		t.Errorf("the deleted credential sees %s, and the other %s", deleted, kept)
	}
}

func TestSettingAStoreToWhatItIsReloadsIt(t *testing.T) {
	s := startSecured(t, nil)
	path := s.options.Settings["ssl.keystore.location"]
	set := func(key, value string) string {
		answers, err := s.admin.AlterBrokerConfigs(bounded(t), []kadm.AlterConfig{{Name: "listener.name.sasl_ssl." + key, Value: &value}}, 1)
		must(t, err)
		return fmt.Sprint(answers[0].Err, answers[0].ErrMessage)
	}
	writeFile(t, path, s.ca.Issue("renewed", time.Hour))
	if got := set("ssl.keystore.location", path); got != "<nil>" {
		t.Fatal(got)
	}
	conn, err := tls.Dial("tcp", s.Addr(), s.ca.Client(""))
	must(t, err)
	if shown := conn.ConnectionState().PeerCertificates[0].Subject.CommonName; conn.Close() != nil || shown != "renewed" {
		t.Errorf("the broker shows %s", shown)
	}
	writeFile(t, path, "damaged")
	for got, want := range map[string]string{
		set("ssl.keystore.location", path): "keeps its old keys", set("ssl.keystore.location", "/other"): "replace the file",
		set("ssl.client.auth", "none"): "read only at the start",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

// fetch returns the status and the body of an HTTPS request.
func (s *secured) fetch(path, identity, authorization string) string {
	request, err := http.NewRequestWithContext(bounded(s.t), http.MethodGet, "https://"+s.HTTPAddr()+path, nil)
	must(s.t, err)
	request.Header.Set("Authorization", authorization)
	response, err := (&http.Transport{TLSClientConfig: s.ca.Client(identity), DisableKeepAlives: true}).RoundTrip(request)
	must(s.t, err)
	body, err := io.ReadAll(response.Body)
	must(s.t, cmp.Or(err, response.Body.Close()))
	return fmt.Sprint(response.StatusCode, response.Header["Www-Authenticate"], " ", string(body))
}

func basic(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

func TestHTTPNeedsTheSameSignInAndRights(t *testing.T) {
	const (
		alices   = `200 [] {"principal":"User:alice","sees_activity":false`
		refused  = `401 [Basic realm="Cordwood", charset="UTF-8" Bearer realm="Cordwood"] `
		rejected = refused + "Authentication failed: Invalid username or password"
	)
	check := func(s *secured, path, identity, authorization, want string) {
		t.Helper()
		if got := s.fetch(path, identity, authorization); !strings.HasPrefix(got, want) {
			t.Errorf("%s with %.20q: got %.200s, want %s", path, authorization, got, want)
		}
	}
	s := startSecured(t, nil)
	s.admitAlice()
	for authorization, want := range map[string]string{
		basic("alice", alicePassword): alices, "Bearer " + s.ca.Token("alice", nil): alices,
		basic("admin", adminPassword): `200 [] {"principal":"User:admin","sees_activity":true`,
		basic("admin", "wrong"):       rejected, basic("nobody", "wrong"): rejected, basic("", ""): rejected,
		"Bearer " + authority.New("ca").Token("alice", nil): refused, "": refused + "sign in",
	} {
		check(s, consoleAPI+"cluster", "", authorization, want)
	}
	check(s, "/", "", "", refused)

	byCertificate := startSecured(t, map[string]string{"http.listener.name": "ssl"})
	byCertificate.admitAlice()
	check(byCertificate, consoleAPI+"cluster", byCertificate.ca.Issue("Alice", time.Hour), "", alices)
	check(byCertificate, consoleAPI+"cluster", "", basic("alice", alicePassword), "401 [] a client certificate is needed")
	for _, path := range []string{"/healthz", "/readyz", "/metrics"} {
		check(s, path, "", "", "200")
		check(byCertificate, path, "", "", "200")
	}
}

func TestHTTPOfAnOpenBrokerNeedsNoSignIn(t *testing.T) {
	f := start(t, inMemory(Options{}))
	for path, want := range map[string]string{"/": "<title>Cordwood", consoleAPI + "cluster": `{"principal":"User:ANONYMOUS"`} {
		if code, body := get(t, f.HTTPAddr(), path); code != http.StatusOK || !strings.Contains(body, want) {
			t.Errorf("%s: got %d %s", path, code, body)
		}
	}
}

func TestSecretsAreShownNowhere(t *testing.T) {
	const ownKey = "listener.name.sasl_ssl.plain.sasl.jaas.config"
	key, chain, _ := strings.Cut(authority.New("ca").Issue("broker", time.Hour), "-----BEGIN CERT")
	s := startSecured(t, map[string]string{
		ownKey: jaas.PlainModule + ` required user_alice="` + alicePassword + `";`, "delegation.token.secret.key": planted,
		"listener.name.ssl.ssl.keystore.location": "", "listener.name.ssl.ssl.keystore.key": key,
		"listener.name.ssl.ssl.keystore.certificate.chain": "-----BEGIN CERT" + chain,
	})
	s.admitAlice()
	token := s.ca.Token("alice", authority.Claims{"aud": "another"})
	var shown []string
	for _, mechanism := range append(s.mechanisms(planted+"-wrong", s.ca), oauth.Auth{Token: token}.AsMechanism(),
		plain.Auth{User: alicePassword, Pass: "alice"}.AsMechanism(), scram.Auth{User: alicePassword, Pass: "alice"}.AsSha256Mechanism()) {
		shown = append(shown, s.visible(s.connect("SASL_SSL", "", mechanism)))
	}
	shown = append(shown, s.fetch("/", "", basic(alicePassword, alicePassword)), s.fetch("/", "", "Bearer "+token), s.fetch("/metrics", "", ""))
	for _, name := range []string{ownKey, "ssl.key.password", "listener.name.ssl.ssl.key.password", "delegation.token.secret.key"} {
		answers, err := s.admin.AlterBrokerConfigs(bounded(t), []kadm.AlterConfig{{Name: name, Value: new(planted + "-new")}}, 1)
		must(t, err)
		shown = append(shown, answers[0].ErrMessage)
	}

	described, err := (&kmsg.DescribeConfigsRequest{IncludeSynonyms: true, IncludeDocumentation: true, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1"},
	}}).RequestWith(bounded(t), s.connect("SASL_SSL", "", oauth.Auth{Token: s.ca.Token("admin", nil)}.AsMechanism()))
	must(t, err)
	if !slices.ContainsFunc(described.Resources[0].Configs, func(c kmsg.DescribeConfigsResponseResourceConfig) bool {
		return c.Name == ownKey && c.IsSensitive && c.Value == nil && c.Source == kmsg.ConfigSourceStaticBrokerConfig
	}) {
		t.Errorf("%s is not described as sensitive", ownKey)
	}
	credential, _ := s.store.Image().Credential("admin", config.ScramSHA512)
	must(t, s.Close())
	stored, printed := s.metadataFiles()
	storedKey := base64.StdEncoding.EncodeToString(credential.StoredKey)
	if strings.Contains(stored, planted) || !strings.Contains(stored, storedKey) || !strings.Contains(printed, `"user":"admin"`) {
		t.Error("the metadata should hold the keys of a credential, and not its password")
	}

	everything := strings.Join(append(shown, string(described.AppendTo(nil)), printed, s.log.String()), "\n")
	for _, secret := range []string{planted, key[40:70], strings.Split(token, ".")[2], storedKey, base64.StdEncoding.EncodeToString(credential.ServerKey)} {
		if at := strings.Index(everything, secret); at >= 0 {
			t.Errorf("a secret is shown after %q", everything[max(0, at-200):at])
		}
	}
	if !strings.Contains(everything, `cordwood_authentications_total{listener="SASL_SSL",mechanism="PLAIN",result="failed"} 2`) {
		t.Error("the failures were not counted")
	}
}

// metadataFiles returns their bytes, and what the dump command prints of them.
func (s *secured) metadataFiles() (stored, printed string) {
	entries, err := s.options.FS.List(s.options.DataDir)
	must(s.t, err)
	for _, entry := range entries {
		if path := filepath.Join(s.options.DataDir, entry.Name); metadata.IsFile(entry.Name) {
			data, err := vfs.ReadFile(s.options.FS, path, 1<<24)
			must(s.t, err)
			file, err := metadata.ReadFile(s.options.FS, path)
			must(s.t, err)
			stored += string(data)
			for _, commit := range file.Entries {
				printed += string(commit.Content)
			}
		}
	}
	return stored, printed
}

func TestExposedPortsAreWarnedOf(t *testing.T) {
	by := func(mechanism string) config.Security {
		return config.Security{SASL: &config.SASL{Mechanisms: []config.Mechanism{{Name: mechanism}}}}
	}
	for _, test := range []struct {
		name, ip  string
		security  config.Security
		encrypted bool
		want      string
	}{
		{"A", "127.0.0.1", config.Security{}, false, ""},
		{"A", "::", config.Security{}, false, "without signing in"},
		{"A", "::", config.Security{TLS: &config.TLS{ClientAuth: config.ClientAuthRequested}}, true, "without signing in"},
		{"A", "::", config.Security{TLS: &config.TLS{ClientAuth: config.ClientAuthRequired}}, true, ""},
		{"A", "::", by(config.Plain), false, "unencrypted"},
		{"A", "::", by(config.Plain), true, ""},
		{"A", "::", by(config.ScramSHA256), false, ""},
		{"HTTP", "::", by(config.ScramSHA256), false, "unencrypted"},
	} {
		var log bytes.Buffer
		b := Broker{logger: slog.New(slog.NewTextHandler(&log, nil))}
		b.warnOfExposure(test.name, &net.TCPAddr{IP: net.ParseIP(test.ip)}, test.security, test.encrypted)
		if got := log.String(); !strings.Contains(got, test.want) || (got == "") != (test.want == "") {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}
