package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/cordwood/cordwood/internal/uuid"
)

// brokerDefault, as a count of partitions or replicas, leaves the choice to the broker.
const brokerDefault = -1

type topicCreateOptions struct {
	client     *clientOptions
	partitions int32
	factor     int16
	settings   []string
}

type createdTopic struct {
	Topic             string `json:"topic"`
	ID                string `json:"id"`
	Partitions        int32  `json:"partitions"`
	ReplicationFactor int16  `json:"replication_factor"`
}

func newTopicCreateCommand(client *clientOptions) *cobra.Command {
	options := topicCreateOptions{client: client}
	cmd := &cobra.Command{
		Use:   "create TOPIC",
		Short: "Create a topic",
		Example: `  broker topic create events --partitions 6 --set retention.ms=7d --set retention.bytes=10GiB
  broker topic create prices --replication-factor 3 --set cleanup.policy=compact`,
		Args: wantArgs("TOPIC"),
		RunE: func(cmd *cobra.Command, args []string) error { return options.run(cmd, args[0]) },
	}
	cmd.Flags().Int32Var(&options.partitions, "partitions", 0, "give it `N` partitions (default: the broker's num.partitions)")
	cmd.Flags().Int16Var(&options.factor, "replication-factor", 0, "keep `N` copies of each (default: the broker's default.replication.factor)")
	addTopicSettingsFlag(cmd, &options.settings, "give it the setting")
	addJSONFlag(cmd)
	return cmd
}

func (o topicCreateOptions) run(cmd *cobra.Command, topic string) error {
	if !cmd.Flags().Changed("partitions") {
		o.partitions = brokerDefault
	} else if o.partitions < 1 {
		return usagef("--partitions must be at least 1")
	}
	if !cmd.Flags().Changed("replication-factor") {
		o.factor = brokerDefault
	} else if o.factor < 1 {
		return usagef("--replication-factor must be at least 1")
	}
	settings, err := parseSettings(o.settings)
	if err != nil {
		return err
	}
	return o.client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
		created, err := admin.CreateTopic(ctx, o.partitions, o.factor, topicConfigs(settings), topic)
		if err != nil {
			return refusal(fmt.Sprintf("create topic %q", topic), err, created.ErrMessage)
		}
		size := plural(int64(created.NumPartitions), "partition")
		if created.ReplicationFactor > 1 {
			size += fmt.Sprintf(" of %d replicas", created.ReplicationFactor)
		}
		return printResult(cmd, createdTopic{topic, uuid.String(created.ID), created.NumPartitions, created.ReplicationFactor}, "created %s with %s", topic, size)
	})
}
