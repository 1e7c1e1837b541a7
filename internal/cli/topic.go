package cli

import "github.com/spf13/cobra"

func newTopicCommand() *cobra.Command {
	client := new(clientOptions)
	cmd := newGroup("topic", "Create, list, describe, alter, trim and delete topics",
		newTopicCreateCommand(client),
		newTopicListCommand(client),
		newTopicDescribeCommand(client),
		newTopicAlterCommand(client),
		newTopicMoveCommand(client),
		newTopicTrimCommand(client),
		newTopicDeleteCommand(client),
		newTopicUndeleteCommand(client),
		newTopicPurgeCommand(client),
	)
	client.addFlags(cmd)
	return cmd
}
