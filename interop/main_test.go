package interop

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/loopdisk"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

var cuts = flag.Int("cuts", 0, "how often to cut Kafka's power, shared between ext4 and XFS; needs root")

func TestMain(m *testing.M) {
	flag.Parse()
	if *cuts > 0 {
		if err := loopdisk.Isolate(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	rig.Main(m)
}

func dial(t *testing.T, broker *server.Server) *client.Conn {
	t.Helper()
	conn, err := client.Dial(broker.Addr)
	rig.Check(t, err)
	t.Cleanup(conn.Close)
	return conn
}

// tool runs one of Kafka's tools and returns its standard output. A warning from it fails the test.
func tool(t *testing.T, input, name string, arguments ...string) string {
	t.Helper()
	output, err := rig.Apache(t).Tool(input, "org.apache.kafka.tools."+name, arguments...)
	rig.Check(t, err)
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
	rig.Check(t, conn.ReadAll(topic, 0, start, func(record *kgo.Record) { all = append(all, record) }))
	return all
}
