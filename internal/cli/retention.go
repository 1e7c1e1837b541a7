package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordwood/cordwood/internal/extension"
)

// maxNamedHolders bounds the holders in one cell or message. --json has more.
const maxNamedHolders = 3

func newRetentionCommand() *cobra.Command {
	client := new(clientOptions)
	cmd := newGroup("retention", "See what retention would cut, and delete old records in two steps",
		newRetentionPlanCommand(client),
		newRetentionDetachCommand(client),
		newRetentionAttachCommand(client),
		newRetentionPurgeCommand(client),
	)
	client.addFlags(cmd)
	return cmd
}

// ownRefusal is refusal for one of Cordwood's own requests.
func ownRefusal(action string, err error) error {
	if refused, ok := errors.AsType[*extension.Error](err); ok {
		return refusal(action, err, refused.Message)
	}
	return refusal(action, err, "")
}

func describeHolders(holders []extension.Holder) string {
	var texts []string
	for _, holder := range holders[:min(len(holders), maxNamedHolders)] {
		if holder.Unknown {
			texts = append(texts, holder.Name+" (position not known yet)")
		} else {
			texts = append(texts, fmt.Sprintf("%s at %d", holder.Name, holder.Offset))
		}
	}
	if len(holders) > maxNamedHolders {
		texts = append(texts, "and others")
	}
	return strings.Join(texts, ", ")
}
