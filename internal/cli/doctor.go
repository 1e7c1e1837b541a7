package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/doctor"
	"github.com/cordwood/cordwood/internal/extension"
)

type doctorCommand struct {
	client         clientOptions
	transactionAge time.Duration
}

func newDoctorCommand() *cobra.Command {
	c := new(doctorCommand)
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what is stuck in a cluster, and what fixes it",
		Long: `Examine a cluster's brokers, addresses, disks, replicas, transactions, groups, retention and compaction. Each
problem comes with what to do about it. Nothing is changed, and the exit status is 1 if there are problems.

On Kafka it makes the checks that Kafka's protocol allows, and names the others.`,
		Example: `  broker doctor
  broker doctor --transaction-age 10m
  broker doctor -b kafka1:9092 --json`,
		Args: wantArgs(),
		RunE: c.run,
	}
	c.client.addFlags(cmd)
	addJSONFlag(cmd)
	addDurationFlag(cmd, &c.transactionAge, "transaction-age", doctor.DefaultTransactionAge, "report transactions that have been open for this long")
	return cmd
}

func (c *doctorCommand) run(cmd *cobra.Command, _ []string) error {
	if c.transactionAge < time.Millisecond || c.transactionAge.Milliseconds() > math.MaxInt32 {
		return usagef("--transaction-age must be from 1ms to 24d")
	}
	client, err := c.client.connect(cmd.Context())
	if err != nil {
		return err
	}
	defer client.Close()
	report, err := c.examine(cmd.Context(), client)
	if err != nil {
		return refusal("examine the cluster", err, "")
	}
	var flags []string
	if cmd.Flags().Changed("bootstrap-server") {
		flags = append(flags, "-b", c.client.bootstrap)
	}
	if path := c.client.security.path; path != "" {
		flags = append(flags, "--command-config", path)
	}
	report.AddFlags(flags...)
	if err := printReport(cmd, newDoctorReport(report), func() error { return printFindings(cmd, report) }); err != nil || len(report.Findings) == 0 {
		return err
	}
	return fmt.Errorf("found %s", plural(len(report.Findings), "problem"))
}

// examine talks to a broker at an address that the user gave, since those that brokers advertise may be what is wrong.
func (c *doctorCommand) examine(ctx context.Context, client *kgo.Client) (doctor.Report, error) {
	seed, cluster, err := c.findSeed(ctx, client)
	if err != nil {
		return doctor.Report{}, err
	}
	asking, cancel := context.WithTimeout(ctx, c.client.timeout)
	defer cancel()
	report, err := extension.Diagnose.Send(asking, seed, extension.DiagnoseRequest{TransactionAgeMs: int32(c.transactionAge.Milliseconds())})
	if errors.Is(err, extension.ErrUnsupported) {
		observed := observeKafka(ctx, client, c.client.timeout)
		report, err = doctor.Diagnose(observed, time.Now(), c.transactionAge), nil
	}
	if err != nil {
		return report, err
	}
	addresses := doctor.Observations{Checked: []doctor.Check{doctor.Addresses}}
	c.observeAddresses(ctx, client, cluster, &addresses)
	report.Add(doctor.Diagnose(addresses, time.Now(), c.transactionAge))
	return report, ctx.Err()
}

func (c *doctorCommand) findSeed(ctx context.Context, client *kgo.Client) (seed *kgo.Broker, cluster *kmsg.MetadataResponse, err error) {
	for _, seed = range client.SeedBrokers() {
		attempt, cancel := context.WithTimeout(ctx, c.client.timeout/3)
		cluster, err = askBrokers(attempt, seed)
		if cancel(); err == nil {
			break
		}
	}
	return seed, cluster, err
}

func askBrokers(ctx context.Context, broker *kgo.Broker) (*kmsg.MetadataResponse, error) {
	return (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}).RequestWith(ctx, broker)
}

func printFindings(cmd *cobra.Command, report doctor.Report) error {
	var text strings.Builder
	line := func(format string, args ...any) { text.WriteString(oneLine(fmt.Sprintf(format, args...)) + "\n") }
	for _, f := range report.Findings {
		line("%s: %s [%s]", strings.ToUpper(string(f.Severity)), f.Summary, f.Kind)
		for _, detail := range f.Details {
			line("  %s", detail)
		}
		for _, fix := range f.Fixes {
			if fix.LosesData {
				fix.Advice += " THIS LOSES DATA."
			}
			if line("  - %s", fix.Advice); fix.Command != "" {
				line("      %s", fix.Command)
			}
		}
		line("")
	}
	if len(report.Findings) == 0 {
		line("No problems found.")
	}
	line("Checked: %s.", joinChecks(report.Checked))
	for i := 0; i < len(report.Skipped); {
		reason := report.Skipped[i].Reason
		var checks []doctor.Check
		for ; i < len(report.Skipped) && report.Skipped[i].Reason == reason; i++ {
			checks = append(checks, report.Skipped[i].Check)
		}
		if names := joinChecks(checks); names != "" {
			reason = names + ": " + reason
		}
		line("Not checked, or only in part: %s.", reason)
	}
	return printf(cmd, "%s", text.String())
}

func joinChecks(checks []doctor.Check) string {
	names := make([]string, len(checks))
	for i, check := range checks {
		names[i] = string(check)
	}
	return strings.Join(names, ", ")
}
