// Package authority issues certificates and bearer tokens for tests.
package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"maps"
	"net"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// The issuer and the audience of tokens.
const (
	Issuer   = "https://issuer.test"
	Audience = "kafka"
)

// Authority signs certificates and tokens with one key. It panics where only a bug could make it fail.
type Authority struct {
	key         *ecdsa.PrivateKey
	certificate *x509.Certificate
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// New returns an authority whose name is also the id of its key.
func New(name string) *Authority {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	return &Authority{key, must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))))}
}

// PEM returns the authority's own certificate.
func (a *Authority) PEM() string { return encode("CERTIFICATE", a.certificate.Raw) }

func encode(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// Issue returns a key and its certificate, as one PEM text, for CN=name,O=Tests at 127.0.0.1.
func (a *Authority) Issue(name string, validFor time.Duration) string {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name, Organization: []string{"Tests"}}, NotAfter: time.Now().Add(validFor),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	return encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))) +
		encode("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, a.certificate, key.Public(), a.key)))
}

// Client trusts the authority. Unless identity is empty, it shows that result of Issue, whoever asks.
func (a *Authority) Client(identity string) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	config.RootCAs.AddCert(a.certificate)
	if identity != "" {
		pair := must(tls.X509KeyPair([]byte(identity), []byte(identity)))
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return config
}

// KeySet returns the JWKS of the authority's tokens.
func (a *Authority) KeySet() string {
	return string(must(json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{
		Key: a.key.Public(), KeyID: a.certificate.Subject.CommonName, Algorithm: string(jose.ES256), Use: "sig",
	}}})))
}

// Claims replace those of a token. A nil one is left out.
type Claims map[string]any

// Token returns a token that is valid for an hour, unless changes say otherwise.
func (a *Authority) Token(subject string, changes Claims) string {
	claims := map[string]any{"sub": subject, "iss": Issuer, "aud": Audience, "iat": time.Now().Unix(), "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	key := jose.JSONWebKey{Key: a.key, KeyID: a.certificate.Subject.CommonName}
	return must(jwt.Signed(must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil))).Claims(claims).Serialize())
}
