package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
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
	cmd := &cobra.Command{
		Use:   "move TOPIC PARTITION DIR",
		Short: "Move a partition to another log directory",
		Long: `Start moving a partition to another of the broker's log directories, given by its absolute path.
The partition stays in service. "broker topic describe" shows how far the move has come.`,
		Example:           "  broker topic move events 3 /disk2/cordwood",
		ValidArgsFunction: firstArg(client.completeTopics()),
		Args:              wantArgs("TOPIC", "PARTITION", "DIR"),
		RunE: func(cmd *cobra.Command, args []string) error {
			partition, err := strconv.ParseUint(args[1], 10, 31)
			if err != nil {
				return usagef("PARTITION must be a number from 0, not %q", args[1])
			}
			return client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
				if err := movePartition(ctx, admin, args[0], int32(partition), args[2]); err != nil {
					return err
				}
				return printResult(cmd, startedMove{args[0], int32(partition), args[2]}, "moving %s-%d to %s", args[0], partition, args[2])
			})
		},
	}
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
