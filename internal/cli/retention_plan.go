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
				return printReport(cmd, reportCuts(plan.Partitions), func() error { return printPlan(cmd, plan.Partitions) })
			})
		},
	}
	addJSONFlag(cmd)
	return cmd
}

// partitionCut is an extension.PartitionCut in JSON. Its offsets mean nothing if it has a Problem.
type partitionCut struct {
	Topic         string         `json:"topic"`
	Partition     int32          `json:"partition"`
	Kept          int64          `json:"kept_offset"`
	Start         int64          `json:"start_offset"`
	End           int64          `json:"end_offset"`
	DetachedBytes int64          `json:"detached_bytes"`
	From          int64          `json:"from_offset"`
	Proposed      int64          `json:"proposed_offset"`
	Approved      int64          `json:"approved_offset"`
	ApprovedBytes int64          `json:"approved_bytes"`
	HeldBytes     int64          `json:"held_bytes"`
	Blockers      []recordHolder `json:"blockers"`
	Passed        []recordHolder `json:"passed"`
	Problem       *string        `json:"problem"`
}

// recordHolder has no Offset if its position is not known yet.
type recordHolder struct {
	Name   string `json:"name"`
	Offset *int64 `json:"offset"`
}

func reportCuts(cuts []extension.PartitionCut) []partitionCut {
	report := make([]partitionCut, len(cuts))
	for i, c := range cuts {
		report[i] = partitionCut{
			Topic: c.Topic, Partition: c.Partition, Kept: c.Kept, Start: c.Start, End: c.End, DetachedBytes: c.DetachedBytes,
			From: c.From, Proposed: c.Proposed, Approved: c.Approved, ApprovedBytes: c.Bytes, HeldBytes: c.HeldBytes,
			Blockers: reportHolders(c.Blockers), Passed: reportHolders(c.Passed), Problem: nullIfZero(c.Error),
		}
	}
	return report
}

func reportHolders(holders []extension.Holder) []recordHolder {
	report := make([]recordHolder, len(holders))
	for i, holder := range holders {
		if report[i].Name = holder.Name; !holder.Unknown {
			report[i].Offset = &holder.Offset
		}
	}
	return report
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
