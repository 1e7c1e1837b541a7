package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/uuid"
)

type topicDescribeOptions struct {
	client      *clientOptions
	allSettings bool
}

func newTopicDescribeCommand(client *clientOptions) *cobra.Command {
	options := topicDescribeOptions{client: client}
	cmd := &cobra.Command{
		Use:   "describe TOPIC",
		Short: "Print a topic's settings, and each partition's offsets, size and directory",
		Args:  wantArgs("TOPIC"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
				return options.run(ctx, cmd, admin, args[0])
			})
		},
	}
	cmd.Flags().BoolVar(&options.allSettings, "all-settings", false, "print inherited settings too")
	return cmd
}

func (o topicDescribeOptions) run(ctx context.Context, cmd *cobra.Command, admin *kadm.Client, name string) error {
	topic, err := lookUpTopic(ctx, admin, name, allPartitions)
	if err != nil {
		return err
	}
	settings, err := describeSettings(ctx, admin, name)
	if err != nil {
		return err
	}
	dirs, err := admin.DescribeAllLogDirs(ctx, kadm.TopicDetails{name: topic}.TopicsSet())
	if err != nil {
		return refusal("describe the log directories", err, "")
	}

	lines := []string{"Topic:\t" + name, "ID:\t" + uuid.String(topic.ID)}
	for _, setting := range settings {
		if o.allSettings || setting.Source == kmsg.ConfigSourceDynamicTopicConfig {
			lines = append(lines, fmt.Sprintf("Setting:\t%s=%s", setting.Key, setting.MaybeValue()))
		}
	}
	lines = append(lines, "", "PARTITION\tSTART\tEND\tBYTES\tDIRECTORY")
	for index, offsets := range listSpans(ctx, admin, topic) {
		partition := topic.Partitions[int32(index)]
		lines = append(lines, describePartition(partition, offsets, dirs[partition.Leader]))
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	_, err = fmt.Fprintln(table, strings.Join(lines, "\n"))
	return cmp.Or(err, table.Flush())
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

func describePartition(partition kadm.PartitionDetail, offsets span, dirs kadm.DescribedLogDirs) string {
	if offsets.err != nil {
		return fmt.Sprintf("%d\t-\t-\t-\toffline; the broker's log says why", partition.Partition)
	}
	var current kadm.DescribedLogDirPartition
	var moving string
	for _, dir := range dirs {
		switch replica, found := dir.Topics.Lookup(partition.Topic, partition.Partition); {
		case found && replica.IsFuture:
			moving = fmt.Sprintf(", moving to %s with %s to go", replica.Dir, plural(replica.OffsetLag, "offset"))
		case found:
			current = replica
		}
	}
	return fmt.Sprintf("%d\t%d\t%d\t%d\t%s%s", partition.Partition, offsets.start, offsets.end, current.Size, current.Dir, moving)
}
