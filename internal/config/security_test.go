package config

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/jaas"
)

const plainUsers = jaas.PlainModule + ` required user_alice="hunter2 #1";`

func TestEachListenerTakesItsOwnSettings(t *testing.T) {
	b := load(t, Sources{
		File: fileOf(t,
			"listeners=PLAINTEXT://:1,SSL://:2,SASL_SSL://:3,INSIDE://:4,CONTROLLER://:5", "controller.listener.names=CONTROLLER",
			"listener.security.protocol.map=INSIDE:SASL_PLAINTEXT,CONTROLLER:SSL",
			"ssl.keystore.location=/all", "ssl.truststore.location=/trust", "ssl.client.auth=Required",
			"listener.name.sasl_ssl.ssl.keystore.location=/file", "listener.name.controller.ssl.engine.factory.class=com.example.Unused",
			"sasl.enabled.mechanisms=GSSAPI,SCRAM-SHA-256,SCRAM-SHA-512", "connections.max.reauth.ms=1000",
			"listener.name.inside.sasl.enabled.mechanisms=PLAIN",
			"listener.name.inside.plain.sasl.server.callback.handler.class=org.apache.kafka.common.security.plain.internals.PlainServerCallbackHandler",
			"principal.builder.class=org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder",
		),
		Environment: []string{
			"KAFKA_LISTENER_NAME_SASL_SSL_SSL_KEYSTORE_LOCATION=/variable",
			"KAFKA_LISTENER_NAME_SASL__SSL_SCRAM___SHA___512_CONNECTIONS_MAX_REAUTH_MS=2000",
		},
		Overrides: pairs("listener.name.INSIDE.plain.sasl.jaas.config=" + plainUsers),
	})
	plain, ssl, both, inside := b.Listeners[0], b.Listeners[1], b.Listeners[2], b.Listeners[3]
	if plain.Security != (Security{}) || ssl.SASL != nil || inside.TLS != nil || b.HTTP.Listener != "SSL" {
		t.Errorf("got %+v and %+v", b.Listeners, b.HTTP)
	}
	if got := fmt.Sprint(ssl.TLS.Stores.KeyStoreLocation, ssl.TLS.ClientAuth, both.TLS.Stores.KeyStoreLocation, both.TLS.ClientAuth); got != "/allrequired/variablenone" {
		t.Errorf("got %s", got)
	}
	if m := both.SASL.Mechanisms; len(m) != 2 || m[0].MaxSession != time.Second || m[1].MaxSession != 2*time.Second {
		t.Errorf("got %+v", m)
	}
	if m := inside.SASL.Mechanisms; len(m) != 1 || m[0].Login["user_alice"] != "hunter2 #1" {
		t.Errorf("got %+v", m)
	}
	if got := warnings(b); !strings.Contains(got, "GSSAPI (Kerberos) is not supported") || strings.Contains(got, "unknown") {
		t.Errorf("got %s", got)
	}
}

func TestSecurityThatCannotBeGivenStopsTheStart(t *testing.T) {
	const (
		sasl  = "listeners=SASL_PLAINTEXT://:1|sasl.enabled.mechanisms="
		oauth = sasl + "OAUTHBEARER|sasl.oauthbearer.jwks.endpoint.url="
		own   = "|listener.name.sasl_plaintext.plain."
	)
	for settings, want := range map[string]string{
		sasl + "GSSAPI":      "GSSAPI (Kerberos)",
		sasl + "AWS_MSK_IAM": "there is no mechanism",
		sasl + "PLAIN":       "set listener.name.sasl_plaintext.plain.sasl.jaas.config=",
		sasl + "PLAIN" + own + `sasl.jaas.config=com.example.Ldap required user_a="hunter2";`:       "other login modules cannot be loaded",
		sasl + "PLAIN" + own + "sasl.jaas.config=" + jaas.PlainModule + ` required user_a="hunter2`: "not closed",
		sasl + "PLAIN" + own + "sasl.server.callback.handler.class=com.example.Handler":             "plug-ins",
		sasl + "PLAIN" + own + "ssl.client.auth=required":                                           "cannot differ by mechanism",
		sasl + "OAUTHBEARER":                                                    "only signed tokens",
		oauth + "https://me:hunter2@issuer.test":                                "without a user or password",
		oauth + "file:/k":                                                       "set sasl.oauthbearer.expected.audience",
		oauth + "file:/k|sasl.oauthbearer.expected.audience=a":                  "set sasl.oauthbearer.expected.issuer",
		"principal.builder.class=com.example.Builder":                           "plug-ins",
		"ssl.keystore.type=PKCS11":                                              "JKS, PKCS12 or PEM",
		"ssl.key.password=${vault:kafka:hunter2}":                               "config.providers",
		"listeners=SSL://:1|ssl.keystore.location=/k|ssl.client.auth=requested": "set ssl.truststore.location",
		"listener.security.protocol.map=PLAINTEXT:TLS":                          "give it one of",
		"listener.security.protocol.map=PLAINTEXT:SSL,PLAINTEXT:PLAINTEXT":      "give it one of",
		"http.ssl.enable=true":                                                  "TLS needs a key",
		"http.listener.name=WEB":                                                "not a listener",
	} {
		_, err := Load(Sources{File: fileOf(t, strings.Split(settings, "|")...)})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}

func TestListenNeverWeakensProtection(t *testing.T) {
	const scram = "sasl.enabled.mechanisms=SCRAM-SHA-256"
	b := load(t, Sources{Listen: "127.0.0.1:7", Overrides: pairs("listeners=OUT://:1", "listener.security.protocol.map=OUT:SASL_PLAINTEXT", scram)})
	if l := b.Listeners[0]; len(b.Listeners) != 1 || l.Bind.Port != 7 || !l.RequiresSignIn() {
		t.Errorf("got %+v", b.Listeners)
	}
	_, err := Load(Sources{Listen: ":7", Overrides: pairs("listeners=PLAINTEXT://:1,SASL_PLAINTEXT://:2", scram)})
	if err == nil || !strings.Contains(err.Error(), "--listen would replace") {
		t.Errorf("got %v", err)
	}
}

func TestSlipsInSecuritySettingsWarn(t *testing.T) {
	const lineOfAKey = "MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQg"
	got := warnings(load(t, Sources{File: fileOf(t, "sasl.enabled.mechanisms=PLAIN", "listener.name.plaintext.ssl.client.auht=required", lineOfAKey, "super.users=User:a")}))
	for _, want := range []string{"protect nothing", "did you mean listener.name.plaintext.ssl.client.auth?", "looks like a line of a key", "without authorizer.class.name"} {
		if !strings.Contains(got, want) || strings.Contains(got, lineOfAKey) {
			t.Errorf("want %s, and no key, in\n%s", want, got)
		}
	}
}

func TestProvidersKeepSecretsOutOfTheSettings(t *testing.T) {
	secrets := fileOf(t, "password=from-file", "")
	sources := Sources{Environment: []string{"PASSWORD=from-env"}, Overrides: pairs(
		"config.providers=f,d,e", "config.providers.f.class="+providerPackage+"FileConfigProvider",
		"config.providers.d.class="+providerPackage+"DirectoryConfigProvider", "config.providers.e.class="+providerPackage+"EnvVarConfigProvider",
		"sasl.scram.initial.users=${f:"+secrets+":password} ${d:"+filepath.Dir(secrets)+":server.properties} ${e:PASSWORD}",
	)}
	if got := load(t, sources).InitialUsers; got != "from-file password=from-file from-env" {
		t.Errorf("got %q", got)
	}
	sources.Environment = nil
	if _, err := Load(sources); err == nil || !strings.Contains(err.Error(), `needs "${e:PASSWORD}": there is no such variable`) {
		t.Errorf("got %v", err)
	}
}
