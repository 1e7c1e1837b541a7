package cli

import (
	"context"
	"fmt"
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

func newTopicAlterCommand(client *clientOptions) *cobra.Command {
	options := topicAlterOptions{client: client}
	cmd := &cobra.Command{
		Use:     "alter TOPIC",
		Short:   "Change a topic's settings, or add partitions",
		Example: "  broker topic alter events --set retention.ms=3600000 --unset retention.bytes",
		Args:    wantArgs("TOPIC"),
		RunE:    func(cmd *cobra.Command, args []string) error { return options.run(cmd, args[0]) },
	}
	cmd.Flags().StringArrayVar(&options.set, "set", nil, "give a topic setting as `KEY=VALUE`; may be repeated")
	cmd.Flags().StringArrayVar(&options.unset, "unset", nil, "return the setting `KEY` to the broker's default; may be repeated")
	cmd.Flags().Int32Var(&options.partitions, "partitions", 0, "grow it to `N` partitions")
	cmd.MarkFlagsOneRequired("set", "unset", "partitions")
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
	return o.client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
		if err := o.checkUnset(ctx, admin, topic); err != nil {
			return err
		}
		if len(changes) > 0 {
			if err := changeSettings(ctx, cmd, admin, topic, changes); err != nil {
				return err
			}
		}
		if !cmd.Flags().Changed("partitions") {
			return nil
		}
		grown, err := admin.UpdatePartitions(ctx, int(o.partitions), topic)
		if err == nil {
			err = grown[topic].Err
		}
		if err != nil {
			return refusal(fmt.Sprintf("add partitions to topic %q", topic), err, grown[topic].ErrMessage)
		}
		return printf(cmd, "%s now has %s\n", topic, plural(int64(o.partitions), "partition"))
	})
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

func changeSettings(ctx context.Context, cmd *cobra.Command, admin *kadm.Client, topic string, changes []kadm.AlterConfig) error {
	var result kadm.AlterConfigsResponse
	results, err := admin.AlterTopicConfigs(ctx, changes, topic)
	if err == nil {
		result, err = results.On(topic, func(r *kadm.AlterConfigsResponse) error { return r.Err })
	}
	if err != nil {
		return refusal(fmt.Sprintf("change the settings of topic %q", topic), err, result.ErrMessage)
	}
	return printf(cmd, "changed %s of %s\n", plural(int64(len(changes)), "setting"), topic)
}
