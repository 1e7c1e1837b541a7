package cli

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/cordwood/cordwood/internal/config"
)

// parseSettings reads the values of --set. The last value of a key counts.
func parseSettings(pairs []string) (map[string]string, error) {
	settings := map[string]string{}
	for _, pair := range pairs {
		key, value, found := strings.Cut(pair, "=")
		if key = strings.TrimSpace(key); !found || key == "" {
			return nil, usagef("--set takes KEY=VALUE, not %q", pair)
		}
		var err error
		if settings[key], err = withoutUnit(key, value); err != nil {
			return nil, usagef("--set %s: %w", key, err)
		}
	}
	return settings, nil
}

func countsMillis(key string) bool { return strings.HasSuffix(key, ".ms") }

func countsBytes(key string) bool {
	return strings.HasSuffix(key, ".bytes") || strings.HasSuffix(key, ".throttled.rate")
}

// withoutUnit turns 7d or 10GiB into the number that any Kafka takes. Other values are the broker's to judge.
func withoutUnit(key, value string) (string, error) {
	text := strings.TrimSpace(value)
	if rest := strings.TrimLeft(text, "0123456789"); rest == text || rest == "" {
		return value, nil
	}
	switch {
	case countsBytes(key):
		bytes, err := parseSize(text)
		return strconv.FormatInt(bytes, 10), err
	case countsMillis(key):
		duration, err := parseDuration(text)
		if duration%time.Millisecond != 0 {
			err = fmt.Errorf("%q is not a whole number of milliseconds", text)
		}
		return strconv.FormatInt(duration.Milliseconds(), 10), err
	}
	return value, nil
}

// describeSetting gives KEY=VALUE, and the value in a unit where that is easier to read.
func describeSetting(key, value string) string {
	short := value
	switch number, _ := strconv.ParseInt(value, 10, 64); {
	case countsBytes(key) && number > 0:
		short = exactSize(number)
	case countsMillis(key) && number >= 1000 && number <= int64(math.MaxInt64/time.Millisecond):
		short = exactDuration(time.Duration(number) * time.Millisecond)
	}
	if short == value {
		return key + "=" + value
	}
	return fmt.Sprintf("%s=%s (%s)", key, value, short)
}

// topicConfigs gives settings the form in which a topic is created with them.
func topicConfigs(settings map[string]string) map[string]*string {
	configs := map[string]*string{}
	for key, value := range settings {
		configs[key] = &value
	}
	return configs
}

// addTopicSettingsFlag adds --set, for parseSettings.
func addTopicSettingsFlag(cmd *cobra.Command, pairs *[]string, usage string) {
	cmd.Flags().StringArrayVar(pairs, "set", nil, usage+" `KEY=VALUE`, as in retention.ms=7d; may be repeated")
	completeFlag(cmd, "set", completeSettings(config.TopicChoices))
}

// addBrokerSettingsFlag adds --set, for parseSettings.
func addBrokerSettingsFlag(cmd *cobra.Command, pairs *[]string) {
	cmd.Flags().StringArrayVar(pairs, "set", nil, "give a broker setting as `KEY=VALUE`; may be repeated")
	completeFlag(cmd, "set", completeSettings(config.BrokerChoices))
}

// completeSettings offers the keys and, after one, the words that it takes.
func completeSettings(list func() map[string][]string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, typed string) (offers []string, _ cobra.ShellCompDirective) {
		directive := cobra.ShellCompDirectiveNoFileComp
		if key, _, found := strings.Cut(typed, "="); found {
			for _, word := range list()[key] {
				offers = append(offers, key+"="+word)
			}
		} else {
			directive |= cobra.ShellCompDirectiveNoSpace
			for key := range list() {
				offers = append(offers, key+"=")
			}
		}
		slices.Sort(offers)
		return slices.DeleteFunc(offers, func(offer string) bool { return !strings.HasPrefix(offer, typed) }), directive
	}
}

// describeSettings returns all of a topic's settings, in order of name.
func describeSettings(ctx context.Context, admin *kadm.Client, topic string) ([]kadm.Config, error) {
	var resource kadm.ResourceConfig
	resources, err := admin.DescribeTopicConfigs(ctx, topic)
	if err == nil {
		resource, err = resources.On(topic, func(r *kadm.ResourceConfig) error { return r.Err })
	}
	slices.SortFunc(resource.Configs, func(a, b kadm.Config) int { return cmp.Compare(a.Key, b.Key) })
	return resource.Configs, refusal(fmt.Sprintf("read the settings of topic %q", topic), err, resource.ErrMessage)
}

func settingValues(settings []kadm.Config) map[string]string {
	values := map[string]string{}
	for _, setting := range settings {
		values[setting.Key] = setting.MaybeValue()
	}
	return values
}
