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
	cmd := &cobra.Command{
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
	addJSONFlag(cmd)
	return cmd
}

type verification struct {
	Partitions   int           `json:"partitions"`
	Segments     int           `json:"segments"`
	CheckedBytes int64         `json:"checked_bytes"`
	Problems     []fileFinding `json:"problems"`
	Notes        []fileFinding `json:"notes"`
}

// fileFinding is an inspect.Finding in JSON. A note has no remedy.
type fileFinding struct {
	Path   string  `json:"path"`
	Text   string  `json:"text"`
	Remedy *string `json:"remedy"`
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
	if problems := orEmpty(report.problems); wantsJSON(report.cmd) && report.withRemedies {
		report.err = printJSON(report.cmd, repairReport{DryRun: true, Problems: problems, Changes: []string{}, Remaining: problems})
	} else if wantsJSON(report.cmd) {
		report.err = printJSON(report.cmd, verification{summary.Partitions, summary.Segments, summary.Bytes, problems, orEmpty(report.notes)})
	}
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

// fileReport prints what verify and repair find or, with --json, gathers it. It keeps the first failure to print.
type fileReport struct {
	cmd          *cobra.Command
	withRemedies bool
	bar          *progressBar
	err          error

	problems, notes []fileFinding
	changes         []string
}

func (r *fileReport) options() inspect.Options {
	r.bar = newProgressBar(r.cmd, "checked", describeBytes)
	return inspect.Options{Report: r.finding, Progress: r.bar.update, Changed: r.change}
}

func (r *fileReport) change(text string) {
	r.changes = append(r.changes, text)
	r.line("repair: %s", text)
}

func (r *fileReport) line(format string, args ...any) {
	if !wantsJSON(r.cmd) {
		r.bar.clear()
		r.err = cmp.Or(r.err, printLine(r.cmd, format, args...))
	}
}

func (r *fileReport) finding(f inspect.Finding) {
	if !f.IsProblem() {
		r.notes = append(r.notes, fileFinding{Path: f.Path, Text: f.Text})
		r.line("note: %s", f)
		return
	}
	r.problems = append(r.problems, fileFinding{f.Path, f.Text, new(f.Remedy.String())})
	r.line("problem: %s", f)
	if r.withRemedies {
		r.line("  remedy: %s", f.Remedy)
	}
}
