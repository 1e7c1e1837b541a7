package interop

import (
	"strings"
	"testing"

	"github.com/cordwood/cordwood/interop/internal/rig"
)

func TestConfigCommandSetsAQuotaThatThrottlesKafkasProducer(t *testing.T) {
	t.Parallel()
	broker := rig.StartBroker(t, "quota.window.num=2")
	rig.Check(t, broker.CreateTopic("orders", 1, nil))
	configs := remote(t, broker, "ConfigCommand")
	const entity = " --entity-type users --entity-default --entity-type clients --entity-name app"
	configs("--alter --add-config producer_byte_rate=100000,consumer_byte_rate=2048" + entity)

	// 250 KB are more than both windows hold.
	output, err := rig.Apache(t).Tool("", "org.apache.kafka.tools.ProducerPerformance", strings.Fields("--bootstrap-server "+broker.Addr+
		" --topic orders --num-records 25 --record-size 10000 --throughput -1 --command-property client.id=app")...)
	rig.Check(t, err)
	requireContains(t, output.Stdout+output.Stderr, "is throttled for", "25 records sent")

	configs("--alter --delete-config producer_byte_rate" + entity)
	const want = "Quota configs for the default user-principal, client-id 'app' are consumer_byte_rate=2048.0\n"
	if got := configs("--describe --entity-type users --entity-type clients"); got != want {
		t.Errorf("the quotas are %q", got)
	}
}
