package clientconfig

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/cordwood/cordwood/internal/jaas"
	"github.com/cordwood/cordwood/internal/keystore"
)

const tokenURLKey = "sasl.oauthbearer.token.endpoint.url"

// javaOnlyKeys name code that decides how a client signs in. Kafka's own classes for the two grants that
// FromProperties knows are the only ones that it can stand in for.
var (
	javaOnlyKeys = []string{
		"config.providers", "sasl.client.callback.handler.class", "sasl.login.callback.handler.class", "sasl.login.class",
		"sasl.oauthbearer.jwt.retriever.class", "sasl.oauthbearer.assertion.file", "sasl.oauthbearer.assertion.private.key.file",
		"ssl.engine.factory.class",
	}
	knownClasses = []string{
		"OAuthBearerLoginCallbackHandler", "secured.OAuthBearerLoginCallbackHandler",
		"DefaultJwtRetriever", "ClientCredentialsJwtRetriever", "FileJwtRetriever",
	}
)

type properties map[string]string

func (p properties) get(key string) string { return strings.TrimSpace(p[key]) }

// FromProperties reads client.id and the settings for TLS and SASL, and loads the stores that they name.
// It passes over other keys, since such a file is often shared with producers and consumers.
func FromProperties(settings map[string]string) (c Config, err error) {
	p := properties(settings)
	for _, key := range javaOnlyKeys {
		class := strings.TrimPrefix(p.get(key), "org.apache.kafka.common.security.oauthbearer.")
		if class != "" && !slices.Contains(knownClasses, class) {
			return c, fmt.Errorf("%s is not supported; use a copy of the file without it, with a password, a client secret or a token file", key)
		}
	}
	protocol := strings.ToUpper(cmp.Or(p.get("security.protocol"), "PLAINTEXT"))
	if !slices.Contains([]string{"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}, protocol) {
		return c, errors.New("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")
	}
	if strings.HasSuffix(protocol, "SSL") {
		if c.TLS, err = p.tls(); err != nil {
			return c, err
		}
	}
	if strings.HasPrefix(protocol, "SASL") {
		c.SASL, err = p.sasl()
	}
	c.ClientID = p.get("client.id")
	return c, err
}

func (p properties) tls() (*tls.Config, error) {
	const key = "ssl.endpoint.identification.algorithm"
	_, given := p[key]
	if algorithm := p.get(key); algorithm != "" && !strings.EqualFold(algorithm, "https") {
		return nil, errors.New(key + " must be https, or empty to accept a certificate for any host")
	}
	config, err := NewTLS(keystore.FromSettings(p.get), !given || p.get(key) != "")
	if versions := p.get("ssl.enabled.protocols"); err == nil && versions != "" && !strings.Contains(versions, "TLSv1.2") {
		config.MinVersion = tls.VersionTLS13
	}
	return config, err
}

func (p properties) sasl() (sasl.Mechanism, error) {
	mechanism := strings.ToUpper(p.get("sasl.mechanism"))
	if !slices.Contains([]string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"}, mechanism) {
		return nil, errors.New("sasl.mechanism must be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER")
	}
	var login jaas.Login
	if line := p.get("sasl.jaas.config"); line != "" {
		var err error
		if login, err = jaas.Parse(line); err != nil {
			return nil, fmt.Errorf("sasl.jaas.config: %w", err)
		}
	}
	user, password := login.Options["username"], login.Options["password"]
	switch {
	case mechanism == "OAUTHBEARER":
		return p.bearer(login.Options)
	case user == "" || password == "":
		module := jaas.ScramModule
		if mechanism == "PLAIN" {
			module = jaas.PlainModule
		}
		return nil, fmt.Errorf(`%s needs sasl.jaas.config=%s required username="NAME" password="PASSWORD";`, mechanism, module)
	case strings.EqualFold(login.Options["tokenauth"], "true"):
		return nil, errors.New("sasl.jaas.config: delegation tokens are not supported; sign in as their owner")
	}
	return Password(mechanism, user, password)
}

// bearer takes the grant from the settings, or else from the JAAS options, which also say how to trust the issuer.
func (p properties) bearer(options properties) (sasl.Mechanism, error) {
	extensions := map[string]string{}
	for option, value := range options {
		if name, found := strings.CutPrefix(option, "extension_"); found {
			extensions[name] = value
		}
	}
	endpoint, err := url.Parse(p.get(tokenURLKey))
	switch {
	case err == nil && endpoint.Scheme == "file" && cmp.Or(endpoint.Path, endpoint.Opaque) != "" && endpoint.Host == "":
		return Bearer(TokenFile(cmp.Or(endpoint.Path, endpoint.Opaque)), extensions), nil
	case err != nil || endpoint.Scheme != "https" && endpoint.Scheme != "http":
		return nil, errors.New("OAUTHBEARER needs " + tokenURLKey + ": the issuer's https://HOST/PATH, or file:///PATH of a file with a token")
	}
	const idKey, secretKey = "sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.credentials.client.secret"
	grant := ClientCredentials{
		URL: endpoint.String(), ID: cmp.Or(p.get(idKey), options["clientId"]), Secret: cmp.Or(p.get(secretKey), options["clientSecret"]),
		Scope: cmp.Or(p.get("sasl.oauthbearer.scope"), options["scope"]),
	}
	if grant.ID == "" || grant.Secret == "" {
		return nil, fmt.Errorf("OAUTHBEARER needs %s and %s, or clientId and clientSecret in sasl.jaas.config", idKey, secretKey)
	}
	if grant.TLS, err = options.tls(); err != nil {
		return nil, fmt.Errorf("sasl.jaas.config: %w", err)
	}
	return Bearer(grant.Tokens(), extensions), nil
}
