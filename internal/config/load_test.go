package config

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func load(t *testing.T, sources Sources) *Broker {
	t.Helper()
	b, err := Load(sources)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// pairs reads key=value entries.
func pairs(entries ...string) map[string]string {
	settings := map[string]string{}
	for _, entry := range entries {
		key, value, _ := strings.Cut(entry, "=")
		settings[key] = value
	}
	return settings
}

func fileOf(t *testing.T, lines ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "server.properties")
	if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func warnings(b *Broker) string {
	var logged bytes.Buffer
	b.Warn(slog.New(slog.NewTextHandler(&logged, nil)))
	return logged.String()
}

func TestDefaultsServeLoopbackFromData(t *testing.T) {
	b := load(t, Sources{})
	want := []Listener{{Name: "PLAINTEXT", Bind: Endpoint{"127.0.0.1", 9092}}}
	if !slices.Equal(b.Listeners, want) || !slices.Equal(b.Storage.Dirs, []string{"data"}) || b.NodeID != -1 || warnings(b) != "" {
		t.Errorf("got %+v", b)
	}
}

func TestOverridesBeatEnvironmentBeatsFile(t *testing.T) {
	b := load(t, Sources{
		File:        fileOf(t, "broker.rack=file", "num.partitions=2", "node.id=2", "max.connections=not a number"),
		Environment: []string{"KAFKA_NUM_PARTITIONS=3", "KAFKA_NODE_ID=3", "KAFKA_MAX_CONNECTIONS=7"},
		Overrides:   pairs("node.id=4"),
	})
	if got := fmt.Sprint(b.Rack, " ", b.NumPartitions, b.NodeID, b.Storage.NodeID, b.Connections.Max); got != "file 3 4 4 7" {
		t.Errorf("got %s", got)
	}
}

func TestVariablesAreReadAsKafkasImageReadsThem(t *testing.T) {
	for variable, want := range map[string]string{
		"KAFKA_LOG_DIRS": "log.dirs", "KAFKA_A__B": "a_b", "KAFKA_A___B": "a-b",
		"KAFKA_HEAP_OPTS": "", "KAFKA_OPTS": "", "KAFKA_LOG4J_ROOT_LOGLEVEL": "", "LOG_DIRS": "", "kafka_log_dirs": "",
		"KAFKA_SERVICE_HOST": "", "KAFKA_PORT": "", "KAFKA_PORT_9092_TCP_ADDR": "", "KAFKA_HEADLESS_SERVICE_PORT_CLIENT": "",
		"KAFKA_SASL_KERBEROS_SERVICE_NAME": "sasl.kerberos.service.name",
	} {
		if got, _ := keyOfVariable(variable); got != want {
			t.Errorf("%s is read as %q, want %q", variable, got, want)
		}
	}
}

func TestKafkasOwnFileWorksUnchanged(t *testing.T) {
	b := load(t, Sources{File: "testdata/server.properties"})
	address, controller := Endpoint{"127.0.0.1", 9092}, Listener{Name: "CONTROLLER", Controller: true, Bind: Endpoint{"127.0.0.1", 9093}}
	if !slices.Equal(b.Listeners, []Listener{{Name: "PLAINTEXT", Bind: address, Advertised: address}, controller}) || b.NodeID != 1 ||
		!slices.Equal(b.Storage.Dirs, []string{"/var/lib/kafka"}) {
		t.Errorf("got %+v", b)
	}
	if got := warnings(b); strings.Count(got, "\n") != 1 || !strings.Contains(got, "share.coordinator.state.topic.min.isr, ") {
		t.Errorf("want one warning that lists the ignored keys, got %s", got)
	}
}

func TestUnknownKeysWarnWithASuggestion(t *testing.T) {
	got := warnings(load(t, Sources{
		File:        fileOf(t, "num.partitons=3", "retention.ms=5", "flavour=mint", "ssl.key.password=hunter2"),
		Environment: []string{"KAFKA_LOG_RETENTION_HOUR=1"},
	}))
	for _, want := range []string{
		`did you mean num.partitions?" setting=num.partitons`,
		`did you mean log.retention.ms?" setting=retention.ms`,
		`did you mean log.retention.hours?" setting=log.retention.hour from=KAFKA_LOG_RETENTION_HOUR`,
		`unknown setting" setting=flavour`,
	} {
		if !strings.Contains(got, want) {
			t.Errorf("no %s in\n%s", want, got)
		}
	}
	if strings.Contains(got, "hunter2") {
		t.Errorf("a value was logged:\n%s", got)
	}
}

func TestEmptyFileWarns(t *testing.T) {
	if got := warnings(load(t, Sources{File: fileOf(t, "# Nothing.")})); !strings.Contains(got, "holds no settings") {
		t.Errorf("got %q", got)
	}
}

func TestBadSettingsStopTheStartWithOneLine(t *testing.T) {
	tests := []struct{ settings, want string }{
		{"num.partitions=many", `num.partitions cannot be "many": it must be a whole number from 1`},
		{"num.partitions=0", "it must be a whole number from 1"},
		{"log.segment.bytes=4294967296", "to 2147483647"},
		{"log.durability=fast", "one of disk, page-cache"},
		{"log.preallocate=yes", "true or false"},
		{"log.cleaner.min.cleanable.ratio=NaN", "a number from 0 to 1"},
		{"log.retention.ms=0", "or -1 for no limit"},
		{"log.retention.hours=0", "or -1 for no limit"},
		{"log.dirs=,", "a list of one or more"},
		{"log.dirs=${DATA}/kafka", "variables are not expanded"},
		{`log.dirs="/data"`, "quotes"},
		{"log.dirs=/data # fast disk", "a comment needs a line of its own"},
		{"log.dirs=/a;/b", "separate directories with commas"},
		{"log.dirs=~/data", "~ is not expanded"},
		{"group.max.session.timeout.ms=5000", "no member could join"},
		{"node.id=1|broker.id=2", "remove one of them"},
		{"log.cleaner.min.compaction.lag.ms=9|log.cleaner.max.compaction.lag.ms=8", "must not exceed"},

		{"listeners=localhost:9092", "write NAME://HOST:PORT"},
		{"listeners=PLAINTEXT://:99999", "write NAME://HOST:PORT"},
		{"listeners=PLAINTEXT://:1,PLAINTEXT://:2", "twice"},
		{"listeners=INSIDE://:1", "add INSIDE:PLAINTEXT to listener.security.protocol.map"},
		{"listeners=CONTROLLER://:1|controller.listener.names=CONTROLLER", "add one for clients"},
		{"advertised.listeners=OUTSIDE://host:1", "not in listeners"},
		{"advertised.listeners=PLAINTEXT://0.0.0.0:1", "an address that clients can reach"},

		{"listeners=SSL://:1", "TLS needs a key"},
		{"listeners=PLAINTEXT://:1,SASL_PLAINTEXT://:2", "GSSAPI (Kerberos)"},
		{"listener.security.protocol.map=PLAINTEXT:SSL", "TLS needs a key"},
		{"authorizer.class.name=org.apache.ranger.authorization.kafka.authorizer.RangerKafkaAuthorizer", "Java plug-ins cannot be loaded"},
		{"super.users=User:alice;bob", "semicolons between them"},
		{"create.topic.policy.class.name=com.example.Policy", "plug-ins"},
		{"max.connections.per.ip.overrides=a:10,b", "HOST:COUNT"},
		{"max.connections.per.ip=0", "no client could connect"},
		{"min.insync.replicas=2", "one copy"},
		{"default.replication.factor=3", "one copy"},
		{"offsets.topic.replication.factor=3", "one copy"},
		{"controller.quorum.voters=1@a:1,2@b:1,3@c:1", "needs a node.id"},
		{"controller.quorum.voters=a:1", "write ID@HOST:PORT"},
		{"controller.quorum.voters=1@a:1,1@b:1", "twice"},
		{"process.roles=broker", "set controller.quorum.voters"},
		{"remote.log.storage.system.enable=true", "no tiered storage"},
	}
	for _, test := range tests {
		_, err := Load(Sources{File: fileOf(t, strings.Split(test.settings, "|")...)})
		if err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want one line with %q", test.settings, err, test.want)
		}
	}
}

func TestErrorsSayWhereTheSettingCameFrom(t *testing.T) {
	file := fileOf(t, "node.id=x")
	for want, sources := range map[string]Sources{
		file + ": node.id cannot be":           {File: file},
		"KAFKA_NODE_ID: node.id cannot be":     {Environment: []string{"KAFKA_NODE_ID=x"}},
		`node.id cannot be "\x1b[2J\n!"`:       {Overrides: pairs("node.id=\x1b[2J\n!")},
		"setting; did you mean num.partitions": {Overrides: pairs("NUM_PARTITIONS=3")},
		"cannot read the settings file":        {File: file + ".missing"},
	} {
		if _, err := Load(sources); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestSeveralListeners(t *testing.T) {
	b := load(t, Sources{Overrides: pairs(
		"listeners=inside://:9092, OUTSIDE://[::1]:0, CONTROLLER://:9093",
		"advertised.listeners=OUTSIDE://broker.example:29092,CONTROLLER://localhost:9093",
		"listener.security.protocol.map=INSIDE:PLAINTEXT,outside:plaintext,CONTROLLER:SSL",
		"controller.listener.names=CONTROLLER",
	)})
	want := []Listener{
		{Name: "INSIDE", Bind: Endpoint{"", 9092}},
		{Name: "OUTSIDE", Bind: Endpoint{"::1", 0}, Advertised: Endpoint{"broker.example", 29092}},
	}
	if !slices.Equal(b.Listeners, want) {
		t.Errorf("got %+v", b.Listeners)
	}
}
