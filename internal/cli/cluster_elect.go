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
)

type clusterElectOptions struct {
	partition int32
	unclean   bool
}

func newClusterElectCommand(client *clientOptions) *cobra.Command {
	var options clusterElectOptions
	cmd := &cobra.Command{
		Use:   "elect-leaders [TOPIC]",
		Short: "Give partitions back to their first replicas",
		Long: `Give the partitions of one topic, or of all, back to their first replicas, where those are in sync.

With --unclean, instead give those that have no leader to any replica that is running. The records that it lacks are
lost for good, so first see in "broker cluster status" whether a replica that is complete can come back.`,
		Args: func(cmd *cobra.Command, args []string) error { return wantArgs()(cmd, args[min(len(args), 1):]) },
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 && (options.unclean || options.partition != allPartitions) {
				return usagef("--unclean and --partition need a TOPIC")
			}
			return client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error { return options.run(ctx, cmd, admin, args) })
		},
	}
	addPartitionFlag(cmd, &options.partition, "elect for this partition only")
	cmd.Flags().BoolVar(&options.unclean, "unclean", false, "elect replicas that lack committed records")
	return cmd
}

func (o *clusterElectOptions) run(ctx context.Context, cmd *cobra.Command, admin *kadm.Client, topics []string) error {
	var wanted kadm.TopicsSet
	for _, name := range topics {
		topic, err := lookUpTopic(ctx, admin, name, o.partition)
		if err != nil {
			return err
		}
		if o.partition == allPartitions {
			wanted.Add(name, topic.Partitions.Numbers()...)
		} else {
			wanted.Add(name, o.partition)
		}
	}
	how, obstacle := kadm.ElectPreferredReplica, "its first replica is not in sync"
	if o.unclean {
		how, obstacle = kadm.ElectLiveReplica, "none of its replicas is running"
	}
	results, err := admin.ElectLeaders(ctx, how, wanted)
	if err != nil {
		return refusal("elect leaders", err, "")
	}
	elected, rows := 0, [][]string{{"TOPIC", "PARTITION", "NOT ELECTED BECAUSE"}}
	for _, name := range slices.Sorted(maps.Keys(results)) {
		for _, index := range slices.Sorted(maps.Keys(results[name])) {
			switch err := results[name][index].Err; {
			case err == nil:
				elected++
			case errors.Is(err, kerr.PreferredLeaderNotAvailable), errors.Is(err, kerr.EligibleLeadersNotAvailable):
				rows = append(rows, []string{name, fmt.Sprint(index), obstacle})
			case !errors.Is(err, kerr.ElectionNotNeeded):
				rows = append(rows, []string{name, fmt.Sprint(index), err.Error()})
			}
		}
	}
	if err := printf(cmd, "elected %s\n", plural(elected, "leader")); err != nil || len(rows) == 1 {
		return err
	}
	return errors.Join(printTable(cmd, rows), fmt.Errorf("no leader could be elected for %s", plural(len(rows)-1, "partition")))
}
