package cli

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/cordwood/cordwood/internal/uuid"
)

type topicSummary struct {
	Topic             string `json:"topic"`
	ID                string `json:"id"`
	Internal          bool   `json:"internal"`
	Partitions        int    `json:"partitions"`
	ReplicationFactor int    `json:"replication_factor"`
	SizeBytes         *int64 `json:"size_bytes"`
}

func newTopicListCommand(client *clientOptions) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "Print every topic, with its partitions, replicas and size",
		Long: `Print every topic, with its partitions, replicas and size. The size is that of one copy. It is left out
if a partition is offline, or the user may not describe the cluster.`,
		Example: `  broker topic list
  broker topic list --json | jq -r '.[].topic'`,
		Args: wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error { return listTopics(ctx, cmd, admin) })
		},
	}
	addJSONFlag(cmd)
	return cmd
}

func listTopics(ctx context.Context, cmd *cobra.Command, admin *kadm.Client) error {
	topics, err := admin.ListTopicsWithInternal(ctx)
	if err != nil {
		return refusal("list the topics", err, "")
	}
	dirs := describeLeaderDirs(ctx, admin, topics)
	summaries, rows := []topicSummary{}, [][]string{{"TOPIC", "PARTITIONS", "REPLICAS", "SIZE"}}
	for _, topic := range topics.Sorted() {
		s := topicSummary{
			Topic: topic.Topic, ID: uuid.String(topic.ID), Internal: topic.IsInternal,
			Partitions: len(topic.Partitions), ReplicationFactor: topic.Partitions.NumReplicas(), SizeBytes: dirs.size(topic),
		}
		summaries = append(summaries, s)
		rows = append(rows, []string{s.Topic, strconv.Itoa(s.Partitions), strconv.Itoa(s.ReplicationFactor), describeSize(s.SizeBytes)})
	}
	return printReport(cmd, summaries, func() error { return printTable(cmd, rows) })
}

func describeSize(bytes *int64) string {
	if bytes == nil {
		return "-"
	}
	return describeBytes(*bytes)
}

// leaderDirs holds the log directories of the brokers that lead partitions.
type leaderDirs map[int32]kadm.DescribedLogDirs

// describeLeaderDirs leaves out a leader that does not answer or refuses, since sizes are a detail. It asks
// each by itself, because asking for a whole topic fails if any partition is offline.
func describeLeaderDirs(ctx context.Context, admin *kadm.Client, topics kadm.TopicDetails) leaderDirs {
	led := map[int32]kadm.TopicsSet{}
	topics.EachPartition(func(partition kadm.PartitionDetail) {
		if set := led[partition.Leader]; partition.Err == nil {
			set.Add(partition.Topic, partition.Partition)
			led[partition.Leader] = set
		}
	})
	dirs := leaderDirs{}
	for leader, wanted := range led {
		dirs[leader], _ = admin.DescribeBrokerLogDirs(ctx, leader, wanted)
	}
	return dirs
}

// find returns the leader's copy of a partition, or the one that it is being moved to, or nil.
func (d leaderDirs) find(partition kadm.PartitionDetail, future bool) *kadm.DescribedLogDirPartition {
	for _, dir := range d[partition.Leader] {
		if replica, found := dir.Topics.Lookup(partition.Topic, partition.Partition); found && replica.IsFuture == future {
			return &replica
		}
	}
	return nil
}

// size returns nil unless every partition's size is known.
func (d leaderDirs) size(topic kadm.TopicDetail) *int64 {
	var total int64
	for _, partition := range topic.Partitions {
		replica := d.find(partition, false)
		if replica == nil {
			return nil
		}
		total += replica.Size
	}
	return &total
}
