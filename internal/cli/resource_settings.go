package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/config"
)

// settingsResource is something that has settings.
type settingsResource struct {
	kind kmsg.ConfigResourceType
	// name is empty for all brokers together.
	name string
	// title is for messages.
	title string
}

func topicResource(name string) settingsResource {
	return settingsResource{kind: kmsg.ConfigResourceTypeTopic, name: name, title: fmt.Sprintf("topic %q", name)}
}

// sourcedSetting has no Value if it has none or is Sensitive.
type sourcedSetting struct {
	Key       string  `json:"key"`
	Value     *string `json:"value"`
	Source    string  `json:"source"`
	Sensitive bool    `json:"sensitive"`
}

const defaultSource = "default"

var sourceNames = map[kmsg.ConfigSource]string{
	kmsg.ConfigSourceDynamicTopicConfig:         "topic",
	kmsg.ConfigSourceGroupConfig:                "group",
	kmsg.ConfigSourceDynamicBrokerConfig:        "node",
	kmsg.ConfigSourceDynamicDefaultBrokerConfig: "cluster",
	kmsg.ConfigSourceStaticBrokerConfig:         "static",
	kmsg.ConfigSourceDefaultConfig:              defaultSource,
}

func (s sourcedSetting) cells() []string {
	if s.Sensitive {
		return []string{s.Key, "(hidden)", s.Source}
	}
	return []string{s.Key, cmp.Or(strings.TrimPrefix(describeSetting(s.Key, orBlank(s.Value)), s.Key+"="), "-"), s.Source}
}

// brokerSource is the source of what is set on a broker resource itself.
func (r settingsResource) brokerSource() string {
	if r.name == "" {
		return sourceNames[kmsg.ConfigSourceDynamicDefaultBrokerConfig]
	}
	return sourceNames[kmsg.ConfigSourceDynamicBrokerConfig]
}

// describe returns all settings, in order of key.
func (r settingsResource) describe(ctx context.Context, broker *kgo.Client) ([]sourcedSetting, error) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: r.kind, ResourceName: r.name}}
	response, err := request.RequestWith(ctx, broker)
	if err != nil {
		return nil, refusal("read the settings of "+r.title, err, "")
	}
	settings := []sourcedSetting{}
	for _, answer := range response.Resources {
		if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
			return nil, refusal("read the settings of "+r.title, err, orBlank(answer.ErrorMessage))
		}
		for _, s := range answer.Configs {
			settings = append(settings, sourcedSetting{Key: s.Name, Value: s.Value, Source: cmp.Or(sourceNames[s.Source], "unknown"), Sensitive: s.IsSensitive})
		}
	}
	slices.SortFunc(settings, func(a, b sourcedSetting) int { return cmp.Compare(a.Key, b.Key) })
	return settings, nil
}

func (r settingsResource) print(cmd *cobra.Command, client *clientOptions) error {
	return client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) error {
		settings, err := r.describe(ctx, broker)
		if err != nil {
			return err
		}
		rows := [][]string{{"SETTING", "VALUE", "SOURCE"}}
		for _, setting := range settings {
			rows = append(rows, setting.cells())
		}
		return printReport(cmd, settings, func() error { return printTable(cmd, rows) })
	})
}

// alter makes all the changes or none.
func (r settingsResource) alter(ctx context.Context, broker *kgo.Client, set map[string]string, unset []string) error {
	if len(set)+len(unset) == 0 {
		return nil
	}
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: r.kind, ResourceName: r.name}
	for key, value := range set {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Op: kmsg.IncrementalAlterConfigOpSet, Value: &value})
	}
	for _, key := range unset {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Op: kmsg.IncrementalAlterConfigOpDelete})
	}
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = append(request.Resources, resource)
	response, err := request.RequestWith(ctx, broker)
	if err != nil {
		return refusal("change the settings of "+r.title, err, "")
	}
	for _, answer := range response.Resources {
		err = cmp.Or(err, refusal("change the settings of "+r.title, kerr.ErrorForCode(answer.ErrorCode), orBlank(answer.ErrorMessage)))
	}
	return err
}

// settingEdits are the values of --set and --unset.
type settingEdits struct{ set, unset []string }

// changedKeys has no values, since they may be secret.
type changedKeys struct {
	Set   []string `json:"set_keys"`
	Unset []string `json:"unset_keys"`
}

func (e *settingEdits) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&e.set, "set", nil, "give a setting as `KEY=VALUE`; may be repeated")
	cmd.Flags().StringArrayVar(&e.unset, "unset", nil, "take back the setting `KEY`; may be repeated")
	cmd.MarkFlagsOneRequired("set", "unset")
	addJSONFlag(cmd)
}

// parse returns the values to set, and all the keys in order.
func (e *settingEdits) parse() (map[string]string, changedKeys, error) {
	set, err := parseSettings(e.set)
	keys := changedKeys{Set: orEmpty(slices.Sorted(maps.Keys(set))), Unset: orEmpty(slices.Compact(slices.Sorted(slices.Values(e.unset))))}
	for _, key := range keys.Unset {
		if _, both := set[key]; both {
			return nil, keys, usagef("%s is given to both --set and --unset", key)
		}
	}
	return set, keys, err
}

func (k changedKeys) includeAny(wanted []string) bool {
	return slices.ContainsFunc(slices.Concat(k.Set, k.Unset), func(key string) bool { return slices.Contains(wanted, key) })
}

func (e *settingEdits) run(cmd *cobra.Command, client *clientOptions, resource settingsResource) error {
	set, changed, err := e.parse()
	if err != nil {
		return err
	}
	if resource.kind == kmsg.ConfigResourceTypeBroker && changed.includeAny(brokerCleanupKeys) {
		if err := confirm(cmd, "change what topics keep unless they say otherwise, which may delete records at once"); err != nil {
			return err
		}
	}
	return client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) error {
		if err := resource.edit(ctx, broker, set, changed.Unset); err != nil {
			return err
		}
		return printResult(cmd, changed, "changed %s of %s", plural(len(set)+len(changed.Unset), "setting"), resource.title)
	})
}

var brokerCleanupKeys = []string{"log.retention.ms", "log.retention.minutes", "log.retention.hours", "log.retention.bytes", "log.cleanup.policy"}

// edit is alter for keys that a person has typed. A broker would unset a mistyped one without complaint.
func (r settingsResource) edit(ctx context.Context, broker *kgo.Client, set map[string]string, unset []string) error {
	if len(unset) > 0 {
		settings, err := r.describe(ctx, broker)
		for _, key := range unset {
			err = cmp.Or(err, r.checkUnset(settings, key))
		}
		if err != nil {
			return err
		}
	}
	return r.alter(ctx, broker, set, unset)
}

// checkUnset lets a topic or a group inherit what it does already. A broker's setting that is made elsewhere would stay in force.
func (r settingsResource) checkUnset(settings []sourcedSetting, key string) error {
	at := slices.IndexFunc(settings, func(s sourcedSetting) bool { return s.Key == key })
	switch {
	case r.kind == kmsg.ConfigResourceTypeBroker && (at < 0 || settings[at].Source != r.brokerSource()):
		return fmt.Errorf("cannot unset %q: no setting of that name has been made for %s", key, r.title)
	case at >= 0:
		return nil
	case r.kind == kmsg.ConfigResourceTypeTopic:
		return fmt.Errorf("%s has no setting %q%s", r.title, key, config.SuggestTopicKey(key))
	}
	return fmt.Errorf("%s has no setting %q", r.title, key)
}
