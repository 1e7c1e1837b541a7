package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func newConsumerGroupCommand() *cobra.Command {
	client := new(clientOptions)
	cmd := newGroup("group", "Show consumer groups and their lag, move their offsets, and delete them",
		newGroupListCommand(client),
		newGroupDescribeCommand(client),
		newGroupResetCommand(client),
		newGroupDeleteCommand(client),
		newGroupRemoveMemberCommand(client),
		newGroupSettingsCommand(client),
		newGroupAlterCommand(client),
	)
	client.addFlags(cmd)
	return cmd
}

// listedGroup has no Members or Lag if the group cannot be described.
type listedGroup struct {
	Group        string `json:"group"`
	Type         string `json:"type"`
	ProtocolType string `json:"protocol_type"`
	State        string `json:"state"`
	Members      *int   `json:"members"`
	Lag          *int64 `json:"lag"`
}

func newGroupListCommand(client *clientOptions) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the groups, with their members and lag",
		Long:    "List the groups. LAG is the sum over the partitions in which a group has committed an offset.",
		Example: "  broker group list\n  broker group list --json",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error { return listGroups(ctx, cmd, admin) })
		},
	}
	addJSONFlag(cmd)
	return cmd
}

// listGroups prints what it can learn, even if it fails.
func listGroups(ctx context.Context, cmd *cobra.Command, admin *kadm.Client) error {
	var listed kadm.ListedGroups
	listErr := askCoordinators(ctx, func() (err error) {
		listed, err = admin.ListGroups(ctx)
		return err
	})
	if listErr = refusal("list the groups", listErr, ""); listErr != nil && len(listed) == 0 {
		return listErr
	}
	described, describeErr := describeGroups(ctx, admin, listed.Groups())
	report, rows := []listedGroup{}, [][]string{{"GROUP", "TYPE", "STATE", "MEMBERS", "LAG"}}
	for _, g := range listed.Sorted() {
		group := listedGroup{Group: g.Group, Type: cmp.Or(strings.ToLower(g.GroupType), classicGroup), ProtocolType: g.ProtocolType, State: g.State}
		if details := described[g.Group]; details != nil {
			group.State, group.Members, group.Lag = details.State, new(len(details.Members)), details.Lag
		}
		report = append(report, group)
		rows = append(rows, []string{g.Group, describeGroupType(group.Type, g.ProtocolType), group.State, orDash(group.Members), orDash(group.Lag)})
	}
	return cmp.Or(printReport(cmd, report, func() error { return printTable(cmd, rows) }), listErr, describeErr)
}

// describeGroupType also says what the members are, unless they are consumers.
func describeGroupType(groupType, protocolType string) string {
	if slices.Contains([]string{"", consumerProtocol, groupType}, protocolType) {
		return groupType
	}
	return fmt.Sprintf("%s (%s)", groupType, protocolType)
}

func newGroupDescribeCommand(client *clientOptions) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "describe GROUP",
		Short: "Print a group's members, and its offset and lag in each partition",
		Long: `Print a group's members, and its offset and lag in each partition that it holds or has committed an offset in.

LAG counts offsets, so it includes transaction markers and the gaps that compaction leaves. It leaves out what is
before the partition's START, which the group has missed.`,
		Example:           "  broker group describe billing\n  broker group describe billing --json",
		Args:              wantArgs("GROUP"),
		ValidArgsFunction: firstArg(client.completeGroups()),
		RunE: func(cmd *cobra.Command, args []string) error {
			return client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
				group, err := lookUpGroup(ctx, admin, args[0])
				if err != nil {
					return err
				}
				return printReport(cmd, group, func() error { return printf(cmd, "%s", formatGroup(group)) })
			})
		},
	}
	addJSONFlag(cmd)
	return cmd
}

func formatGroup(g *groupState) string {
	text := formatTable([][]string{
		{"Group:", g.Group}, {"Type:", describeGroupType(g.Type, g.ProtocolType)}, {"State:", g.State},
		{"Assignor:", cmp.Or(g.Assignor, "-")}, {"Coordinator:", describeNode(g.Coordinator)}, {"Lag:", orDash(g.Lag)},
	})
	rows, clients := [][]string{{"MEMBER", "INSTANCE", "CLIENT", "HOST", "ASSIGNED"}}, map[string]string{}
	for _, member := range g.Members {
		var assigned []string
		for _, topic := range member.assigned.Sorted() {
			assigned = append(assigned, topic.Topic+":"+describeNodes(topic.Partitions))
		}
		clients[member.ID] = cmp.Or(orBlank(member.InstanceID), member.ClientID, member.ID)
		rows = append(rows, []string{member.ID, orDash(member.InstanceID), cmp.Or(member.ClientID, "-"), member.Host, cmp.Or(strings.Join(assigned, " "), "-")})
	}
	if len(rows) > 1 {
		text += "\n" + formatTable(rows)
	}
	rows = [][]string{{"TOPIC", "PARTITION", "START", "OFFSET", "END", "LAG", "READER", ""}}
	for _, p := range g.Partitions {
		rows = append(rows, []string{
			p.Topic, fmt.Sprint(p.Partition), orDash(p.Start), orDash(p.Offset), orDash(p.End), orDash(p.Lag),
			cmp.Or(clients[orBlank(p.Member)], "-"), p.remark(),
		})
	}
	if len(rows) > 1 {
		text += "\n" + formatTable(rows)
	}
	return text
}

func groupResource(group string) settingsResource {
	return settingsResource{kind: kmsg.ConfigResourceTypeGroupConfig, name: group, title: fmt.Sprintf("group %q", group)}
}

func newGroupSettingsCommand(client *clientOptions) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "settings GROUP",
		Short:             "Print a group's settings, and where each comes from",
		Example:           "  broker group settings billing",
		Args:              wantArgs("GROUP"),
		ValidArgsFunction: firstArg(client.completeGroups()),
		RunE:              func(cmd *cobra.Command, args []string) error { return groupResource(args[0]).print(cmd, client) },
	}
	addJSONFlag(cmd)
	return cmd
}

func newGroupAlterCommand(client *clientOptions) *cobra.Command {
	var changes settingEdits
	cmd := &cobra.Command{
		Use:               "alter GROUP",
		Short:             "Change a group's settings",
		Long:              "Change a group's settings. They apply to members with group.protocol=consumer, and the group need not exist yet.",
		Example:           "  broker group alter billing --set consumer.session.timeout.ms=1m",
		Args:              wantArgs("GROUP"),
		ValidArgsFunction: firstArg(client.completeGroups()),
		RunE:              func(cmd *cobra.Command, args []string) error { return changes.run(cmd, client, groupResource(args[0])) },
	}
	changes.addFlags(cmd)
	return cmd
}
