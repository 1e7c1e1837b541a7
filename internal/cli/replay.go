package cli

import (
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/cordwood/cordwood/internal/relay"
)

type replayOptions struct {
	client      clientOptions
	toServer    string
	toSecurity  *commandConfig
	from, until position
	job         relay.ReplayOptions
}

func newReplayCommand() *cobra.Command {
	var options replayOptions
	cmd := &cobra.Command{
		Use:   "replay TOPIC --to TOPIC",
		Short: "Publish a range of a topic again",
		Long: `Publish the committed records of a range again, oldest first, with their keys, headers and timestamps.
An offset applies to each partition. A target that is missing is created like the source.
` + timeForms,
		Example: `  broker replay orders --from "2026-03-01 14:00" --until "2026-03-01 15:00" --to orders-debug --speed 10
  broker replay orders --from -36h --to orders --to-server staging:9092 --follow --group to-staging`,
		Args:              wantArgs("TOPIC"),
		ValidArgsFunction: firstArg(options.client.completeTopics()),
		RunE:              func(cmd *cobra.Command, args []string) error { return options.run(cmd, args[0]) },
	}
	options.client.addFlags(cmd)
	flags, job := cmd.Flags(), &options.job
	flags.StringVar(&job.To, "to", "", "write to this `TOPIC`")
	flags.StringVar(&options.toServer, "to-server", "", "write to the cluster at `HOST:PORT` (default: the source's)")
	options.toSecurity = addCommandConfigFlag(cmd, "to-command-config", "the cluster at --to-server")
	addPositionFlag(cmd, &options.from, "from", "begin here (default start)", atStart)
	addPositionFlag(cmd, &options.until, "until", "stop before this (default end, as it is now)", atEnd)
	flags.BoolVarP(&job.Follow, "follow", "f", false, "go on into the live stream until interrupted")
	addPartitionFlag(cmd, &job.Partition, "read only partition `N`")
	flags.Float64Var(&job.Rate, "rate", 0, "write at most `N` records a second")
	flags.Float64Var(&job.Speed, "speed", 0, "keep the gaps between the timestamps, played `X` times as fast")
	flags.StringVarP(&job.Group, "group", "g", "", "keep the position in the source's consumer `GROUP`, and go on from it")
	completeFlag(cmd, "to", options.client.completeTopics())
	completeFlag(cmd, "group", options.client.completeGroups())
	addJSONFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("rate", "speed")
	cmd.MarkFlagsMutuallyExclusive("until", "follow")
	return cmd
}

func (o replayOptions) check(cmd *cobra.Command) error {
	for name, value := range map[string]float64{"rate": o.job.Rate, "speed": o.job.Speed} {
		if cmd.Flags().Changed(name) && (math.IsNaN(value) || value < 1e-3 || value > 1e9) {
			return usagef("--%s takes a number from 0.001 to 1000000000", name)
		}
	}
	switch {
	case o.job.To == "":
		return usagef("--to is missing: name the topic to write to")
	case o.toSecurity.path != "" && o.toServer == "":
		return usagef("--to-command-config needs --to-server")
	}
	return checkRange(o.from, o.until)
}

func (o replayOptions) run(cmd *cobra.Command, topic string) error {
	if err := o.check(cmd); err != nil {
		return err
	}
	source, err := o.client.connect(cmd.Context())
	if err != nil {
		return err
	}
	defer source.Close()
	target := o.client
	if o.toServer != "" {
		target = o.client.other("--to-server", o.toServer, o.toSecurity)
	}
	job := o.job
	job.Source, job.DialTarget, job.Topic = source, target.connect, topic
	job.From, job.Until = replayBound(o.from), replayBound(o.until)
	output := newRelayOutput(cmd, "replayed")
	job.Timeout, job.Observer = o.client.timeout, output
	ctx, stop := interruptible(cmd.Context())
	defer stop()
	totals, err := relay.Replay(ctx, job)
	output.clear()
	switch {
	case err == nil:
		return printResult(cmd, relayReport(totals), "replayed %s to %s", describeTotals(totals), job.To)
	case totals.Records == 0:
		return err
	case job.Group == "":
		return fmt.Errorf("%w; %s had been acknowledged, which another run would repeat", err, plural(totals.Records, "record"))
	}
	return fmt.Errorf("%w; %s had been acknowledged, and the same command goes on from the group's position", err, plural(totals.Records, "record"))
}

func replayBound(p position) *relay.Bound {
	if p.text == "" || p.word != "" { // The words stand for the defaults.
		return nil
	}
	return &relay.Bound{Offset: p.offset, Time: p.time}
}
