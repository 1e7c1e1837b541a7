package config

import (
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/log"
)

// Layers are the settings that apply to a broker. From strongest to weakest, a value comes from the
// topic, Dynamic, ClusterDefault, Static or the default. No method modifies a map.
type Layers struct {
	Static *Broker
	// ClusterDefault and Dynamic are the settings made at run time for all brokers and for this one.
	ClusterDefault, Dynamic map[string]string
}

// LogConfig checks a topic's own settings, and returns the configuration of its logs. An error wraps
// kerr.InvalidConfig.
func (l Layers) LogConfig(topic map[string]string) (log.Config, error) {
	config, err := l.logConfig(topic)
	return config, invalidConfig(err)
}

func (l Layers) logConfig(topic map[string]string) (log.Config, error) {
	for _, name := range slices.Sorted(maps.Keys(topic)) {
		if _, err := topicSetting(name); err != nil {
			return log.Config{}, err
		}
	}
	config := log.DefaultConfig()
	for i := range topicTable {
		row := &topicTable[i]
		chain := l.topicChain(row, topic)
		if len(chain) == 0 && !row.hasDefault() {
			continue
		}
		v, err := row.resolve(chain)
		if err != nil {
			return log.Config{}, err
		}
		if row.toLog != nil {
			row.toLog(&config, v)
		}
	}
	if config.MinInSync > 1 && l.Static.Cluster.IsLone() {
		return log.Config{}, fmt.Errorf("min.insync.replicas cannot be %d, because %s", config.MinInSync, noReplicas)
	}
	if config.MinCompactionLag > config.MaxCompactionLag {
		return log.Config{}, fmt.Errorf("min.compaction.lag.ms (%d) must not exceed max.compaction.lag.ms (%d)",
			config.MinCompactionLag.Milliseconds(), config.MaxCompactionLag.Milliseconds())
	}
	return config, nil
}

// ValidateDynamic checks Dynamic and ClusterDefault. They may hold only the defaults of topic
// settings, which take effect at once. An error wraps kerr.InvalidConfig, or kerr.InvalidRequest for
// a setting that cannot be changed at run time.
func (l Layers) ValidateDynamic() error {
	for _, layer := range []map[string]string{l.Dynamic, l.ClusterDefault} {
		for _, name := range slices.Sorted(maps.Keys(layer)) {
			s, err := dynamicSetting(name)
			if err != nil {
				return err
			}
			if _, err := s.parse(layer[name]); err != nil {
				return invalidConfig(err)
			}
		}
	}
	_, err := l.LogConfig(nil)
	return err
}

func topicSetting(name string) (*setting, error) {
	s, defined := topicScope[name]
	if !defined {
		return nil, fmt.Errorf("%s is not a topic setting%s", quote(name), SuggestTopicKey(name))
	}
	return s, nil
}

func dynamicSetting(name string) (*setting, error) {
	s, defined := brokerScope[name]
	_, ofListener := splitListenerKey(name, listenerTable)
	switch {
	case defined && s.dynamic:
		return s, nil
	case defined, ofListener != nil:
		return nil, fmt.Errorf("%w: %s is read only at the start: change it in the broker's settings and restart",
			kerr.InvalidRequest, name)
	case isKafkaKey(name):
		return nil, fmt.Errorf("%w: %s has no effect in Cordwood", kerr.InvalidConfig, quote(name))
	}
	return nil, fmt.Errorf("%w: %s is not a broker setting%s", kerr.InvalidConfig, quote(name), suggestBrokerKey(name))
}

func invalidConfig(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", kerr.InvalidConfig, err)
}

// link is one place in which a setting has a value. A chain of them runs from strongest to weakest.
type link struct {
	setting *setting
	text    string
	source  kmsg.ConfigSource
	unitMs  int64
}

// brokerKeys returns the keys that a topic setting's default comes from, strongest first.
func (s *setting) brokerKeys() []synonym {
	if s.broker == "" {
		return nil
	}
	return append([]synonym{{s.broker, 1}}, s.orElse...)
}

func (l Layers) topicChain(s *setting, topic map[string]string) []link {
	var chain []link
	if text, set := topic[s.name]; set {
		chain = append(chain, link{s, text, kmsg.ConfigSourceDynamicTopicConfig, 1})
	}
	return append(chain, l.brokerChain(s.brokerKeys())...)
}

func (l Layers) brokerChain(keys []synonym) []link {
	var chain []link
	for _, key := range keys {
		s := brokerScope[key.name]
		add := func(layer map[string]string, source kmsg.ConfigSource) {
			if text, set := layer[key.name]; set {
				chain = append(chain, link{s, text, source, key.unitMs})
			}
		}
		add(l.Dynamic, kmsg.ConfigSourceDynamicBrokerConfig)
		add(l.ClusterDefault, kmsg.ConfigSourceDynamicDefaultBrokerConfig)
		add(l.Static.given, kmsg.ConfigSourceStaticBrokerConfig)
		if s.hasDefault() {
			chain = append(chain, link{s, s.fallback, kmsg.ConfigSourceDefaultConfig, key.unitMs})
		}
	}
	return chain
}

// resolve returns the value at the head of the chain, or the setting's own default.
func (s *setting) resolve(chain []link) (value, error) {
	if len(chain) == 0 {
		return s.parse(s.fallback)
	}
	v, err := chain[0].setting.parse(chain[0].text)
	return v.times(chain[0].unitMs), err
}
