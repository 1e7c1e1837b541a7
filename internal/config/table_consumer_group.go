package config

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// GroupSettings are the times that the broker, and not the client, chooses for a group that uses the
// consumer protocol (KIP-848).
type GroupSettings struct {
	SessionTimeout, HeartbeatInterval time.Duration
}

// consumerGroups holds the values of a group that overrides nothing, and the bounds on overrides.
type consumerGroups struct {
	defaults, least, most GroupSettings
}

var consumerGroupTable = []setting{
	{
		name: "group.consumer.session.timeout.ms", kind: intFrom(1), fallback: "45000",
		doc:      "The default of a group's consumer.session.timeout.ms.",
		toBroker: func(b *Broker, v value) { b.consumerGroups.defaults.SessionTimeout = v.duration() },
	},
	{
		name: "group.consumer.min.session.timeout.ms", kind: intFrom(1), fallback: "45000",
		doc:      "The least consumer.session.timeout.ms.",
		toBroker: func(b *Broker, v value) { b.consumerGroups.least.SessionTimeout = v.duration() },
	},
	{
		name: "group.consumer.max.session.timeout.ms", kind: intFrom(1), fallback: "60000",
		doc:      "The greatest consumer.session.timeout.ms.",
		toBroker: func(b *Broker, v value) { b.consumerGroups.most.SessionTimeout = v.duration() },
	},
	{
		name: "group.consumer.heartbeat.interval.ms", kind: intFrom(1), fallback: "5000",
		doc:      "The default of a group's consumer.heartbeat.interval.ms.",
		toBroker: func(b *Broker, v value) { b.consumerGroups.defaults.HeartbeatInterval = v.duration() },
	},
	{
		name: "group.consumer.min.heartbeat.interval.ms", kind: intFrom(1), fallback: "5000",
		doc:      "The least consumer.heartbeat.interval.ms.",
		toBroker: func(b *Broker, v value) { b.consumerGroups.least.HeartbeatInterval = v.duration() },
	},
	{
		name: "group.consumer.max.heartbeat.interval.ms", kind: intFrom(1), fallback: "15000",
		doc:      "The greatest consumer.heartbeat.interval.ms.",
		toBroker: func(b *Broker, v value) { b.consumerGroups.most.HeartbeatInterval = v.duration() },
	},
}

// groupOverrideTable defines the settings that one group can have.
var groupOverrideTable = []setting{
	{
		name: "consumer.heartbeat.interval.ms", broker: "group.consumer.heartbeat.interval.ms", kind: intFrom(1),
		doc:     "How often members are told to send a heartbeat.",
		inGroup: func(g *GroupSettings) *time.Duration { return &g.HeartbeatInterval },
	},
	{
		name: "consumer.session.timeout.ms", broker: "group.consumer.session.timeout.ms", kind: intFrom(1),
		doc:     "The time without a heartbeat after which a member is removed.",
		inGroup: func(g *GroupSettings) *time.Duration { return &g.SessionTimeout },
	},
}

// check refuses settings that are out of bounds. The keys that it names start with prefix.
func (c consumerGroups) check(settings GroupSettings, prefix string) error {
	for _, row := range groupOverrideTable {
		if got, least, most := *row.inGroup(&settings), *row.inGroup(&c.least), *row.inGroup(&c.most); got < least || got > most {
			suffix := row.name[len("consumer."):]
			return fmt.Errorf("%s%s cannot be %d: it must be from %d (group.consumer.min.%s) to %d (group.consumer.max.%[5]s)",
				prefix, row.name, got.Milliseconds(), least.Milliseconds(), suffix, most.Milliseconds())
		}
	}
	if settings.HeartbeatInterval >= settings.SessionTimeout {
		return fmt.Errorf("%sconsumer.heartbeat.interval.ms (%d) must be less than %[1]sconsumer.session.timeout.ms (%[3]d)",
			prefix, settings.HeartbeatInterval.Milliseconds(), settings.SessionTimeout.Milliseconds())
	}
	return nil
}

// GroupSettings returns the settings of a group with the given overrides. The broker's bounds may
// have changed since those were accepted: one that is now outside counts as the nearest bound, and
// if that leaves no time for a heartbeat within a session, none counts.
func (l Layers) GroupSettings(overrides map[string]string) GroupSettings {
	bounds := l.Static.consumerGroups
	settings := bounds.defaults
	if len(overrides) == 0 {
		return settings
	}
	for _, row := range groupOverrideTable {
		if v, ok := row.kind.read(overrides[row.name]); ok {
			*row.inGroup(&settings) = min(max(v.duration(), *row.inGroup(&bounds.least)), *row.inGroup(&bounds.most))
		}
	}
	if bounds.check(settings, "") != nil {
		return bounds.defaults
	}
	return settings
}

// AlterGroup returns a group's overrides after the changes, checked. An error wraps a Kafka error.
func (l Layers) AlterGroup(current map[string]string, changes []Change) (map[string]string, error) {
	next, err := alter(current, changes, func(name string) (*setting, []link, error) {
		s, err := groupSetting(name)
		return s, nil, err
	})
	if err != nil {
		return nil, err
	}
	settings := l.Static.consumerGroups.defaults
	for _, name := range slices.Sorted(maps.Keys(next)) {
		s, err := groupSetting(name)
		if err != nil {
			return nil, err
		}
		v, err := s.parse(next[name])
		if err != nil {
			return nil, invalidConfig(err)
		}
		next[name], *s.inGroup(&settings) = v.text, v.duration()
	}
	return next, invalidConfig(l.Static.consumerGroups.check(settings, ""))
}

// DescribeGroup returns every setting of a group with the given overrides, in order of name.
func (l Layers) DescribeGroup(overrides map[string]string) []Entry {
	settings := l.GroupSettings(overrides)
	var entries []Entry
	for i := range groupOverrideTable {
		s := &groupOverrideTable[i]
		chain := l.brokerChain(s.brokerKeys())
		if _, set := overrides[s.name]; set {
			inEffect := fmt.Sprint(s.inGroup(&settings).Milliseconds())
			chain = slices.Insert(chain, 0, link{s, inEffect, kmsg.ConfigSourceGroupConfig, 1})
		}
		entries = append(entries, s.describe(chain, chain))
	}
	return entries
}

func groupSetting(name string) (*setting, error) {
	var names []string
	for i, row := range groupOverrideTable {
		if row.name == name {
			return &groupOverrideTable[i], nil
		}
		names = append(names, row.name)
	}
	return nil, invalidConfig(fmt.Errorf("%s is not a group setting here; those are %v", quote(name), names))
}
