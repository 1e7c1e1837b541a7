package cli

import (
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordwood/cordwood/internal/backup"
)

type storeListing struct {
	Generations []listedGeneration `json:"generations"`
	StoredBytes int64              `json:"stored_bytes"`
	Verified    *time.Time         `json:"verified"`
}

// listedGeneration has a Problem if its manifest cannot be read.
type listedGeneration struct {
	Generation int64      `json:"generation"`
	Taken      *time.Time `json:"taken"`
	ClusterID  *string    `json:"cluster_id"`
	Topics     int        `json:"topics"`
	Partitions int        `json:"partitions"`
	SizeBytes  int64      `json:"size_bytes"`
	Problem    *string    `json:"problem"`
}

func newStoreListing(listing backup.Listing) storeListing {
	report := storeListing{Generations: []listedGeneration{}, StoredBytes: listing.StoredBytes, Verified: nullIfZero(listing.Verified.UTC())}
	for _, g := range listing.Generations {
		report.Generations = append(report.Generations, listGeneration(g))
	}
	return report
}

func listGeneration(g backup.Generation) listedGeneration {
	return listedGeneration{g.Number, nullIfZero(g.Taken.UTC()), nullIfZero(g.ClusterID), g.Topics, g.Partitions, g.Bytes, nullIfZero(g.Problem)}
}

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
			return printReport(cmd, newStoreListing(listing), func() error { return printGenerations(cmd, listing) })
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
