package differential

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/kafka"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

const defaultRounds = 12

var (
	seed       = flag.Uint64("seed", 1, "chooses the requests")
	rounds     = flag.Int("rounds", defaultRounds, "how many scenes of each kind to play")
	transcript = flag.Bool("transcript", false, "log every request, and Kafka's answer")
)

func TestMain(m *testing.M) { rig.Main(m) }

// plays lists the kinds of scene.
var plays = []struct {
	name string
	play func(*scene)
}{
	{"cluster", playCluster},
	{"topics", playTopics},
	{"settings", playSettings},
	{"records", playRecords},
	{"sessions", playFetchSessions},
	{"offsets", playOffsets},
	{"classic", playClassicGroup},
	{"consumer", playConsumerGroup},
	{"migration", playMigration},
	{"patterns", playPatterns},
	{"transactions", playTransactions},
	{"acls", playACLs},
	{"rights", playRights},
	{"users", playUsers},
}

// sharedSettings keep the internal topics small, and every timer from firing during a scene. Only
// userClient signs in, and only it is bound by ACLs.
var sharedSettings = []string{
	"offsets.topic.num.partitions=2", "transaction.state.log.num.partitions=2",
	"group.consumer.session.timeout.ms=600000", "group.consumer.max.session.timeout.ms=900000",
	"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:ANONYMOUS",
	"sasl.enabled.mechanisms=PLAIN",
	`listener.name.sasl_plaintext.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_alice="secret";`,
}

// kafkaSettings take out waits that change nothing but when an answer comes, and the two that
// docs/compatibility.md lists. Beside a secure listener, the controller's has no default protocol.
var kafkaSettings = []string{
	"controller.quorum.append.linger.ms=0", "group.coordinator.append.linger.ms=0", "log.cleaner.dedupe.buffer.size=4000000",
	"group.initial.rebalance.delay.ms=0", "group.consumer.assignment.interval.ms=0",
	"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
}

// trial is one run of the test.
type trial struct {
	cordwood, kafka *broker
	// began separates the times that brokers stamp from the earlier ones that requests carry.
	began      time.Time
	advertised map[kmsg.Key]versionRange
	compared   map[keyVersion]int
	scenes     int
	// differences is the table of that name, which scenes cannot name since its examples are scenes.
	differences []difference
}

type versionRange struct{ least, most int16 }

type keyVersion struct {
	key     kmsg.Key
	version int16
}

func TestAgainstKafka(t *testing.T) {
	tr := startTrial(t)
	for _, kind := range plays {
		t.Run(kind.name, func(t *testing.T) {
			for round := range *rounds {
				t.Run(fmt.Sprint(round), func(t *testing.T) { kind.play(tr.newScene(t, kind.name, round)) })
			}
		})
	}
	// Only a full run of the default length or more is sure to reach every version.
	complete := tr.scenes == len(plays)**rounds && *rounds >= defaultRounds
	t.Run("deliberate", func(t *testing.T) {
		for i, d := range differences {
			t.Run(d.name, func(t *testing.T) { d.show(tr.newScene(t, "deliberate", i)) })
		}
	})
	total := 0
	for key, versions := range tr.advertised {
		for version := versions.least; version <= versions.most; version++ {
			count := tr.compared[keyVersion{key, version}]
			if total += count; count == 0 && complete && !t.Failed() {
				t.Errorf("%s version %d is advertised, but no scene sent it", key.Name(), version)
			}
		}
	}
	t.Logf("seed %d: compared %d answers, at %d versions of %d requests, in %s",
		*seed, total, len(tr.compared), len(tr.advertised), time.Since(tr.began).Round(time.Second))
}

func startTrial(t *testing.T) *trial {
	ours := rig.NewCordwood(t, sharedSettings...)
	ourUserAddr, err := server.FreeAddr()
	rig.Check(t, err)
	listen := slices.Index(ours.Command, "--listen")
	copy(ours.Command[listen:], []string{"--set", "listeners=PLAINTEXT://" + ours.Addr + ",SASL_PLAINTEXT://" + ourUserAddr})
	rig.Check(t, ours.Start())
	theirUserAddr, err := server.FreeAddr()
	rig.Check(t, err)
	theirs := rig.NewKafka(t, kafka.Options{
		Dir: t.TempDir(), Settings: slices.Concat(sharedSettings, kafkaSettings), Listeners: []string{"SASL_PLAINTEXT://" + theirUserAddr},
		JavaFlags: []string{"-XX:TieredStopAtLevel=1", "-Xms256m", "-Xmx512m"},
	})
	rig.Check(t, theirs.Start())
	tr := &trial{
		cordwood: newBroker(t, "Cordwood", ours.Addr, ourUserAddr), kafka: newBroker(t, "Kafka", theirs.Addr, theirUserAddr),
		differences: differences, began: time.Now(), advertised: map[kmsg.Key]versionRange{}, compared: map[keyVersion]int{},
	}
	for _, served := range look(t, tr.cordwood, 0, kmsg.NewPtrApiVersionsRequest()).ApiKeys {
		tr.advertised[kmsg.Key(served.ApiKey)] = versionRange{served.MinVersion, served.MaxVersion}
	}
	tr.kafka.lags = true
	tr.kafka.awaitCoordinators(t)
	tr.cordwood.awaitCoordinators(t)
	return tr
}
