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
		Short: "Print a topic's settings, and each partition's replicas, offsets, size and directory",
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
	dirs, err := describeDirs(ctx, admin, topic)
	if err != nil {
		return refusal("describe the log directories", err, "")
	}

	lines := []string{"Topic:\t" + name, "ID:\t" + uuid.String(topic.ID)}
	for _, setting := range settings {
		if o.allSettings || setting.Source == kmsg.ConfigSourceDynamicTopicConfig {
			lines = append(lines, fmt.Sprintf("Setting:\t%s=%s", setting.Key, setting.MaybeValue()))
		}
	}
	brokers, err := admin.ListBrokers(ctx)
	if err != nil {
		return refusal("list the brokers", err, "")
	}
	inCluster, header := len(brokers) > 1 || topic.Partitions.NumReplicas() > 1, "PARTITION"
	if inCluster {
		header += "\tLEADER\tREPLICAS\tIN SYNC"
	}
	lines = append(lines, "", header+"\tSTART\tEND\tBYTES\tDIRECTORY")
	for index, offsets := range listSpans(ctx, admin, topic) {
		partition, line := topic.Partitions[int32(index)], fmt.Sprint(index)
		if inCluster {
			line += fmt.Sprintf("\t%s\t%s\t%s", describeNode(partition.Leader), describeNodes(partition.Replicas), describeNodes(partition.ISR))
		}
		lines = append(lines, line+"\t"+describePartition(partition, offsets, dirs[partition.Leader]))
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	_, err = fmt.Fprintln(table, strings.Join(lines, "\n"))
	return cmp.Or(err, table.Flush())
}

// describeDirs asks each leader by itself, because asking for the whole topic fails if any partition is
// offline.
func describeDirs(ctx context.Context, admin *kadm.Client, topic kadm.TopicDetail) (_ map[int32]kadm.DescribedLogDirs, err error) {
	dirs, wanted := map[int32]kadm.DescribedLogDirs{}, kadm.TopicDetails{topic.Topic: topic}.TopicsSet()
	for _, partition := range topic.Partitions {
		if _, asked := dirs[partition.Leader]; !asked && partition.Err == nil {
			if dirs[partition.Leader], err = admin.DescribeBrokerLogDirs(ctx, partition.Leader, wanted); err != nil {
				return nil, err
			}
		}
	}
	return dirs, nil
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
		return "-\t-\t-\toffline; the broker's log says why"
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
	return fmt.Sprintf("%d\t%d\t%d\t%s%s", offsets.start, offsets.end, current.Size, current.Dir, moving)
}
