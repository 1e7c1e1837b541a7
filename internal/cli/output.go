package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
)

// printTable aligns rows, of which the first is the header. No cell can steer the terminal.
func printTable(cmd *cobra.Command, rows [][]string) error {
	var text strings.Builder
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = oneLine(cell)
		}
		text.WriteString(strings.Join(cells, "\t") + "\n")
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	_, err := fmt.Fprint(table, text.String())
	return cmp.Or(err, table.Flush())
}

// printJSON prints what --json asks for.
func printJSON[Report any](cmd *cobra.Command, report Report) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	return encoder.Encode(report)
}
