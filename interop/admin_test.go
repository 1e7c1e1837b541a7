package interop

import (
	"regexp"
	"strings"
	"testing"

	"github.com/cordwood/cordwood/interop/internal/rig"
)

func TestFeatureCommand(t *testing.T) {
	t.Parallel()
	broker := rig.StartBroker(t)
	features := remote(t, broker, "FeatureCommand")
	described := features("describe")
	for name, level := range map[string]string{"metadata.version": "4.4-IV", "group.version": "1", "transaction.version": "2"} {
		if !regexp.MustCompile(`Feature: ` + name + `\s.*FinalizedVersionLevel: ` + level).MatchString(described) {
			t.Errorf("%s is not at %s:\n%s", name, level, described)
		}
	}
	requireContains(t, features("upgrade --feature transaction.version=2"), "transaction.version was upgraded to 2")
	requireContains(t, refused(t, broker, "FeatureCommand", "upgrade --feature transaction.version=3"), "Could not upgrade transaction.version to 3")
}

func TestMetadataQuorumCommand(t *testing.T) {
	t.Parallel()
	quorum := remote(t, rig.StartBroker(t), "MetadataQuorumCommand")
	status := strings.Join(strings.Fields(quorum("describe --status")), " ")
	requireContains(t, status, "LeaderId: 1 ", "MaxFollowerLag: 0 ", `CurrentVoters: [{"id": 1, `, "CurrentObservers: []")
	requireContains(t, quorum("describe --replication --human-readable"), "Leader")
}

func TestLeaderElectionCommand(t *testing.T) {
	t.Parallel()
	broker := rig.StartBroker(t)
	rig.Check(t, broker.CreateTopic("orders", 1, nil))
	elect := remote(t, broker, "LeaderElectionCommand")
	requireContains(t, elect("--election-type preferred --topic orders --partition 0"), "Valid replica already elected for partitions orders-0")
	if got := elect("--election-type unclean --all-topic-partitions"); got != "" {
		t.Errorf("an election of all printed %q", got)
	}
}

func TestConfigCommandForGroupsAndUsers(t *testing.T) {
	t.Parallel()
	broker := rig.StartBroker(t)
	configs := remote(t, broker, "ConfigCommand")
	configs("--alter --group billing --add-config consumer.session.timeout.ms=50000")
	requireContains(t, configs("--describe --entity-type groups"), "billing", "DYNAMIC_GROUP_CONFIG:consumer.session.timeout.ms=50000")
	requireContains(t, refused(t, broker, "ConfigCommand", "--alter --group billing --add-config consumer.heartbeat.interval.ms=1"),
		"InvalidConfigurationException")
	if got := configs("--describe --entity-type users"); got != "" {
		t.Errorf("the users are %q", got)
	}
}

func TestAclCommandHearsThatThereIsNoAuthorizer(t *testing.T) {
	t.Parallel()
	requireContains(t, refused(t, rig.StartBroker(t), "AclCommand", "--list"), "SecurityDisabledException")
}
