package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

type topicTrimOptions struct {
	client    *clientOptions
	before    position
	partition int32
	dryRun    bool
}

type topicTrim struct {
	DryRun     bool            `json:"dry_run"`
	Partitions []partitionTrim `json:"partitions"`
}

// partitionTrim deletes the offsets from OldStart up to NewStart.
type partitionTrim struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	OldStart  int64  `json:"old_start_offset"`
	NewStart  int64  `json:"new_start_offset"`
	End       int64  `json:"end_offset"`
}

func newTopicTrimCommand(client *clientOptions) *cobra.Command {
	options := &topicTrimOptions{client: client}
	cmd := &cobra.Command{
		Use:   "trim TOPIC --before end|OFFSET|TIME",
		Short: "Delete a topic's oldest records for good",
		Long: `Delete the records before a point in each partition, for good and whoever has yet to read them. On
Cordwood, "broker retention detach" does it in a way that can be taken back.

` + timeForms,
		Example: `  broker topic trim events --before -7d --dry-run
  broker topic trim events --partition 2 --before 1500
  broker topic trim events --before end --yes`,
		Args:              wantArgs("TOPIC"),
		ValidArgsFunction: firstArg(client.completeTopics()),
		RunE:              func(cmd *cobra.Command, args []string) error { return options.run(cmd, args[0]) },
	}
	addPositionFlag(cmd, &options.before, "before", "the first offset or time that stays", atEnd)
	_ = cmd.MarkFlagRequired("before") // It exists.
	addPartitionFlag(cmd, &options.partition, "only partition `N`")
	addDryRunFlag(cmd, &options.dryRun, "what would happen")
	addYesFlag(cmd)
	addJSONFlag(cmd)
	return cmd
}

func (o *topicTrimOptions) run(cmd *cobra.Command, topic string) error {
	if err := o.before.checkPast("before"); err != nil {
		return err
	}
	var trims []partitionTrim
	err := o.client.administer(cmd, func(ctx context.Context, admin *kadm.Client) (err error) {
		trims, err = o.plan(ctx, admin, topic)
		return err
	})
	if err != nil {
		return err
	}
	offsets, rows := tabulateTrims(trims)
	if o.dryRun || offsets == 0 {
		return printReport(cmd, topicTrim{o.dryRun, trims}, func() error {
			return cmp.Or(printTable(cmd, rows), printLine(cmd, "%s lie before that point; nothing was changed", plural(offsets, "offset")))
		})
	}
	if err := printPreview(cmd, rows); err != nil {
		return err
	}
	if err := confirm(cmd, "delete the records at %s of %s for good", plural(offsets, "offset"), topic); err != nil {
		return err
	}
	return o.client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
		err := applyTrims(ctx, admin, trims)
		if offsets, _ = tabulateTrims(trims); err != nil && offsets == 0 {
			return err
		}
		return errors.Join(err, printResult(cmd, topicTrim{Partitions: trims}, "trimmed %s from %s", plural(offsets, "offset"), topic))
	})
}

// plan fixes the offsets, so that what is confirmed is what goes.
func (o *topicTrimOptions) plan(ctx context.Context, admin *kadm.Client, name string) (trims []partitionTrim, _ error) {
	topic, err := lookUpTopic(ctx, admin, name, o.partition)
	if err != nil {
		return nil, err
	}
	stored := listSpans(ctx, admin, topic)
	for index, cut := range o.before.locate(ctx, admin, name, stored) {
		switch {
		case o.partition != allPartitions && o.partition != int32(index):
		case cut.err != nil:
			return nil, refusal(fmt.Sprintf("find the offsets of %s-%d", name, index), cut.err, "")
		case cut.end > stored[index].end:
			return nil, fmt.Errorf("%s-%d ends at offset %d, before %d%s", name, index, stored[index].end, cut.end, adviseOnePartition(topic, o.partition))
		default:
			trims = append(trims, partitionTrim{name, int32(index), cut.start, max(cut.start, cut.end), stored[index].end})
		}
	}
	return trims, nil
}

func tabulateTrims(trims []partitionTrim) (offsets int64, rows [][]string) {
	rows = [][]string{{"PARTITION", "START", "NEW START", "END"}}
	for _, t := range trims {
		offsets += t.NewStart - t.OldStart
		rows = append(rows, []string{fmt.Sprint(t.Partition), fmt.Sprint(t.OldStart), fmt.Sprint(t.NewStart), fmt.Sprint(t.End)})
	}
	return offsets, rows
}

// applyTrims returns the first failure, and sets NewStart back in each partition that had one.
func applyTrims(ctx context.Context, admin *kadm.Client, trims []partitionTrim) (first error) {
	var offsets kadm.Offsets
	for _, t := range trims {
		if t.NewStart > t.OldStart {
			offsets.AddOffset(t.Topic, t.Partition, t.NewStart, -1)
		}
	}
	results, err := admin.DeleteRecords(ctx, offsets)
	for i, t := range trims {
		result, answered := results.Lookup(t.Topic, t.Partition)
		if !answered && t.NewStart > t.OldStart {
			result.Err = cmp.Or(err, error(kerr.LeaderNotAvailable))
		}
		if result.Err == nil {
			continue
		}
		advice := ""
		if errors.Is(result.Err, kerr.PolicyViolation) {
			advice = "its cleanup.policy does not include delete"
		} else if errors.Is(result.Err, kerr.InvalidTopicException) {
			advice = "it is an internal topic"
		}
		trims[i].NewStart = t.OldStart
		first = cmp.Or(first, refusal(fmt.Sprintf("trim %s-%d", t.Topic, t.Partition), result.Err, advice))
	}
	return first
}
