package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
)

func newTopicDeleteCommand(client *clientOptions) *cobra.Command {
	return &cobra.Command{
		Use:   "delete TOPIC...",
		Short: "Delete topics and all their records",
		Long: `Delete topics and all their records.

Cordwood keeps a deleted topic on its disk for undelete.window.ms, an hour by default, unless the disk
runs short of room. "broker topic undelete" brings it back, and "broker topic purge" frees the space now.`,
		Args: wantArgs("TOPIC..."),
		RunE: func(cmd *cobra.Command, topics []string) error {
			return client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
				var errs []error
				for _, topic := range topics {
					deleted, err := admin.DeleteTopic(ctx, topic)
					if err == nil {
						err = printf(cmd, "deleted %s\n", topic)
					} else {
						err = refusal(fmt.Sprintf("delete topic %q", topic), err, deleted.ErrMessage)
					}
					errs = append(errs, err)
				}
				return errors.Join(errs...)
			})
		},
	}
}
