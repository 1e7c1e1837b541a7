// Package clientconfig says how a client of ours reaches a secured listener. A Config is a plain value, which
// a program can fill in or FromProperties can read from Kafka's client.properties. No error holds a secret.
package clientconfig

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/cordwood/cordwood/internal/keystore"
)

// Config is a client's side of a listener. The zero value is PLAINTEXT.
type Config struct {
	// TLS is nil for none. NewTLS makes one.
	TLS *tls.Config
	// SASL is nil for none. Password and Bearer make one.
	SASL sasl.Mechanism
	// ClientID may be empty, to leave it to the caller.
	ClientID string
}

// Options returns what a kgo client needs to connect.
func (c Config) Options() (options []kgo.Opt) {
	if c.TLS != nil {
		options = append(options, kgo.DialTLSConfig(c.TLS))
	}
	if c.SASL != nil {
		options = append(options, kgo.SASL(c.SASL))
	}
	if c.ClientID != "" {
		options = append(options, kgo.ClientID(c.ClientID))
	}
	return options
}

// NewTLS loads the stores. Without a trust store, the system's authorities are trusted. Without
// checkHost the server's certificate may be for any name, but must still come from a trusted authority.
func NewTLS(stores keystore.Stores, checkHost bool) (*tls.Config, error) {
	files := stores.Read()
	identity, err := files.Identity()
	if err != nil {
		return nil, err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if config.RootCAs, err = files.Trust(); err != nil {
		return nil, err
	}
	if identity != nil {
		config.Certificates = []tls.Certificate{*identity}
	}
	if !checkHost {
		config.InsecureSkipVerify = true // It is the only way to leave out the name.
		config.VerifyConnection = func(state tls.ConnectionState) error { return verifyChain(state.PeerCertificates, config.RootCAs) }
	}
	return config, nil
}

// verifyChain is given at least one certificate.
func verifyChain(chain []*x509.Certificate, roots *x509.CertPool) error {
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, issuer := range chain[1:] {
		options.Intermediates.AddCert(issuer)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}

// Password signs in by PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512.
func Password(mechanism, user, password string) (sasl.Mechanism, error) {
	switch mechanism {
	case "PLAIN":
		return plain.Auth{User: user, Pass: password}.AsMechanism(), nil
	case "SCRAM-SHA-256":
		return scram.Auth{User: user, Pass: password}.AsSha256Mechanism(), nil
	case "SCRAM-SHA-512":
		return scram.Auth{User: user, Pass: password}.AsSha512Mechanism(), nil
	}
	return nil, fmt.Errorf("%.40q is not a mechanism with a password", mechanism)
}

// Bearer signs in by OAUTHBEARER. It asks for a token each time, and extensions may be nil.
func Bearer(tokens TokenSource, extensions map[string]string) sasl.Mechanism {
	return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
		token, err := tokens(ctx)
		if err != nil {
			return oauth.Auth{}, tokenError{err}
		}
		return oauth.Auth{Token: token, Extensions: extensions}, nil
	})
}
