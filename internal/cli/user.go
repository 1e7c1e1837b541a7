package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// Kafka's bounds for the iterations of a credential.
const minIterations, maxIterations = 4096, 16384

const passwordSource = "The password is asked for on a terminal, and is otherwise the one line on standard input."

var scramMechanisms = map[string]kadm.ScramMechanism{"SCRAM-SHA-256": kadm.ScramSha256, "SCRAM-SHA-512": kadm.ScramSha512}

// credential is a user's password for one mechanism.
type credential struct {
	User       string `json:"user"`
	Mechanism  string `json:"mechanism"`
	Iterations int32  `json:"iterations"`
}

type userOptions struct {
	client *clientOptions
	// mechanism is empty for all that a user has.
	mechanism  string
	iterations int32
}

func newUserCommand() *cobra.Command {
	client := new(clientOptions)
	cmd := newGroup("user", "List, create and delete SCRAM users, and change their passwords",
		newUserListCommand(client),
		newUserCreateCommand(client),
		newUserAlterCommand(client),
		newUserDeleteCommand(client),
	)
	client.addFlags(cmd)
	return cmd
}

func (o *userOptions) addMechanismFlag(cmd *cobra.Command, usage string) {
	addChoiceFlag(cmd, &o.mechanism, "mechanism", usage, kadm.ScramSha256.String(), kadm.ScramSha512.String())
}

// wantUser does not repeat a second argument, which may be a password.
func wantUser(cmd *cobra.Command, args []string) error {
	if len(args) > 1 {
		return usagef("only the USER is an argument; a password is asked for, or read from standard input")
	}
	if len(args) == 1 && strings.HasPrefix(args[0], "User:") {
		return usagef(`leave out "User:", which belongs to principals in ACLs`)
	}
	return wantArgs("USER")(cmd, args)
}

func (o *clientOptions) completeUsers() cobra.CompletionFunc {
	return o.completeFrom(func(ctx context.Context, admin *kadm.Client) (names []string, err error) {
		credentials, err := listCredentials(ctx, admin)
		for _, c := range credentials {
			names = append(names, c.User)
		}
		return slices.Compact(names), err
	})
}

// listCredentials returns those of some users, or of all, in order.
func listCredentials(ctx context.Context, admin *kadm.Client, users ...string) ([]credential, error) {
	described, err := admin.DescribeUserSCRAMs(ctx, users...)
	credentials := []credential{}
	for _, user := range described.Sorted() {
		if user.Err != nil && !errors.Is(user.Err, kerr.ResourceNotFound) {
			return nil, refusal(fmt.Sprintf("describe user %q", user.User), user.Err, user.ErrMessage)
		}
		slices.SortFunc(user.CredInfos, func(a, b kadm.CredInfo) int { return cmp.Compare(a.Mechanism, b.Mechanism) })
		for _, info := range user.CredInfos {
			credentials = append(credentials, credential{User: user.User, Mechanism: info.Mechanism.String(), Iterations: info.Iterations})
		}
	}
	return credentials, refusal("list users", err, "")
}

// find returns a user's credentials for the chosen mechanisms.
func (o *userOptions) find(cmd *cobra.Command, user string) (credentials []credential, err error) {
	err = o.client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
		credentials, err = listCredentials(ctx, admin, user)
		return err
	})
	return slices.DeleteFunc(credentials, func(c credential) bool { return o.mechanism != "" && c.Mechanism != o.mechanism }), err
}

// lookUp is find for a user that must exist.
func (o *userOptions) lookUp(cmd *cobra.Command, user string) ([]credential, error) {
	credentials, err := o.find(cmd, user)
	if err == nil && len(credentials) == 0 {
		err = fmt.Errorf(`there is no %s user %q; see "broker user list"`, cmp.Or(o.mechanism, "SCRAM"), user)
	}
	return credentials, err
}

// change gives credentials a password, or without one deletes them. Kafka takes one for each user in a request.
func (o *userOptions) change(cmd *cobra.Command, credentials []credential, password, done string) error {
	return o.client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
		for _, c := range credentials {
			var answers kadm.AlteredUserSCRAMs
			var err error
			if mechanism := scramMechanisms[c.Mechanism]; password == "" {
				answers, err = admin.AlterUserSCRAMs(ctx, []kadm.DeleteSCRAM{{User: c.User, Mechanism: mechanism}}, nil)
			} else {
				answers, err = admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: c.User, Mechanism: mechanism, Iterations: c.Iterations, Password: password}})
			}
			if err = cmp.Or(err, answers.Error()); err != nil {
				return refusal(fmt.Sprintf("change the %s credential of user %q", c.Mechanism, c.User), err, answers[c.User].ErrMessage)
			}
		}
		return printResult(cmd, credentials, "%s %s", done, describeCredentials(credentials))
	})
}

// describeCredentials takes those of one user.
func describeCredentials(credentials []credential) string {
	var mechanisms []string
	for _, c := range credentials {
		mechanisms = append(mechanisms, c.Mechanism)
	}
	return fmt.Sprintf("user %q for %s", credentials[0].User, strings.Join(mechanisms, " and "))
}

func newUserListCommand(client *clientOptions) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the SCRAM users",
		Example: "  broker user list",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
				credentials, err := listCredentials(ctx, admin)
				if err != nil {
					return err
				}
				rows := [][]string{{"USER", "MECHANISM", "ITERATIONS"}}
				for _, c := range credentials {
					rows = append(rows, []string{c.User, c.Mechanism, fmt.Sprint(c.Iterations)})
				}
				return printReport(cmd, credentials, func() error { return printTable(cmd, rows) })
			})
		},
	}
	addJSONFlag(cmd)
	return cmd
}

func newUserCreateCommand(client *clientOptions) *cobra.Command {
	options := userOptions{client: client, mechanism: kadm.ScramSha512.String()}
	cmd := &cobra.Command{
		Use:     "create USER",
		Short:   "Create a user, or give one a second mechanism",
		Long:    "Create a user, or give one a second mechanism. Its rights come from \"broker acl create\".\n\n" + passwordSource,
		Example: "  broker user create alice\n  broker user create shop --mechanism SCRAM-SHA-256 < password.txt",
		Args:    wantUser,
		RunE: func(cmd *cobra.Command, args []string) error {
			if options.iterations < minIterations || options.iterations > maxIterations {
				return usagef("--iterations must be from %d to %d", minIterations, maxIterations)
			}
			existing, err := options.find(cmd, args[0])
			if err != nil {
				return err
			} else if len(existing) > 0 {
				return fmt.Errorf(`there is a %s already; change its password with "broker user alter"`, describeCredentials(existing))
			}
			password, err := readPassword(cmd, args[0])
			if err != nil {
				return err
			}
			return options.change(cmd, []credential{{User: args[0], Mechanism: options.mechanism, Iterations: options.iterations}}, password, "created")
		},
	}
	options.addMechanismFlag(cmd, "what its clients give as sasl.mechanism")
	cmd.Flags().Int32Var(&options.iterations, "iterations", minIterations, "hash the password `N` times, at most 16384")
	addJSONFlag(cmd)
	return cmd
}

func newUserAlterCommand(client *clientOptions) *cobra.Command {
	options := userOptions{client: client}
	cmd := &cobra.Command{
		Use:               "alter USER",
		Short:             "Change a user's password",
		Long:              "Change a user's password, for each mechanism that it has. Open connections stay until they must sign in again.\n\n" + passwordSource,
		Example:           "  broker user alter alice\n  broker user alter shop < password.txt",
		Args:              wantUser,
		ValidArgsFunction: firstArg(client.completeUsers()),
		RunE: func(cmd *cobra.Command, args []string) error {
			credentials, err := options.lookUp(cmd, args[0])
			if err != nil {
				return err
			}
			password, err := readPassword(cmd, args[0])
			if err != nil {
				return err
			}
			return options.change(cmd, credentials, password, "changed the password of")
		},
	}
	options.addMechanismFlag(cmd, "change it for this mechanism only")
	addJSONFlag(cmd)
	return cmd
}

func newUserDeleteCommand(client *clientOptions) *cobra.Command {
	options := userOptions{client: client}
	cmd := &cobra.Command{
		Use:               "delete USER",
		Short:             "Delete a user",
		Long:              "Delete a user. Its ACLs and quotas stay, and so do its open connections until they must sign in again.",
		Example:           "  broker user delete alice",
		Args:              wantUser,
		ValidArgsFunction: firstArg(client.completeUsers()),
		RunE: func(cmd *cobra.Command, args []string) error {
			credentials, err := options.lookUp(cmd, args[0])
			if err == nil {
				err = confirm(cmd, "delete %s", describeCredentials(credentials))
			}
			if err != nil {
				return err
			}
			return options.change(cmd, credentials, "", "deleted")
		},
	}
	options.addMechanismFlag(cmd, "delete it for this mechanism only")
	addYesFlag(cmd)
	addJSONFlag(cmd)
	return cmd
}
