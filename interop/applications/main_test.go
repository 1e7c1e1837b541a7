package applications

import (
	"flag"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/kafka"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

var kills = flag.Int("kills", 9, "how often to kill Streams, its broker or both; Connect's broker and a cluster's nodes are killed a third as often")

// patience bounds each wait for an application. It allows for a JVM that starts on a busy machine.
const patience = 3 * time.Minute

func TestMain(m *testing.M) { rig.Main(m) }

// application is a JVM that can be killed and launched again.
type application struct {
	*server.Server
	t *testing.T
}

// launch starts an application that is killed when the test ends. A failed test shows the end of its output.
func launch(t *testing.T, jars kafka.Kafka, arguments ...string) application {
	t.Helper()
	dir := t.TempDir()
	// A JVM that is killed leaves its temporary files behind.
	flags := []string{"-Xmx256m", "-XX:-UsePerfData", "-Djava.io.tmpdir=" + dir}
	process := &server.Server{Command: jars.Command(slices.Concat(flags, arguments)...), LogPath: filepath.Join(dir, "output")}
	t.Cleanup(func() {
		process.Kill()
		if t.Failed() {
			t.Logf("the application's last output:\n%s", process.LogTail())
		}
	})
	rig.Check(t, process.Launch())
	return application{process, t}
}

// await waits until check returns no error. The application must not end meanwhile.
func (a application) await(check func() error) {
	a.t.Helper()
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		switch err := check(); {
		case !a.Running():
			a.t.Fatalf("the application ended by itself (%v)", a.Wait())
		case err == nil:
			return
		case time.Since(began) > patience:
			a.t.Fatalf("after %v: %v", patience, err)
		}
	}
}

// restart kills a broker, which must be running, and starts it again.
func restart(t *testing.T, broker *server.Server) {
	t.Helper()
	if !broker.Running() {
		t.Fatalf("the broker ended by itself (%v)", broker.Wait())
	}
	broker.Kill()
	rig.Check(t, broker.Start())
}

// readCommitted returns all of a partition's committed records. It fails while a transaction is open there.
func readCommitted(broker *server.Server, topic string, partition int32) (records []*kgo.Record, err error) {
	err = broker.Await(func(conn *client.Conn) error {
		records = nil
		return conn.ReadCommitted(topic, partition, func(record *kgo.Record) { records = append(records, record) })
	})
	return records, err
}
