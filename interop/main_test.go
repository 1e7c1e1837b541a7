package interop

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/loopdisk"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/kafka"
)

var (
	cuts      = flag.Int("cuts", 0, "how often to cut Kafka's power, shared between ext4 and XFS; needs root")
	reference = flag.Bool("reference", false, "run the tests of clients, tools and files against Kafka, to check the tests")

	apache kafka.Kafka
	binary func() (string, error)
)

func TestMain(m *testing.M) {
	flag.Parse()
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	if *cuts > 0 {
		if err := loopdisk.Isolate(); err != nil {
			return err
		}
	}
	if apache, err = kafka.Install(); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "cordwood-interop-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	binary = sync.OnceValues(func() (string, error) { return server.Build(dir) })
	m.Run()
	return nil
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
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

func newKafka(t *testing.T, options kafka.Options) *server.Server {
	t.Helper()
	options.WorkDir = t.TempDir()
	broker, err := apache.Broker(options)
	check(t, err)
	return own(t, broker)
}

func startCordwood(t *testing.T, settings ...string) *server.Server {
	t.Helper()
	path, err := binary()
	check(t, err)
	dir := t.TempDir()
	broker, err := server.Cordwood(path, filepath.Join(dir, "data"), filepath.Join(dir, "broker.log"), settings...)
	check(t, err)
	check(t, own(t, broker).Start())
	return broker
}

// startBroker starts Cordwood, or Kafka under -reference.
func startBroker(t *testing.T, settings ...string) *server.Server {
	t.Helper()
	if !*reference {
		return startCordwood(t, settings...)
	}
	broker := newKafka(t, kafka.Options{Dir: t.TempDir(), Settings: append(settings, kafka.QuickRejoin...)})
	check(t, broker.Start())
	return broker
}

func dial(t *testing.T, broker *server.Server) *client.Conn {
	t.Helper()
	conn, err := client.Dial(broker.Addr)
	check(t, err)
	t.Cleanup(conn.Close)
	return conn
}

// tool runs one of Kafka's tools and returns its standard output. A warning from it fails the test.
func tool(t *testing.T, input, name string, arguments ...string) string {
	t.Helper()
	output, err := apache.Tool(input, "org.apache.kafka.tools."+name, arguments...)
	check(t, err)
	if strings.Contains(output.Stderr, " ERROR ") || strings.Contains(output.Stderr, " WARN ") {
		t.Errorf("%s %s complained:\n%s", name, strings.Join(arguments, " "), output.Stderr)
	}
	return output.Stdout
}

func requireContains(t *testing.T, output string, wanted ...string) {
	t.Helper()
	for _, text := range wanted {
		if !strings.Contains(output, text) {
			t.Fatalf("%q is missing from:\n%s", text, output)
		}
	}
}

// readAll returns the records of partition 0 from offset start on.
func readAll(t *testing.T, conn *client.Conn, topic string, start int64) (all []*kgo.Record) {
	t.Helper()
	check(t, conn.ReadAll(topic, 0, start, func(record *kgo.Record) { all = append(all, record) }))
	return all
}
