package keystore

import (
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordwood/cordwood/internal/fuzzing"
)

const password = "changeit"

// text joins files that testdata/make.sh made.
func text(t testing.TB, names ...string) (joined string) {
	for _, name := range names {
		data, err := os.ReadFile(filepath.Join("testdata", name))
		if err != nil {
			t.Fatal(err)
		}
		joined += string(data)
	}
	return joined
}

func file(t *testing.T, contents string) string {
	path := filepath.Join(t.TempDir(), "store")
	if err := os.WriteFile(path, []byte(contents), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestKeyStoresAsToolsMakeThem(t *testing.T) {
	chain := text(t, "broker.pem", "authority.pem")
	inline := func(lineEnd string) Stores {
		return Stores{Key: strings.ReplaceAll(text(t, "key.pem"), "\n", lineEnd), CertificateChain: strings.ReplaceAll(chain, "\n", lineEnd)}
	}
	for name, stores := range map[string]Stores{
		"keytool":            {KeyStoreLocation: "testdata/keytool.p12", KeyStorePassword: password, KeyPassword: password},
		"openssl":            {KeyStoreLocation: "testdata/openssl.p12", KeyStorePassword: password},
		"openssl 1":          {KeyStoreLocation: "testdata/openssl-legacy.p12", KeyStorePassword: password},
		"PEM in any order":   {KeyStoreLocation: file(t, text(t, "authority.pem", "broker.pem", "key-sec1.pem"))},
		"PEM with AES":       {KeyStoreLocation: file(t, text(t, "key-pbes2.pem")+chain), KeyPassword: password},
		"PEM with 3DES":      {Key: text(t, "key-3des.pem"), CertificateChain: chain, KeyPassword: password},
		"joined lines":       inline(""),
		"spaces":             inline(" "),
		"escaped line ends":  inline(`\n`),
		"Windows' line ends": inline("\r\n"),
	} {
		identity, err := stores.Read().Identity()
		if err != nil || identity.Leaf.Subject.CommonName != "broker" || len(identity.Certificate) != 2 {
			t.Errorf("%s: got %v, %v", name, identity, err)
		}
	}
}

func TestTrustStoresAsToolsMakeThem(t *testing.T) {
	store, err := readPEM([]byte(text(t, "authority.pem", "broker.pem")), nil)
	if err != nil {
		t.Fatal(err)
	}
	authority, own := store.certificates[:1], store.certificates[1:]
	for name, test := range map[string]struct {
		stores Stores
		want   []*x509.Certificate
	}{
		"keytool":                         {Stores{TrustStoreLocation: "testdata/keytool-trust.p12"}, authority},
		"PEM":                             {Stores{TrustStoreLocation: "testdata/authority.pem"}, authority},
		"inline":                          {Stores{TrustedCertificates: text(t, "authority.pem", "key-pbes2.pem")}, authority},
		"a key store with an import":      {Stores{TrustStoreLocation: "testdata/keytool.p12"}, store.certificates},
		"a key store with only its chain": {Stores{TrustStoreLocation: "testdata/openssl.p12"}, own},
	} {
		test.stores.TrustStorePassword = password
		want, _ := poolOf(contents{certificates: test.want}, nil)
		if got, err := test.stores.Read().Trust(); err != nil || !got.Equal(want) {
			t.Errorf("%s: got other certificates, or %v", name, err)
		}
	}
}

func TestAStoreFromAPipeIsReadOnce(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	_, err = writer.WriteString(text(t, "key.pem", "broker.pem"))
	files := Files{}
	if err = errors.Join(err, writer.Close()); err == nil {
		files = Stores{KeyStoreLocation: fmt.Sprint("/dev/fd/", reader.Fd())}.Read()
	}
	again := files.Reread()
	identity, loadErr := again.Identity()
	if err := errors.Join(err, loadErr, reader.Close()); err != nil || identity == nil || !again.Equal(files) {
		t.Fatalf("got %v, %v", identity, err)
	}
}

func TestBadStoresSayWhatToDo(t *testing.T) {
	key, chain := text(t, "key.pem"), text(t, "broker.pem")
	for _, test := range []struct {
		stores Stores
		want   string
	}{
		{Stores{KeyStoreLocation: "testdata/none"}, `ssl.keystore.location "testdata/none": no such file`},
		{Stores{KeyStoreLocation: "testdata"}, "is a directory"},
		{Stores{KeyStoreLocation: "testdata/trust.jks"}, `keytool -importkeystore -srckeystore "testdata/trust.jks"`},
		{Stores{KeyStoreLocation: "testdata/keytool.p12", KeyStorePassword: "hunter2"}, "ssl.keystore.password is missing or wrong"},
		{Stores{KeyStoreLocation: "testdata/keytool-trust.p12", KeyStorePassword: password}, "one key with its certificates"},
		{Stores{KeyStoreLocation: file(t, "")}, "it must be PEM, or PKCS#12"},
		{Stores{KeyStoreLocation: "testdata/broker.pem"}, "no private key"},
		{Stores{KeyStoreLocation: "testdata/key.pem", Key: key}, "remove one"},
		{Stores{Key: key, CertificateChain: text(t, "authority.pem")}, "no certificate for the private key"},
		{Stores{Key: key + key, CertificateChain: chain}, "more than one"},
		{Stores{Key: key[:100], CertificateChain: chain}, "no END line"},
		{Stores{Key: text(t, "key-legacy.pem"), CertificateChain: chain}, "openssl pkcs8 -topk8"},
		{Stores{Key: text(t, "key-pbes2.pem"), CertificateChain: chain}, "ssl.key.password is missing or wrong"},
		{Stores{Key: text(t, "key-3des.pem"), CertificateChain: chain, KeyPassword: "hunter2"}, "ssl.key.password is missing or wrong"},
		{Stores{TrustStoreLocation: "testdata/trust.jks"}, "-deststoretype PKCS12"},
		{Stores{TrustStoreLocation: "testdata/keytool-trust.p12"}, "ssl.truststore.password is missing or wrong"},
		{Stores{TrustStoreLocation: "testdata/openssl-trust.p12", TrustStorePassword: password}, "marked as trusted"},
		{Stores{TrustedCertificates: key}, "no certificate"},
	} {
		_, err := test.stores.Read().Identity()
		if err == nil {
			_, err = test.stores.Read().Trust()
		}
		if err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), key[30:60]) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

func FuzzPEM(f *testing.F) {
	f.Add(text(f, "key.pem", "broker.pem", "authority.pem"))
	f.Add(text(f, "key-sec1.pem", "broker.pem"))
	f.Fuzz(func(t *testing.T, key string) {
		fuzzing.Bound(t, fuzzing.SmallBytes, []byte(key))
		if identity, err := (Stores{Key: key}).Read().Identity(); err == nil && key != "" && (identity.Leaf == nil || identity.PrivateKey == nil) {
			t.Error("an identity lacks its key or its certificate")
		}
	})
}
