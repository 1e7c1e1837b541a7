package cli

import (
	"strconv"

	"github.com/spf13/cobra"

	"github.com/cordwood/cordwood/internal/backup"
)

func newBackupListCommand() *cobra.Command {
	var options storeOptions
	cmd := &cobra.Command{
		Use:     "list --from STORE",
		Short:   "List the generations in a store",
		Long:    "Lists the complete generations, oldest first. It needs no broker.\n\n" + storeForms,
		Example: "  broker backup list --from /mnt/backups/kafka",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			store, err := options.open()
			if err != nil {
				return err
			}
			listing, err := backup.List(cmd.Context(), store)
			if err != nil {
				return err
			}
			listing.Generations = orEmpty(listing.Generations)
			return printReport(cmd, listing, func() error { return printGenerations(cmd, listing) })
		},
	}
	options.addFlags(cmd, "from", "the `STORE` to read")
	addJSONFlag(cmd)
	return cmd
}

func printGenerations(cmd *cobra.Command, listing backup.Listing) error {
	rows := [][]string{{"GENERATION", "TAKEN", "TOPICS", "PARTITIONS", "SIZE"}}
	for _, g := range listing.Generations {
		row := []string{strconv.FormatInt(g.Number, 10), describeTime(g.Taken), strconv.Itoa(g.Topics), strconv.Itoa(g.Partitions), describeBytes(g.Bytes)}
		if g.Problem != "" {
			row = []string{row[0], "damaged", "-", "-", "-"}
		}
		rows = append(rows, row)
	}
	if err := printTable(cmd, rows); err != nil {
		return err
	}
	verified := "has never been verified"
	if !listing.Verified.IsZero() {
		verified = "was last verified at " + describeTime(listing.Verified)
	}
	return printf(cmd, "The store holds %s of records, and %s.\n", describeBytes(listing.StoredBytes), verified)
}
