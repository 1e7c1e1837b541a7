package auth

import (
	"log/slog"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var eventually = testkit.Eventually

func write(t testing.TB, path, contents string) string {
	t.Helper()
	must(t, os.WriteFile(path+".new", []byte(contents), 0o600))
	must(t, os.Rename(path+".new", path))
	return path
}

// fixture is the gate of one listener, with its initial users and its log.
type fixture struct {
	*Gate
	image *metadata.Image
	log   testkit.Transcript
}

func (f *fixture) logged(text string) int { return strings.Count(f.log.String(), text) }

func tryOpen(t testing.TB, protocol string, settings ...string) (*fixture, error) {
	overrides := map[string]string{"listeners": protocol + "://127.0.0.1:0", "connection.failed.authentication.delay.ms": "0"}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		overrides[key] = value
	}
	loaded, err := config.Load(config.Sources{Overrides: overrides})
	must(t, err)
	f := &fixture{image: metadata.NewImage()}
	m, err := Open(Options{Settings: loaded, WatchInterval: time.Millisecond, Logger: slog.New(slog.NewTextHandler(&f.log, nil))})
	if err != nil {
		return nil, err
	}
	t.Cleanup(m.Close)
	f.Gate = m.Gate(protocol)
	return f, m.CreateInitialUsers(f.image, func(plan func(*metadata.Image) ([]metadata.Edit, error)) error {
		edits, err := plan(f.image)
		if err == nil {
			f.image, err = f.image.Apply(edits...)
		}
		return err
	})
}

func open(t testing.TB, protocol string, settings ...string) *fixture {
	t.Helper()
	f, err := tryOpen(t, protocol, settings...)
	must(t, err)
	return f
}

func (f *fixture) begin(t *testing.T, mechanism string) *Exchange {
	t.Helper()
	exchange, err := f.Begin(t.Context(), mechanism, func() *metadata.Image { return f.image }, netip.AddrPort{}, nil)
	must(t, err)
	return exchange
}

// send returns the principal after a mechanism's only message, or the error.
func (f *fixture) send(t *testing.T, mechanism, message string) string {
	t.Helper()
	_, identity, err := f.begin(t, mechanism).Step(t.Context(), []byte(message))
	if err != nil {
		return err.Error()
	}
	return identity.Principal
}
