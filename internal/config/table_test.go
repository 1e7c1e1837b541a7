package config

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/cordwood/cordwood/log"
)

func TestDefaultsAreThoseOfPackageLog(t *testing.T) {
	if got, want := logConfig(t, layersOf(t)), log.DefaultConfig(); got != want {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestTypesAndDefaultsAreKafkas(t *testing.T) {
	differentOnPurpose := []string{"listeners", "listener.security.protocol.map", "log.dir", "max.connections", "num.recovery.threads.per.data.dir"}
	data, err := os.ReadFile("testdata/kafka_defaults.txt")
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range strings.Split(strings.TrimSpace(string(data)), "\n")[1:] {
		fields := strings.Fields(line)
		s, defined := map[string]scope{"topic": topicScope, "broker": brokerScope}[fields[0]][fields[1]]
		if !defined {
			t.Errorf("%s is not defined", fields[1])
			continue
		}
		fallback := "null"
		if s.hasDefault() {
			fallback = s.fallback
		}
		got := strings.TrimSpace(fmt.Sprint(fields[0], " ", s.name, " ", s.kind.configType, " ", fallback))
		if (got != line) != slices.Contains(differentOnPurpose, s.name) {
			t.Errorf("got %s, where Kafka has %s", got, line)
		}
	}
}

// samples holds a value that is not the default for any setting that has one.
var samples = []string{
	"2000000", "5", "0.25", "true", "false", "compact", "page-cache", "LogAppendTime", "gzip", "PLAINTEXT://host:1", "50000", "6000", "upgrade", "range",
}

// TestEveryAcceptedValueHasAnEffect keeps out settings that are taken and then do nothing.
func TestEveryAcceptedValueHasAnEffect(t *testing.T) {
	exempt := map[string]string{
		"controller.listener.names":      "it matters only with a listener of that name",
		"mirror.source":                  "internal/replica reads it",
		"listener.security.protocol.map": "it matters only with a listener of that name",
	}
	for _, s := range slices.Concat(listenerTable, signInTable[2:]) {
		exempt[s.name] = "it matters only with a protected listener"
	}
	for _, s := range clusterTable {
		if s.toBroker == nil {
			exempt[s.name] = "cluster_test.go tries those that say how nodes find each other"
		}
	}
	for _, name := range []string{
		"min.insync.replicas", "default.replication.factor", "offsets.topic.replication.factor",
		"transaction.state.log.replication.factor", "transaction.state.log.min.isr",
	} {
		exempt[name] = "only a cluster accepts another value"
	}
	for _, side := range []ThrottleSide{LeaderThrottle, FollowerThrottle} {
		exempt[side.rateKey()], exempt[side.replicasKey()] = "internal/replica reads it", "internal/replica reads it"
	}
	effect := func(layers Layers, topic ...string) (Broker, log.Config) {
		broker := *layers.Static
		broker.given = nil
		return broker, logConfig(t, layers, topic...)
	}
	plainBroker, plainLog := effect(layersOf(t))
	for scopeName, settings := range map[string]scope{"topic": topicScope, "broker": brokerScope} {
		for name, s := range settings {
			i := slices.IndexFunc(samples, func(text string) bool {
				_, err := s.parse(text)
				if err == nil && strings.HasPrefix(name, "group.") {
					// These bound each other.
					_, err = Load(Sources{Overrides: map[string]string{name: text}})
				}
				return err == nil && text != s.fallback && (!strings.HasSuffix(name, "listeners") || strings.Contains(text, "://"))
			})
			if i < 0 || exempt[name] != "" {
				if i < 0 && s.kind.reason == "" && exempt[name] == "" {
					t.Errorf("no sample suits %s", name)
				}
				continue
			}
			static, topic := []string{name + "=" + samples[i]}, []string(nil)
			if scopeName == "topic" {
				static, topic = topic, static
			}
			if broker, config := effect(layersOf(t, static...), topic...); config == plainLog && reflect.DeepEqual(broker, plainBroker) {
				t.Errorf("the %s setting %s=%s changes nothing", scopeName, name, samples[i])
			}
		}
	}
}
