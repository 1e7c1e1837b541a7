package config

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	sessionKey   = "consumer.session.timeout.ms"
	heartbeatKey = "consumer.heartbeat.interval.ms"
)

func TestGroupOverridesAreChecked(t *testing.T) {
	layers := layersOf(t, "group.consumer.min.session.timeout.ms=4000")
	for _, test := range []struct{ name, value, want string }{
		{sessionKey, "60001", "from 4000 (group.consumer.min.session.timeout.ms) to 60000 (group.consumer.max.session.timeout.ms)"},
		{sessionKey, "5000", "consumer.heartbeat.interval.ms (5000) must be less than consumer.session.timeout.ms (5000)"},
		{heartbeatKey, "4999", "from 5000"},
		{heartbeatKey, "often", "a whole number"},
		{"share.isolation.level", "read_committed", "not a group setting"},
	} {
		_, err := layers.AlterGroup(nil, []Change{{Name: test.name, Op: kmsg.IncrementalAlterConfigOpSet, Value: &test.value}})
		if !errors.Is(err, kerr.InvalidConfig) || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s=%s: got %v, want %q", test.name, test.value, err, test.want)
		}
	}
}

func TestGroupDefaultsOutOfBoundsStopTheStart(t *testing.T) {
	_, err := Load(Sources{Overrides: map[string]string{"group.consumer.session.timeout.ms": "6000"}})
	if err == nil || !strings.HasPrefix(err.Error(), "group.consumer.session.timeout.ms cannot be 6000") {
		t.Errorf("got %v", err)
	}
}

func TestGroupOverridesYieldToNewBounds(t *testing.T) {
	layers := layersOf(t, "group.consumer.min.session.timeout.ms=4000")
	for _, test := range []struct {
		overrides map[string]string
		want      GroupSettings
	}{
		{nil, GroupSettings{45 * time.Second, 5 * time.Second}},
		{map[string]string{heartbeatKey: "7000"}, GroupSettings{45 * time.Second, 7 * time.Second}},
		{map[string]string{sessionKey: "90000", heartbeatKey: "100"}, GroupSettings{time.Minute, 5 * time.Second}},
		{map[string]string{sessionKey: "4500", heartbeatKey: "100"}, GroupSettings{45 * time.Second, 5 * time.Second}},
	} {
		if got := layers.GroupSettings(test.overrides); got != test.want {
			t.Errorf("%v: got %v, want %v", test.overrides, got, test.want)
		}
	}
}
