package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// addJSONFlag gives a command --json, which wantsJSON and printReport look at.
func addJSONFlag(cmd *cobra.Command) { cmd.Flags().Bool("json", false, "print JSON, for scripts") }

func wantsJSON(cmd *cobra.Command) bool {
	wanted, _ := cmd.Flags().GetBool("json") // A command without the flag prints text.
	return wanted
}

// printReport prints report if --json was given, and otherwise calls printText.
func printReport[Report any](cmd *cobra.Command, report Report, printText func() error) error {
	if wantsJSON(cmd) {
		return printJSON(cmd, report)
	}
	return printText()
}

// printResult is printReport for a command whose text is one line.
func printResult[Report any](cmd *cobra.Command, report Report, format string, args ...any) error {
	return printReport(cmd, report, func() error { return printLine(cmd, format, args...) })
}

// printEach is printReport for a list whose text has a line for each item.
func printEach[Item any](cmd *cobra.Command, items []Item, describe func(Item) string) error {
	return printReport(cmd, orEmpty(items), func() error {
		var text strings.Builder
		for _, item := range items {
			text.WriteString(oneLine(describe(item)) + "\n")
		}
		return printf(cmd, "%s", &text)
	})
}

// printLine prints one line, which cannot steer the terminal.
func printLine(cmd *cobra.Command, format string, args ...any) error {
	return printf(cmd, "%s\n", oneLine(fmt.Sprintf(format, args...)))
}

// printf is for text that is known to be harmless, or has been through oneLine.
func printf(cmd *cobra.Command, format string, args ...any) error {
	_, err := fmt.Fprintf(cmd.OutOrStdout(), format, args...)
	return err
}

// printTable aligns rows, of which the first is the header if there is one. No cell can steer the terminal.
func printTable(cmd *cobra.Command, rows [][]string) error {
	return printf(cmd, "%s", formatTable(rows))
}

func formatTable(rows [][]string) string {
	var aligned, trimmed strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = oneLine(cell)
		}
		_, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) // A Builder takes everything.
	}
	_ = table.Flush() // Likewise.
	for line := range strings.Lines(aligned.String()) {
		trimmed.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return trimmed.String()
}

// printJSON prints a command's one report.
func printJSON[Report any](cmd *cobra.Command, report Report) error {
	return writeJSON(cmd.OutOrStdout(), report, "  ")
}

// writeJSON writes one line if indent is empty.
func writeJSON[Value any](output io.Writer, value Value, indent string) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := output.Write(appendHarmlessJSON(nil, text.Bytes()))
	return err
}

// appendHarmlessJSON escapes what JSON allows and a terminal would obey.
func appendHarmlessJSON(output, text []byte) []byte {
	for _, r := range string(text) {
		if r > '~' && steers(r) {
			output = fmt.Appendf(output, `\u%04x`, r)
		} else {
			output = utf8.AppendRune(output, r)
		}
	}
	return output
}

// orEmpty keeps an empty list from becoming null in JSON.
func orEmpty[Item any](items []Item) []Item {
	if items == nil {
		return []Item{}
	}
	return items
}

// nullIfZero is for a field that is null where there is nothing to say.
func nullIfZero[Value comparable](value Value) *Value {
	var zero Value
	if value == zero {
		return nil
	}
	return &value
}

// orDash is a cell for what may be unknown.
func orDash[Value any](value *Value) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprint(*value)
}

// steers reports whether a terminal would act on a character and not show it.
func steers(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }

// oneLine keeps a message, which may quote a file or a broker, from steering the terminal.
func oneLine(message string) string {
	return strings.Map(func(r rune) rune {
		if steers(r) {
			return unicode.ReplacementChar
		}
		return r
	}, strings.ReplaceAll(message, "\n", "; "))
}

// isTerminal takes a command's input or one of its outputs.
func isTerminal[Stream any](stream Stream) bool {
	file, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
