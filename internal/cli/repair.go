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
			return runRepair(report, args[0])
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "list the problems with their remedies, and change nothing")
	return cmd
}

func runRepair(report *fileReport, path string) error {
	ctx, stop := interruptible(report.cmd.Context())
	defer stop()
	repaired, err := inspect.Repair(ctx, path, report.options())
	report.bar.clear()
	if err != nil {
		return explainInterrupt(err, "run it again to finish")
	}
	for _, f := range repaired.Remaining {
		report.line("remains: %s", f)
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
