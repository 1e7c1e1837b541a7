package broker

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/extension"
)

// line is a connection that sends exactly what a test says, in versions without tagged fields.
type line struct {
	t *testing.T
	net.Conn
}

func (s *secured) dial(listener string) line {
	conn, err := net.Dial("tcp", s.addr(listener))
	must(s.t, err)
	must(s.t, conn.SetDeadline(time.Now().Add(patience)))
	s.t.Cleanup(func() { _ = conn.Close() })
	return line{s.t, conn}
}

// exchange returns nil if the broker has closed the connection.
func (l line) exchange(frame []byte) []byte {
	_, _ = l.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)) // The read shows a failure.
	var size uint32
	if err := binary.Read(l, binary.BigEndian, &size); errors.Is(err, os.ErrDeadlineExceeded) {
		l.t.Fatal(err)
	} else if err != nil {
		return nil
	}
	reply := make([]byte, size)
	_, err := io.ReadFull(l, reply)
	must(l.t, err)
	return reply
}

func (l line) ask(request kmsg.Request) kmsg.Response {
	reply := l.exchange(kmsg.NewRequestFormatter().AppendRequest(nil, request, 1)[4:])
	if reply == nil {
		return nil
	}
	response := request.ResponseKind()
	must(l.t, response.ReadFrom(reply[4:]))
	return response
}

func (l line) isServed() bool { return l.ask(&kmsg.MetadataRequest{Version: 1}) != nil }

func (l line) handshake(version int16, mechanism string) error {
	return kerr.ErrorForCode(l.ask(&kmsg.SASLHandshakeRequest{Version: version, Mechanism: mechanism}).(*kmsg.SASLHandshakeResponse).ErrorCode)
}

func (l line) authenticate(message string) (lifetimeMs int64, _ error) {
	response := l.ask(&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte(message)}).(*kmsg.SASLAuthenticateResponse)
	return response.SessionLifetimeMillis, kerr.ErrorForCode(response.ErrorCode)
}

const asAlice, asBob = "\x00alice\x00" + alicePassword, "\x00bob\x00" + planted

func (l line) signIn(message string) (lifetimeMs int64, _ error) {
	must(l.t, l.handshake(1, "PLAIN"))
	return l.authenticate(message)
}

func TestNothingElseIsServedBeforeASignIn(t *testing.T) {
	s := startSecured(t, nil)
	keys := s.dial("SASL_PLAINTEXT").ask(&kmsg.ApiVersionsRequest{}).(*kmsg.ApiVersionsResponse).ApiKeys
	for key := extension.FirstKey; key <= extension.LastKey; key++ {
		keys = append(keys, kmsg.ApiVersionsResponseApiKey{ApiKey: key})
	}
	for _, key := range keys {
		if slices.Contains([]kmsg.Key{kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate}, kmsg.Key(key.ApiKey)) {
			continue
		}
		body := append(binary.BigEndian.AppendUint16(nil, uint16(key.ApiKey)), make([]byte, 30)...)
		if request := kmsg.RequestForKey(key.ApiKey); request != nil {
			request.SetVersion(key.MaxVersion)
			body = kmsg.NewRequestFormatter().AppendRequest(nil, request, 1)[4:]
		}
		fresh, halfway := s.dial("SASL_PLAINTEXT"), s.dial("SASL_PLAINTEXT")
		must(t, halfway.handshake(1, "PLAIN"))
		if fresh.exchange(body) != nil || halfway.exchange(body) != nil {
			t.Errorf("request %d was answered", key.ApiKey)
		}
	}
	for _, line := range strings.Split(s.fetch("/metrics", "", ""), "\n") {
		if strings.HasPrefix(line, "cordwood_request_duration_seconds_count") && !strings.HasSuffix(line, " 0") &&
			!strings.Contains(line, "ApiVersions") && !strings.Contains(line, "SaslHandshake") {
			t.Errorf("a request was handled: %s", line)
		}
	}
}

func TestSASLOutOfTurn(t *testing.T) {
	s := startSecured(t, map[string]string{"connections.max.reauth.ms": "3600000"})
	authenticate := func(l line) error {
		_, err := l.authenticate(asAlice)
		return err
	}
	again := func(message string) func(line) error {
		return func(l line) error {
			_, err := l.signIn(message)
			return err
		}
	}
	handshake := func(version int16, mechanism string) func(line) error {
		return func(l line) error { return l.handshake(version, mechanism) }
	}
	for name, test := range map[string]struct {
		listener     string
		before, step func(line) error
		want         error
		staysOpen    bool
	}{
		"a handshake without SASL":   {"PLAINTEXT", nil, handshake(1, "PLAIN"), kerr.IllegalSaslState, true},
		"a token without SASL":       {"PLAINTEXT", nil, authenticate, kerr.IllegalSaslState, true},
		"Kerberos":                   {"SASL_PLAINTEXT", nil, handshake(1, "GSSAPI"), kerr.UnsupportedSaslMechanism, false},
		"a token first":              {"SASL_PLAINTEXT", nil, authenticate, kerr.IllegalSaslState, false},
		"two handshakes":             {"SASL_PLAINTEXT", handshake(1, "PLAIN"), handshake(1, "PLAIN"), kerr.IllegalSaslState, false},
		"a token too many":           {"SASL_PLAINTEXT", again(asAlice), authenticate, kerr.IllegalSaslState, true},
		"again":                      {"SASL_PLAINTEXT", again(asAlice), again(asAlice), nil, true},
		"again as another user":      {"SASL_PLAINTEXT", again(asAlice), again(asBob), kerr.SaslAuthenticationFailed, false},
		"again with a bad password":  {"SASL_PLAINTEXT", again(asAlice), again(asAlice + "x"), kerr.SaslAuthenticationFailed, false},
		"again by another mechanism": {"SASL_PLAINTEXT", again(asAlice), handshake(1, "OAUTHBEARER"), kerr.UnsupportedSaslMechanism, false},
		"again in version 0":         {"SASL_PLAINTEXT", again(asAlice), handshake(0, "PLAIN"), kerr.IllegalSaslState, false},
	} {
		l := s.dial(test.listener)
		if test.before != nil {
			must(t, test.before(l))
		}
		if err, open := test.step(l), l.isServed(); !errors.Is(err, test.want) || open != test.staysOpen {
			t.Errorf("%s: got %v, and open is %t", name, err, open)
		}
	}
}

func TestHandshakeVersion0IsFollowedByBareTokens(t *testing.T) {
	s := startSecured(t, nil)
	for message, accepted := range map[string]bool{asAlice: true, asAlice + "x": false, "": false} {
		l := s.dial("SASL_PLAINTEXT")
		must(t, l.handshake(0, "PLAIN"))
		if reply := l.exchange([]byte(message)); (reply != nil) != accepted || len(reply) > 0 || l.isServed() != accepted {
			t.Errorf("%q: got %q", message, reply)
		}
	}
}

func TestSessionsEnd(t *testing.T) {
	const lifetimeMs = 20
	s := startSecured(t, map[string]string{"listener.name.sasl_plaintext.plain.connections.max.reauth.ms": "20"})
	l := s.dial("SASL_PLAINTEXT")
	for range 2 { // As in Kafka, a late client may still sign in again.
		if got, err := l.signIn(asAlice); err != nil || got < 1 || got > lifetimeMs {
			t.Fatalf("got %d ms, %v", got, err)
		}
		time.Sleep((lifetimeMs + 1) * time.Millisecond)
	}
	if l.isServed() || !strings.Contains(s.fetch("/metrics", "", ""), `cordwood_authentications_expired_total{listener="SASL_PLAINTEXT"} 1`) {
		t.Error("the session outlived its limit, or its end was not counted")
	}
}

func TestFailureIsAnsweredLate(t *testing.T) {
	l := startSecured(t, map[string]string{"connection.failed.authentication.delay.ms": "50"}).dial("SASL_PLAINTEXT")
	began := time.Now()
	if _, err := l.signIn(asAlice + "x"); err == nil || time.Since(began) < 50*time.Millisecond {
		t.Errorf("got %v after %v", err, time.Since(began))
	}
}
