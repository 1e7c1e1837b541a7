package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestHowNodesFindEachOther(t *testing.T) {
	const (
		three = "node.id=1 controller.listener.names=C controller.quorum.voters=1@a:9093,2@b:9093,3@c:9093 "
		both  = "listeners=PLAINTEXT://:9092,C://:9093 "
	)
	for settings, want := range map[string]string{
		"": "[] own= broker=true PLAINTEXT",
		"node.id=1 controller.listener.names=C controller.quorum.voters=1@a:9093":              "[] own= broker=true PLAINTEXT",
		both + "node.id=1 controller.listener.names=C controller.quorum.voters=1@a:9093":       "[a:9093] own=a:9093 broker=true PLAINTEXT C",
		both + "node.id=4 controller.listener.names=c controller.quorum.bootstrap.servers=a:1": "[a:1] own= broker=true PLAINTEXT C",
		three + both: "[a:9093 b:9093 c:9093] own=a:9093 broker=true PLAINTEXT C",
		three + "listeners=C://:9093 process.roles=controller": "[a:9093 b:9093 c:9093] own=a:9093 broker=false C",
		three + both + "node.id=4 process.roles=broker":        "[a:9093 b:9093 c:9093] own= broker=true PLAINTEXT",
		three:                                 "a controller needs its listener",
		three + both + "process.roles=broker": "must include controller",
		three + both + "process.roles=controller":                           "take PLAINTEXT out of listeners",
		three + both + "inter.broker.listener.name=C":                       "not a listener for clients",
		three + both + "security.inter.broker.protocol=SSL":                 "not a listener for clients",
		three + both + "listener.security.protocol.map=PLAINTEXT:PLAINTEXT": "listener C has no protocol",
		"node.id=1 controller.quorum.voters=1@a:9093,2@b:9093":              "needs controller.listener.names",
		"default.replication.factor=3":                                      "a lone broker keeps one copy",
	} {
		overrides := map[string]string{}
		for _, setting := range strings.Fields(settings) {
			key, value, _ := strings.Cut(setting, "=")
			overrides[key] = value
		}
		b, err := Load(Sources{Overrides: overrides})
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("%v own=%s broker=%t", b.Cluster.Seeds, b.Cluster.Address, b.Cluster.IsBroker)
			for _, listener := range b.Listeners {
				got += " " + listener.Name
			}
		}
		if got != want && (err == nil || !strings.Contains(got, want)) {
			t.Errorf("%s: got %s, want %s", settings, got, want)
		}
	}
}
