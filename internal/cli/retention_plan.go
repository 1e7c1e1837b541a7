package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/extension"
)

func newRetentionPlanCommand(client *clientOptions) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan [TOPIC]",
		Short: "Print what retention would cut now, and who blocks it",
		Long: `Print what retention would cut now in each partition, of one topic or of all, and change nothing.

PROPOSED is the start offset that retention.ms and retention.bytes ask for, and APPROVED the one that the
holds allow. FREES is the size of the segments before APPROVED, and HELD of those from there to PROPOSED.
PASSES names the groups and holds that would lose records.`,
		Example:           "  broker retention plan\n  broker retention plan events --json",
		ValidArgsFunction: firstArg(client.completeTopics()),
		Args:              func(cmd *cobra.Command, args []string) error { return wantArgs()(cmd, args[min(len(args), 1):]) },
		RunE: func(cmd *cobra.Command, args []string) error {
			return client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) error {
				plan, err := extension.PlanRetention.Send(ctx, broker, extension.PlanRequest{Topic: cmp.Or(args...)})
				if err != nil {
					return ownRefusal("plan retention", err)
				}
				return printReport(cmd, orEmpty(plan.Partitions), func() error { return printPlan(cmd, plan.Partitions) })
			})
		},
	}
	addJSONFlag(cmd)
	return cmd
}

func printPlan(cmd *cobra.Command, cuts []extension.PartitionCut) error {
	rows := [][]string{{"TOPIC", "PARTITION", "DETACHED", "START", "END", "PROPOSED", "APPROVED", "FREES", "HELD", "BLOCKED BY", "PASSES"}}
	unless := func(empty bool, text string) string {
		if empty {
			return "-"
		}
		return text
	}
	for _, c := range cuts {
		row := []string{c.Topic, fmt.Sprint(c.Partition)}
		if c.Error != "" {
			rows = append(rows, append(row, "-", "-", "-", "-", "-", "-", "-", c.Error, "-"))
			continue
		}
		rows = append(rows, append(row,
			unless(c.Kept == c.Start, describeBytes(c.DetachedBytes)), fmt.Sprint(c.Start), fmt.Sprint(c.End),
			unless(c.Proposed == c.From, fmt.Sprint(c.Proposed)), unless(c.Approved == c.From, fmt.Sprint(c.Approved)),
			unless(c.Bytes == 0, describeBytes(c.Bytes)), unless(c.HeldBytes == 0, describeBytes(c.HeldBytes)),
			cmp.Or(describeHolders(c.Blockers), "-"), cmp.Or(describeHolders(c.Passed), "-"),
		))
	}
	return printTable(cmd, rows)
}
