package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordwood/cordwood/internal/relay"
)

type mirrorPromoteOptions struct {
	mirror     *mirrorOptions
	all, force bool
	quiet      time.Duration
}

func newMirrorPromoteCommand(mirror *mirrorOptions) *cobra.Command {
	options := mirrorPromoteOptions{mirror: mirror}
	cmd := &cobra.Command{
		Use:   "promote TOPIC... | --all",
		Short: "Make ordinary topics of mirrors",
		Long: `Make ordinary topics of mirrors, so that producers can write to them. It cannot be undone.
With --from it first copies what they lack, and refuses while the source is still being written to.
If the source is gone, give --force instead.`,
		Example: `  broker mirror promote --all --from kafka:9092
  broker mirror promote orders --force`,
		ValidArgsFunction: mirror.client.completeTopics(),
		RunE:              options.run,
	}
	cmd.Flags().BoolVar(&options.all, "all", false, "promote every mirror")
	cmd.Flags().BoolVar(&options.force, "force", false, "give up what has not been copied, and abort the transactions that are open")
	addDurationFlag(cmd, &options.quiet, "quiet-for", 2*time.Second, "how long the source must go without a new record")
	addYesFlag(cmd)
	addJSONFlag(cmd)
	return cmd
}

func (o *mirrorPromoteOptions) run(cmd *cobra.Command, topics []string) error {
	switch {
	case o.all == (len(topics) > 0):
		return usagef("name the topics or give --all, but not both")
	case o.mirror.from == "" && !o.force:
		return usagef("give the source with --from, so that no record is left behind, or --force if it is gone")
	}
	loss := "end the mirroring of " + cmp.Or(strings.Join(topics, ", "), "every topic") + " for good"
	if o.force {
		loss += ", give up what has not been copied, and abort open transactions"
	}
	if err := confirm(cmd, "%s", loss); err != nil {
		return err
	}
	job := relay.MirrorOptions{Topics: topics, Interval: o.quiet}
	return o.mirror.connected(cmd, job, func(ctx context.Context, job relay.MirrorOptions) (fmt.Stringer, error) {
		promotion, err := relay.Promote(ctx, job, o.force)
		return promotionReport{orEmpty(promotion.Topics), promotion.Aborted}, err
	})
}

type promotionReport struct {
	Topics              []string `json:"topics"`
	AbortedTransactions int      `json:"aborted_transactions"`
}

func (r promotionReport) String() string {
	summary := "promoted " + strings.Join(r.Topics, ", ")
	if r.AbortedTransactions > 0 {
		summary += ", and aborted " + plural(r.AbortedTransactions, "open transaction")
	}
	return summary
}
