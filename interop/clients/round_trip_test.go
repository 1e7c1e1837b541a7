package clients

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/kafka"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

const (
	partitions  = 3
	tripTimeout = 90 * time.Second
)

func TestMain(m *testing.M) { rig.Main(m) }

func TestRoundTrip(t *testing.T) {
	classic, both := []string{"classic"}, []string{"classic", "consumer"}
	for _, c := range []struct {
		name      string
		protocols []string
		run       program
	}{
		{"kafkajs", classic, runKafkaJS("2.2.4")},
		{"java-" + kafka.Release, both, runJava(kafka.Release)},
		{"java-" + kafka.OldRelease, both, runJava(kafka.OldRelease)},
		{"confluent-kafka", both, runPython("confluent-kafka", "2.16.2", "round_trip_confluent.py")},
		{"kafka-python", classic, runPython("kafka-python", "3.0.13", "round_trip_kafka_python.py")},
		{"sarama", classic, runSarama(sarama.DefaultVersion)},
		{"sarama-newest-requests", classic, runSarama(sarama.MaxVersion)},
	} {
		for _, protocol := range c.protocols {
			t.Run(c.name+"/"+protocol, func(t *testing.T) {
				t.Parallel()
				// Each client meets a broker that has yet to create its internal topics.
				broker := rig.StartBroker(t)
				rig.Check(t, broker.CreateTopic("input", partitions, nil))
				rig.Check(t, broker.CreateTopic("output", partitions, nil))
				checkPrinted(t, c.run(t, broker.Addr, protocol))
				checkBroker(t, broker, protocol)
			})
		}
	}
}

// checkPrinted allows any order between keys, which may lie in different partitions.
func checkPrinted(t *testing.T, printed string) {
	got, want := map[string][]string{}, map[string][]string{}
	for line := range strings.Lines(printed) {
		fields := strings.Fields(line)
		if len(fields) != 3 {
			t.Fatalf("the program printed %q", line)
		}
		got[fields[1]] = append(got[fields[1]], fields[0]+" "+fields[2])
	}
	for key := range 40 {
		want[fmt.Sprint(key)] = []string{fmt.Sprint(1+key/30, " new"), "3 new", "4 first", "4 last"}
	}
	if !maps.EqualFunc(got, want, slices.Equal) {
		t.Errorf("by key, the steps read\n%q, not\n%q", got, want)
	}
}

// checkBroker looks at what the program left behind, through another client.
func checkBroker(t *testing.T, broker *server.Server, protocol string) {
	conn, err := client.Dial(broker.Addr)
	rig.Check(t, err)
	defer conn.Close()
	stored := map[string]int{}
	for partition := range int32(partitions) {
		rig.Check(t, conn.ReadAll("output", partition, 0, func(record *kgo.Record) {
			if record.Attrs.IsTransactional() && !record.Attrs.IsControl() {
				stored[string(record.Value)]++
			}
		}))
	}
	if want := map[string]int{"first": 40, "aborted": 40, "last": 40}; !maps.Equal(stored, want) {
		t.Errorf("the transactions stored %v, not %v", stored, want)
	}
	ends, err := conn.Offsets("input", partitions, client.Latest)
	rig.Check(t, err)

	admin, err := kgo.NewClient(kgo.SeedBrokers(broker.Addr))
	rig.Check(t, err)
	defer admin.Close()
	for _, group := range []string{"readers", "copiers"} {
		if got := committedOffsets(t, admin, group); !slices.Equal(got, ends) {
			t.Errorf("the group %s has committed %v, not %v", group, got, ends)
		}
	}
	listed, err := kmsg.NewPtrListGroupsRequest().RequestWith(t.Context(), admin)
	rig.Check(t, err)
	got := map[string]string{}
	for _, group := range listed.Groups {
		got[group.Group] = strings.ToLower(group.GroupType)
	}
	if want := map[string]string{"readers": protocol, "copiers": protocol, "auditors": protocol}; !maps.Equal(got, want) {
		t.Errorf("the groups and their types are %v, not %v", got, want)
	}
}

func committedOffsets(t *testing.T, admin *kgo.Client, group string) []int64 {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group = group
	response, err := request.RequestWith(t.Context(), admin)
	rig.Check(t, err)
	rig.Check(t, kerr.ErrorForCode(response.ErrorCode))
	offsets := make([]int64, partitions)
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			rig.Check(t, kerr.ErrorForCode(partition.ErrorCode))
			offsets[partition.Partition] = partition.Offset
		}
	}
	return offsets
}
