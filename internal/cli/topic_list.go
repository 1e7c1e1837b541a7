package cli

import (
	"context"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
)

func newTopicListCommand(client *clientOptions) *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "Print the name of every topic",
		Args:  wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error {
				topics, err := admin.ListTopicsWithInternal(ctx)
				if err != nil {
					return refusal("list the topics", err, "")
				}
				for _, name := range topics.Names() {
					if err := printf(cmd, "%s\n", name); err != nil {
						return err
					}
				}
				return nil
			})
		},
	}
}
