// Package rig gives tests a broker to run against: the built binary or, to check the tests, Kafka.
package rig

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/kafka"
)

// Reference is the flag that makes StartBroker start Kafka.
var Reference = flag.Bool("reference", false, "run the tests against Kafka, to check the tests")

var (
	binary  func() (string, error)
	install = sync.OnceValues(kafka.Install)
)

// Main runs the tests, and removes the binary if they built it. Call it from TestMain.
func Main(m *testing.M) {
	dir, err := os.MkdirTemp("", "cordwood-interop-")
	if err == nil {
		binary = sync.OnceValues(func() (string, error) { return server.Build(dir) })
		m.Run()
		err = os.RemoveAll(dir)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Check ends the test if there is an error.
func Check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Apache returns Kafka's broker and tools.
func Apache(t *testing.T) kafka.Kafka {
	t.Helper()
	apache, err := install()
	Check(t, err)
	return apache
}

// own kills the broker when the test ends. A failed test shows the end of its output.
func own(t *testing.T, broker *server.Server) *server.Server {
	t.Cleanup(func() {
		broker.Kill()
		if t.Failed() {
			t.Logf("the last output of %s:\n%s", filepath.Base(broker.Command[0]), broker.LogTail())
		}
	})
	return broker
}

// NewKafka describes a Kafka that ends with the test. It does not start it.
func NewKafka(t *testing.T, options kafka.Options) *server.Server {
	t.Helper()
	options.WorkDir = t.TempDir()
	apache, err := kafka.InstallBroker(cmp.Or(options.Release, kafka.Release))
	Check(t, err)
	broker, err := apache.Broker(options)
	Check(t, err)
	return own(t, broker)
}

// NewCordwood describes a Cordwood that ends with the test. It does not start it. Each setting is key=value.
func NewCordwood(t *testing.T, settings ...string) *server.Server {
	t.Helper()
	path, err := binary()
	Check(t, err)
	dir := t.TempDir()
	broker, err := server.Cordwood(path, filepath.Join(dir, "data"), filepath.Join(dir, "broker.log"), settings...)
	Check(t, err)
	return own(t, broker)
}

// NewBroker describes a Cordwood that listens on addr, or a Kafka under -reference. It does not start it.
func NewBroker(t *testing.T, addr string, settings ...string) *server.Server {
	t.Helper()
	if *Reference {
		return NewKafka(t, kafka.Options{
			Addr: addr, Dir: t.TempDir(), Settings: slices.Concat(settings, kafka.QuickRejoin), JavaFlags: []string{"-XX:TieredStopAtLevel=1"},
		})
	}
	broker := NewCordwood(t, settings...)
	broker.Command[slices.Index(broker.Command, broker.Addr)] = addr
	broker.Addr = addr
	return broker
}

// StartBroker starts Cordwood on a free port, or Kafka under -reference.
func StartBroker(t *testing.T, settings ...string) *server.Server {
	t.Helper()
	addr, err := server.FreeAddr()
	Check(t, err)
	broker := NewBroker(t, addr, settings...)
	Check(t, broker.Start())
	return broker
}
