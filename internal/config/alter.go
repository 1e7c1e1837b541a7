package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Change is one operation of IncrementalAlterConfigs.
type Change struct {
	Name string
	Op   kmsg.IncrementalAlterConfigOp
	// Value may be nil only for a deletion.
	Value *string
}

// AlterTopic returns a topic's overrides after the changes, for LogConfig to check. Appending to a
// list that the topic does not set, or subtracting from it, starts from the value that it inherits.
// An error wraps a Kafka error.
func (l Layers) AlterTopic(current map[string]string, changes []Change) (map[string]string, error) {
	return alter(current, changes, func(name string) (*setting, []link, error) {
		s, err := topicSetting(name)
		if err != nil {
			return nil, nil, invalidConfig(err)
		}
		return s, l.topicChain(s, current), nil
	})
}

// AlterBroker is AlterTopic for Dynamic or ClusterDefault, whichever current is. The result is for
// ValidateDynamic to check.
func (l Layers) AlterBroker(current map[string]string, changes []Change) (map[string]string, error) {
	l.Dynamic = current
	return alter(current, changes, func(name string) (*setting, []link, error) {
		s, err := dynamicSetting(name)
		if err != nil {
			return nil, nil, err
		}
		return s, l.brokerChain([]synonym{{name, 1}}), nil
	})
}

func alter(current map[string]string, changes []Change, lookUp func(name string) (*setting, []link, error)) (map[string]string, error) {
	next := map[string]string{}
	maps.Copy(next, current)
	changed := map[string]bool{}
	for _, change := range changes {
		if changed[change.Name] {
			return nil, fmt.Errorf("%w: %s is changed twice", kerr.InvalidRequest, quote(change.Name))
		}
		changed[change.Name] = true
		if change.Op == kmsg.IncrementalAlterConfigOpDelete {
			delete(next, change.Name)
			continue
		}
		s, chain, err := lookUp(change.Name)
		if err != nil {
			return nil, err
		}
		if next[change.Name], err = change.apply(s, chain); err != nil {
			return nil, err
		}
	}
	return next, nil
}

// apply returns the text that a change other than a deletion gives the setting.
func (c Change) apply(s *setting, chain []link) (string, error) {
	switch {
	case c.Value == nil:
		return "", fmt.Errorf("%w: %s needs a value", kerr.InvalidRequest, s.name)
	case c.Op == kmsg.IncrementalAlterConfigOpSet:
		return *c.Value, nil
	case c.Op != kmsg.IncrementalAlterConfigOpAppend && c.Op != kmsg.IncrementalAlterConfigOpSubtract:
		return "", fmt.Errorf("%w: %d is not an operation on a setting", kerr.InvalidRequest, c.Op)
	case s.kind.configType != kmsg.ConfigTypeList:
		return "", fmt.Errorf("%w: %s is not a list, so it can only be set or deleted", kerr.InvalidConfig, s.name)
	}
	old, err := s.resolve(chain)
	if err != nil {
		return "", invalidConfig(err)
	}
	if c.Op == kmsg.IncrementalAlterConfigOpAppend {
		return strings.Join(splitList(old.text+","+*c.Value), ","), nil
	}
	removed := splitList(*c.Value)
	return strings.Join(slices.DeleteFunc(old.list, func(item string) bool { return slices.Contains(removed, item) }), ","), nil
}
