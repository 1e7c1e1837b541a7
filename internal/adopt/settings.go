package adopt

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
)

// vitalSettings cannot be left out, even with consent: the value that took their place could delete records.
var vitalSettings = []string{"retention.ms", "retention.bytes", "cleanup.policy", "log.retention.ms", "log.retention.bytes", "log.cleanup.policy"}

func brokerResource(node int32) resource {
	if node == metadata.ClusterDefault {
		return resource{kind: kmsg.ConfigResourceTypeBroker}
	}
	return resource{kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(node))}
}

// planBrokersAndGroups plans all settings but those of topics, which depend on them.
func (p *plan) planBrokersAndGroups() (err error) {
	p.layers.Static = p.static
	for node, layer := range map[int32]*map[string]string{metadata.ClusterDefault: &p.layers.ClusterDefault, p.node: &p.layers.Dynamic} {
		if *layer, err = p.carry(brokerResource(node), p.previous.BrokerSettings(node), config.CheckDynamicSetting); err != nil {
			return err
		}
	}
	if err := p.layers.ValidateDynamic(); err != nil {
		return fmt.Errorf("the brokers' settings do not fit together: %s; change them in Kafka first", extension.Reason(err))
	}
	p.seed.Brokers = []metadata.SetBrokerSettings{{Node: metadata.ClusterDefault, Settings: p.layers.ClusterDefault}, {Node: p.node, Settings: p.layers.Dynamic}}
	p.seed.Adoption.StaticDefaults = staticDefaults(p.layers)

	for _, owner := range p.settingsOwners() {
		switch {
		case owner.kind == kmsg.ConfigResourceTypeTopic || owner == brokerResource(metadata.ClusterDefault) || owner == brokerResource(p.node):
		case owner.kind == kmsg.ConfigResourceTypeGroupConfig:
			settings, err := p.carry(owner, p.previous.GroupSettings(owner.name), config.CheckGroupSetting)
			if err != nil {
				return err
			}
			p.seed.Groups = append(p.seed.Groups, metadata.SetGroupSettings{Group: owner.name, Settings: settings})
		default:
			for name := range p.log.cluster.settings[owner] {
				p.lose(Settings, "%s: %.300q has no effect in Cordwood", owner, name)
			}
		}
	}
	return nil
}

// settingsOwners lists in order all that has settings in Kafka, and the groups that have some in Cordwood.
func (p *plan) settingsOwners() []resource {
	owners := slices.Collect(maps.Keys(p.log.cluster.settings))
	for group := range p.previous.GroupsWithSettings() {
		owners = append(owners, resource{kmsg.ConfigResourceTypeGroupConfig, group})
	}
	slices.SortFunc(owners, func(a, b resource) int { return cmp.Or(cmp.Compare(a.kind, b.kind), strings.Compare(a.name, b.name)) })
	return slices.Compact(owners)
}

func (p *plan) planTopicSettings(t *topic) (map[string]string, error) {
	previous, _ := p.previous.TopicByID(t.id)
	settings, err := p.carry(resource{kmsg.ConfigResourceTypeTopic, t.name}, previous.Settings, func(name, text string) error {
		return cmp.Or(config.CheckTopicSetting(name, text), replica.CheckCoordinatorSettings(t.name, map[string]string{name: text}))
	})
	if err != nil {
		return nil, err
	}
	if _, err := p.layers.LogConfig(settings); err != nil {
		return nil, fmt.Errorf("the settings of topic %s do not fit together: %s; change them in Kafka first", t.name, extension.Reason(err))
	}
	return settings, nil
}

// carry returns those of Kafka's settings for owner that pass check. Kafka ran last, so of the settings
// that Cordwood had before, only those stay that Kafka has no word for.
func (p *plan) carry(owner resource, previous map[string]string, check func(name, text string) error) (map[string]string, error) {
	carried := map[string]string{}
	for name, text := range p.log.cluster.settings[owner] {
		switch err := check(name, text); {
		case err == nil:
			carried[name] = text
		case slices.Contains(vitalSettings, name):
			return nil, fmt.Errorf("%s: %s; change it in Kafka first, since it decides which records are deleted", owner, extension.Reason(err))
		default:
			p.lose(Settings, "%s: %s", owner, extension.Reason(err))
		}
	}
	for name, text := range previous {
		if config.IsOwnSetting(name) {
			carried[name] = text
		}
	}
	for _, name := range differing(previous, carried) {
		if _, had := previous[name]; had {
			p.note("%s: %s was %s in Cordwood, and is %s as in Kafka", owner, name, show(previous, name), show(carried, name))
		}
	}
	return carried, nil
}

// differing returns, in order, the names that do not have the same value in both.
func differing(a, b map[string]string) []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		inA, hasA := a[name]
		inB, hasB := b[name]
		return inA == inB && hasA == hasB
	})
}

func show(settings map[string]string, name string) string {
	if text, set := settings[name]; set {
		return fmt.Sprintf("%.200q", text)
	}
	return "not set"
}
