package e2e

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/loopdisk"
	"github.com/cordwood/cordwood/internal/e2e/server"
)

var (
	root   = flag.Bool("root", false, "also run the tests that mount disk images, which need root")
	binary = flag.String("broker", "", "test this `binary` instead of building one")
)

func TestMain(m *testing.M) {
	flag.Parse()
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	if *root {
		if err := loopdisk.Isolate(); err != nil {
			return err
		}
	}
	dir, err := os.MkdirTemp("", "cordwood-e2e-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if *binary == "" {
		if *binary, err = server.Build(dir); err != nil {
			return err
		}
	}
	m.Run()
	return nil
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newBroker describes a broker that is killed when the test ends. A failed test shows the end of its output.
func newBroker(t *testing.T, dir string, settings ...string) *server.Server {
	t.Helper()
	broker, err := server.Cordwood(*binary, dir, filepath.Join(t.TempDir(), "broker.log"), settings...)
	check(t, err)
	t.Cleanup(func() {
		broker.Kill()
		if t.Failed() {
			t.Logf("the broker's last output:\n%s", broker.LogTail())
		}
	})
	return broker
}

func dial(t *testing.T, broker *server.Server) *client.Conn {
	t.Helper()
	conn, err := client.Dial(broker.Addr)
	check(t, err)
	t.Cleanup(conn.Close)
	return conn
}

// stopAndVerify requires a clean stop that leaves files in which "broker verify" finds nothing wrong.
func stopAndVerify(t *testing.T, broker *server.Server) {
	t.Helper()
	check(t, broker.Stop())
	requireVerified(t, broker.Dir)
}

func requireVerified(t *testing.T, dir string) {
	t.Helper()
	if output, err := exec.Command(*binary, "verify", dir).CombinedOutput(); err != nil {
		t.Fatalf("broker verify: %v\n%s", err, output)
	}
}
