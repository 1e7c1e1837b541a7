package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/uuid"
)

type topicDescription struct {
	Topic string `json:"topic"`
	ID    string `json:"id"`
	// Settings is nil if the user may not see them.
	Settings   map[string]string      `json:"settings"`
	Partitions []partitionDescription `json:"partitions"`
	inCluster  bool
}

// partitionDescription has nil for what is not known.
type partitionDescription struct {
	Partition   int32          `json:"partition"`
	Leader      *int32         `json:"leader"`
	Replicas    []int32        `json:"replicas"`
	InSync      []int32        `json:"in_sync"`
	StartOffset *int64         `json:"start_offset"`
	EndOffset   *int64         `json:"end_offset"`
	SizeBytes   *int64         `json:"size_bytes"`
	Directory   *string        `json:"directory"`
	Move        *partitionMove `json:"move"`
}

type partitionMove struct {
	Directory   string `json:"directory"`
	OffsetsLeft int64  `json:"offsets_left"`
}

func newTopicDescribeCommand(client *clientOptions) *cobra.Command {
	var allSettings bool
	cmd := &cobra.Command{
		Use:   "describe TOPIC",
		Short: "Print a topic's settings, and each partition's replicas, offsets, size and directory",
		Example: `  broker topic describe events
  broker topic describe events --all-settings --json`,
		Args:              wantArgs("TOPIC"),
		ValidArgsFunction: firstArg(client.completeTopics()),
		RunE: func(cmd *cobra.Command, args []string) error {
			return client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
				description, err := describeTopic(ctx, admin, args[0], allSettings)
				if err != nil {
					return err
				}
				return printReport(cmd, description, func() error { return description.print(cmd) })
			})
		},
	}
	cmd.Flags().BoolVar(&allSettings, "all-settings", false, "print inherited settings too")
	addJSONFlag(cmd)
	return cmd
}

func describeTopic(ctx context.Context, admin *kadm.Client, name string, allSettings bool) (d topicDescription, _ error) {
	topic, err := lookUpTopic(ctx, admin, name, allPartitions)
	if err != nil {
		return d, err
	}
	brokers, err := admin.ListBrokers(ctx)
	if err != nil {
		return d, refusal("list the brokers", err, "")
	}
	d = topicDescription{Topic: name, ID: uuid.String(topic.ID), inCluster: len(brokers) > 1 || topic.Partitions.NumReplicas() > 1}
	if settings, err := describeSettings(ctx, admin, name); err == nil {
		d.Settings = settingValues(slices.DeleteFunc(settings, func(s kadm.Config) bool {
			return !allSettings && s.Source != kmsg.ConfigSourceDynamicTopicConfig
		}))
	} else if allSettings || !errors.Is(err, kerr.TopicAuthorizationFailed) {
		return d, err
	}
	spans, dirs := listSpans(ctx, admin, topic), describeLeaderDirs(ctx, admin, kadm.TopicDetails{name: topic})
	for index, offsets := range spans {
		partition := topic.Partitions[int32(index)]
		p := partitionDescription{Partition: partition.Partition, Leader: knownNode(partition.Leader), Replicas: orEmpty(partition.Replicas), InSync: orEmpty(partition.ISR)}
		if offsets.err == nil {
			p.StartOffset, p.EndOffset = &offsets.start, &offsets.end
		}
		if replica := dirs.find(partition, false); replica != nil {
			p.SizeBytes, p.Directory = &replica.Size, &replica.Dir
		}
		if replica := dirs.find(partition, true); replica != nil {
			p.Move = &partitionMove{Directory: replica.Dir, OffsetsLeft: replica.OffsetLag}
		}
		d.Partitions = append(d.Partitions, p)
	}
	return d, nil
}

func (d topicDescription) print(cmd *cobra.Command) error {
	head := [][]string{{"Topic:", d.Topic}, {"ID:", d.ID}}
	if d.Settings == nil {
		head = append(head, []string{"Settings:", "not shown to this user"})
	}
	for _, key := range slices.Sorted(maps.Keys(d.Settings)) {
		head = append(head, []string{"Setting:", describeSetting(key, d.Settings[key])})
	}
	rows := [][]string{{"PARTITION", "LEADER", "REPLICAS", "IN SYNC", "START", "END", "SIZE", "DIRECTORY"}}
	for _, p := range d.Partitions {
		place := orDash(p.Directory)
		if p.StartOffset == nil {
			place = "offline; the broker's log says why"
		} else if p.Move != nil {
			place += fmt.Sprintf(", moving to %s with %s to go", p.Move.Directory, plural(p.Move.OffsetsLeft, "offset"))
		}
		rows = append(rows, []string{
			fmt.Sprint(p.Partition), orDash(p.Leader), describeNodes(p.Replicas), describeNodes(p.InSync),
			orDash(p.StartOffset), orDash(p.EndOffset), describeSize(p.SizeBytes), place,
		})
	}
	for i := 0; i < len(rows) && !d.inCluster; i++ {
		rows[i] = slices.Delete(rows[i], 1, 4)
	}
	return printf(cmd, "%s\n%s", formatTable(head), formatTable(rows))
}
