// Package keystore loads the keys and certificates that Kafka's ssl.* settings name, for brokers and
// for clients. A store's format is told from its content, as Java tells it, so ssl.keystore.type and
// ssl.truststore.type do not matter. No error holds a password or a key.
package keystore

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"software.sslmate.com/src/go-pkcs12"
)

// Stores holds the settings that say where keys and certificates are.
type Stores struct {
	KeyStoreLocation, KeyStorePassword, KeyPassword string
	// Key and CertificateChain are PEM text, in place of a key store.
	Key, CertificateChain string

	TrustStoreLocation, TrustStorePassword string
	// TrustedCertificates is PEM text, in place of a trust store.
	TrustedCertificates string
}

// FromSettings reads Kafka's keys through get, which returns "" for one that is not set.
func FromSettings(get func(key string) string) Stores {
	return Stores{
		KeyStoreLocation: get("ssl.keystore.location"), KeyStorePassword: get("ssl.keystore.password"),
		KeyPassword: get("ssl.key.password"), Key: get("ssl.keystore.key"), CertificateChain: get("ssl.keystore.certificate.chain"),
		TrustStoreLocation: get("ssl.truststore.location"), TrustStorePassword: get("ssl.truststore.password"),
		TrustedCertificates: get("ssl.truststore.certificates"),
	}
}

// Identity returns the key with its chain and its Leaf, or nil if the settings give none.
func (s Files) Identity() (*tls.Certificate, error) {
	switch inline := s.Key != "" || s.CertificateChain != ""; {
	case inline && s.KeyStoreLocation != "":
		return nil, errors.New("ssl.keystore.location is set beside ssl.keystore.key or ssl.keystore.certificate.chain: remove one")
	case inline:
		identity, err := identityOf(readPEM([]byte(s.Key+"\n"+s.CertificateChain), &s.KeyPassword))
		return identity, about("ssl.keystore.key and ssl.keystore.certificate.chain", err)
	case s.KeyStoreLocation == "":
		return nil, nil
	}
	identity, err := identityOf(s.parseKeyStore())
	return identity, about(fmt.Sprintf("ssl.keystore.location %q", s.KeyStoreLocation), err)
}

// Trust returns the certificates to trust, or nil if the settings give none.
func (s Files) Trust() (*x509.CertPool, error) {
	switch {
	case s.TrustedCertificates != "" && s.TrustStoreLocation != "":
		return nil, errors.New("ssl.truststore.location is set beside ssl.truststore.certificates: remove one")
	case s.TrustedCertificates != "":
		pool, err := poolOf(readPEM([]byte(s.TrustedCertificates), nil))
		return pool, about("ssl.truststore.certificates", err)
	case s.TrustStoreLocation == "":
		return nil, nil
	}
	pool, err := poolOf(s.parseTrustStore())
	return pool, about(fmt.Sprintf("ssl.truststore.location %q", s.TrustStoreLocation), err)
}

func about(what string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

// contents is what a store holds.
type contents struct {
	key          crypto.PrivateKey
	certificates []*x509.Certificate
}

func (s Files) parseKeyStore() (contents, error) {
	data, err := s.key.data, s.key.err
	switch {
	case err != nil:
		return contents{}, err
	case isPEM(data):
		return readPEM(data, new(cmp.Or(s.KeyPassword, s.KeyStorePassword)))
	}
	key, first, rest, err := pkcs12.DecodeChain(data, cmp.Or(s.KeyStorePassword, s.KeyPassword))
	return contents{key, append(rest, first)}, explainPKCS12(err, "ssl.keystore.password", "one key with its certificates")
}

func (s Files) parseTrustStore() (contents, error) {
	data, err := s.trust.data, s.trust.err
	switch {
	case err != nil:
		return contents{}, err
	case isPEM(data):
		return readPEM(data, nil)
	}
	certificates, err := pkcs12.DecodeTrustStore(data, s.TrustStorePassword)
	if err == nil {
		return contents{certificates: certificates}, nil
	}
	key, first, rest, keyErr := pkcs12.DecodeChain(data, s.TrustStorePassword)
	if keyErr != nil {
		return contents{}, explainPKCS12(err, "ssl.truststore.password",
			"certificates marked as trusted, as from keytool -importcert or openssl pkcs12 -export -nokeys -jdktrust anyExtendedKeyUsage")
	}
	// Of a key store, Java trusts the key's own certificate and those imported beside it, but not the
	// authorities that are there only as its chain.
	store := contents{key, append(rest, first)}
	if chain := store.chain(); len(chain) > 0 {
		store.certificates = slices.DeleteFunc(store.certificates, func(c *x509.Certificate) bool { return slices.Contains(chain[1:], c) })
	}
	return store, nil
}

func explainPKCS12(err error, passwordKey, wanted string) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, pkcs12.ErrIncorrectPassword), errors.Is(err, pkcs12.ErrDecryption):
		return fmt.Errorf("%s is missing or wrong", passwordKey)
	}
	return fmt.Errorf("it must be PEM, or PKCS#12 that holds %s (%.100s)", wanted, err.Error())
}

// chain returns the key's certificate and then its issuers. A store keeps them in any order, and may
// hold others.
func (c contents) chain() (chain []*x509.Certificate) {
	signer, signs := c.key.(crypto.Signer)
	if !signs {
		return nil
	}
	follows := func(candidate *x509.Certificate) bool {
		if len(chain) == 0 {
			public, comparable := candidate.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
			return comparable && public.Equal(signer.Public())
		}
		last := chain[len(chain)-1]
		return bytes.Equal(last.RawIssuer, candidate.RawSubject) && !slices.ContainsFunc(chain, candidate.Equal) &&
			(len(last.AuthorityKeyId) == 0 || len(candidate.SubjectKeyId) == 0 || bytes.Equal(last.AuthorityKeyId, candidate.SubjectKeyId))
	}
	for i := slices.IndexFunc(c.certificates, follows); i >= 0; i = slices.IndexFunc(c.certificates, follows) {
		chain = append(chain, c.certificates[i])
	}
	return chain
}

func identityOf(store contents, err error) (*tls.Certificate, error) {
	if err != nil {
		return nil, err
	}
	if store.key == nil {
		return nil, errors.New("there is no private key; a PEM key store holds the key and its certificates together")
	}
	chain := store.chain()
	if len(chain) == 0 {
		return nil, errors.New("there is no certificate for the private key")
	}
	identity := &tls.Certificate{PrivateKey: store.key, Leaf: chain[0]}
	for _, certificate := range chain {
		identity.Certificate = append(identity.Certificate, certificate.Raw)
	}
	return identity, nil
}

func poolOf(store contents, err error) (*x509.CertPool, error) {
	if err != nil {
		return nil, err
	}
	if len(store.certificates) == 0 {
		return nil, errors.New("there is no certificate")
	}
	pool := x509.NewCertPool()
	for _, certificate := range store.certificates {
		pool.AddCert(certificate)
	}
	return pool, nil
}
