package keystore

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// pemBlock needs no line breaks, unlike package pem, because a properties file drops them. In a
// variable they are often written as \n.
var (
	pemBlock = regexp.MustCompile(`(?s)-----BEGIN ([A-Z0-9 ]{1,40})-----(.*?)-----END ([A-Z0-9 ]{1,40})-----`)
	pemSpace = regexp.MustCompile(`\s|\\[nr]`)
)

const pemStart = "-----BEGIN "

func isPEM(data []byte) bool { return bytes.Contains(data, []byte(pemStart)) }

// readPEM skips keys if keyPassword is nil.
func readPEM(data []byte, keyPassword *string) (store contents, err error) {
	blocks := pemBlock.FindAllSubmatch(data, -1)
	if len(blocks) != bytes.Count(data, []byte(pemStart)) {
		return store, errors.New("a PEM block has no END line; in a settings file, end each line before the last with a backslash")
	}
	for _, block := range blocks {
		kind := string(block[1])
		isKey := strings.HasSuffix(kind, "PRIVATE KEY") && keyPassword != nil
		if !isKey && kind != "CERTIFICATE" {
			continue
		}
		if bytes.Contains(block[2], []byte("DEK-Info")) {
			return store, errors.New("the key is encrypted in OpenSSL's old way; convert it: openssl pkcs8 -topk8 -in OLD -out NEW")
		}
		der, err := base64.StdEncoding.DecodeString(string(pemSpace.ReplaceAll(block[2], nil)))
		switch {
		case err != nil:
			return store, fmt.Errorf("a %s block is not base64", kind)
		case isKey && store.key != nil:
			return store, errors.New("there is more than one private key")
		case isKey:
			store.key, err = parseKey(kind, der, *keyPassword)
		default:
			var certificate *x509.Certificate
			certificate, err = x509.ParseCertificate(der)
			store.certificates = append(store.certificates, certificate)
		}
		if err != nil {
			return contents{}, err
		}
	}
	return store, nil
}

func parseKey(kind string, der []byte, password string) (key crypto.PrivateKey, err error) {
	switch kind {
	case "ENCRYPTED PRIVATE KEY":
		return decryptKey(der, password)
	case "RSA PRIVATE KEY":
		key, err = x509.ParsePKCS1PrivateKey(der)
	case "EC PRIVATE KEY":
		key, err = x509.ParseECPrivateKey(der)
	default:
		key, err = x509.ParsePKCS8PrivateKey(der)
	}
	if err != nil {
		return nil, errors.New("the private key is damaged, or is not RSA, ECDSA or Ed25519")
	}
	return key, nil
}
