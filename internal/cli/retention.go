package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/extension"
)

const (
	// maxNamedHolders bounds the holders in one cell or message. --json has more.
	maxNamedHolders = 3
	longTimeout     = 6 * time.Hour
)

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

// exchangePatiently is exchange for work that takes longer with more data. Unless --timeout is given,
// that bounds only the connecting.
func (o *clientOptions) exchangePatiently(cmd *cobra.Command, exchange func(context.Context, *kgo.Client) error) error {
	return o.exchange(cmd, func(ctx context.Context, client *kgo.Client) error {
		if cmd.Flags().Changed("timeout") {
			return exchange(ctx, client)
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), longTimeout)
		defer cancel()
		return exchange(ctx, client)
	})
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
