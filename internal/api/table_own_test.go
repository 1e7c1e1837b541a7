package api

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/wire"
)

func TestOwnRequestsReachOnlyABrokerThatServesThem(t *testing.T) {
	type word struct{ Text string }
	shout := extension.Operation[word, word]{Key: extension.LastKey, Name: "Shout"}
	h := newHandler(Options{Settings: &config.Broker{}}, table(), nil)
	h.ownRoutes[shout.Key-extension.FirstKey] = h.measured(own(shout, fixedBytes, func(_ call, _ context.Context, w word) (word, error) {
		if w.Text == "" {
			return w, fmt.Errorf("%w: say something", kerr.PolicyViolation)
		}
		return word{strings.ToUpper(w.Text)}, nil
	}))
	socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer wire.Serve(h, []wire.Listener{{Name: "PLAINTEXT", Socket: socket}}, wire.Options{MaxRequestBytes: 1 << 20}).Close()
	client, err := kgo.NewClient(append(extension.ClientOptions(), kgo.SeedBrokers(socket.Addr().String()))...)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()

	if got, err := shout.Send(t.Context(), client, word{"oak"}); err != nil || got.Text != "OAK" {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := shout.Send(t.Context(), client, word{}); !errors.Is(err, kerr.PolicyViolation) || err.Error() != "say something" {
		t.Errorf("a refusal came as %v", err)
	}
	newer := extension.Operation[struct{ Twice bool }, word]{Key: shout.Key}
	if _, err := newer.Send(t.Context(), client, struct{ Twice bool }{true}); !errors.Is(err, kerr.InvalidRequest) {
		t.Errorf("an unknown field gave %v", err)
	}
	shout.Key--
	if _, err := shout.Send(t.Context(), client, word{"oak"}); !errors.Is(err, extension.ErrUnsupported) {
		t.Errorf("an unknown key gave %v", err)
	}
}

func TestManualListsOwnRequests(t *testing.T) {
	manual, err := os.ReadFile("../../docs/protocol.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, route := range ownTable() {
		if want := fmt.Sprintf("| %d | %s |", route.key, route.name); !strings.Contains(string(manual), want) {
			t.Errorf("docs/protocol.md lacks a row that begins %q", want)
		}
	}
}
