package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/cordwood/cordwood/internal/config"
)

type topicAlterOptions struct {
	client     *clientOptions
	partitions int32
	set, unset []string
}

// topicChange is what alter has done. Partitions is nil if none were added.
type topicChange struct {
	Topic      string            `json:"topic"`
	Set        map[string]string `json:"set"`
	Unset      []string          `json:"unset"`
	Partitions *int32            `json:"partitions"`
}

func newTopicAlterCommand(client *clientOptions) *cobra.Command {
	options := topicAlterOptions{client: client}
	cmd := &cobra.Command{
		Use:   "alter TOPIC",
		Short: "Change a topic's settings, or add partitions",
		Long: `Change a topic's settings, or add partitions. It asks first if the new retention or cleanup.policy
would give up records that the topic has now.`,
		Example: `  broker topic alter events --set retention.ms=36h --unset retention.bytes
  broker topic alter events --partitions 12`,
		Args:              wantArgs("TOPIC"),
		ValidArgsFunction: firstArg(client.completeTopics()),
		RunE:              func(cmd *cobra.Command, args []string) error { return options.run(cmd, args[0]) },
	}
	addTopicSettingsFlag(cmd, &options.set, "give it the setting")
	cmd.Flags().StringArrayVar(&options.unset, "unset", nil, "return the setting `KEY` to the broker's default; may be repeated")
	completeFlag(cmd, "unset", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		return slices.Sorted(maps.Keys(config.TopicChoices())), cobra.ShellCompDirectiveNoFileComp
	})
	cmd.Flags().Int32Var(&options.partitions, "partitions", 0, "grow it to `N` partitions")
	cmd.MarkFlagsOneRequired("set", "unset", "partitions")
	addYesFlag(cmd)
	addJSONFlag(cmd)
	return cmd
}

func (o topicAlterOptions) run(cmd *cobra.Command, topic string) error {
	settings, err := parseSettings(o.set)
	if err != nil {
		return err
	}
	var changes []kadm.AlterConfig
	for key, value := range settings {
		changes = append(changes, kadm.AlterConfig{Op: kadm.SetConfig, Name: key, Value: &value})
	}
	for _, key := range o.unset {
		changes = append(changes, kadm.AlterConfig{Op: kadm.DeleteConfig, Name: key})
	}
	if slices.ContainsFunc(changes, func(change kadm.AlterConfig) bool { return slices.Contains(cleanupKeys, change.Name) }) {
		err := o.client.confirmAfter(cmd, func(ctx context.Context, admin *kadm.Client) (string, error) {
			return describeLoss(ctx, admin, topic, changes)
		})
		if err != nil {
			return err
		}
	}
	return o.client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
		if err := o.checkUnset(ctx, admin, topic); err != nil {
			return err
		}
		if err := changeSettings(ctx, admin, topic, changes); err != nil {
			return err
		}
		done := topicChange{Topic: topic, Set: settings, Unset: orEmpty(o.unset)}
		if cmd.Flags().Changed("partitions") {
			if err = addPartitions(ctx, admin, topic, o.partitions); err == nil {
				done.Partitions = &o.partitions
			} else if len(changes) == 0 {
				return err
			}
		}
		return cmp.Or(err, printReport(cmd, done, func() error { return done.print(cmd) }))
	})
}

func (c topicChange) print(cmd *cobra.Command) (err error) {
	for _, key := range slices.Sorted(maps.Keys(c.Set)) {
		err = cmp.Or(err, printLine(cmd, "%s now has %s", c.Topic, describeSetting(key, c.Set[key])))
	}
	for _, key := range c.Unset {
		err = cmp.Or(err, printLine(cmd, "%s now inherits %s", c.Topic, key))
	}
	if c.Partitions != nil {
		err = cmp.Or(err, printLine(cmd, "%s now has %s", c.Topic, plural(int64(*c.Partitions), "partition")))
	}
	return err
}

// checkUnset catches a mistyped key, which a broker would delete without complaint.
func (o topicAlterOptions) checkUnset(ctx context.Context, admin *kadm.Client, topic string) error {
	if len(o.unset) == 0 {
		return nil
	}
	settings, err := describeSettings(ctx, admin, topic)
	if err != nil {
		return err
	}
	for _, key := range o.unset {
		if !slices.ContainsFunc(settings, func(setting kadm.Config) bool { return setting.Key == key }) {
			return fmt.Errorf("topic %q has no setting %q%s", topic, key, config.SuggestTopicKey(key))
		}
	}
	return nil
}

func changeSettings(ctx context.Context, admin *kadm.Client, topic string, changes []kadm.AlterConfig) error {
	if len(changes) == 0 {
		return nil
	}
	var result kadm.AlterConfigsResponse
	results, err := admin.AlterTopicConfigs(ctx, changes, topic)
	if err == nil {
		result, err = results.On(topic, func(r *kadm.AlterConfigsResponse) error { return r.Err })
	}
	return refusal(fmt.Sprintf("change the settings of topic %q", topic), err, result.ErrMessage)
}

func addPartitions(ctx context.Context, admin *kadm.Client, topic string, total int32) error {
	grown, err := admin.UpdatePartitions(ctx, int(total), topic)
	return refusal(fmt.Sprintf("add partitions to topic %q", topic), cmp.Or(err, grown[topic].Err), grown[topic].ErrMessage)
}
