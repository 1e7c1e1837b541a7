package wire

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"
)

// newSecurity returns a server's settings. Its one certificate serves as the authority and for clients too.
func newSecurity(t testing.TB) *tls.Config {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "alice"}, DNSNames: []string{"test"}, NotAfter: time.Now().Add(time.Hour)}
	encoded, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	leaf, err := x509.ParseCertificate(encoded)
	if err != nil {
		t.Fatal(err)
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(leaf)
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{encoded}, PrivateKey: private}},
		ClientCAs:    trusted, ClientAuth: tls.VerifyClientCertIfGiven,
	}
}

func clientSecurity(server *tls.Config) *tls.Config {
	return &tls.Config{RootCAs: server.ClientCAs, ServerName: "test", Certificates: server.Certificates}
}

func overBoth(t *testing.T, test func(t *testing.T, security *tls.Config)) {
	for name, security := range map[string]*tls.Config{"plaintext": nil, "TLS": newSecurity(t)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, security)
		})
	}
}

func TestTLSCarriesCertificatesAndRanges(t *testing.T) {
	large := &testRange{data: bytes.Repeat([]byte("range"), 100_000)}
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		security := newSecurity(t)
		security.MaxVersion = version
		server := serveOver(t, security, handlerFunc(func(_ context.Context, request *Request, reply *Reply) error {
			err := AppendRange(reply, large)
			reply.Bytes = append(reply.Bytes, request.Client.Certificates[0].Subject.CommonName...)
			return errors.Join(err, AppendRange(reply, large))
		}), Options{})
		client := dial(t, server)
		client.send(frame(barrierKey, 1, nil))
		client.expect(1, bytes.Join([][]byte{large.data, large.data}, []byte("alice")))
		eventually(t, "the idle connection holds nothing", func() bool { return server.budget.used() == 0 })
		server.Close()
		if _, err := client.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("got %v, want an orderly end", err)
		}
	}
	if large.sent.Load() != 0 || large.released.Load() != 4 {
		t.Errorf("%d ranges went out in the clear, and %d of 4 were released", large.sent.Load(), large.released.Load())
	}
}

func TestFailedHandshakesAreExplained(t *testing.T) {
	security := newSecurity(t)
	for want, test := range map[string]struct {
		security *tls.Config
		timeout  time.Duration
		client   func(peer)
	}{
		"this listener speaks TLS and the client does not": {security, 0, func(p peer) { p.send(frame(barrierKey, 1, nil)) }},
		"the client speaks TLS and this listener does not": {nil, 0, func(p peer) { _ = tls.Client(p, clientSecurity(security)).Handshake() }},
		"not finished within 20ms":                         {security, 20 * time.Millisecond, func(p peer) { p.send([]byte(tlsHandshakeStart)) }},
		"bad certificate":                                  {security, 0, func(p peer) { _ = tls.Client(p, clientSecurity(newSecurity(t))).Handshake() }},
		"more than 65536 bytes": {security, 0, func(p peer) {
			const header = tlsHandshakeStart + "\x01\x00\x01" // of a record of one byte
			_, _ = io.WriteString(p, header+"\x01"+header+"\x00"+strings.Repeat(header+"\xff", 20_000))
		}},
	} {
		var log bytes.Buffer
		server := serveOver(t, test.security, handlerFunc(echo), Options{AuthenticationTimeout: test.timeout, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		client := dialPlain(t, server)
		test.client(client)
		_, _ = io.Copy(io.Discard, client)
		reason := "tls"
		if strings.Contains(want, "speaks") {
			reason = "wrong_protocol"
		}
		expectDropped(t, server, reason)
		if server.Close(); !strings.Contains(log.String(), want) {
			t.Errorf("the log lacks %q: %s", want, &log)
		}
	}
}

func TestStalledHandshakesHoldUpNoOthers(t *testing.T) {
	server := serveOver(t, newSecurity(t), handlerFunc(echo), Options{AuthenticationTimeout: 2 * testTimeout})
	for range 4 * cap(server.handshakes) {
		dialPlain(t, server).send([]byte(tlsHandshakeStart))
	}
	dial(t, server).ping()
}
