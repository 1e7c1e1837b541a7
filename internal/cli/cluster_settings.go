package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/config"
)

// brokerResource takes noBroker for all brokers together.
func brokerResource(node int32) settingsResource {
	if node == noBroker {
		return settingsResource{kind: kmsg.ConfigResourceTypeBroker, title: "the cluster"}
	}
	return settingsResource{kind: kmsg.ConfigResourceTypeBroker, name: fmt.Sprint(node), title: fmt.Sprint("node ", node)}
}

// runningBrokers returns all of them for noBroker, and otherwise the one that is asked for.
func runningBrokers(ctx context.Context, broker *kgo.Client, node int32) ([]int32, error) {
	brokers, err := kadm.NewClient(broker).ListBrokers(ctx)
	switch running := brokers.NodeIDs(); {
	case err != nil || node == noBroker:
		return running, refusal("list the brokers", err, "")
	case !slices.Contains(running, node):
		return nil, fmt.Errorf("node %d is not among the running brokers, which are %s", node, describeNodes(running))
	}
	return []int32{node}, nil
}

type clusterSettingsOptions struct {
	node int32
	all  bool
}

// sharedSetting is one that some brokers have alike.
type sharedSetting struct {
	sourcedSetting
	Nodes []int32 `json:"nodes"`
}

func newClusterSettingsCommand(client *clientOptions) *cobra.Command {
	var options clusterSettingsOptions
	cmd := &cobra.Command{
		Use:   "settings [KEY...]",
		Short: "Print the brokers' settings, and where each comes from",
		Long: `Print the settings of the running brokers that are not at their defaults, or those that are named.

The SOURCE is, strongest first: node or cluster, from "broker cluster alter"; static, from the broker's file, flags or
environment; or default.`,
		Example: "  broker cluster settings\n  broker cluster settings log.retention.ms\n  broker cluster settings --node 1 --all",
		RunE: func(cmd *cobra.Command, keys []string) error {
			return client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) error { return options.run(ctx, cmd, broker, keys) })
		},
	}
	addNodeFlag(cmd, client, &options.node, "node", "print those of this broker only")
	cmd.Flags().BoolVar(&options.all, "all", false, "print the defaults too")
	addJSONFlag(cmd)
	return cmd
}

func (o *clusterSettingsOptions) run(ctx context.Context, cmd *cobra.Command, broker *kgo.Client, keys []string) error {
	nodes, err := runningBrokers(ctx, broker, o.node)
	if err != nil {
		return err
	}
	report, places := []sharedSetting{}, map[[3]string]int{}
	for _, node := range nodes {
		settings, err := brokerResource(node).describe(ctx, broker)
		if err != nil {
			return err
		}
		for _, setting := range settings {
			if wanted := slices.Contains(keys, setting.Key) || len(keys) == 0 && (o.all || setting.Source != defaultSource); !wanted {
				continue
			}
			cells := [3]string(setting.cells())
			if _, seen := places[cells]; !seen {
				places[cells], report = len(report), append(report, sharedSetting{sourcedSetting: setting})
			}
			report[places[cells]].Nodes = append(report[places[cells]].Nodes, node)
		}
	}
	for _, key := range keys {
		if !slices.ContainsFunc(report, func(s sharedSetting) bool { return s.Key == key }) {
			return fmt.Errorf(`the brokers have no setting %q; see "broker cluster settings --all"`, key)
		}
	}
	slices.SortStableFunc(report, func(a, b sharedSetting) int { return cmp.Compare(a.Key, b.Key) })
	// Values come last, since some are very long.
	rows := [][]string{{"SETTING", "NODES", "SOURCE", "VALUE"}}
	for _, setting := range report {
		rows = append(rows, []string{setting.Key, describeNodes(setting.Nodes), setting.Source, setting.cells()[1]})
	}
	return printReport(cmd, report, func() error { return printTable(cmd, rows) })
}

func newClusterAlterCommand(client *clientOptions) *cobra.Command {
	var changes settingEdits
	var node int32
	cmd := &cobra.Command{
		Use:   "alter",
		Short: "Change settings of all brokers, or of one, while they run",
		Long: `Change settings of all brokers, or of one, while they run. The changes outlast restarts, and win over a broker's file.
Cordwood takes the defaults for topics, such as log.retention.ms, and the replication throttles. A change of
retention or of log.cleanup.policy needs a confirmation.`,
		Example: "  broker cluster alter --set log.retention.ms=3d\n  broker cluster alter --node 2 --unset log.retention.ms",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if node != noBroker {
				err := client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) error {
					_, err := runningBrokers(ctx, broker, node)
					return err
				})
				if err != nil {
					return err
				}
			}
			return changes.run(cmd, client, brokerResource(node))
		},
	}
	addNodeFlag(cmd, client, &node, "node", "change them for this broker only")
	changes.addFlags(cmd)
	completeFlag(cmd, "set", completeSettings(config.BrokerChoices))
	addYesFlag(cmd)
	return cmd
}
