package config

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/cordwood/cordwood/internal/jaas"
	"github.com/cordwood/cordwood/internal/keystore"
)

// The SASL mechanisms.
const (
	Plain       = "PLAIN"
	ScramSHA256 = "SCRAM-SHA-256"
	ScramSHA512 = "SCRAM-SHA-512"
	OAuthBearer = "OAUTHBEARER"
	kerberos    = "GSSAPI"
)

var loginModules = map[string]string{
	Plain: jaas.PlainModule, ScramSHA256: jaas.ScramModule, ScramSHA512: jaas.ScramModule, OAuthBearer: jaas.OAuthBearerModule,
}

// Security is how a listener is protected. It holds secrets. With neither part it is PLAINTEXT.
type Security struct {
	TLS  *TLS
	SASL *SASL
}

// RequiresSignIn reports whether anonymous clients are kept out.
func (s Security) RequiresSignIn() bool {
	return s.SASL != nil || s.TLS != nil && s.TLS.ClientAuth == ClientAuthRequired
}

// ClientAuth is a value of ssl.client.auth.
type ClientAuth string

// The values of ssl.client.auth.
const (
	ClientAuthNone      ClientAuth = "none"
	ClientAuthRequested ClientAuth = "requested"
	ClientAuthRequired  ClientAuth = "required"
)

// TLS holds a listener's ssl.* settings. Nothing has been read from their files.
type TLS struct {
	Stores                  keystore.Stores
	ClientAuth              ClientAuth
	PrincipalMappingRules   string
	Protocols, CipherSuites []string
}

// SASL holds a listener's sasl.* settings.
type SASL struct {
	// Mechanisms has at least one.
	Mechanisms []Mechanism
}

// Mechanism is one way to sign in.
type Mechanism struct {
	Name string
	// Login holds the options of the JAAS line, if there is one: for PLAIN each user_NAME, and the
	// username and password with which a broker signs in to others.
	Login map[string]string
	// MaxSession is 0 for no limit.
	MaxSession time.Duration
	// Tokens is set for OAUTHBEARER.
	Tokens *Tokens
}

// Tokens says which bearer tokens are valid.
type Tokens struct {
	KeysURL                         *url.URL
	Refresh, MinBackoff, MaxBackoff time.Duration
	// Audience and Issuer are not checked if they are empty.
	Audience     []string
	Issuer       string
	ClockSkew    time.Duration
	SubjectClaim string
}

// HTTP is how the HTTP port is protected.
type HTTP struct {
	// Listener names the listener whose sign-in it shares.
	Listener string
	// TLS is nil for none.
	TLS *TLS
	// AllowedHosts are further names by which the console may be reached.
	AllowedHosts []string
}

// security resolves the settings of a listener.
func (b *Broker) security(listener string) (security Security, err error) {
	protocol, err := b.protocol(listener)
	if err != nil {
		return security, err
	}
	view := listenerView{broker: b, listener: listener}
	if strings.HasPrefix(protocol, "SASL_") {
		security.SASL, err = view.sasl()
	}
	if err == nil && strings.HasSuffix(protocol, "SSL") {
		security.TLS, err = view.tls(security.SASL != nil)
	}
	if err != nil {
		return security, fmt.Errorf("listener %s: %w", listener, err)
	}
	return security, nil
}

func (v listenerView) tls(besideSASL bool) (*TLS, error) {
	settings := &TLS{
		Stores:                keystore.FromSettings(func(key string) string { return v.value(key).text }),
		ClientAuth:            ClientAuth(v.value("ssl.client.auth").text),
		PrincipalMappingRules: v.value("ssl.principal.mapping.rules").text,
		Protocols:             v.value("ssl.enabled.protocols").list,
		CipherSuites:          v.value("ssl.cipher.suites").list,
	}
	if _, own := v.broker.given[v.key("ssl.client.auth")]; besideSASL && !own {
		settings.ClientAuth = ClientAuthNone // KIP-684.
	}
	switch stores := settings.Stores; {
	case stores.KeyStoreLocation == "" && stores.Key == "":
		return nil, fmt.Errorf("TLS needs a key: set ssl.keystore.location, or %s", v.key("ssl.keystore.location"))
	case settings.ClientAuth != ClientAuthNone && stores.TrustStoreLocation == "" && stores.TrustedCertificates == "":
		return nil, fmt.Errorf("ssl.client.auth is %s, so set ssl.truststore.location to the authorities of your clients' certificates", settings.ClientAuth)
	}
	return settings, nil
}

func (v listenerView) sasl() (*SASL, error) {
	const choices = "set sasl.enabled.mechanisms to some of PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER"
	settings := &SASL{}
	for _, name := range splitList(strings.ToUpper(v.value("sasl.enabled.mechanisms").text)) {
		if name == kerberos {
			v.broker.withoutKerberos = append(v.broker.withoutKerberos, v.listener)
			continue
		}
		if loginModules[name] == "" {
			return nil, fmt.Errorf("there is no mechanism %s: %s", quote(name), choices)
		}
		mechanism, err := listenerView{v.broker, v.listener, name}.resolveMechanism()
		if err != nil {
			return nil, err
		}
		settings.Mechanisms = append(settings.Mechanisms, mechanism)
	}
	if len(settings.Mechanisms) == 0 {
		return nil, fmt.Errorf("GSSAPI (Kerberos), which is Kafka's default, is not supported: %s", choices)
	}
	return settings, nil
}

func (v listenerView) resolveMechanism() (mechanism Mechanism, err error) {
	mechanism = Mechanism{Name: v.mechanism, MaxSession: v.value("connections.max.reauth.ms").duration()}
	if mechanism.Login, err = v.login(); err != nil {
		return mechanism, err
	}
	switch v.mechanism {
	case Plain:
		for option := range mechanism.Login {
			if strings.HasPrefix(option, "user_") {
				return mechanism, nil
			}
		}
		err = fmt.Errorf(`PLAIN has no users, and no JAAS file is read: set %s=%s required user_NAME="PASSWORD";`,
			v.key("sasl.jaas.config"), jaas.PlainModule)
	case OAuthBearer:
		mechanism.Tokens, err = v.tokens()
	}
	return mechanism, err
}

// login passes over a line that is shared with other mechanisms and is meant for one of them.
func (v listenerView) login() (map[string]string, error) {
	key, given := v.find("sasl.jaas.config")
	if !given || v.broker.given[key] == "" {
		return nil, nil
	}
	login, err := jaas.Parse(v.broker.given[key])
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s cannot be read: %w", key, err)
	case login.Module == loginModules[v.mechanism]:
		return login.Options, nil
	case key != v.key("sasl.jaas.config"):
		return nil, nil
	case v.mechanism != Plain && slices.Contains([]string{jaas.PlainModule, jaas.ScramModule}, login.Module):
		return login.Options, nil // A common slip, which Kafka forgives.
	}
	return nil, fmt.Errorf("%s must name %s, because other login modules cannot be loaded", key, loginModules[v.mechanism])
}

func (v listenerView) tokens() (*Tokens, error) {
	const prefix = "sasl.oauthbearer."
	tokens := &Tokens{
		Refresh:      v.value(prefix + "jwks.endpoint.refresh.ms").duration(),
		MinBackoff:   v.value(prefix + "jwks.endpoint.retry.backoff.ms").duration(),
		MaxBackoff:   v.value(prefix + "jwks.endpoint.retry.backoff.max.ms").duration(),
		Audience:     v.value(prefix + "expected.audience").list,
		Issuer:       v.value(prefix + "expected.issuer").text,
		ClockSkew:    time.Duration(v.value(prefix+"clock.skew.seconds").integer) * time.Second,
		SubjectClaim: v.value(prefix + "sub.claim.name").text,
	}
	var err error
	tokens.KeysURL, err = url.Parse(v.value(prefix + "jwks.endpoint.url").text)
	switch {
	case err != nil || !slices.Contains([]string{"https", "http", "file"}, tokens.KeysURL.Scheme) || tokens.KeysURL.User != nil:
		return nil, fmt.Errorf("OAUTHBEARER accepts only signed tokens: set %sjwks.endpoint.url to the https:, http: or file: URL "+
			"of the issuer's keys, without a user or password", prefix)
	case len(tokens.Audience) == 0 && !v.value(prefix+"allow.unverified.audience").boolean:
		return nil, fmt.Errorf("tokens meant for other services would be accepted: set %sexpected.audience, or %[1]sallow.unverified.audience=true", prefix)
	case tokens.Issuer == "" && !v.value(prefix+"allow.unverified.issuer").boolean:
		return nil, fmt.Errorf("any issuer that shares the keys would be accepted: set %sexpected.issuer, or %[1]sallow.unverified.issuer=true", prefix)
	}
	return tokens, nil
}

func (b *Broker) resolveHTTP() (http HTTP, err error) {
	chosen := max(0, slices.IndexFunc(b.Listeners, func(l Listener) bool { return l.RequiresSignIn() && !l.Controller }))
	if name, _ := b.value("http.listener.name"); name.text != "" {
		if chosen = slices.IndexFunc(b.Listeners, func(l Listener) bool { return strings.EqualFold(l.Name, name.text) }); chosen < 0 {
			return http, fmt.Errorf("http.listener.name is %s, which is not a listener for clients", quote(name.text))
		}
	}
	listener := b.Listeners[chosen]
	allowed, _ := b.value("http.allowed.hosts")
	http.Listener, http.AllowedHosts = listener.Name, allowed.list
	if enabled, _ := b.value("http.ssl.enable"); !enabled.boolean {
		return http, nil
	}
	if http.TLS, err = (listenerView{broker: b, listener: listener.Name}).tls(listener.SASL != nil); err != nil {
		return http, fmt.Errorf("http.ssl.enable: %w", err)
	}
	if listener.TLS == nil {
		http.TLS.ClientAuth = ClientAuthNone
	}
	return http, nil
}
