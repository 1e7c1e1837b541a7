package applications

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/kafka"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

const linesPerRound = 500

// workerSettings leave it to the worker to create its three topics. The source is exactly-once, so the
// worker fences producers and writes its offsets in transactions.
const workerSettings = `bootstrap.servers=%s
listeners=http://%s
group.id=connect
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
config.storage.topic=connect-configs
config.storage.replication.factor=1
offset.storage.topic=connect-offsets
offset.storage.replication.factor=1
status.storage.topic=connect-status
status.storage.replication.factor=1
exactly.once.source.support=enabled
offset.flush.interval.ms=200
plugin.discovery=service_load
session.timeout.ms=6000
heartbeat.interval.ms=1000
scheduled.rebalance.max.delay.ms=0
consumer.isolation.level=read_committed
consumer.session.timeout.ms=6000
consumer.heartbeat.interval.ms=1000
`

// pipe is a worker whose source connector reads one file into a topic, and whose sink writes that to another.
type pipe struct {
	worker       application
	broker       *server.Server
	restAddr     string
	source, sink string
	lines        []string
}

func TestConnectResumes(t *testing.T) {
	t.Parallel()
	p := startPipe(t)
	p.write()
	p.awaitDelivery()
	for range max(1, *kills/3) {
		p.write() // The kill may find these lines anywhere on their way.
		restart(t, p.broker)
		p.write()
		p.awaitDelivery()
	}

	// A new worker knows only what the broker has kept: the connectors, and how far each had got.
	p.worker.await(p.sinkHasCommitted)
	p.worker.Kill()
	restart(t, p.broker)
	rig.Check(t, os.Remove(p.sink))
	delivered := len(p.lines)
	p.write()
	rig.Check(t, p.worker.Launch())
	p.worker.await(func() error { return p.sinkHolds(p.lines[delivered:]) })
	p.worker.await(p.topicHoldsEachLineOnce)
	t.Logf("%d lines were delivered", len(p.lines))
}

func startPipe(t *testing.T) *pipe {
	jars, err := kafka.InstallArtifacts(kafka.OldRelease, "connect-runtime", "connect-file")
	rig.Check(t, err)
	dir := t.TempDir()
	p := &pipe{broker: rig.StartBroker(t), source: filepath.Join(dir, "source"), sink: filepath.Join(dir, "sink")}
	p.restAddr, err = server.FreeAddr()
	rig.Check(t, err)
	rig.Check(t, p.broker.CreateTopic("lines", 1, nil))
	settings := filepath.Join(dir, "worker.properties")
	rig.Check(t, os.WriteFile(settings, fmt.Appendf(nil, workerSettings, p.broker.Addr, p.restAddr), 0o644))
	p.worker = launch(t, jars, "org.apache.kafka.connect.cli.ConnectDistributed", settings)
	for name, connector := range map[string]map[string]string{
		"source": {"connector.class": "FileStreamSource", "file": p.source, "topic": "lines", "exactly.once.support": "required"},
		"sink":   {"connector.class": "FileStreamSink", "file": p.sink, "topics": "lines"},
	} {
		p.worker.await(func() error { return p.call(http.MethodPut, name+"/config", connector, &struct{}{}) })
	}
	return p
}

// call sends a request about a connector to the worker's REST interface.
func (p *pipe) call(method, path string, settings map[string]string, reply any) error {
	var body []byte
	if settings != nil {
		body, _ = json.Marshal(settings) // Strings always encode.
	}
	request, err := http.NewRequest(method, "http://"+p.restAddr+"/connectors/"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{Timeout: time.Minute}).Do(request)
	if err != nil {
		return err
	}
	body, err = io.ReadAll(response.Body)
	if err = errors.Join(err, response.Body.Close()); err != nil {
		return err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, body)
	}
	return json.Unmarshal(body, reply)
}

// write adds lines to the source's file.
func (p *pipe) write() {
	var text []byte
	for range linesPerRound {
		p.lines = append(p.lines, fmt.Sprint("line-", len(p.lines)))
		text = fmt.Appendln(text, p.lines[len(p.lines)-1])
	}
	file, err := os.OpenFile(p.source, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	rig.Check(p.worker.t, err)
	_, err = file.Write(text)
	rig.Check(p.worker.t, errors.Join(err, file.Close()))
}

func (p *pipe) awaitDelivery() {
	p.worker.t.Helper()
	p.worker.await(func() error {
		return errors.Join(p.running("source"), p.running("sink"), p.sinkHolds(p.lines))
	})
	p.worker.await(p.topicHoldsEachLineOnce)
}

// running requires that a connector and its one task run. One that has failed will never, and ends the test.
func (p *pipe) running(connector string) error {
	type state struct{ State, Trace string }
	var status struct {
		Connector state
		Tasks     []state
	}
	if err := p.call(http.MethodGet, connector+"/status", nil, &status); err != nil {
		return err
	}
	states := append(slices.Clone(status.Tasks), status.Connector)
	if slices.ContainsFunc(states, func(s state) bool { return s.State == "FAILED" }) {
		p.worker.t.Fatalf("the %s has failed: %+v", connector, status)
	}
	if !slices.Equal(states, []state{{State: "RUNNING"}, {State: "RUNNING"}}) {
		return fmt.Errorf("the %s is %+v", connector, status)
	}
	return nil
}

// sinkHolds requires exactly the lines, in order. A sink may repeat lines, if its group rebalances.
func (p *pipe) sinkHolds(want []string) error {
	text, err := os.ReadFile(p.sink)
	seen := map[string]bool{}
	got := slices.DeleteFunc(strings.Fields(string(text)), func(line string) (repeated bool) {
		repeated, seen[line] = seen[line], true
		return repeated
	})
	return errors.Join(err, compareLines("the sink's file", got, want))
}

func (p *pipe) topicHoldsEachLineOnce() error {
	records, err := readCommitted(p.broker, "lines", 0)
	var got []string
	for _, record := range records {
		got = append(got, string(record.Value))
	}
	return errors.Join(err, compareLines("the topic", got, p.lines))
}

// sinkHasCommitted requires that the sink's group has an offset beyond the last line.
func (p *pipe) sinkHasCommitted() error {
	var reply struct {
		Offsets []struct {
			Offset struct {
				Next int64 `json:"kafka_offset"`
			}
		}
	}
	records, err := readCommitted(p.broker, "lines", 0)
	if err = errors.Join(err, p.call(http.MethodGet, "sink/offsets", nil, &reply)); err != nil {
		return err
	}
	if last := records[len(records)-1].Offset; len(reply.Offsets) != 1 || reply.Offsets[0].Offset.Next <= last {
		return fmt.Errorf("the sink has committed %+v, and the last line is at offset %d", reply.Offsets, last)
	}
	return nil
}

func compareLines(where string, got, want []string) error {
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			return fmt.Errorf("%s has %s in place of %s", where, got[i], want[i])
		}
	}
	if len(got) != len(want) {
		return fmt.Errorf("%s has %d lines, want %d", where, len(got), len(want))
	}
	return nil
}
