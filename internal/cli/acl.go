package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const aclShorthands = `--producer stands for write, describe and create on each --topic, and write and describe on each --transactional-id.
--consumer stands for read and describe on each --topic, and read on each --group.`

func newACLCommand() *cobra.Command {
	client := new(clientOptions)
	cmd := newGroup("acl", "List, create and delete the rules that say who may do what",
		newACLListCommand(client),
		newACLCreateCommand(client),
		newACLDeleteCommand(client),
	)
	client.addFlags(cmd)
	return cmd
}

// aclEntry is an ACL, or a filter. In a filter, an empty text and the value "any" match everything.
type aclEntry struct {
	Principal    string                      `json:"principal"`
	Permission   kmsg.ACLPermissionType      `json:"permission"`
	Operation    kmsg.ACLOperation           `json:"operation"`
	ResourceType kmsg.ACLResourceType        `json:"resource_type"`
	ResourceName string                      `json:"resource_name"`
	Pattern      kmsg.ACLResourcePatternType `json:"pattern"`
	Host         string                      `json:"host"`
}

func sortACLs(acls []aclEntry) []aclEntry {
	slices.SortFunc(acls, func(a, b aclEntry) int {
		return cmp.Or(cmp.Compare(a.Principal, b.Principal), cmp.Compare(a.ResourceType, b.ResourceType), cmp.Compare(a.ResourceName, b.ResourceName),
			cmp.Compare(a.Pattern, b.Pattern), cmp.Compare(a.Permission, b.Permission), cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Host, b.Host))
	})
	return orEmpty(slices.Compact(acls))
}

func aclRows(acls []aclEntry) [][]string {
	rows := [][]string{{"PRINCIPAL", "PERMISSION", "OPERATION", "RESOURCE", "NAME", "PATTERN", "HOST"}}
	for _, a := range acls {
		rows = append(rows, []string{a.Principal, aclWord(a.Permission), aclWord(a.Operation), aclWord(a.ResourceType), a.ResourceName, aclWord(a.Pattern), a.Host})
	}
	return rows
}

func aclRefusal(action string, code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if errors.Is(err, kerr.SecurityDisabled) {
		return refusal(action, err, "the broker has ACLs turned off; set authorizer.class.name there")
	}
	return refusal(action, err, orBlank(message))
}

// findACLs returns those that match any of the filters, in order.
func findACLs(ctx context.Context, broker *kgo.Client, filters []aclEntry) ([]aclEntry, error) {
	var acls []aclEntry
	for _, f := range filters {
		request := kmsg.DescribeACLsRequest{
			ResourceType: f.ResourceType, ResourceName: nullIfZero(f.ResourceName), ResourcePatternType: f.Pattern,
			Principal: nullIfZero(f.Principal), Host: nullIfZero(f.Host), Operation: f.Operation, PermissionType: f.Permission,
		}
		response, err := request.RequestWith(ctx, broker)
		if err != nil {
			return nil, refusal("list ACLs", err, "")
		}
		if err := aclRefusal("list ACLs", response.ErrorCode, response.ErrorMessage); err != nil {
			return nil, err
		}
		for _, r := range response.Resources {
			for _, a := range r.ACLs {
				acls = append(acls, aclEntry{
					Principal: a.Principal, Permission: a.PermissionType, Operation: a.Operation, Host: a.Host,
					ResourceType: r.ResourceType, ResourceName: r.ResourceName, Pattern: r.ResourcePatternType,
				})
			}
		}
	}
	return sortACLs(acls), nil
}

func newACLListCommand(client *clientOptions) *cobra.Command {
	var flags aclFlags
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the ACLs, or those that match the flags",
		Long: `List the ACLs, or those that match the flags. Names are compared as they are written, unless --pattern is match,
which also finds the prefixes and the * that cover a name.`,
		Example: "  broker acl list\n  broker acl list --principal User:alice\n  broker acl list --topic orders --pattern match",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			filters, err := flags.expand()
			if err != nil {
				return err
			}
			return client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) error {
				acls, err := findACLs(ctx, broker, filters)
				if err != nil {
					return err
				}
				return printReport(cmd, acls, func() error { return printTable(cmd, aclRows(acls)) })
			})
		},
	}
	flags.addForFilters(cmd, client)
	return cmd
}

func newACLCreateCommand(client *clientOptions) *cobra.Command {
	var flags aclFlags
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Allow or deny operations",
		Long: "Create an ACL for each principal, host, resource and operation that is given. The name * stands for every resource\n" +
			"of its type, and User:* for every user. An ACL that exists already stays as it is.\n\n" + aclShorthands,
		Example: `  broker acl create --principal User:shop --producer --topic orders
  broker acl create --principal User:alice --consumer --topic orders --group billing
  broker acl create --principal User:ops --operation describe,alter-configs --topic test- --pattern prefixed
  broker acl create --principal 'User:*' --permission deny --operation delete --topic orders`,
		Args: wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			acls, err := flags.creations()
			if err != nil {
				return err
			}
			return client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) error { return createACLs(ctx, cmd, broker, acls) })
		},
	}
	flags.addForCreation(cmd, client)
	return cmd
}

func createACLs(ctx context.Context, cmd *cobra.Command, broker *kgo.Client, acls []aclEntry) error {
	request := kmsg.NewPtrCreateACLsRequest()
	for _, a := range acls {
		request.Creations = append(request.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: a.ResourceType, ResourceName: a.ResourceName, ResourcePatternType: a.Pattern,
			Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.Permission,
		})
	}
	response, err := request.RequestWith(ctx, broker)
	if err != nil {
		return refusal("create ACLs", err, "")
	}
	failed := slices.DeleteFunc(response.Results, func(result kmsg.CreateACLsResponseResult) bool { return result.ErrorCode == 0 })
	if len(failed) > 0 {
		return aclRefusal("create "+someACLs(len(failed), len(acls)), failed[0].ErrorCode, failed[0].ErrorMessage)
	}
	return printReport(cmd, acls, func() error {
		return printf(cmd, "%screated %s\n", formatTable(aclRows(acls)), plural(len(acls), "ACL"))
	})
}

func someACLs(some, all int) string {
	if some == all {
		return plural(all, "ACL")
	}
	return fmt.Sprintf("%d of the %d ACLs", some, all)
}

func newACLDeleteCommand(client *clientOptions) *cobra.Command {
	var flags aclFlags
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "delete",
		Short: "Delete the ACLs that match the flags",
		Long: `Show the ACLs that match the flags, as "broker acl list" does, and delete those. A flag that is left out matches
everything, but a principal or a resource is needed.

` + aclShorthands,
		Example: "  broker acl delete --principal User:alice\n  broker acl delete --principal User:shop --producer --topic orders --dry-run",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			filters, err := flags.expand()
			if err != nil {
				return err
			}
			if len(flags.principals) == 0 && len(flags.resources()) == 0 {
				return usagef("say which ACLs, with --principal, %s", aclResourceFlags)
			}
			return deleteMatchingACLs(cmd, client, filters, dryRun)
		},
	}
	flags.addForFilters(cmd, client)
	addDryRunFlag(cmd, &dryRun, "the ACLs")
	addYesFlag(cmd)
	return cmd
}

type deletedACLs struct {
	DryRun bool       `json:"dry_run"`
	ACLs   []aclEntry `json:"acls"`
}

// deleteMatchingACLs deletes those that it has shown, and not what matches by the time of the answer.
func deleteMatchingACLs(cmd *cobra.Command, client *clientOptions, filters []aclEntry, dryRun bool) error {
	var acls []aclEntry
	err := client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) (err error) {
		acls, err = findACLs(ctx, broker, filters)
		return err
	})
	if err == nil && len(acls) == 0 {
		err = errors.New(`no ACL matches; see "broker acl list"`)
	}
	if err != nil {
		return err
	}
	count := plural(len(acls), "ACL")
	if err := printPreview(cmd, aclRows(acls)); err != nil || dryRun {
		return cmp.Or(err, printResult(cmd, deletedACLs{true, acls}, "would delete %s", count))
	}
	if err := confirm(cmd, "delete %s", count); err != nil {
		return err
	}
	return client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) error {
		if err := deleteACLs(ctx, broker, acls); err != nil {
			return err
		}
		return printResult(cmd, deletedACLs{ACLs: acls}, "deleted %s", count)
	})
}

func deleteACLs(ctx context.Context, broker *kgo.Client, acls []aclEntry) error {
	request := kmsg.NewPtrDeleteACLsRequest()
	for _, a := range acls {
		request.Filters = append(request.Filters, kmsg.DeleteACLsRequestFilter{
			ResourceType: a.ResourceType, ResourceName: &a.ResourceName, ResourcePatternType: a.Pattern,
			Principal: &a.Principal, Host: &a.Host, Operation: a.Operation, PermissionType: a.Permission,
		})
	}
	response, err := request.RequestWith(ctx, broker)
	if err != nil {
		return refusal("delete ACLs", err, "")
	}
	var failed []kmsg.DeleteACLsResponseResult
	for _, result := range response.Results {
		for _, match := range result.MatchingACLs {
			result.ErrorCode, result.ErrorMessage = cmp.Or(result.ErrorCode, match.ErrorCode), cmp.Or(result.ErrorMessage, match.ErrorMessage)
		}
		if result.ErrorCode != 0 {
			failed = append(failed, result)
		}
	}
	if len(failed) > 0 {
		return aclRefusal("delete "+someACLs(len(failed), len(acls)), failed[0].ErrorCode, failed[0].ErrorMessage)
	}
	return nil
}
