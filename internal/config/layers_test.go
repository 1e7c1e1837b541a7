package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/log"
)

func layersOf(t *testing.T, static ...string) Layers {
	return Layers{Static: load(t, Sources{Overrides: pairs(static...)})}
}

func logConfig(t *testing.T, layers Layers, topic ...string) log.Config {
	t.Helper()
	config, err := layers.LogConfig(pairs(topic...))
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func find(entries []Entry, name string) (Entry, bool) {
	if i := slices.IndexFunc(entries, func(entry Entry) bool { return entry.Name == name }); i >= 0 {
		return entries[i], true
	}
	return Entry{}, false
}

func TestStrongestLayerWins(t *testing.T) {
	want := func(layers Layers, age time.Duration, topic ...string) {
		t.Helper()
		if got := logConfig(t, layers, topic...).RetentionAge; got != age {
			t.Errorf("got %v, want %v", got, age)
		}
	}
	want(layersOf(t), 7*24*time.Hour)
	want(layersOf(t, "log.retention.hours=-1"), log.Forever)
	want(layersOf(t, "log.retention.hours=2147483647"), log.Forever)
	want(layersOf(t, "log.retention.hours=2", "log.retention.minutes=3"), 3*time.Minute)
	layers := layersOf(t, "log.retention.minutes=3", "log.retention.ms=4000")
	want(layers, 4*time.Second)
	layers.ClusterDefault = pairs("log.retention.ms=5000")
	want(layers, 5*time.Second)
	layers.Dynamic = pairs("log.retention.ms=6000")
	want(layers, 6*time.Second)
	want(layers, 0, "retention.ms=0")
}

func TestBadTopicSettingsAreInvalidConfig(t *testing.T) {
	for setting, want := range map[string]string{
		"retention.m=1":              "did you mean retention.ms?",
		"log.retention.hours=1":      "did you mean retention.ms?",
		"cleanup.policy=compact,all": "a list of delete, compact",
		"segment.bytes=1000":         "from 1048576",
		"min.insync.replicas=2":      "one copy",
		"remote.storage.enable=true": "no tiered storage",
	} {
		if _, err := layersOf(t).LogConfig(pairs(setting)); !errors.Is(err, kerr.InvalidConfig) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", setting, err, want)
		}
	}
}

func TestOnlyTopicDefaultsChangeAtRunTime(t *testing.T) {
	for setting, want := range map[string]error{
		"log.segment.bytes=2000000": nil,
		"log.segment.bytes=1":       kerr.InvalidConfig,
		"log.dirs=/other":           kerr.InvalidRequest,
		"num.io.threads=8":          kerr.InvalidConfig,
		"nonsense=1":                kerr.InvalidConfig,
	} {
		layers := layersOf(t)
		layers.ClusterDefault = pairs(setting)
		if err := layers.ValidateDynamic(); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", setting, err, want)
		}
	}
}

func TestDescribeGivesSourceAndSynonyms(t *testing.T) {
	layers := layersOf(t, "log.retention.hours=2")
	layers.ClusterDefault = pairs("log.segment.bytes=2000000")
	spell := func(entries []Entry, name string) string {
		entry, found := find(entries, name)
		switch {
		case !found:
			return "absent"
		case entry.Value == nil:
			entry.Value = new("null")
		}
		var synonyms []string
		for _, s := range entry.Synonyms {
			synonyms = append(synonyms, fmt.Sprint("{", s.Name, " ", *s.Value, " ", s.Source, "}"))
		}
		return fmt.Sprint(*entry.Value, " ", entry.Source, entry.ReadOnly, synonyms)
	}
	const hours = "[{log.retention.hours 2 STATIC_BROKER_CONFIG} {log.retention.hours 168 DEFAULT_CONFIG}]"
	const bytes = "{log.segment.bytes 2000000 DYNAMIC_DEFAULT_BROKER_CONFIG} {log.segment.bytes 1073741824 DEFAULT_CONFIG}]"
	topic, broker := layers.DescribeTopic(pairs("segment.bytes=3000000")), layers.DescribeBroker()
	for _, test := range []struct{ got, want string }{
		{spell(topic, "retention.ms"), "7200000 STATIC_BROKER_CONFIG false " + hours},
		{spell(topic, "segment.bytes"), "3000000 DYNAMIC_TOPIC_CONFIG false [{segment.bytes 3000000 DYNAMIC_TOPIC_CONFIG} " + bytes},
		{spell(topic, "internal.segment.bytes"), "absent"},
		{spell(broker, "log.retention.ms"), "null DEFAULT_CONFIG false " + hours},
		{spell(broker, "log.retention.hours"), "2 STATIC_BROKER_CONFIG true " + hours},
		{spell(layers.DescribeClusterDefault(), "log.segment.bytes"), "2000000 DYNAMIC_DEFAULT_BROKER_CONFIG false [{log.segment.bytes 2000000 DYNAMIC_DEFAULT_BROKER_CONFIG}]"},
		{spell(layers.DescribeClusterDefault(), "log.retention.hours"), "absent"},
	} {
		if test.got != test.want {
			t.Errorf("got  %s\nwant %s", test.got, test.want)
		}
	}
}

func TestDescribedSettingsCanBeCopiedToAnotherTopic(t *testing.T) {
	layers := layersOf(t, "log.roll.hours=3")
	var copied []string
	for _, entry := range layers.DescribeTopic(pairs("cleanup.policy=compact")) {
		copied = append(copied, entry.Name+"="+*entry.Value)
	}
	if got, want := logConfig(t, layersOf(t), copied...), logConfig(t, layers, "cleanup.policy=compact"); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAlter(t *testing.T) {
	const (
		set, remove   = kmsg.IncrementalAlterConfigOpSet, kmsg.IncrementalAlterConfigOpDelete
		add, subtract = kmsg.IncrementalAlterConfigOpAppend, kmsg.IncrementalAlterConfigOpSubtract
	)
	tests := []struct {
		changes []Change
		want    map[string]string
		err     error
	}{
		{changes: []Change{{"segment.ms", set, new("2")}, {"flush.ms", remove, nil}}, want: pairs("segment.ms=2")},
		{changes: []Change{{"cleanup.policy", add, new("compact, delete")}}, want: pairs("flush.ms=1", "cleanup.policy=delete,compact")},
		{changes: []Change{{"cleanup.policy", subtract, new("delete")}}, want: pairs("flush.ms=1", "cleanup.policy=")},
		{changes: []Change{{"flush.ms", add, new("2")}}, err: kerr.InvalidConfig},
		{changes: []Change{{"nonsense", set, new("2")}}, err: kerr.InvalidConfig},
		{changes: []Change{{"flush.ms", set, nil}}, err: kerr.InvalidRequest},
		{changes: []Change{{"flush.ms", 9, new("2")}}, err: kerr.InvalidRequest},
		{changes: []Change{{"flush.ms", set, new("2")}, {"flush.ms", remove, nil}}, err: kerr.InvalidRequest},
	}
	layers, current := layersOf(t), pairs("flush.ms=1")
	for i, test := range tests {
		if got, err := layers.AlterTopic(current, test.changes); !errors.Is(err, test.err) || !maps.Equal(got, test.want) {
			t.Errorf("case %d: got %v, %v", i, got, err)
		}
	}
	if !maps.Equal(current, pairs("flush.ms=1")) {
		t.Errorf("the caller's map became %v", current)
	}
	got, err := layersOf(t, "log.cleanup.policy=compact").AlterBroker(nil, []Change{{"log.cleanup.policy", add, new("delete")}})
	if err != nil || !maps.Equal(got, pairs("log.cleanup.policy=compact,delete")) {
		t.Errorf("appending to a static default gave %v, %v", got, err)
	}
}
