package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

type startedMove struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Directory string `json:"directory"`
}

func newTopicMoveCommand(client *clientOptions) *cobra.Command {
	var partition int32
	var dir string
	cmd := &cobra.Command{
		Use:   "move TOPIC --partition N --to DIR",
		Short: "Move a partition to another log directory",
		Long: `Start moving a partition to another of the broker's log directories, given by its absolute path.
The partition stays in service. "broker topic describe" shows how far the move has come.`,
		Example:           "  broker topic move events -p 3 --to /disk2/cordwood",
		ValidArgsFunction: firstArg(client.completeTopics()),
		Args:              wantArgs("TOPIC"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
				if err := movePartition(ctx, admin, args[0], partition, dir); err != nil {
					return err
				}
				return printResult(cmd, startedMove{args[0], partition, dir}, "moving %s-%d to %s", args[0], partition, dir)
			})
		},
	}
	addPartitionFlag(cmd, &partition, "move partition `N`")
	cmd.Flags().StringVar(&dir, "to", "", "the log directory `DIR` to move it to")
	_ = errors.Join(cmd.MarkFlagRequired("partition"), cmd.MarkFlagRequired("to")) // They exist.
	addJSONFlag(cmd)
	return cmd
}

func movePartition(ctx context.Context, admin *kadm.Client, name string, partition int32, dir string) error {
	topic, err := lookUpTopic(ctx, admin, name, partition)
	if err != nil {
		return err
	}
	action := fmt.Sprintf("move %s-%d to %s", name, partition, dir)
	state := topic.Partitions[partition]
	if state.Err != nil {
		return refusal(action, state.Err, "")
	}
	results, err := admin.AlterBrokerReplicaLogDirs(ctx, state.Leader, kadm.AlterReplicaLogDirsReq{dir: {name: {partition: {}}}})
	if err == nil {
		err = results[name][partition].Err
	}
	if errors.Is(err, kerr.LogDirNotFound) {
		if dirs, listErr := admin.DescribeBrokerLogDirs(ctx, state.Leader, nil); listErr == nil {
			return refusal(action, err, "the log directories are "+strings.Join(slices.Sorted(maps.Keys(dirs)), ", "))
		}
	}
	return refusal(action, err, "")
}
