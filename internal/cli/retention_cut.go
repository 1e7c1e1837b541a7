package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/extension"
)

// cutCommand is detach, attach or purge, which differ in little but their words.
type cutCommand struct {
	client    *clientOptions
	operation extension.Operation[extension.CutRequest, extension.CutResponse]
	// verb is the command's name, and done its past tense. advice follows a refusal.
	verb, done, advice string
	// extent returns the offsets that a partition's cut affects, and their size.
	extent func(extension.PartitionCut) (from, until, bytes int64)
	// idle says why a partition has none.
	idle string
	// final says that it cannot be undone.
	final bool

	partition     int32
	before        position
	force, dryRun bool
}

type retentionCut struct {
	DryRun     bool           `json:"dry_run"`
	Refused    bool           `json:"refused"`
	Partitions []partitionCut `json:"partitions"`
}

func approvedExtent(c extension.PartitionCut) (from, until, bytes int64) {
	return c.From, c.Approved, c.Bytes
}

func newRetentionDetachCommand(client *clientOptions) *cobra.Command {
	c := &cutCommand{
		client: client, operation: extension.Detach, verb: "detach", done: "detached", extent: approvedExtent,
		idle: "no whole segment lies before that point", advice: "give an earlier --before, or pass them with --force",
	}
	cmd := c.command("Hide a topic's oldest segments from consumers, but keep them", "pass holds and groups' positions, and go on with a disk that is short of room")
	cmd.Use += " --before OFFSET|TIME"
	cmd.Long = `Hide the segments that lie wholly before a point, but keep them on the disk. "broker retention attach"
brings them back, and "broker retention purge" removes them. They also go when retention reaches them, or
when their disk runs short of room.

` + timeForms
	cmd.Example = "  broker retention detach events --before -30d --dry-run\n  broker retention detach events --partition 2 --before 1500"
	addPositionFlag(cmd, &c.before, "before", "the first offset or time that must stay readable")
	_ = cmd.MarkFlagRequired("before") // It exists.
	return cmd
}

func newRetentionAttachCommand(client *clientOptions) *cobra.Command {
	c := &cutCommand{
		client: client, operation: extension.Attach, verb: "attach", done: "attached", idle: "nothing is detached",
		advice: "bring back what is intact with --force",
		extent: func(c extension.PartitionCut) (from, until, bytes int64) { return c.Kept, c.Start, c.DetachedBytes },
	}
	cmd := c.command("Check a topic's detached segments and bring them back", "attach in spite of damage")
	cmd.Long = `Read a topic's detached segments and, if they are whole, make them readable again.`
	cmd.Example = "  broker retention attach events"
	return cmd
}

func newRetentionPurgeCommand(client *clientOptions) *cobra.Command {
	c := &cutCommand{
		client: client, operation: extension.Purge, verb: "purge", done: "purged", extent: approvedExtent,
		idle: "nothing is detached", advice: "attach them again, or pass the holds with --force", final: true,
	}
	cmd := c.command("Remove a topic's detached segments for good", "pass holds")
	cmd.Example = "  broker retention purge events --dry-run\n  broker retention purge events --yes"
	addYesFlag(cmd)
	return cmd
}

func (c *cutCommand) command(short, forceUsage string) *cobra.Command {
	cmd := &cobra.Command{Use: c.verb + " TOPIC", Short: short, Args: wantArgs("TOPIC"), RunE: c.run}
	cmd.ValidArgsFunction = firstArg(c.client.completeTopics())
	addJSONFlag(cmd)
	addPartitionFlag(cmd, &c.partition, "only partition `N`")
	cmd.Flags().BoolVar(&c.force, "force", false, forceUsage)
	addDryRunFlag(cmd, &c.dryRun, "what would happen")
	return cmd
}

func (c *cutCommand) run(cmd *cobra.Command, args []string) error {
	if err := c.before.checkPast("before"); err != nil {
		return err
	}
	request := extension.CutRequest{Topic: args[0], BeforeOffset: c.before.offset, BeforeTime: c.before.time, Force: c.force, DryRun: c.dryRun}
	if c.partition != allPartitions {
		request.Partition = &c.partition
	}
	action := fmt.Sprintf("%s records of topic %q", c.verb, request.Topic)
	if c.final && !c.dryRun && asks(cmd) {
		if err := c.confirm(cmd, request, action); err != nil {
			return err
		}
	}
	return c.client.exchangePatiently(cmd, func(ctx context.Context, broker *kgo.Client) error {
		response, err := c.operation.Send(ctx, broker, request)
		if err != nil {
			return ownRefusal(action, err)
		}
		failures := 0
		for _, cut := range response.Partitions {
			if cut.Error != "" {
				failures++
			}
		}
		report := retentionCut{DryRun: c.dryRun, Refused: response.Refused, Partitions: reportCuts(response.Partitions)}
		err = printReport(cmd, report, func() (err error) {
			for _, cut := range response.Partitions {
				if line := c.describe(cut, response.Refused); line != "" {
					err = cmp.Or(err, printLine(cmd, "%s-%d: %s", cut.Topic, cut.Partition, line))
				}
			}
			return err
		})
		switch {
		case response.Refused:
			return fmt.Errorf("cannot %s, and nothing was changed; %s", action, c.advice)
		case failures > 0:
			return fmt.Errorf("cannot %s in %s; run the command again once the cause is gone", action, plural(failures, "partition"))
		}
		return err
	})
}

// confirm asks nothing if the request would be refused or remove nothing.
func (c *cutCommand) confirm(cmd *cobra.Command, request extension.CutRequest, action string) error {
	request.DryRun = true
	var preview extension.CutResponse
	err := c.client.exchangePatiently(cmd, func(ctx context.Context, broker *kgo.Client) (err error) {
		preview, err = c.operation.Send(ctx, broker, request)
		return ownRefusal(action, err)
	})
	var offsets, total int64
	for _, cut := range preview.Partitions {
		from, until, bytes := c.extent(cut)
		offsets, total = offsets+until-from, total+bytes
	}
	if err != nil || preview.Refused || offsets == 0 {
		return err
	}
	return confirm(cmd, "remove %s of detached records, at %s of %s, for good", describeBytes(total), plural(offsets, "offset"), request.Topic)
}

// describe returns "" for a partition that has no part in a refusal.
func (c *cutCommand) describe(cut extension.PartitionCut, refused bool) string {
	from, until, bytes := c.extent(cut)
	blocked := fmt.Sprintf("the cut at %d is blocked by %s", cut.Proposed, describeHolders(cut.Blockers))
	switch {
	case cut.Error != "":
		return cut.Error
	case len(cut.Blockers) > 0 && (refused || from == until):
		return blocked
	case refused:
		return ""
	case from == until:
		return c.idle
	}
	verb := c.done
	if c.dryRun {
		verb = "would " + c.verb
	}
	line := fmt.Sprintf("%s offsets %d to %d (%s)", verb, from, until-1, describeBytes(bytes))
	if len(cut.Passed) > 0 {
		line += ", passing " + describeHolders(cut.Passed)
	}
	if len(cut.Blockers) > 0 {
		line += "; " + blocked
	}
	return line
}
