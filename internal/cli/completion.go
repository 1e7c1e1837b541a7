package cli

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// completionTimeout is the longest that a key press waits for a broker.
const completionTimeout = time.Second

// plainWord matches the names that mean nothing to a shell. Others are not offered, since anyone who can
// join a group chooses its name.
var plainWord = regexp.MustCompile(`^[\w.,:=@/+-]+$`)

func newCompletionCommand() *cobra.Command {
	shells := []string{"bash", "zsh", "fish"}
	return &cobra.Command{
		Use:   "completion bash|zsh|fish",
		Short: "Print the script that lets a shell complete commands, flags and names",
		Long: `Print the script that lets a shell complete commands, flags, settings, and the names of topics and groups.
Names come from the broker that the line so far points to, if it answers within a second.`,
		Example: `  broker completion bash > ~/.local/share/bash-completion/completions/broker
  broker completion zsh > "${fpath[1]}/_broker"
  broker completion fish > ~/.config/fish/completions/broker.fish`,
		Args:              wantArgs("SHELL"),
		ValidArgsFunction: firstArg(cobra.FixedCompletions(shells, cobra.ShellCompDirectiveNoFileComp)),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch args[0] {
			case "bash":
				return cmd.Root().GenBashCompletionV2(cmd.OutOrStdout(), true)
			case "zsh":
				return cmd.Root().GenZshCompletion(cmd.OutOrStdout())
			case "fish":
				return cmd.Root().GenFishCompletion(cmd.OutOrStdout(), true)
			}
			return usagef("SHELL is %s, not %q", listChoices(shells), args[0])
		},
	}
}

// completeFrom offers the names that list finds on the broker, apart from those among the arguments.
func (o *clientOptions) completeFrom(list func(context.Context, *kadm.Client) ([]string, error)) cobra.CompletionFunc {
	return o.completeWith(func(ctx context.Context, client *kgo.Client) ([]string, error) {
		return list(ctx, kadm.NewClient(client))
	})
}

// completeWith is completeFrom with a plain client.
func (o *clientOptions) completeWith(list func(context.Context, *kgo.Client) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		// The client does not give up a connection that is silent as soon as its context ends.
		found := make(chan []string, 1)
		go func() {
			defer close(found)
			if client, err := o.connect(ctx); err == nil {
				defer client.Close()
				names, _ := list(ctx, client) // There is nowhere to show an error.
				found <- names
			}
		}()
		var names []string
		select {
		case names = <-found:
		case <-ctx.Done():
		}
		return slices.DeleteFunc(names, func(name string) bool {
			return !strings.HasPrefix(name, typed) || !plainWord.MatchString(name) || slices.Contains(args, name)
		}), cobra.ShellCompDirectiveNoFileComp
	}
}

func (o *clientOptions) completeTopics() cobra.CompletionFunc {
	return o.completeFrom(func(ctx context.Context, admin *kadm.Client) ([]string, error) {
		topics, err := admin.ListTopics(ctx)
		return topics.Names(), err
	})
}

func (o *clientOptions) completeGroups() cobra.CompletionFunc {
	return o.completeFrom(func(ctx context.Context, admin *kadm.Client) ([]string, error) {
		groups, err := admin.ListGroups(ctx)
		return groups.Groups(), err
	})
}

// firstArg limits a completion to a command's first argument.
func firstArg(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, typed)
	}
}

func completeFlag(cmd *cobra.Command, name string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(name, complete); err != nil {
		panic(err) // The flag is missing, or has a completion already.
	}
}

// completePaths makes the shell offer files only where the help asks for a FILE, DIR, PATH or STORE.
func completePaths(cmd *cobra.Command) {
	files := cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	isPath := func(word string) bool { return slices.Contains([]string{"FILE", "DIR", "PATH", "STORE"}, word) }
	cmd.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	if words := strings.Fields(cmd.Use); len(words) > 1 && isPath(words[1]) {
		cmd.ValidArgsFunction = firstArg(files)
	}
	for _, flags := range []*pflag.FlagSet{cmd.Flags(), cmd.PersistentFlags()} {
		flags.VisitAll(func(flag *pflag.Flag) {
			if word, _ := pflag.UnquoteUsage(flag); isPath(word) {
				_ = cmd.RegisterFlagCompletionFunc(flag.Name, files) // One that it has already stays.
			}
		})
	}
	for _, child := range cmd.Commands() {
		completePaths(child)
	}
}

// choice is the value of a flag that takes one of a few words.
type choice struct {
	value *string
	words []string
}

// addChoiceFlag adds a flag whose default is the present value.
func addChoiceFlag(cmd *cobra.Command, value *string, name, usage string, words ...string) {
	cmd.Flags().Var(choice{value, words}, name, usage)
	completeFlag(cmd, name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}

func (c choice) Type() string   { return strings.Join(c.words, "|") }
func (c choice) String() string { return *c.value }

func (c choice) Set(text string) error {
	at := slices.IndexFunc(c.words, func(word string) bool { return strings.EqualFold(word, text) })
	if at < 0 {
		return fmt.Errorf("it takes %s", listChoices(c.words))
	}
	*c.value = c.words[at]
	return nil
}

func listChoices(words []string) string {
	if len(words) == 1 {
		return words[0]
	}
	return strings.Join(words[:len(words)-1], ", ") + " or " + words[len(words)-1]
}
