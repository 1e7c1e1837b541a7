package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

// printPreview prints the table of what a command is about to change. Under --json only a person who will be
// asked needs it.
func printPreview(cmd *cobra.Command, rows [][]string) error {
	if !wantsJSON(cmd) {
		return printTable(cmd, rows)
	}
	if asks(cmd) && isTerminal(cmd.InOrStdin()) {
		cmd.PrintErr(formatTable(rows))
	}
	return nil
}

// printNote tells a person something, and keeps it out of what a script reads.
func printNote(cmd *cobra.Command, format string, args ...any) {
	cmd.PrintErrln(oneLine(fmt.Sprintf(format, args...)))
}

// orBlank gives a broker's message, which may be null.
func orBlank(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}
