package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/extension"
)

type undeletableTopic struct {
	topicIdentity
	Partitions int32     `json:"partitions"`
	Deleted    time.Time `json:"deleted"`
	KeptUntil  time.Time `json:"kept_until"`
}

type undeletedTopic struct {
	topicIdentity
	AbortedTransactions int `json:"aborted_transactions"`
}

func newTopicUndeleteCommand(client *clientOptions) *cobra.Command {
	var id string
	cmd := &cobra.Command{
		Use:   "undelete [TOPIC]",
		Short: "Bring a deleted topic back, or list those that can be",
		Long: `Bring a deleted topic back with its id, settings, records and groups' offsets, within undelete.window.ms
of its deletion. Its name must be free. Without TOPIC, list the topics that can be undeleted.`,
		Example:           "  broker topic undelete\n  broker topic undelete events",
		ValidArgsFunction: firstArg(client.completeDeleted()),
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 && id == "" {
				return nil
			}
			return wantArgs("TOPIC")(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			return client.exchangePatiently(cmd, func(ctx context.Context, broker *kgo.Client) error {
				if len(args) == 0 {
					return listDeleted(ctx, cmd, broker)
				}
				return undelete(ctx, cmd, broker, args[0], id)
			})
		},
	}
	cmd.Flags().StringVar(&id, "id", "", "the topic's `ID`, if several of that name were deleted")
	addJSONFlag(cmd)
	return cmd
}

func listDeleted(ctx context.Context, cmd *cobra.Command, broker *kgo.Client) error {
	deleted, err := extension.ListDeleted.Send(ctx, broker, struct{}{})
	if err != nil {
		return ownRefusal("list the deleted topics", err)
	}
	var topics []undeletableTopic
	rows := [][]string{{"TOPIC", "ID", "PARTITIONS", "DELETED", "KEPT UNTIL"}}
	for _, topic := range deleted.Topics {
		topics = append(topics, undeletableTopic{topicIdentity{topic.Name, topic.ID.String()}, topic.Partitions, topic.Deleted, topic.Until})
		rows = append(rows, []string{
			topic.Name, topic.ID.String(), fmt.Sprint(topic.Partitions), describeTime(topic.Deleted), describeTime(topic.Until),
		})
	}
	return printReport(cmd, orEmpty(topics), func() error { return printTable(cmd, rows) })
}

func (o *clientOptions) completeDeleted() cobra.CompletionFunc {
	return o.completeWith(func(ctx context.Context, broker *kgo.Client) (names []string, _ error) {
		deleted, err := extension.ListDeleted.Send(ctx, broker, struct{}{})
		for _, topic := range deleted.Topics {
			names = append(names, topic.Name)
		}
		return names, err
	})
}

// findDeleted returns at least one deleted topic of that name and, unless it is "", that id.
func findDeleted(ctx context.Context, broker *kgo.Client, name, id string) ([]extension.DeletedTopic, error) {
	deleted, err := extension.ListDeleted.Send(ctx, broker, struct{}{})
	topics := slices.DeleteFunc(deleted.Topics, func(t extension.DeletedTopic) bool { return t.Name != name || id != "" && t.ID.String() != id })
	if err == nil && len(topics) == 0 {
		err = errors.New(`the broker keeps no such deleted topic; "broker topic undelete" lists those that it does, and its log says when each one went`)
	}
	return topics, err
}

func undelete(ctx context.Context, cmd *cobra.Command, broker *kgo.Client, name, id string) error {
	action := fmt.Sprintf("undelete topic %q", name)
	topics, err := findDeleted(ctx, broker, name, id)
	if err != nil {
		return ownRefusal(action, err)
	}
	if len(topics) > 1 {
		return fmt.Errorf(`cannot %s: %d of that name were deleted; "broker topic undelete" lists them, and --id chooses one`, action, len(topics))
	}
	response, err := extension.Undelete.Send(ctx, broker, extension.DeletedTopicRequest{ID: topics[0].ID})
	report := undeletedTopic{topicIdentity{name, topics[0].ID.String()}, response.Aborted}
	switch {
	case errors.Is(err, kerr.TopicAlreadyExists):
		return fmt.Errorf("cannot %s: another topic has its name now, perhaps one that a client created by using it; delete that one first", action)
	case err != nil:
		return ownRefusal(action, err)
	case response.Aborted > 0:
		return printResult(cmd, report, "undeleted %s, and aborted %s left open in its partitions", name, plural(response.Aborted, "transaction"))
	}
	return printResult(cmd, report, "undeleted %s", name)
}

func newTopicPurgeCommand(client *clientOptions) *cobra.Command {
	var id string
	cmd := &cobra.Command{
		Use:               "purge TOPIC",
		Short:             "Free a deleted topic's space now, so that it cannot be undeleted",
		Example:           "  broker topic purge events",
		Args:              wantArgs("TOPIC"),
		ValidArgsFunction: firstArg(client.completeDeleted()),
		RunE:              func(cmd *cobra.Command, args []string) error { return purgeDeleted(cmd, client, args[0], id) },
	}
	cmd.Flags().StringVar(&id, "id", "", "only the deleted topic with this `ID`, and not all of that name")
	addYesFlag(cmd)
	addJSONFlag(cmd)
	return cmd
}

func purgeDeleted(cmd *cobra.Command, client *clientOptions, name, id string) error {
	action := fmt.Sprintf("purge topic %q", name)
	var topics []extension.DeletedTopic
	err := client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) (err error) {
		topics, err = findDeleted(ctx, broker, name, id)
		return ownRefusal(action, err)
	})
	if err == nil {
		err = confirm(cmd, "remove the records of %s named %s for good", plural(len(topics), "deleted topic"), name)
	}
	if err != nil {
		return err
	}
	return client.exchangePatiently(cmd, func(ctx context.Context, broker *kgo.Client) (err error) {
		var purged []topicIdentity
		for i := 0; i < len(topics) && err == nil; i++ {
			if _, err = extension.PurgeDeleted.Send(ctx, broker, extension.DeletedTopicRequest{ID: topics[i].ID}); err == nil {
				purged = append(purged, topicIdentity{name, topics[i].ID.String()})
			}
		}
		return errors.Join(ownRefusal(action, err), printEach(cmd, purged, func(t topicIdentity) string {
			return fmt.Sprintf("purged the deleted topic %s with id %s", t.Topic, t.ID)
		}))
	})
}
