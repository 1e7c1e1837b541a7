package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/config"
)

type topicAlterOptions struct {
	client     *clientOptions
	partitions int32
	edits      settingEdits
}

// topicChange is what alter has done. Partitions is nil if none were added.
type topicChange struct {
	Topic string `json:"topic"`
	changedKeys
	Partitions *int32 `json:"partitions"`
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
	addTopicSettingsFlag(cmd, &options.edits.set, "give it the setting")
	cmd.Flags().StringArrayVar(&options.edits.unset, "unset", nil, "return the setting `KEY` to the broker's default; may be repeated")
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
	if cmd.Flags().Changed("partitions") && o.partitions < 1 {
		return usagef("--partitions must be at least 1")
	}
	set, changed, err := o.edits.parse()
	if err == nil && changed.includeAny(cleanupKeys) {
		err = o.client.confirmAfter(cmd, func(ctx context.Context, admin *kadm.Client) (string, error) {
			return describeLoss(ctx, admin, topic, set, changed.Unset)
		})
	}
	if err != nil {
		return err
	}
	return o.client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) (err error) {
		if err := topicResource(topic).edit(ctx, broker, set, changed.Unset); err != nil {
			return err
		}
		done := topicChange{Topic: topic, changedKeys: changed}
		if o.partitions > 0 {
			if err = addPartitions(ctx, o.client.admin(broker), topic, o.partitions); err == nil {
				done.Partitions = &o.partitions
			} else if len(set)+len(changed.Unset) == 0 {
				return err
			}
		}
		return cmp.Or(err, printReport(cmd, done, func() error { return done.print(cmd, set) }))
	})
}

func (c topicChange) print(cmd *cobra.Command, values map[string]string) (err error) {
	for _, key := range c.Set {
		err = cmp.Or(err, printLine(cmd, "%s now has %s", c.Topic, describeSetting(key, values[key])))
	}
	for _, key := range c.Unset {
		err = cmp.Or(err, printLine(cmd, "%s now inherits %s", c.Topic, key))
	}
	if c.Partitions != nil {
		err = cmp.Or(err, printLine(cmd, "%s now has %s", c.Topic, plural(int64(*c.Partitions), "partition")))
	}
	return err
}

func addPartitions(ctx context.Context, admin *kadm.Client, topic string, total int32) error {
	grown, err := admin.UpdatePartitions(ctx, int(total), topic)
	return refusal(fmt.Sprintf("add partitions to topic %q", topic), cmp.Or(err, grown[topic].Err), grown[topic].ErrMessage)
}
