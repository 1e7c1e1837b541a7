package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// minTimestamp is 2001 in seconds since 1970. Taken for an offset, such a number would skip every record.
const minTimestamp = 1_000_000_000

type groupResetOptions struct {
	client    *clientOptions
	topics    []string
	partition int32
	to        position
	shift     int64
	dryRun    bool
}

type groupReset struct {
	Group      string       `json:"group"`
	DryRun     bool         `json:"dry_run"`
	Partitions []offsetMove `json:"partitions"`
	// isNew says that the group does not exist yet.
	isNew bool
}

type offsetMove struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Old       *int64 `json:"old_offset"`
	New       int64  `json:"new_offset"`
	// Lag is from New.
	Lag    int64 `json:"lag"`
	remark string
}

func newGroupResetCommand(client *clientOptions) *cobra.Command {
	options := groupResetOptions{client: client}
	cmd := &cobra.Command{
		Use:   "reset GROUP",
		Short: "Move a group's offsets, so that it reads records again or skips them",
		Long: `Move a group's offsets, so that it reads records again or skips them. The group must have no members.

Without --topic, this moves every offset that the group has. With it, the group need not exist yet. A TIME means the first
record at or after it, or else the end. An offset outside a partition becomes its start or its end.

` + timeForms,
		Example: `  broker group reset billing --to -1h --dry-run
  broker group reset billing --topic orders --to start
  broker group reset billing --topic orders -p 3 --shift 1`,
		Args:              wantArgs("GROUP"),
		ValidArgsFunction: firstArg(client.completeGroups()),
		RunE:              func(cmd *cobra.Command, args []string) error { return options.run(cmd, args[0]) },
	}
	addPositionFlag(cmd, &options.to, "to", "where the group goes on", atStart, atEnd)
	cmd.Flags().Int64Var(&options.shift, "shift", 0, "move on by `N` offsets, or back if N is negative")
	cmd.Flags().StringArrayVar(&options.topics, "topic", nil, "move the offsets in this `TOPIC` only; may be repeated")
	addPartitionFlag(cmd, &options.partition, "move the offset in this partition only")
	addDryRunFlag(cmd, &options.dryRun, "the old and new offsets")
	cmd.MarkFlagsOneRequired("to", "shift")
	cmd.MarkFlagsMutuallyExclusive("to", "shift")
	completeFlag(cmd, "topic", client.completeTopics())
	addYesFlag(cmd)
	addJSONFlag(cmd)
	return cmd
}

func (o *groupResetOptions) run(cmd *cobra.Command, name string) error {
	if len(o.topics) != 1 && (o.partition != allPartitions || o.to.isOffset()) {
		return usagef("--partition and --to OFFSET need one --topic")
	}
	if err := o.to.checkPast("to"); err != nil {
		return err
	}
	reset := groupReset{Group: name, DryRun: o.dryRun}
	err := o.client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error { return o.plan(ctx, cmd, admin, &reset) })
	if err != nil {
		return err
	}
	rows, offsets := [][]string{{"TOPIC", "PARTITION", "OLD", "NEW", "LAG", ""}}, kadm.Offsets{}
	for _, move := range reset.Partitions {
		rows = append(rows, []string{move.Topic, fmt.Sprint(move.Partition), orDash(move.Old), fmt.Sprint(move.New), fmt.Sprint(move.Lag), move.remark})
		offsets.AddOffset(move.Topic, move.Partition, move.New, -1)
	}
	if err := printPreview(cmd, rows); err != nil {
		return err
	}
	change := fmt.Sprintf("%s of group %q", plural(len(reset.Partitions), "offset"), name)
	if reset.isNew {
		change += ", which is new"
	}
	if o.dryRun {
		return printResult(cmd, reset, "would reset %s", change)
	}
	if err := confirm(cmd, "reset %s", change); err != nil {
		return err
	}
	return o.client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
		if err := commitReset(ctx, admin, name, offsets); err != nil {
			return err
		}
		return printResult(cmd, reset, "reset %s", change)
	})
}

func (o *groupResetOptions) plan(ctx context.Context, cmd *cobra.Command, admin *kadm.Client, reset *groupReset) error {
	groups, err := describeGroups(ctx, admin, []string{reset.Group})
	if reset.isNew = groups[reset.Group] == nil; err != nil {
		return err
	} else if reset.isNew && len(o.topics) == 0 {
		return noSuchGroup(reset.Group)
	}
	group := cmp.Or(groups[reset.Group], &groupState{Group: reset.Group})
	if err := group.checkIdle(); err != nil && !o.dryRun {
		return err
	} else if err != nil {
		printNote(cmd, "note: %v", err)
	}
	if reset.Partitions, err = o.choose(ctx, admin, group); err != nil {
		return err
	}
	var topics []string
	for _, move := range reset.Partitions {
		topics = append(topics, move.Topic)
	}
	topics = slices.Compact(topics)
	var atTime kadm.ListedOffsets
	if !o.to.time.IsZero() {
		if atTime, err = admin.ListOffsetsAfterMilli(ctx, o.to.time.UnixMilli(), topics...); atTime == nil {
			return refusal("look up the time", err, "")
		}
	}
	bounds, err := listBounds(ctx, admin, topics)
	if err != nil {
		return refusal("list the offsets", err, "")
	}
	for i, move := range reset.Partitions {
		if err := o.aim(&reset.Partitions[i], bounds, atTime); err != nil {
			return refusal(fmt.Sprintf("find the new offset in %s-%d", move.Topic, move.Partition), err, "")
		}
	}
	return nil
}

// choose returns the partitions to reset, in order and with their old offsets. There is at least one.
func (o *groupResetOptions) choose(ctx context.Context, admin *kadm.Client, group *groupState) (moves []offsetMove, err error) {
	old, wanted := map[topicPartition]*int64{}, kadm.TopicsSet{}
	for _, p := range group.Partitions {
		if old[topicPartition{p.Topic, p.Partition}] = p.Offset; p.Offset != nil && len(o.topics) == 0 {
			wanted.Add(p.Topic, p.Partition)
		}
	}
	for _, name := range o.topics {
		topic, err := lookUpTopic(ctx, admin, name, o.partition)
		if err != nil {
			return nil, err
		}
		wanted.Add(name, chosenPartitions(topic, o.partition)...)
	}
	shifts := o.to.text == ""
	for _, topic := range wanted.Sorted() {
		for _, index := range topic.Partitions {
			if offset := old[topicPartition{topic.Topic, index}]; offset != nil || !shifts {
				moves = append(moves, offsetMove{Topic: topic.Topic, Partition: index, Old: offset})
			}
		}
	}
	if len(moves) == 0 {
		return nil, fmt.Errorf("group %q has no offset there to move; give it one with --topic and --to", group.Group)
	}
	return moves, nil
}

// chosenPartitions takes the value of --partition.
func chosenPartitions(topic kadm.TopicDetail, partition int32) []int32 {
	if partition == allPartitions {
		return topic.Partitions.Numbers()
	}
	return []int32{partition}
}

func (o *groupResetOptions) aim(move *offsetMove, bounds partitionBounds, atTime kadm.ListedOffsets) error {
	start, end, err := bounds.of(move.Topic, move.Partition)
	var wanted int64
	switch {
	case err != nil:
	case o.to.word == atStart:
		wanted = start
	case o.to.word == atEnd:
		wanted = end
	case o.to.isOffset() && o.to.offset > max(end, minTimestamp):
		err = fmt.Errorf("%d is beyond its end, and may be a timestamp; write a time as 2026-03-01T14:30:00Z, or give --to end", o.to.offset)
	case o.to.isOffset():
		wanted = o.to.offset
	case atTime != nil:
		wanted, err = listedOffset(atTime, move.Topic, move.Partition)
	default:
		wanted = *move.Old + min(o.shift, end+1-*move.Old) // The sum must not overflow.
	}
	move.New = min(max(wanted, start), end)
	move.Lag = end - move.New
	if wanted < start {
		move.remark = "stopped at the start"
	} else if wanted > end {
		move.remark = "stopped at the end"
	}
	return err
}

func commitReset(ctx context.Context, admin *kadm.Client, group string, offsets kadm.Offsets) error {
	answers, err := admin.CommitOffsets(ctx, group, offsets)
	if err != nil {
		return refusal(fmt.Sprintf("reset group %q", group), err, "")
	}
	all := answers.Sorted()
	failed := slices.DeleteFunc(slices.Clone(all), func(answer kadm.OffsetResponse) bool { return answer.Err == nil })
	switch {
	case len(failed) == 0:
		return nil
	case len(failed) < len(all):
		return refusal(fmt.Sprintf("reset %d of the %d offsets, such as that in %s-%d", len(failed), len(all), failed[0].Topic, failed[0].Partition), failed[0].Err, "")
	case errors.Is(failed[0].Err, kerr.UnknownMemberID):
		return fmt.Errorf("a member has joined group %q, so nothing was changed; stop it first", group)
	}
	return refusal(fmt.Sprintf("reset group %q", group), failed[0].Err, "")
}
