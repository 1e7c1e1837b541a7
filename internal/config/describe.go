package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Entry is a setting as DescribeConfigs reports it.
type Entry struct {
	Name string
	// Value is nil for a setting that has none, and for one that is Sensitive.
	Value     *string
	Sensitive bool
	Source    kmsg.ConfigSource
	ReadOnly  bool
	Type      kmsg.ConfigType
	Doc       string
	// Synonyms lists every place that gives the setting a value, strongest first.
	Synonyms []Synonym
}

// Synonym is a value that a setting has in one place, in the unit of the key that it has there.
type Synonym struct {
	Name string
	// Value is nil for a secret.
	Value  *string
	Source kmsg.ConfigSource
}

// DescribeTopic returns every setting of a topic with the given overrides, in order of name.
func (l Layers) DescribeTopic(topic map[string]string) []Entry {
	var entries []Entry
	for _, name := range topicScope.names() {
		s := topicScope[name]
		chain := l.topicChain(s, topic)
		if entry := s.describe(chain, chain); !s.hides(entry) {
			entries = append(entries, entry)
		}
	}
	return entries
}

// DescribeBroker returns every setting of the broker, in order of name.
func (l Layers) DescribeBroker() []Entry {
	var entries []Entry
	for _, name := range brokerScope.names() {
		s := brokerScope[name]
		// As in Kafka, log.retention.ms is null, not a week, while only log.retention.hours is set.
		own := l.brokerChain([]synonym{{name, 1}})
		entry := s.describe(own, slices.Concat(own, l.brokerChain(s.orElse)))
		if entry.ReadOnly = !s.dynamic; !s.hides(entry) {
			entries = append(entries, entry)
		}
	}
	entries = append(entries, l.Static.describeListenerKeys()...)
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries
}

// DescribeClusterDefault returns the settings in ClusterDefault, in order of name.
func (l Layers) DescribeClusterDefault() []Entry {
	l.Dynamic = nil
	var entries []Entry
	for _, name := range slices.Sorted(maps.Keys(l.ClusterDefault)) {
		if s, defined := brokerScope[name]; defined {
			chain := l.brokerChain([]synonym{{name, 1}})
			entries = append(entries, s.describe(chain, chain[:1]))
		}
	}
	return entries
}

// describe takes the value from chain, and lists synonyms.
func (s *setting) describe(chain, synonyms []link) Entry {
	entry := Entry{Name: s.name, Source: kmsg.ConfigSourceDefaultConfig, Type: s.kind.configType, Doc: s.doc, Sensitive: s.isSecret()}
	if len(chain) > 0 {
		entry.Source = chain[0].source
	}
	if v, err := s.resolve(chain); err == nil && !entry.Sensitive && (len(chain) > 0 || s.hasDefault()) {
		entry.Value = &v.text
	}
	for _, link := range synonyms {
		if v, err := link.setting.parse(link.text); err == nil {
			link.text = v.text
		}
		synonym := Synonym{Name: link.setting.name, Source: link.source}
		if !entry.Sensitive {
			synonym.Value = &link.text
		}
		entry.Synonyms = append(entry.Synonyms, synonym)
	}
	return entry
}

func (s *setting) hides(entry Entry) bool {
	return s.internal && entry.Source == kmsg.ConfigSourceDefaultConfig
}
