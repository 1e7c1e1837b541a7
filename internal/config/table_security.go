package config

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// secret is a value that is never shown: not in errors, and not by DescribeConfigs.
var secret = kind{configType: kmsg.ConfigTypePassword, accepts: "a secret", read: anyText.read}

var storeType = anyText.where("JKS, PKCS12 or PEM", func(v value) bool {
	return slices.Contains([]string{"JKS", "JCEKS", "PKCS12", "PEM"}, strings.ToUpper(v.text))
})

// listenerTable defines the settings that one listener can have to itself, as listener.name.NAME.KEY.
// They are read by Broker.security.
var listenerTable = []setting{
	{name: "ssl.keystore.location", kind: anyText, doc: "A PKCS#12 or PEM file with the broker's key and certificates. It is reloaded when it changes."},
	{name: "ssl.keystore.password", kind: secret, doc: "The password of a PKCS#12 key store."},
	{name: "ssl.keystore.type", kind: storeType, fallback: "JKS", doc: "The content decides whether a store is read as PKCS#12 or PEM."},
	{name: "ssl.keystore.key", kind: secret, doc: "The broker's key as PEM text, in place of a key store."},
	{name: "ssl.keystore.certificate.chain", kind: secret, doc: "That key's certificates as PEM text."},
	{name: "ssl.key.password", kind: secret, doc: "The password of an encrypted PEM key."},
	{name: "ssl.truststore.location", kind: anyText, doc: "A PKCS#12 or PEM file with the authorities of clients' certificates. It is reloaded when it changes."},
	{name: "ssl.truststore.password", kind: secret, doc: "The password of a PKCS#12 trust store."},
	{name: "ssl.truststore.type", kind: storeType, fallback: "JKS", doc: "As ssl.keystore.type."},
	{name: "ssl.truststore.certificates", kind: secret, doc: "The authorities as PEM text, in place of a trust store."},
	{
		name: "ssl.client.auth", kind: oneOf("required", "requested", "none").ignoringCase(), fallback: "none",
		doc: "Whether clients show a certificate. A SASL_SSL listener takes this only with its own prefix.",
	},
	{
		name: "ssl.principal.mapping.rules", kind: anyText, fallback: "DEFAULT",
		doc: "Rules that make a user's name of a certificate's subject, each DEFAULT or RULE:PATTERN/REPLACEMENT/ with an optional L or U.",
	},
	{
		name: "ssl.endpoint.identification.algorithm", kind: anyText, fallback: "https",
		doc: "If it is empty, the certificates of other nodes need not be for their host names.",
	},
	{name: "ssl.enabled.protocols", kind: anyList, fallback: "TLSv1.2,TLSv1.3", doc: "The versions of TLS. Those before 1.2 are never used."},
	{name: "ssl.cipher.suites", kind: anyList, doc: "The cipher suites to allow, by their standard names. By default, Go's."},
	{
		name: "sasl.enabled.mechanisms", kind: anyList, fallback: "GSSAPI",
		doc: "The mechanisms of SASL listeners, from PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER.",
	},
	{name: "sasl.jaas.config", kind: secret, doc: "A mechanism's JAAS line. That of PLAIN lists its users."},
	{
		name: "connections.max.reauth.ms", kind: longFrom(0), fallback: "0",
		doc: "The time after which a SASL client must sign in again; 0 for only when its token expires.",
	},
	{name: "sasl.oauthbearer.token.endpoint.url", kind: anyText, doc: "Where a node gets the token with which it signs in to others."},
	{name: "sasl.oauthbearer.jwks.endpoint.url", kind: anyText, doc: "The https:, http: or file: URL of the keys that sign tokens."},
	{name: "sasl.oauthbearer.jwks.endpoint.refresh.ms", kind: longFrom(1), fallback: "3600000", doc: "How often those keys are read again."},
	{
		name: "sasl.oauthbearer.jwks.endpoint.retry.backoff.ms", kind: longFrom(1), fallback: "100",
		doc: "The first wait after they could not be read. It doubles with each failure.",
	},
	{
		name: "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", kind: longFrom(1), fallback: "10000",
		doc: "The longest such wait, and the least time between the reads that tokens with unknown keys bring about.",
	},
	{name: "sasl.oauthbearer.expected.audience", kind: anyList, doc: "A token's aud claim must hold one of these."},
	{name: "sasl.oauthbearer.expected.issuer", kind: anyText, doc: "A token's iss claim must be this."},
	{name: "sasl.oauthbearer.allow.unverified.audience", kind: boolean, fallback: "false", doc: "Whether the expected audience may be left out."},
	{name: "sasl.oauthbearer.allow.unverified.issuer", kind: boolean, fallback: "false", doc: "Whether the expected issuer may be left out."},
	{name: "sasl.oauthbearer.clock.skew.seconds", kind: intFrom(0), fallback: "30", doc: "How far the issuer's clock may be off."},
	{name: "sasl.oauthbearer.sub.claim.name", kind: anyText, fallback: "sub", doc: "The claim that names the user."},
}

var signInTable = []setting{
	{
		name: "connection.failed.authentication.delay.ms", kind: intFrom(0), fallback: "100",
		doc:      "The wait before a failed sign-in is answered.",
		toBroker: func(b *Broker, v value) { b.FailedAuthenticationDelay = v.duration() },
	},
	{
		name: "sasl.scram.initial.users", kind: secret,
		doc:      "Credentials to create at the start if they are missing, such as SCRAM-SHA-512=[name=admin,password=...], with commas between them.",
		toBroker: func(b *Broker, v value) { b.InitialUsers = v.text },
	},
	{
		name: "http.listener.name", kind: anyText,
		doc: "The listener whose sign-in and key store the HTTP port shares. By default, the first that requires a sign-in, or else the first.",
	},
	{name: "http.ssl.enable", kind: boolean, fallback: "false", doc: "Whether the HTTP port uses TLS."},
	{
		name: "http.allowed.hosts", kind: hostNames,
		doc: "Host names by which the web console may be reached, beyond addresses, localhost and the broker's own; * for any.",
	},
}

var hostNames = anyList.where("a list of host names without scheme or port, or *", func(v value) bool {
	return !slices.ContainsFunc(v.list, func(name string) bool { return name != "*" && strings.ContainsAny(name, "*/:@ \t") })
})

// builtIn accepts the names of the classes whose work is built in. They are given without Kafka's package.
func builtIn(classes ...string) kind {
	return anyText.where("empty or Kafka's own "+strings.Join(classes, " or "), func(v value) bool {
		return v.text == "" || strings.HasPrefix(v.text, "org.apache.kafka.common.security.") &&
			slices.Contains(classes, v.text[strings.LastIndex(v.text, ".")+1:])
	}).because("Java plug-ins cannot be loaded")
}

// securitySafeguards hold for a listener's own keys too.
var securitySafeguards = []setting{
	{name: "principal.builder.class", kind: builtIn("DefaultKafkaPrincipalBuilder")},
	{
		name: "sasl.server.callback.handler.class",
		kind: builtIn("PlainServerCallbackHandler", "ScramServerCallbackHandler", "OAuthBearerValidatorCallbackHandler"),
	},
	{name: "sasl.oauthbearer.jwt.validator.class", kind: builtIn("DefaultJwtValidator", "BrokerJwtValidator")},
	{name: "ssl.engine.factory.class", kind: builtIn("DefaultSslEngineFactory")},
	{name: "ssl.provider", kind: anyText.where("empty or SunJSSE", func(v value) bool { return v.text == "" || v.text == "SunJSSE" }).because("TLS is Go's")},
	{name: "security.providers", kind: noPlugin},
}
