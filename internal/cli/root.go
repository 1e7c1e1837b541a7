// Package cli is the command line of cmd/broker, one file for each subcommand. Commands return
// errors; only Run prints them and chooses the exit status.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const (
	exitOK     = 0
	exitFailed = 1
	exitUsage  = 2
)

func init() {
	cobra.EnableCommandSorting = false // Help lists commands in the order in which they are used.
}

// Run runs one command and returns its exit status: 0 if it worked, 1 if it failed or found
// problems, and 2 for wrong usage.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRoot()
	root.SetArgs(append([]string{}, args...)) // Given nil, cobra would read os.Args.
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	// Cobra's own errors have no type, but they all come before a command starts.
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, args []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups(), checkNames(cmd, args))
		started = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitOK
	}
	message, status := oneLine(explainMissingRight(err).Error()), exitFailed
	if _, misused := errors.AsType[usageError](err); misused || !started {
		message, status = fmt.Sprintf("%s (see %s --help)", message, cmd.CommandPath()), exitUsage
	}
	_, _ = fmt.Fprintln(stderr, "broker:", message) // There is nowhere else to report to.
	return status
}

// checkNames keeps a variable that a script has failed to set from standing for everything, or from naming something new.
func checkNames(cmd *cobra.Command, args []string) error {
	if slices.Contains(args, "") && cmd.Name() != cobra.ShellCompRequestCmd {
		return errors.New("an argument is empty")
	}
	for _, name := range []string{"topic", "group", "id", "user", "client-id", "principal", "host", "transactional-id", "unset"} {
		flag := cmd.Flag(name)
		if flag == nil || !flag.Changed {
			continue
		}
		values := []string{flag.Value.String()}
		if list, repeats := flag.Value.(pflag.SliceValue); repeats {
			values = list.GetSlice()
		}
		if len(values) == 0 || slices.Contains(values, "") {
			return fmt.Errorf("--%s is empty", name)
		}
	}
	return nil
}

func newRoot() *cobra.Command {
	root := newGroup("broker", "Cordwood, a Kafka-compatible log broker", slices.Concat(
		section("Run a broker", newServeCommand(), newReadyCommand()),
		section("Write and read, on any Kafka", newProduceCommand(), newConsumeCommand(), newReplayCommand(), newBenchCommand()),
		section("Administer",
			newTopicCommand(),
			newConsumerGroupCommand(),
			newTransactionCommand(),
			newACLCommand(),
			newUserCommand(),
			newQuotaCommand(),
			newClusterCommand(),
			newRetentionCommand(),
			newDoctorCommand(),
		),
		section("Copy and move data", newBackupCommand(), newRestoreCommand(), newMirrorCommand(), newAdoptCommand()),
		section("Look into a data directory", newVerifyCommand(), newDumpCommand(), newRepairCommand()),
	)...)
	for _, cmd := range root.Commands() {
		if !root.ContainsGroup(cmd.GroupID) {
			root.AddGroup(&cobra.Group{ID: cmd.GroupID, Title: cmd.GroupID + ":"})
		}
	}
	root.AddCommand(newVersionCommand(), newCompletionCommand())
	root.Example = `  broker serve
  echo hello | broker produce greetings
  broker consume greetings --until end`
	root.SilenceErrors, root.SilenceUsage = true, true
	root.Version = describeBuild()
	root.SetFlagErrorFunc(explainFlag)
	completePaths(root)
	return root
}

// section puts commands under a heading in the help.
func section(title string, commands ...*cobra.Command) []*cobra.Command {
	for _, cmd := range commands {
		cmd.GroupID = title
	}
	return commands
}

// kafkaFlags says what takes the place of the flags that users of Kafka's tools type from habit.
var kafkaFlags = map[string]string{
	"serve --override":          "give a setting with --set KEY=VALUE",
	"create --config":           "give a setting with --set KEY=VALUE",
	"alter --add-config":        "give a setting with --set KEY=VALUE",
	"create --topic":            "give the topic as an argument",
	"produce --topic":           "give the topic as an argument",
	"consume --topic":           "give the topic as an argument",
	"produce --producer.config": "give the file with --command-config",
	"consume --consumer.config": "give the file with --command-config",
	"consume --max-messages":    "give the number with --count",
	"consume --offset":          "give the offset with --from",
	"describe --topic":          "give the topic as an argument",
	"delete --topic":            "give the topic as an argument",
	"alter --delete-config":     "give the key with --unset",
	"describe --group":          "give the group as an argument",
	"create --password":         "the password is asked for, or read from standard input",
	"alter --password":          "the password is asked for, or read from standard input",
	"create --allow-principal":  "give --principal",
	"create --deny-principal":   "give --principal, and --permission deny",
	"reset --to-earliest":       "give --to start",
	"reset --to-latest":         "give --to end",
	"consume --from-beginning":  "reading from the start is the default",
}

func explainFlag(cmd *cobra.Command, err error) error {
	if advice := kafkaFlags[cmd.Name()+strings.TrimPrefix(err.Error(), "unknown flag:")]; advice != "" {
		return fmt.Errorf("%w; %s", err, advice)
	}
	if strings.HasPrefix(err.Error(), "unknown shorthand flag") {
		return fmt.Errorf(`%w; a name that begins with "-" goes last, after "--"`, err)
	}
	return err
}

type usageError struct{ error }

// usagef returns an error that gives exit status 2.
func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// newGroup returns a command that only holds others.
func newGroup(name, short string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use:   name,
		Short: short,
		Args:  cobra.ArbitraryArgs,
		// A mistyped command should be reported, not the flags that were meant for it.
		FParseErrWhitelist:         cobra.FParseErrWhitelist{UnknownFlags: true},
		SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				var names []string
				for _, command := range commands {
					names = append(names, command.Name())
				}
				return usagef("a command is needed: %s", strings.Join(names, ", "))
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return usagef("unknown command %q; did you mean %s?", args[0], near[0])
			}
			return usagef("unknown command %q", args[0])
		},
	}
	group.AddCommand(commands...)
	// Its examples are the first of each of its commands.
	var examples []string
	for _, command := range commands {
		if first, _, _ := strings.Cut(command.Example, "\n"); first != "" {
			examples = append(examples, first)
		}
	}
	group.Example = strings.Join(examples, "\n")
	return group
}

// wantArgs checks for the named arguments. If the last name ends in "...", it may repeat.
func wantArgs(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		repeats := len(names) > 0 && strings.HasSuffix(names[len(names)-1], "...")
		switch {
		case len(args) < len(names):
			return usagef("%s is missing", strings.TrimSuffix(names[len(args)], "..."))
		case len(args) > len(names) && !repeats:
			return usagef("unexpected argument %q", args[len(names)])
		}
		return nil
	}
}
