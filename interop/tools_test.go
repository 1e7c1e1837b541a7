package interop

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

// remote returns a way to run a tool against a broker. Arguments are separated by spaces.
func remote(t *testing.T, broker *server.Server, name string) func(arguments string) string {
	return func(arguments string) string {
		t.Helper()
		return tool(t, "", name, append([]string{"--bootstrap-server", broker.Addr}, strings.Fields(arguments)...)...)
	}
}

// refused returns what a tool prints as it fails.
func refused(t *testing.T, broker *server.Server, name, arguments string) string {
	t.Helper()
	output, err := rig.Apache(t).Tool("", "org.apache.kafka.tools."+name, append([]string{"--bootstrap-server", broker.Addr}, strings.Fields(arguments)...)...)
	if err == nil {
		t.Fatalf("%s %s succeeded:\n%s", name, arguments, output.Stdout)
	}
	return output.Stdout + output.Stderr
}

func TestTopicCommand(t *testing.T) {
	t.Parallel()
	broker := rig.StartBroker(t)
	topics := remote(t, broker, "TopicCommand")
	rig.Check(t, broker.CreateTopic("other", 1, nil))

	requireContains(t, topics("--create --topic orders --partitions 2 --config retention.ms=1000000"), "Created topic orders.")
	requireContains(t, refused(t, broker, "TopicCommand", "--create --topic orders"), "TopicExistsException")
	topics("--alter --topic orders --partitions 3")
	requireContains(t, topics("--describe --topic orders"),
		"PartitionCount: 3", "ReplicationFactor: 1", "retention.ms=1000000", "Partition: 2\tLeader: 1\tReplicas: 1\tIsr: 1")
	topics("--delete --topic orders")
	if got := topics("--list"); got != "other\n" {
		t.Errorf("the topics are %q", got)
	}
}

func TestConfigCommand(t *testing.T) {
	t.Parallel()
	broker := rig.StartBroker(t)
	configs := remote(t, broker, "ConfigCommand")
	rig.Check(t, broker.CreateTopic("orders", 1, map[string]string{"segment.ms": "5000000"}))

	configs("--alter --topic orders --add-config cleanup.policy=[compact,delete],max.message.bytes=2000 --delete-config segment.ms")
	described := configs("--describe --topic orders")
	requireContains(t, described, "cleanup.policy=compact,delete", "DYNAMIC_TOPIC_CONFIG:max.message.bytes=2000")
	if strings.Contains(described, "segment.ms") {
		t.Errorf("segment.ms is still set:\n%s", described)
	}
	requireContains(t, refused(t, broker, "ConfigCommand", "--alter --topic orders --add-config retention.ms=soon"), "InvalidConfigurationException")

	configs("--alter --broker-defaults --add-config log.retention.ms=7000000")
	requireContains(t, configs("--describe --topic orders --all"), "DYNAMIC_DEFAULT_BROKER_CONFIG:log.retention.ms=7000000")
	requireContains(t, configs("--describe --broker 1 --all"), "log.dirs="+broker.Dir)
}

func TestToolsForOffsetsAndDisks(t *testing.T) {
	t.Parallel()
	broker := rig.StartBroker(t)
	rig.Check(t, broker.CreateTopic("orders", 1, nil))
	franzWrite(t, broker.Addr, "orders", 0, compressibleLines("order"))

	plan := filepath.Join(t.TempDir(), "plan.json")
	rig.Check(t, os.WriteFile(plan, []byte(`{"version":1,"partitions":[{"topic":"orders","partition":0,"offset":7}]}`), 0o644))
	requireContains(t, tool(t, "", "DeleteRecordsCommand", "--bootstrap-server", broker.Addr, "--offset-json-file", plan), "low_watermark: 7")
	requireContains(t, remote(t, broker, "GetOffsetShell")("--topic orders --time earliest"), "orders:0:7\n")
	requireContains(t, remote(t, broker, "LogDirsCommand")("--describe"), `"partition":"orders-0"`, broker.Dir)
}

// The tool writes each key about 20 times, and holds the last values that it wrote against those that it reads.
func TestLogCompactionTester(t *testing.T) {
	t.Parallel()
	broker := rig.StartBroker(t, append([]string{"log.segment.bytes=1048576", "log.cleaner.min.cleanable.ratio=0.01"}, busyCleaner...)...)
	output := remote(t, broker, "LogCompactionTester")("--messages 250000 --duplicates 20 --percent-deletes 10 --sleep 2")
	requireContains(t, output, " 0 mismatches", "Data verification is completed")
	// It is content with a broker that compacts nothing. The active segment, a fifth of the records at most, stays whole.
	if !regexp.MustCompile(`\([5-9]\d[.,]\d% reduction\)`).MatchString(output) {
		t.Errorf("less than half of the records were compacted away:\n%s", output)
	}
}

// The tool is no super user: it may use whatever has no ACL.
func TestAclCommand(t *testing.T) {
	t.Parallel()
	broker := rig.StartBroker(t, "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "allow.everyone.if.no.acl.found=true")
	acls := remote(t, broker, "AclCommand")
	rig.Check(t, broker.CreateTopic("orders-eu", 1, nil))

	acls("--add --allow-principal User:alice --allow-host 10.0.0.0/8 --consumer --topic orders- --group billing --resource-pattern-type prefixed")
	requireContains(t, acls("--list --topic orders-eu --resource-pattern-type match"),
		"resourceType=TOPIC, name=orders-, patternType=PREFIXED", "principal=User:alice, host=10.0.0.0/8, operation=READ, permissionType=ALLOW")
	write := func() error {
		return newClient(t, broker).ProduceSync(t.Context(), &kgo.Record{Topic: "orders-eu"}).FirstErr()
	}
	if err := write(); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Errorf("writing to alice's topic: %v", err)
	}
	acls("--remove --force --topic orders-eu --resource-pattern-type match")
	rig.Check(t, write())
}
