package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cordwood/cordwood/internal/inspect"
)

func newDumpCommand() *cobra.Command {
	var options inspect.DumpOptions
	cmd := &cobra.Command{
		Use:   "dump PATH",
		Short: "Print a file, or the files of a partition or a data directory",
		Long: "Prints segments, indexes, snapshots, checkpoints, the journal and the metadata, an item on each line.\n" +
			"It goes on past damage, and then exits with status 1. It never writes.",
		Example: "  broker dump data/orders-0/00000000000000000000.log --from 100 --until 110\n  broker dump --json data/cordwood-snapshot",
		Args:    wantArgs("PATH"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if options.From < 0 {
				return usagef("--from takes an offset, not %d", options.From)
			}
			if cmd.Flags().Changed("until") && options.Until <= options.From {
				return usagef("--until has to be above %d, where the offsets begin", options.From)
			}
			err := inspect.Dump(cmd.Context(), cmd.OutOrStdout(), args[0], options)
			if errors.Is(err, inspect.ErrUnreadable) {
				return fmt.Errorf("%w; broker verify says whether they are damage or a torn tail", err)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&options.JSON, "json", false, "print a JSON object on each line")
	flags.BoolVar(&options.NoRecords, "no-records", false, "print the headers of batches, without their records")
	flags.Int64Var(&options.From, "from", 0, "the first `OFFSET` to print of batches and records")
	flags.Int64Var(&options.Until, "until", 0, "the `OFFSET` to stop before (default the end)")
	return cmd
}
