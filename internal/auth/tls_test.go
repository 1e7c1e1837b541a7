package auth

import (
	"crypto/tls"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/e2e/authority"
	"github.com/cordwood/cordwood/internal/fuzzing"
)

// handshake returns the client's view, and whether the server accepted it.
func (f *fixture) handshake(client *tls.Config) (tls.ConnectionState, bool) {
	near, far := net.Pipe()
	accepted := make(chan bool)
	go func() {
		err := tls.Server(far, f.TLS()).Handshake()
		_ = far.Close()
		accepted <- err == nil
	}()
	conn := tls.Client(near, client)
	_, _ = conn.Read(make([]byte, 1)) // It takes in any alert.
	_ = near.Close()
	return conn.ConnectionState(), <-accepted
}

func TestChangedStoresAreReloadedAndBadOnesAreNot(t *testing.T) {
	ca, nextCA := authority.New("ca"), authority.New("next")
	keys, trust := filepath.Join(t.TempDir(), "keys"), filepath.Join(t.TempDir(), "trust")
	f := open(t, "SSL", "ssl.client.auth=required",
		"ssl.keystore.location="+write(t, keys, ca.Issue("old", time.Hour)), "ssl.truststore.location="+write(t, trust, ca.PEM()))
	client, nextClient := ca.Client(ca.Issue("alice", time.Hour)), ca.Client(nextCA.Issue("bob", time.Hour))
	shown := func() string {
		state, _ := f.handshake(client)
		return state.PeerCertificates[0].Subject.CommonName
	}
	for contents, problem := range map[string]string{ca.Issue("cut", time.Hour)[:300]: "no END line", ca.Issue("stale", -time.Hour): "new certificate expired"} {
		write(t, keys, contents)
		eventually(t, "the problem is logged", func() bool { return f.logged(problem) > 0 })
		if err := f.Reload(); err == nil || shown() != "old" || f.logged(problem) != 1 {
			t.Errorf("got %v, and the log\n%s", err, &f.log)
		}
	}
	write(t, keys, ca.Issue("new", time.Hour))
	eventually(t, "the new certificate is shown", func() bool { return shown() == "new" })

	write(t, trust, nextCA.PEM())
	eventually(t, "only the new authority is trusted", func() bool {
		_, old := f.handshake(client)
		_, next := f.handshake(nextClient)
		return next && !old
	})
}

// Some image builders and package managers give every file the same time.
func TestStoreWithTheOldSizeAndTimeIsReloaded(t *testing.T) {
	ca, keys := authority.New("ca"), filepath.Join(t.TempDir(), "keys")
	issue := func(name string) string {
		staged := write(t, keys+".staged", fmt.Sprintf("%-4096s", ca.Issue(name, time.Hour)))
		must(t, os.Chtimes(staged, time.Time{}, time.Unix(1, 0)))
		must(t, os.Rename(staged, keys))
		return keys
	}
	f := open(t, "SSL", "ssl.keystore.location="+issue("old"))
	issue("new")
	eventually(t, "the new certificate is shown", func() bool {
		state, _ := f.handshake(ca.Client(""))
		return state.PeerCertificates[0].Subject.CommonName == "new"
	})
}

func TestProtocolsAndCipherSuites(t *testing.T) {
	ca := authority.New("ca")
	store := "ssl.keystore.location=" + write(t, filepath.Join(t.TempDir(), "keys"), ca.Issue("broker", time.Hour))
	const strong12 = "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"
	for _, test := range []struct {
		setting   string
		clientMax uint16
		want      string
	}{
		{"ssl.cipher.suites=", 0, "TLS 1.3"},
		{"ssl.enabled.protocols=TLSv1.2,TLSv1.1,TLSv1", 0, "TLS 1.2"},
		{"ssl.enabled.protocols=TLSv1.2,TLSv1.1,TLSv1", tls.VersionTLS11, "refused"},
		{"ssl.enabled.protocols=TLSv1.3", tls.VersionTLS12, "refused"},
		{"ssl.enabled.protocols=TLSv1.1", 0, "must hold TLSv1.2 or TLSv1.3"},
		{"ssl.cipher.suites=TLS_AES_256_GCM_SHA384,TLS_DHE_RSA_WITH_AES_256_GCM_SHA384," + strong12, 0, "TLS 1.2 " + strong12},
		{"ssl.cipher.suites=TLS_AES_128_GCM_SHA256", tls.VersionTLS12, "refused"},
		{"ssl.cipher.suites=TLS_AES_256_GCM_SHA384", 0, "leaves nothing to use"},
	} {
		got := "refused"
		client := ca.Client("")
		client.MinVersion, client.MaxVersion = tls.VersionTLS10, test.clientMax
		if f, err := tryOpen(t, "SSL", store, test.setting); err != nil {
			got = err.Error()
		} else if state, accepted := f.handshake(client); accepted {
			got = tls.VersionName(state.Version) + " " + tls.CipherSuiteName(state.CipherSuite)
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%s: got %s, want %s", test.setting, got, test.want)
		}
	}
}

func TestSubjectsAreSpelledAsJavaSpellsThem(t *testing.T) {
	type pair = pkix.AttributeTypeAndValue
	raw, err := asn1.Marshal(pkix.RDNSequence{
		{pair{Type: []int{0, 9, 2342, 19200300, 100, 1, 25}, Value: "com"}},
		{pair{Type: []int{2, 5, 4, 3}, Value: " Zoë, a=b #1 "}},
		{pair{Type: []int{2, 5, 4, 11}, Value: "b"}, pair{Type: []int{2, 5, 4, 10}, Value: "a"}},
		{pair{Type: []int{1, 2, 840, 113549, 1, 9, 1}, Value: asn1.RawValue{Tag: asn1.TagIA5String, Bytes: []byte("a@b")}}},
	})
	must(t, err)
	const want = `1.2.840.113549.1.9.1=#1603614062,O=a+OU=b,CN=\ Zoë\, a\=b \#1\ ,DC=com`
	if got, err := distinguishedName(raw); got != want {
		t.Errorf("got %s, %v", got, err)
	}
}

const someRules = `RULE:^CN=(.*?),OU=ServiceUsers.*$/$1/, RULE:^CN=(.*?),OU=(.*?),O=(.*?)$/$1@$2x$30$9/L,
	RULE:^CN=a\/(?<rest>[a-z]{1,3})$/${rest}\/\$/U,RULE:CN=b/whole/`

func TestMappingRules(t *testing.T) {
	for _, test := range [][3]string{
		{someRules, "CN=Alice,OU=ServiceUsers,O=X", "Alice"},
		{someRules, "CN=Alice,OU=Admin,O=X", "alice@adminxx0$9"},
		{someRules, "CN=a/bc", "BC/$"},
		{someRules, "CN=bob", ""},
		{someRules + ",DEFAULT", "CN=bob", "CN=bob"},
		{"", "CN=bob", "CN=bob"},
	} {
		rules, err := parseMappingRules(test[0])
		must(t, err)
		if got, _ := rules.apply(test[1]); got != test[2] {
			t.Errorf("%s became %q, want %q", test[1], got, test[2])
		}
	}
	for text, want := range map[string]string{"default": "does not start with", "RULE:a/b": "does not start with", "DEFAULT,RULE:(?!a)/b/": "rule 2 must be in RE2's"} {
		if _, err := parseMappingRules(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func FuzzMappingRules(f *testing.F) {
	f.Add(someRules, "CN=Alice,OU=Admin,O=X")
	f.Fuzz(func(t *testing.T, text, subject string) {
		fuzzing.Bound(t, fuzzing.SmallBytes, []byte(text), []byte(subject))
		_, _ = distinguishedName([]byte(subject))
		if rules, err := parseMappingRules(text); err == nil {
			if _, matched := append(rules, mappingRule{}).apply(subject); !matched {
				t.Error("DEFAULT did not match")
			}
		}
	})
}
