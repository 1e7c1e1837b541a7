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

type groupDeleteOptions struct {
	client    *clientOptions
	topic     string
	partition int32
}

type deletedGroup struct {
	Group string `json:"group"`
}

type deletedOffsets struct {
	Group      string  `json:"group"`
	Topic      string  `json:"topic"`
	Partitions []int32 `json:"partitions"`
}

func newGroupDeleteCommand(client *clientOptions) *cobra.Command {
	options := groupDeleteOptions{client: client}
	cmd := &cobra.Command{
		Use:   "delete GROUP...",
		Short: "Delete groups, or a group's offsets in one topic",
		Long: `Delete groups with their offsets. They must have no members.

With --topic, delete only one group's offsets in that topic, to which no member may subscribe.`,
		Example:           "  broker group delete billing-test\n  broker group delete billing --topic old-orders",
		Args:              wantArgs("GROUP..."),
		ValidArgsFunction: client.completeGroups(),
		RunE: func(cmd *cobra.Command, groups []string) error {
			switch hasTopic := cmd.Flags().Changed("topic"); {
			case hasTopic && len(groups) > 1:
				return usagef("--topic takes one GROUP")
			case hasTopic:
				return options.deleteOffsets(cmd, groups[0])
			case options.partition != allPartitions:
				return usagef("--partition needs --topic")
			}
			return options.deleteGroups(cmd, slices.Compact(slices.Sorted(slices.Values(groups))))
		},
	}
	cmd.Flags().StringVar(&options.topic, "topic", "", "delete only the offsets in this `TOPIC`")
	addPartitionFlag(cmd, &options.partition, "delete only the offset in this partition")
	completeFlag(cmd, "topic", client.completeTopics())
	addYesFlag(cmd)
	addJSONFlag(cmd)
	return cmd
}

func (o *groupDeleteOptions) deleteGroups(cmd *cobra.Command, names []string) error {
	offsets := 0
	err := o.client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
		groups, err := describeGroups(ctx, admin, names)
		for _, name := range names {
			if groups[name] == nil {
				return cmp.Or(err, noSuchGroup(name))
			}
			offsets, err = offsets+len(groups[name].Partitions), cmp.Or(err, groups[name].checkIdle())
		}
		return err
	})
	if err == nil {
		err = confirm(cmd, "delete %s, with %s", nameAll("group", names), plural(offsets, "offset"))
	}
	if err != nil {
		return err
	}
	return o.client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
		answers, err := admin.DeleteGroups(ctx, names...)
		deleted, failures := []deletedGroup{}, []error{refusal("delete groups", err, "")}
		for _, answer := range answers.Sorted() {
			if answer.Err == nil {
				deleted = append(deleted, deletedGroup{answer.Group})
			}
			failures = append(failures, refusal(fmt.Sprintf("delete group %q", answer.Group), answer.Err, answer.ErrMessage))
		}
		return cmp.Or(printEach(cmd, deleted, func(g deletedGroup) string { return fmt.Sprintf("deleted group %q", g.Group) }), errors.Join(failures...))
	})
}

// nameAll gives `group "a"` or `groups "a", "b"`.
func nameAll(noun string, names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = fmt.Sprintf("%q", name)
	}
	if len(names) > 1 {
		noun += "s"
	}
	return noun + " " + strings.Join(quoted, ", ")
}

func (o *groupDeleteOptions) deleteOffsets(cmd *cobra.Command, name string) error {
	deleted := deletedOffsets{Group: name, Topic: o.topic}
	err := o.client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
		group, err := lookUpGroup(ctx, admin, name)
		if err != nil {
			return err
		}
		for _, p := range group.Partitions {
			if p.Topic == o.topic && p.Offset != nil && (o.partition == allPartitions || o.partition == p.Partition) {
				deleted.Partitions = append(deleted.Partitions, p.Partition)
			}
		}
		if len(deleted.Partitions) == 0 {
			return fmt.Errorf(`group %q has no such offset in topic %q; see "broker group describe"`, name, o.topic)
		}
		return nil
	})
	what := fmt.Sprintf("%s of group %q in topic %q", plural(len(deleted.Partitions), "offset"), name, o.topic)
	if err == nil {
		err = confirm(cmd, "delete %s", what)
	}
	if err != nil {
		return err
	}
	return o.client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
		var partitions kadm.TopicsSet
		partitions.Add(o.topic, deleted.Partitions...)
		answers, err := admin.DeleteOffsets(ctx, name, partitions)
		if err = cmp.Or(err, answers.Error()); errors.Is(err, kerr.GroupSubscribedToTopic) {
			return refusal("delete "+what, err, "a member subscribes to the topic; stop it first")
		} else if err != nil {
			return refusal("delete "+what, err, "")
		}
		return printResult(cmd, deleted, "deleted %s", what)
	})
}

func newGroupRemoveMemberCommand(client *clientOptions) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove-member GROUP INSTANCE...",
		Short: "Take static members out of a group",
		Long: `Take static members out of a group, by their group.instance.id. One that has stopped keeps its partitions until its
session ends; this gives them to the others now. One that is still running joins again.`,
		Example:           "  broker group remove-member billing worker-3",
		Args:              wantArgs("GROUP", "INSTANCE..."),
		ValidArgsFunction: firstArg(client.completeGroups()),
		RunE: func(cmd *cobra.Command, args []string) error {
			return removeMembers(cmd, client, args[0], slices.Compact(slices.Sorted(slices.Values(args[1:]))))
		},
	}
	addYesFlag(cmd)
	addJSONFlag(cmd)
	return cmd
}

func removeMembers(cmd *cobra.Command, client *clientOptions, name string, instances []string) error {
	var members []groupMember
	err := client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
		group, err := lookUpGroup(ctx, admin, name)
		if err != nil {
			return err
		}
		for _, instance := range instances {
			at := slices.IndexFunc(group.Members, func(m groupMember) bool { return m.InstanceID != nil && *m.InstanceID == instance })
			if at < 0 {
				return fmt.Errorf(`group %q has no static member %q; see INSTANCE in "broker group describe"`, name, instance)
			}
			members = append(members, group.Members[at])
		}
		return nil
	})
	what := fmt.Sprintf("%s from group %q", nameAll("member", instances), name)
	if err == nil {
		err = confirm(cmd, "remove %s, which then rebalances", what)
	}
	if err != nil {
		return err
	}
	return client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
		answers, err := admin.LeaveGroup(ctx, kadm.LeaveGroup(name).InstanceIDs(instances...).Reason("removed by an administrator"))
		if err = cmp.Or(err, answers.Error()); err != nil {
			return refusal("remove "+what, err, "")
		}
		return printResult(cmd, members, "removed %s", what)
	})
}
