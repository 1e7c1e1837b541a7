package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cordwood/cordwood/internal/inspect"
)

func newVerifyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "verify PATH",
		Short: "Check a data directory, a partition or a file",
		Long: "Checks checksums, offset order, indexes, checkpoints, the journal and the metadata, and lists every problem.\n" +
			"It exits with status 1 if there is one. It never writes, and may run beside a broker.",
		Example: "  broker verify data\n  broker verify data/orders-0",
		Args:    wantArgs("PATH"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return runVerify(&fileReport{cmd: cmd}, args[0])
		},
	}
}

func runVerify(report *fileReport, path string) error {
	ctx, stop := interruptible(report.cmd.Context())
	defer stop()
	summary, err := inspect.Verify(ctx, path, report.options())
	report.bar.clear()
	if err != nil {
		return explainInterrupt(err, "the check is not complete")
	}
	report.line("Checked %s, %s and %s: %s.", plural(summary.Partitions, "partition"), plural(summary.Segments, "segment"),
		describeBytes(summary.Bytes), plural(summary.Problems, "problem"))
	switch {
	case report.err != nil || summary.Problems == 0:
		return report.err
	case report.withRemedies:
		return errors.New("nothing was changed; run it without --dry-run to repair")
	case summary.Repairable == 0:
		return fmt.Errorf("found %s", plural(summary.Problems, "problem"))
	}
	return fmt.Errorf("found %s; broker repair --dry-run shows what can be done", plural(summary.Problems, "problem"))
}

func explainInterrupt(err error, consequence string) error {
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted; " + consequence)
	}
	return err
}

// fileReport prints what verify and repair find. It keeps the first failure to print.
type fileReport struct {
	cmd          *cobra.Command
	withRemedies bool
	bar          *progressBar
	err          error
}

func (r *fileReport) options() inspect.Options {
	r.bar = newProgressBar(r.cmd, "checked", describeBytes)
	return inspect.Options{Report: r.finding, Progress: r.bar.update, Changed: func(line string) { r.line("repair: %s", line) }}
}

func (r *fileReport) line(format string, args ...any) {
	r.bar.clear()
	r.err = cmp.Or(r.err, printf(r.cmd, format+"\n", args...))
}

func (r *fileReport) finding(f inspect.Finding) {
	switch {
	case !f.IsProblem():
		r.line("note: %s", f)
	case r.withRemedies:
		r.line("problem: %s\n  remedy: %s", f, f.Remedy)
	default:
		r.line("problem: %s", f)
	}
}
