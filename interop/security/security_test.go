package security

import (
	"cmp"
	"context"
	"encoding/pem"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/e2e/authority"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/internal/jaas"
	"github.com/cordwood/cordwood/internal/keystore"
	"github.com/cordwood/cordwood/interop/internal/cache"
	"github.com/cordwood/cordwood/interop/internal/kafka"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

const (
	confluentRelease = "2.16.2"
	// clientName has parts that Go and Java spell differently.
	clientName = `EMAILADDRESS=app@example.com, OU=a\=b + UID=7, CN=App\, No \#1, DC=example`
)

func TestMain(m *testing.M) { rig.Main(m) }

// site is a broker with its stores.
type site struct {
	t      *testing.T
	dir    string
	java   kafka.Kafka
	issuer *authority.Authority
	// values fills in the variables of settings files.
	values map[string]string
}

func (s *site) run(environment []string, line ...string) string {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*time.Minute)
	defer cancel()
	var stderr strings.Builder
	command := exec.CommandContext(ctx, line[0], line[1:]...)
	command.Dir, command.Env, command.Stderr = s.dir, append(os.Environ(), environment...), &stderr
	stdout, err := command.Output()
	if err != nil {
		s.t.Fatalf("%s: %v, after printing:\n%s%s", command, err, stdout, &stderr)
	}
	return string(stdout)
}

func (s *site) write(name string, lines ...string) string {
	path := filepath.Join(s.dir, name)
	rig.Check(s.t, os.WriteFile(path, []byte(os.Expand(strings.Join(lines, "\n"), func(key string) string { return s.values[key] })), 0o600))
	return path
}

func (s *site) keytool(store string, arguments ...string) {
	s.run(nil, append([]string{"keytool", "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-noprompt", "-storepass", "changeit", "-keystore", store}, arguments...)...)
}

func startSite(t *testing.T) *site {
	s := &site{t: t, dir: t.TempDir(), issuer: authority.New("key")}
	var err error
	s.java, err = rig.Apache(t).Compile(s.dir, "testdata/SignIn.java", "testdata/Subject.java")
	rig.Check(t, err)
	for owner, name := range map[string]string{"broker": "CN=broker", "client": clientName} {
		s.keytool(owner+".p12", "-genkeypair", "-keyalg", "EC", "-alias", owner, "-dname", name, "-ext", "SAN=ip:127.0.0.1")
		identity, err := keystore.Stores{KeyStoreLocation: filepath.Join(s.dir, owner+".p12"), KeyStorePassword: "changeit"}.Read().Identity()
		rig.Check(t, err)
		s.write(owner+".pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: identity.Leaf.Raw})))
	}
	s.keytool("trust.p12", "-importcert", "-file", "client.pem")
	keys := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, s.issuer.KeySet()) }))
	t.Cleanup(keys.Close)

	broker := rig.NewCordwood(t)
	subject := s.run(nil, s.java.Command("Subject", "client.pem")...)
	s.values = map[string]string{"DIR": s.dir, "JWKS": keys.URL, "PLAINTEXT": broker.Addr, "SUBJECT": strings.ReplaceAll(subject, `\`, `\\`)}
	for _, listener := range []string{"SSL", "SASL_SSL"} {
		s.values[listener], err = server.FreeAddr()
		rig.Check(t, err)
	}
	settings, err := os.ReadFile("testdata/server.properties")
	rig.Check(t, err)
	listen := slices.Index(broker.Command, "--listen")
	broker.Command[listen], broker.Command[listen+1] = "--config", s.write("server.properties", string(settings))
	rig.Check(t, broker.Start())
	return s
}

func (s *site) javaSettings(name, protocol string, lines ...string) string {
	return s.write(name, append(lines, "bootstrap.servers=${"+protocol+"}", "security.protocol="+protocol, "fetch.max.wait.ms=10",
		"ssl.truststore.location=${DIR}/broker.pem", "ssl.truststore.type=PEM")...)
}

func (s *site) javaPassword(name, mechanism, user, password string, lines ...string) string {
	module := cmp.Or(map[string]string{"PLAIN": jaas.PlainModule}[mechanism], jaas.ScramModule)
	return s.javaSettings(name, "SASL_SSL", append(lines, "sasl.mechanism="+mechanism,
		"sasl.jaas.config="+module+` required username="`+user+`" password="`+password+`";`)...)
}

func (s *site) configs(arguments ...string) string {
	admin := s.javaPassword("admin", "SCRAM-SHA-512", "admin", "admin-secret")
	return s.run(nil, append(s.java.Command("org.apache.kafka.tools.ConfigCommand", "--bootstrap-server", s.values["SASL_SSL"], "--command-config", admin), arguments...)...)
}

// expect runs a client's program with files whose names say whether they should be refused.
func (s *site) expect(environment, program []string, files ...string) {
	s.t.Helper()
	var want string
	for _, file := range files {
		want += filepath.Base(file) + map[bool]string{false: " ok\n", true: " refused\n"}[strings.HasPrefix(filepath.Base(file), "bad")]
	}
	if got := s.run(environment, append(program, files...)...); got != want {
		s.t.Errorf("got\n%swant\n%s", got, want)
	}
}

var passwords = map[string]string{"PLAIN": "plain-secret", "SCRAM-SHA-256": "short-secret", "SCRAM-SHA-512": "long-secret"}

func (s *site) signInWithJava() {
	var allowed []string
	token := func(name string, issuer *authority.Authority) string {
		url := "file://" + s.write(name+".jwt", issuer.Token("alice", nil))
		allowed = append(allowed, url)
		return s.javaSettings(name, "SASL_SSL", "sasl.mechanism=OAUTHBEARER", "sasl.jaas.config="+jaas.OAuthBearerModule+" required;",
			"sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",
			"sasl.oauthbearer.token.endpoint.url="+url)
	}
	files := []string{
		s.javaSettings("certificate", "SSL", "ssl.keystore.location=${DIR}/client.p12", "ssl.keystore.password=changeit"),
		s.javaSettings("bad-certificate", "SSL", "ssl.protocol=TLSv1.2"),
		token("token", s.issuer), token("bad-token", authority.New("key")),
		s.javaPassword("renewed", "SCRAM-SHA-256", "alice", passwords["SCRAM-SHA-256"], "renewals=1"),
	}
	for _, mechanism := range slices.Sorted(maps.Keys(passwords)) {
		files = append(files, s.javaPassword(mechanism, mechanism, "alice", passwords[mechanism]), s.javaPassword("bad-"+mechanism, mechanism, "alice", "wrong"))
	}
	s.expect(nil, s.java.Command("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls="+strings.Join(allowed, ","), "SignIn"), files...)
}

func (s *site) signInWithLibrdkafka() {
	// A wheel fits one version of Python.
	python := strings.TrimSpace(s.run(nil, "python3", "-c", "import sys; print(sys.implementation.cache_tag)"))
	dir, err := cache.Install("confluent-kafka-"+confluentRelease+"-"+python, cache.Installer{
		Command: []string{"python3", "-m", "pip", "install", "--only-binary=:all:", "--target=packages", "confluent-kafka==" + confluentRelease},
	})
	rig.Check(s.t, err)
	settings := func(name, protocol string, lines ...string) string {
		return s.write(name, append(lines, "bootstrap.servers=${"+protocol+"}", "security.protocol="+protocol, "ssl.ca.location=${DIR}/broker.pem")...)
	}
	files := []string{
		settings("certificate", "SSL", "ssl.keystore.location=${DIR}/client.p12", "ssl.keystore.password=changeit"),
		settings("token", "SASL_SSL", "sasl.mechanism=OAUTHBEARER", "token="+s.issuer.Token("alice", nil)),
		settings("bad-token", "SASL_SSL", "sasl.mechanism=OAUTHBEARER", "token="+authority.New("key").Token("alice", nil)),
	}
	for _, mechanism := range slices.Sorted(maps.Keys(passwords)) {
		for name, password := range map[string]string{mechanism: passwords[mechanism], "bad-" + mechanism: "wrong"} {
			files = append(files, settings(name, "SASL_SSL", "sasl.mechanism="+mechanism, "sasl.username=alice", "sasl.password="+password))
		}
	}
	script, err := filepath.Abs("testdata/sign_in.py")
	rig.Check(s.t, err)
	s.expect([]string{"PYTHONPATH=" + filepath.Join(dir, "packages")}, []string{"python3", script}, files...)
}

func TestClientsSignInByEachMechanism(t *testing.T) {
	s := startSite(t)
	s.configs("--alter", "--user", "alice", "--add-config", "SCRAM-SHA-256=[iterations=8192,password=short-secret],SCRAM-SHA-512=[password=long-secret]")
	// Most of librdkafka's time is spent waiting.
	t.Run("clients", func(t *testing.T) {
		for name, signIn := range map[string]func(*site){"Java": (*site).signInWithJava, "librdkafka": (*site).signInWithLibrdkafka} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				own := *s
				own.t, own.dir = t, t.TempDir()
				signIn(&own)
			})
		}
	})

	s.configs("--alter", "--user", "alice", "--delete-config", "SCRAM-SHA-512")
	got := s.configs("--describe", "--entity-type", "users")
	for _, want := range []string{"'admin' are SCRAM-SHA-512=iterations=4096\n", "'alice' are SCRAM-SHA-256=iterations=8192\n"} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in\n%s", want, got)
		}
	}
	s.configs("--alter", "--broker", "1", "--add-config", "listener.name.ssl.ssl.keystore.location="+filepath.Join(s.dir, "broker.p12"))
}
