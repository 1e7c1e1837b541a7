package differential

import (
	"iter"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Settings as name=value, some of which are wrong. None makes records expire during a run.
var (
	topicSettings = []string{
		"retention.ms=999999999", "retention.ms= 888888888", "retention.ms=-1", "retention.ms=-2", "retention.ms=soon", "retention.ms=",
		"cleanup.policy=compact", "cleanup.policy=delete", "cleanup.policy=compact,delete", "cleanup.policy=shred",
		"max.message.bytes=5000", "max.message.bytes=-1", "max.message.bytes=3000000000", "segment.bytes=1048576", "segment.bytes=100",
		"compression.type=zstd", "compression.type=zip", "compression.gzip.level=10", "min.cleanable.dirty.ratio=0.25",
		"min.cleanable.dirty.ratio=2", "min.compaction.lag.ms=5000", "max.compaction.lag.ms=4000", "preallocate=FALSE", "preallocate=no",
		"message.timestamp.type=LogAppendTime", "no.such.setting=1",
	}
	brokerSettings = []string{
		"log.retention.ms=777777777", "log.retention.ms=soon", "log.cleanup.policy=compact", "log.cleanup.policy=shred",
		"message.max.bytes=7000", "compression.type=lz4", "log.roll.ms=666666666", "node.id=2",
	}
	groupSettings = []string{
		"consumer.session.timeout.ms=700000", "consumer.session.timeout.ms=900001", "consumer.session.timeout.ms=long",
		"consumer.heartbeat.interval.ms=6000", "consumer.heartbeat.interval.ms=4999", "no.such.setting=1",
	}
)

// resource is something with settings, and those to try on it.
type resource struct {
	kind     kmsg.ConfigResourceType
	name     string
	settings []string
}

type settingsPlay struct {
	*scene
	resources []resource
}

func newSettingsPlay(s *scene) settingsPlay {
	thisBroker, everyBroker := resource{kmsg.ConfigResourceTypeBroker, "1", brokerSettings}, resource{kmsg.ConfigResourceTypeBroker, "", brokerSettings}
	topic := resource{kmsg.ConfigResourceTypeTopic, s.newTopic(1).name, topicSettings}
	group := resource{kmsg.ConfigResourceTypeGroupConfig, s.name("group"), groupSettings}
	s.t.Cleanup(func() { s.clearSettings(thisBroker, everyBroker, group) })
	return settingsPlay{s, []resource{topic, topic, topic, thisBroker, everyBroker, group}}
}

func playSettings(s *scene) {
	p := newSettingsPlay(s)
	s.improvise(28, p.replace, p.changeBadly, p.change, p.change, p.describe, p.describe, p.list)
}

func change(kind kmsg.ConfigResourceType, resource, name, value string) *kmsg.IncrementalAlterConfigsRequest {
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kind, ResourceName: resource, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
	}}}
}

// changeBadly names one resource only: Kafka never answers an AlterConfigs in which it refuses some for their form.
func (p settingsPlay) changeBadly() {
	r := pick(p.scene, p.resources...)
	name, value, _ := strings.Cut(r.settings[0], "=")
	request := change(r.kind, r.name, name, value)
	changes := &request.Resources[0].Configs
	pick(p.scene,
		func() { (*changes)[0].Value = nil },
		func() { *changes = slices.Repeat(*changes, 2) },
		func() { request.Resources = slices.Repeat(request.Resources, 2) },
		func() { request.Resources[0].ResourceType = 3 },
	)()
	ask(p.scene, request)
}

func (s *scene) clearSettings(resources ...resource) {
	request := &kmsg.IncrementalAlterConfigsRequest{}
	for _, r := range resources {
		entry := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: r.kind, ResourceName: r.name}
		for _, name := range r.names() {
			if name != "node.id" && name != "no.such.setting" {
				entry.Configs = append(entry.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Op: kmsg.IncrementalAlterConfigOpDelete})
			}
		}
		request.Resources = append(request.Resources, entry)
	}
	for _, d := range s.sides {
		look(s.t, d.broker, 1, request)
		d.awaitMetadata(s.t)
	}
}

func (r resource) names() (names []string) {
	for _, setting := range r.settings {
		if name, _, _ := strings.Cut(setting, "="); len(names) == 0 || names[len(names)-1] != name {
			names = append(names, name)
		}
	}
	return names
}

func (p settingsPlay) anyResources() []resource {
	odd := []resource{
		{kmsg.ConfigResourceTypeTopic, p.absentTopic().name, topicSettings[:1]}, {kmsg.ConfigResourceTypeTopic, "", topicSettings[:1]},
		{kmsg.ConfigResourceTypeBroker, "2", brokerSettings[:1]}, {kmsg.ConfigResourceTypeBroker, "one", brokerSettings[:1]},
		{kmsg.ConfigResourceTypeGroupConfig, "", groupSettings[:1]}, {kmsg.ConfigResourceTypeTopic, "with space", topicSettings[:1]},
	}
	if p.oneIn(6) {
		return some(p.scene, 1, 1, odd...)
	}
	return slices.CompactFunc(some(p.scene, 1, 2, p.resources...), func(a, b resource) bool { return a.kind == b.kind })
}

// someSettings yields up to two settings with different names.
func (p settingsPlay) someSettings(r resource, least int) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		previous := ""
		for _, setting := range some(p.scene, least, 2, r.settings...) {
			name, value, _ := strings.Cut(setting, "=")
			if name == previous || !yield(name, value) {
				return
			}
			previous = name
		}
	}
}

func (p settingsPlay) replace() {
	request := &kmsg.AlterConfigsRequest{ValidateOnly: p.oneIn(5)}
	for _, r := range p.anyResources() {
		entry := kmsg.AlterConfigsRequestResource{ResourceType: r.kind, ResourceName: r.name}
		for name, value := range p.someSettings(r, 0) {
			entry.Configs = append(entry.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: name, Value: &value})
		}
		// Kafka keeps min.insync.replicas among the cluster's defaults, and will not have it dropped.
		if r.kind != kmsg.ConfigResourceTypeBroker || r.name != "" {
			request.Resources = append(request.Resources, entry)
		}
	}
	ask(p.scene, request)
}

func (p settingsPlay) change() {
	request := &kmsg.IncrementalAlterConfigsRequest{ValidateOnly: p.oneIn(5)}
	for _, r := range p.anyResources() {
		entry := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: r.kind, ResourceName: r.name}
		for name, value := range p.someSettings(r, 1) {
			op := mostly(p.scene, kmsg.IncrementalAlterConfigOpSet, kmsg.IncrementalAlterConfigOpDelete, kmsg.IncrementalAlterConfigOpAppend)
			if len(r.settings) == 1 {
				// With two faults, the brokers need not name the same one.
				op = kmsg.IncrementalAlterConfigOpSet
			} else if strings.HasSuffix(name, "cleanup.policy") {
				op = kmsg.IncrementalAlterConfigOp(p.random.IntN(4))
			}
			entry.Configs = append(entry.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Op: op, Value: &value})
		}
		request.Resources = append(request.Resources, entry)
	}
	ask(p.scene, request)
}

func (p settingsPlay) describe() {
	request := &kmsg.DescribeConfigsRequest{IncludeSynonyms: !p.oneIn(4), IncludeDocumentation: p.oneIn(2)}
	for _, r := range p.anyResources() {
		entry := kmsg.DescribeConfigsRequestResource{ResourceType: r.kind, ResourceName: r.name}
		// A broker's other settings include those with which each was started.
		if r.kind == kmsg.ConfigResourceTypeBroker || p.oneIn(2) {
			entry.ConfigNames = r.names()
		}
		request.Resources = append(request.Resources, entry)
	}
	ask(p.scene, request)
}

func (p settingsPlay) list() {
	ask(p.scene, &kmsg.ListConfigResourcesRequest{ResourceTypes: some[int8](p.scene, 0, 3, 2, 4, 8, 16, 32, 32, 3)})
}
