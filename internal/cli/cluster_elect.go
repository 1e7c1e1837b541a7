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

// election has a Problem if it has failed.
type election struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Elected   bool    `json:"elected"`
	Problem   *string `json:"problem"`
}

func newClusterElectCommand(client *clientOptions) *cobra.Command {
	var options clusterElectOptions
	cmd := &cobra.Command{
		Use:   "elect-leaders [TOPIC]",
		Short: "Give partitions back to their first replicas",
		Long: `Give the partitions of one topic, or of all, back to their first replicas, where those are in sync.

With --unclean, instead give those that have no leader to any replica that is running. The records that it lacks are
lost for good, so first see in "broker cluster status" whether a replica that is complete can come back.`,
		Example:           "  broker cluster elect-leaders\n  broker cluster elect-leaders orders -p 3 --unclean",
		ValidArgsFunction: firstArg(client.completeTopics()),
		Args:              func(cmd *cobra.Command, args []string) error { return wantArgs()(cmd, args[min(len(args), 1):]) },
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 && (options.unclean || options.partition != allPartitions) {
				return usagef("--unclean and --partition need a TOPIC")
			}
			if options.unclean {
				if err := confirm(cmd, "let replicas of %q lead that may lack committed records, which are then lost for good", args[0]); err != nil {
					return err
				}
			}
			return client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error { return options.run(ctx, cmd, admin, args) })
		},
	}
	addPartitionFlag(cmd, &options.partition, "elect for this partition only")
	cmd.Flags().BoolVar(&options.unclean, "unclean", false, "elect replicas that lack committed records")
	addYesFlag(cmd)
	addJSONFlag(cmd)
	return cmd
}

func (o *clusterElectOptions) run(ctx context.Context, cmd *cobra.Command, admin *kadm.Client, topics []string) error {
	var wanted kadm.TopicsSet
	for _, name := range topics {
		topic, err := lookUpTopic(ctx, admin, name, o.partition)
		if err != nil {
			return err
		}
		wanted.Add(name, chosenPartitions(topic, o.partition)...)
	}
	how, obstacle := kadm.ElectPreferredReplica, "its first replica is not in sync"
	if o.unclean {
		how, obstacle = kadm.ElectLiveReplica, "none of its replicas is running"
	}
	results, err := admin.ElectLeaders(ctx, how, wanted)
	if err != nil {
		return refusal("elect leaders", err, "")
	}
	elections := []election{}
	for _, name := range slices.Sorted(maps.Keys(results)) {
		for _, index := range slices.Sorted(maps.Keys(results[name])) {
			switch err := results[name][index].Err; {
			case err == nil:
				elections = append(elections, election{Topic: name, Partition: index, Elected: true})
			case errors.Is(err, kerr.PreferredLeaderNotAvailable), errors.Is(err, kerr.EligibleLeadersNotAvailable):
				elections = append(elections, election{Topic: name, Partition: index, Problem: &obstacle})
			case !errors.Is(err, kerr.ElectionNotNeeded):
				elections = append(elections, election{Topic: name, Partition: index, Problem: new(err.Error())})
			}
		}
	}
	return printElections(cmd, elections)
}

// printElections fails if any has.
func printElections(cmd *cobra.Command, elections []election) error {
	rows := [][]string{{"TOPIC", "PARTITION", "NOT ELECTED BECAUSE"}}
	for _, e := range elections {
		if !e.Elected {
			rows = append(rows, []string{e.Topic, fmt.Sprint(e.Partition), *e.Problem})
		}
	}
	failed := len(rows) - 1
	text := fmt.Sprintf("elected %s\n", plural(len(elections)-failed, "leader"))
	var failure error
	if failed > 0 {
		text, failure = text+formatTable(rows), fmt.Errorf("no leader could be elected for %s", plural(failed, "partition"))
	}
	return errors.Join(printReport(cmd, elections, func() error { return printf(cmd, "%s", text) }), failure)
}
