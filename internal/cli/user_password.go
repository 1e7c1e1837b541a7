package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

const maxPasswordBytes = 1 << 10

// readPassword never returns an empty one, and keeps it out of its errors.
func readPassword(cmd *cobra.Command, user string) (password string, err error) {
	if terminal, isFile := cmd.InOrStdin().(*os.File); isFile && isTerminal(terminal) {
		password, err = askPassword(cmd, terminal, user)
	} else {
		var input []byte
		input, err = io.ReadAll(io.LimitReader(cmd.InOrStdin(), 2*maxPasswordBytes))
		password = strings.TrimSuffix(strings.TrimSuffix(strings.TrimPrefix(string(input), byteOrderMark), "\n"), "\r")
	}
	switch {
	case err != nil:
		return "", fmt.Errorf("cannot read the password: %w", err)
	case password == "":
		return "", errors.New("the password is empty; type it at a terminal, or give it on standard input")
	case len(password) > maxPasswordBytes:
		return "", fmt.Errorf("the password is longer than %d bytes", maxPasswordBytes)
	case !utf8.ValidString(password) || strings.ContainsFunc(password, unicode.IsControl):
		return "", errors.New("the password must be one line of UTF-8, without control characters")
	}
	return password, nil
}

func askPassword(cmd *cobra.Command, terminal *os.File, user string) (string, error) {
	ctx, stop := interruptible(cmd.Context())
	defer stop()
	var answers [2]string
	for i, prompt := range []string{fmt.Sprintf("New password for %q: ", user), "Again: "} {
		answer, err := readUnseen(ctx, cmd, int(terminal.Fd()), prompt)
		if cmd.PrintErrln(); err != nil {
			return "", err
		}
		answers[i] = string(answer)
	}
	if answers[0] != answers[1] {
		return "", errors.New("the two differ, so nothing was changed")
	}
	return answers[0], nil
}

// readUnseen gives the terminal its echo back even if it is interrupted.
func readUnseen(ctx context.Context, cmd *cobra.Command, terminal int, prompt string) ([]byte, error) {
	state, err := term.GetState(terminal)
	if err != nil {
		return nil, err
	}
	cmd.PrintErr(prompt)
	var answer []byte
	done := make(chan error, 1)
	go func() {
		var err error
		answer, err = term.ReadPassword(terminal)
		done <- err
	}()
	select {
	case err := <-done:
		return answer, err
	case <-ctx.Done():
		return nil, errors.Join(errors.New("interrupted"), term.Restore(terminal, state))
	}
}
