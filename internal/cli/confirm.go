package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
)

// maxAnswerBytes bounds what is read as the answer to a question.
const maxAnswerBytes = 1 << 10

// addYesFlag gives a command that calls confirm its --yes.
func addYesFlag(cmd *cobra.Command) {
	cmd.Flags().BoolP("yes", "y", false, "do not ask for confirmation")
}

// addDryRunFlag adds --dry-run. The command's JSON is then an object with the field dry_run.
func addDryRunFlag(cmd *cobra.Command, dryRun *bool, prints string) {
	cmd.Flags().BoolVar(dryRun, "dry-run", false, "print "+prints+", and change nothing")
}

// asks reports whether confirm will need an answer, so that a command can skip a preview that it does not.
func asks(cmd *cobra.Command) bool {
	yes, _ := cmd.Flags().GetBool("yes") // A command without the flag always asks.
	return !yes
}

// confirm returns nil if the user agrees to a loss, which completes "This would ...". It waits without
// limit, so it belongs between two exchanges with the broker and not inside one.
func confirm(cmd *cobra.Command, format string, args ...any) error {
	if !asks(cmd) {
		return nil
	}
	loss := oneLine(fmt.Sprintf(format, args...))
	if !isTerminal(cmd.InOrStdin()) {
		return usagef("this would %s; there is no terminal to ask on, so confirm with --yes", loss)
	}
	cmd.PrintErrf("This would %s.\nGo on? [y/N] ", loss)
	answer, err := bufio.NewReader(io.LimitReader(cmd.InOrStdin(), maxAnswerBytes)).ReadString('\n')
	if err != nil {
		cmd.PrintErrln()
	}
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("not confirmed, so nothing was changed")
	}
	return nil
}

// confirmAfter asks the broker what would be lost, unless --yes was given, and confirms that unless it is "".
func (o *clientOptions) confirmAfter(cmd *cobra.Command, preview func(context.Context, *kadm.Client) (string, error)) error {
	if !asks(cmd) {
		return nil
	}
	var loss string
	err := o.administer(cmd, func(ctx context.Context, admin *kadm.Client) (err error) {
		loss, err = preview(ctx, admin)
		return err
	})
	if err != nil || loss == "" {
		return err
	}
	return confirm(cmd, "%s", loss)
}
