package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/relay"
)

const minMirrorInterval = 10 * time.Millisecond

type mirrorOptions struct {
	client       clientOptions
	from         string
	fromSecurity *commandConfig
	settings     []string
	job          relay.MirrorOptions
}

func newMirrorCommand() *cobra.Command {
	var options mirrorOptions
	cmd := &cobra.Command{
		Use:   "mirror --from HOST:PORT",
		Short: "Copy another cluster's topics here, at the same offsets",
		Long: `Copy topics from any Kafka-compatible cluster to the Cordwood at -b, at the same offsets and with their
groups' positions, until interrupted. The same command goes on where it stopped. A copy can be read
at once, and takes no other records until it is promoted.`,
		Example: `  broker mirror --from kafka:9092
  broker mirror --from kafka:9092 --topic orders --set retention.ms=-1 --once`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return usagef("unexpected argument %q; name a topic with --topic", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return options.run(cmd) },
	}
	options.client.addFlags(cmd)
	cmd.PersistentFlags().StringVar(&options.from, "from", "", "the source cluster's `HOST:PORT`")
	options.fromSecurity = addCommandConfigFlag(cmd, "from-command-config", "the source")
	flags, job := cmd.Flags(), &options.job
	flags.StringSliceVar(&job.Topics, "topic", nil, "copy only this `TOPIC`; may be repeated (default: all, and those created later)")
	addTopicSettingsFlag(cmd, &options.settings, "give each topic that is created the setting")
	flags.BoolVar(&job.Once, "once", false, "stop after copying what the source has now")
	flags.BoolVar(&job.SkipLost, "skip-lost", false, "go on if the source has deleted records before they were copied")
	addDurationFlag(cmd, &job.Interval, "interval", 5*time.Second, "how often to look for new topics, partitions and groups' positions")
	addJSONFlag(cmd)
	cmd.AddCommand(newMirrorPromoteCommand(&options))
	return cmd
}

func (o *mirrorOptions) run(cmd *cobra.Command) (err error) {
	if o.job.Settings, err = parseSettings(o.settings); err != nil {
		return err
	}
	switch _, set := o.job.Settings[extension.MirrorSetting]; {
	case o.from == "":
		return usagef("--from is missing: give the address of the cluster to copy")
	case set:
		return usagef("%s is set by this command", extension.MirrorSetting)
	case o.job.Interval < minMirrorInterval:
		return usagef("--interval must be at least %v", minMirrorInterval)
	case cmd.Flags().Changed("topic") && len(o.job.Topics) == 0:
		return usagef("--topic needs a name")
	}
	return o.connected(cmd, o.job, func(ctx context.Context, job relay.MirrorOptions) (fmt.Stringer, error) {
		report, err := relay.Mirror(ctx, job)
		return mirrorReport{relayReport(report.Totals), report.Topics, report.Groups}, err
	})
}

type mirrorReport struct {
	relayReport
	Topics int `json:"topics"`
	Groups int `json:"groups"`
}

func (r mirrorReport) String() string {
	return fmt.Sprintf("copied %s of %s, and the positions of %s", describeTotals(relay.Totals(r.relayReport)), plural(r.Topics, "topic"), plural(r.Groups, "group"))
}

// mirrorTask does a job, and returns its report.
type mirrorTask func(context.Context, relay.MirrorOptions) (fmt.Stringer, error)

// connected completes a job with its clients, of which the source's is nil without --from, and runs it.
func (o *mirrorOptions) connected(cmd *cobra.Command, job relay.MirrorOptions, run mirrorTask) (err error) {
	if o.from != "" {
		source := o.client.other("--from", o.from, o.fromSecurity)
		if job.Source, err = source.connect(cmd.Context()); err != nil {
			return err
		}
		defer job.Source.Close()
	}
	if job.Target, err = o.client.connect(cmd.Context()); err != nil {
		return err
	}
	defer job.Target.Close()
	ctx, stop := interruptible(cmd.Context())
	defer stop()
	// An empty append shows that the target is a Cordwood, before any topic is created there.
	_, err = extension.MirrorAppend.SendWithinQuota(ctx, job.Target, o.client.timeout, extension.MirrorAppendRequest{})
	if errors.Is(err, extension.ErrUnsupported) {
		return errors.New("the broker at -b is not a Cordwood that can hold a mirror; -b names the copy's broker, and --from the source")
	} else if err != nil {
		return err
	}
	output := newRelayOutput(cmd, "copied")
	job.Timeout, job.Observer = o.client.timeout, output
	report, err := run(ctx, job)
	if output.clear(); err != nil {
		return err
	}
	return printResult(cmd, report, "%s", report)
}
