package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cordwood/cordwood/internal/inspect"
)

func newRepairCommand() *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "repair PATH",
		Short: "Repair what verify finds in a data directory, a partition or a file",
		Long: "Rebuilds indexes and checkpoints, and sets damaged bytes aside. The batches around damage stay readable, and no\n" +
			"offset is used again. Each file is kept as cordwood-original-NAME.N before it is changed. Stop the broker first.",
		Example: "  broker repair --dry-run data\n  broker repair data/orders-0",
		Args:    wantArgs("PATH"),
		RunE: func(cmd *cobra.Command, args []string) error {
			report := &fileReport{cmd: cmd, withRemedies: true}
			if dryRun {
				return runVerify(report, args[0])
			}
			if err := confirmRepair(cmd, args[0]); err != nil {
				return err
			}
			return runRepair(report, args[0])
		},
	}
	addDryRunFlag(cmd, &dryRun, "the problems with their remedies")
	addYesFlag(cmd)
	addJSONFlag(cmd)
	return cmd
}

// confirmRepair verifies first, and asks only if there is something to change.
func confirmRepair(cmd *cobra.Command, path string) error {
	if !asks(cmd) {
		return nil
	}
	bar := newProgressBar(cmd, "checked", describeBytes)
	summary, err := inspect.Verify(cmd.Context(), path, inspect.Options{Progress: bar.update, Report: func(f inspect.Finding) {
		if f.IsProblem() && isTerminal(cmd.InOrStdin()) {
			bar.println(oneLine("problem: "+f.String()) + "\n  remedy: " + f.Remedy.String())
		}
	}})
	if bar.clear(); err != nil || summary.Repairable == 0 {
		return err
	}
	return confirm(cmd, "change files in %s to repair %s, and give up any records that are damaged", path, plural(summary.Repairable, "problem"))
}

type repairReport struct {
	DryRun    bool          `json:"dry_run"`
	Problems  []fileFinding `json:"problems"`
	Changes   []string      `json:"changes"`
	Remaining []fileFinding `json:"remaining"`
}

func runRepair(report *fileReport, path string) error {
	ctx, stop := interruptible(report.cmd.Context())
	defer stop()
	repaired, err := inspect.Repair(ctx, path, report.options())
	report.bar.clear()
	if err != nil {
		return explainInterrupt(err, "run it again to finish")
	}
	remaining := []fileFinding{}
	for _, f := range repaired.Remaining {
		remaining = append(remaining, fileFinding{f.Path, f.Text, new(f.Remedy.String())})
		report.line("remains: %s", f)
	}
	if wantsJSON(report.cmd) {
		report.err = printJSON(report.cmd, repairReport{false, orEmpty(report.problems), orEmpty(report.changes), remaining})
	}
	switch {
	case len(repaired.Remaining) > 0:
		return fmt.Errorf("could not repair %s", plural(len(repaired.Remaining), "problem"))
	case repaired.Found == 0:
		report.line("There is nothing to repair.")
	default:
		report.line("Repaired %s. Delete the cordwood-original files once you no longer need them.", plural(repaired.Found, "problem"))
	}
	return report.err
}
