package replica

import (
	"fmt"
	"slices"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/log"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Scope is what a set of overrides belongs to: Topic, Group or, if both are empty, the broker Node,
// which may be metadata.ClusterDefault.
type Scope struct {
	Topic, Group string
	Node         int32
}

// Alteration changes the overrides of one scope.
type Alteration struct {
	Scope Scope
	// Replace drops all the overrides before making the changes.
	Replace bool
	Changes []config.Change
}

// Layers returns the settings that lie under every topic's own.
func (m *Manager) Layers(image *metadata.Image) config.Layers {
	return image.Layers(m.settings, m.nodeID)
}

// GroupSettings returns the values in effect for a group that uses the consumer protocol. It takes no lock.
func (m *Manager) GroupSettings(groupID string) config.GroupSettings {
	image := m.Image()
	return m.Layers(image).GroupSettings(image.GroupSettings(groupID))
}

// DescribeSettings lists the settings of a scope.
func (m *Manager) DescribeSettings(image *metadata.Image, scope Scope) ([]config.Entry, error) {
	layers := m.Layers(image)
	switch {
	case scope.Topic != "":
		topic, err := existingTopic(image, scope.Topic)
		if err != nil {
			return nil, err
		}
		return layers.DescribeTopic(topic.Settings), nil
	case scope.Group != "":
		return layers.DescribeGroup(image.GroupSettings(scope.Group)), nil
	case scope.Node == metadata.ClusterDefault:
		return layers.DescribeClusterDefault(), nil
	case scope.Node != m.nodeID:
		return nil, fmt.Errorf("%w: this is broker %d; only broker %d knows its own settings", kerr.InvalidRequest, m.nodeID, scope.Node)
	}
	return layers.DescribeBroker(), nil
}

// AlterSettings returns an outcome for each alteration. Those without an error are durable and in
// effect, unless validateOnly is set.
func (m *Manager) AlterSettings(alterations []Alteration, validateOnly bool) []Outcome {
	plan := m.carryOut(len(alterations), validateOnly, func(p *plan, i int) {
		switch alteration := alterations[i]; {
		case alteration.Scope.Topic != "":
			edit, err := m.planTopicSettings(p.image, alteration)
			p.add(edit.TopicID, edit, err)
		case alteration.Scope.Group != "":
			edit, err := m.planGroupSettings(p.image, alteration)
			p.add(metadata.TopicID{}, edit, err)
		default:
			edit, err := m.planBrokerSettings(p.image, alteration)
			p.add(metadata.TopicID{}, edit, err)
		}
	})
	for i, outcome := range plan.outcomes {
		switch scope := alterations[i].Scope; {
		case outcome.Err != nil || validateOnly:
		case scope.Topic != "":
			m.logger.Info("changed a topic's settings", "topic", scope.Topic, "overrides", outcome.Topic.Settings)
		case scope.Group != "":
			m.logger.Info("changed a group's settings", "group", scope.Group, "overrides", plan.image.GroupSettings(scope.Group))
		default:
			m.logger.Info("changed the defaults for topics", "broker", scope.Node, "overrides", plan.image.BrokerSettings(scope.Node))
		}
	}
	return plan.outcomes
}

func (m *Manager) planTopicSettings(image *metadata.Image, alteration Alteration) (edit metadata.SetTopicSettings, err error) {
	topic, err := existingTopic(image, alteration.Scope.Topic)
	if err != nil {
		return edit, err
	}
	old := topic.Settings
	if alteration.Replace {
		topic.Settings = nil
	}
	layers := m.Layers(image)
	edit.TopicID = topic.ID
	if edit.Settings, err = layers.AlterTopic(topic.Settings, alteration.Changes); err != nil {
		return edit, err
	}
	if _, err = layers.LogConfig(edit.Settings); err != nil {
		return edit, err
	}
	if err := checkMirrorKept(old, edit.Settings); err != nil {
		return edit, err
	}
	return edit, CheckCoordinatorSettings(topic.Name, edit.Settings)
}

func (m *Manager) planGroupSettings(image *metadata.Image, alteration Alteration) (edit metadata.SetGroupSettings, err error) {
	edit.Group = alteration.Scope.Group
	if !alteration.Replace {
		edit.Settings = image.GroupSettings(edit.Group)
	}
	edit.Settings, err = m.Layers(image).AlterGroup(edit.Settings, alteration.Changes)
	return edit, err
}

// planBrokerSettings refuses defaults that contradict any topic's own settings, since they would
// stop the next start.
func (m *Manager) planBrokerSettings(image *metadata.Image, alteration Alteration) (edit metadata.SetBrokerSettings, err error) {
	edit.Node = alteration.Scope.Node
	if !alteration.Replace {
		edit.Settings = image.BrokerSettings(edit.Node)
	}
	if edit.Settings, err = m.Layers(image).AlterBroker(edit.Settings, alteration.Changes); err != nil {
		return edit, err
	}
	next, err := image.Apply(edit)
	if err != nil {
		return edit, err
	}
	layers := m.Layers(next)
	if edit.Node != metadata.ClusterDefault {
		layers.Dynamic = edit.Settings // Of another broker's static settings, this one's are the best guess.
	}
	if err := layers.ValidateDynamic(); err != nil {
		return edit, err
	}
	_, err = logConfigs(layers, slices.Collect(next.Topics()))
	return edit, err
}

// logConfigs leaves out the topics that have an error, and returns the first.
func logConfigs(layers config.Layers, topics []metadata.Topic) (_ map[metadata.TopicID]log.Config, first error) {
	if len(topics) == 0 {
		return nil, nil
	}
	// Most topics override nothing.
	inherited, err := layers.LogConfig(nil)
	if err != nil {
		return nil, err
	}
	configs := make(map[metadata.TopicID]log.Config, len(topics))
	for _, topic := range topics {
		if len(topic.Settings) == 0 && !hasCoordinator(topic.Name) {
			configs[topic.ID] = inherited
		} else if own, err := logConfig(layers, topic.Name, topic.Settings); err == nil {
			configs[topic.ID] = own
		} else if first == nil {
			first = fmt.Errorf("the broker's settings do not fit those of topic %q: %w", topic.Name, err)
		}
	}
	return configs, first
}
