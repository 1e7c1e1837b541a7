package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/cordwood/cordwood/internal/uuid"
)

// topicIdentity is the report on a topic that was deleted or purged.
type topicIdentity struct {
	Topic string `json:"topic"`
	ID    string `json:"id"`
}

func newTopicDeleteCommand(client *clientOptions) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete TOPIC...",
		Short: "Delete topics and all their records",
		Long: `Delete topics and all their records.

Cordwood keeps a deleted topic on its disk for undelete.window.ms, an hour by default, unless the disk
runs short of room. "broker topic undelete" brings it back, and "broker topic purge" frees the space now.`,
		Example: `  broker topic delete events
  broker topic delete test-1 test-2 --yes`,
		Args:              wantArgs("TOPIC..."),
		ValidArgsFunction: client.completeTopics(),
		RunE: func(cmd *cobra.Command, topics []string) error {
			topics = slices.Compact(slices.Sorted(slices.Values(topics)))
			err := client.confirmAfter(cmd, func(ctx context.Context, admin *kadm.Client) (string, error) {
				return describeDeletion(ctx, admin, topics)
			})
			if err != nil {
				return err
			}
			return client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error { return deleteTopics(ctx, cmd, admin, topics) })
		},
	}
	addYesFlag(cmd)
	addJSONFlag(cmd)
	return cmd
}

func describeDeletion(ctx context.Context, admin *kadm.Client, names []string) (string, error) {
	var losses []string
	for _, name := range names {
		topic, err := lookUpTopic(ctx, admin, name, allPartitions)
		if err != nil {
			return "", err
		}
		extent := plural(len(topic.Partitions), "partition")
		if size := describeLeaderDirs(ctx, admin, kadm.TopicDetails{name: topic}).size(topic); size != nil {
			extent += ", " + describeBytes(*size)
		}
		losses = append(losses, fmt.Sprintf("%s (%s)", name, extent))
	}
	return "delete " + strings.Join(losses, " and ") + ", with all records", nil
}

// deleteTopics goes on after a failure.
func deleteTopics(ctx context.Context, cmd *cobra.Command, admin *kadm.Client, names []string) error {
	var errs []error
	done := []topicIdentity{}
	for _, name := range names {
		deleted, err := admin.DeleteTopic(ctx, name)
		if err != nil {
			errs = append(errs, refusal(fmt.Sprintf("delete topic %q", name), err, deleted.ErrMessage))
			continue
		}
		done = append(done, topicIdentity{Topic: name, ID: uuid.String(deleted.ID)})
	}
	return errors.Join(append(errs, printEach(cmd, done, func(t topicIdentity) string { return "deleted " + t.Topic }))...)
}
