package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// memberChange is a command that sends one request about one node.
type memberChange struct {
	use, short, long string
	// action, done and loss each have a place for the node's id. A change without a loss needs no confirmation.
	action, done, loss string
	request            func(node int32) kmsg.Request
}

type changedNode struct {
	Node int32 `json:"node"`
}

func newAddVoterCommand(client *clientOptions) *cobra.Command {
	return memberChange{
		use: "add-voter", short: "Give a node a vote in the quorum",
		long: "The node must be running, with the controller role. It gets its vote once it has caught up.\n" +
			"A new controller asks for one by itself, so this undoes remove-voter, or follows a change of process.roles.",
		action: "make node %d a voter", done: "node %d votes",
		request: func(node int32) kmsg.Request {
			// The broker's answer says more than a timeout here would.
			return &kmsg.AddRaftVoterRequest{VoterID: node, AckWhenCommitted: true, TimeoutMillis: int32(min(client.timeout/2, time.Hour).Milliseconds())}
		},
	}.command(client)
}

func newRemoveVoterCommand(client *clientOptions) *cobra.Command {
	return memberChange{
		use: "remove-voter", short: "Take a node's vote away",
		long:   "The node stays in the cluster. This is refused if the voters that are running would be no majority without it.",
		action: "take the vote from node %d", done: "node %d no longer votes",
		request: func(node int32) kmsg.Request { return &kmsg.RemoveRaftVoterRequest{VoterID: node} },
	}.command(client)
}

func newRemoveNodeCommand(client *clientOptions) *cobra.Command {
	return memberChange{
		use: "remove-node", short: "Forget a node that has stopped for good",
		long:   "It must have no replicas left: see \"broker cluster reassign --empty\". It leaves the quorum too.",
		action: "remove node %d", done: "removed node %d", loss: "remove node %d from the cluster and its quorum",
		request: func(node int32) kmsg.Request { return &kmsg.UnregisterBrokerRequest{BrokerID: node} },
	}.command(client)
}

func (m memberChange) command(client *clientOptions) *cobra.Command {
	cmd := &cobra.Command{
		Use: m.use + " NODE", Short: m.short, Long: m.short + ".\n\n" + m.long, Example: "  broker cluster " + m.use + " 4",
		Args: wantArgs("NODE"), ValidArgsFunction: firstArg(client.completeBrokers()),
		RunE: func(cmd *cobra.Command, args []string) error {
			node, err := parseNode(args[0])
			if err != nil {
				return usageError{err}
			}
			if m.loss != "" {
				if err := confirm(cmd, m.loss, node); err != nil {
					return err
				}
			}
			return client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) error {
				response, err := broker.Request(ctx, m.request(node))
				var code int16
				var message *string
				switch r := response.(type) {
				case *kmsg.AddRaftVoterResponse:
					code, message = r.ErrorCode, r.ErrorMessage
				case *kmsg.RemoveRaftVoterResponse:
					code, message = r.ErrorCode, r.ErrorMessage
				case *kmsg.UnregisterBrokerResponse:
					code, message = r.ErrorCode, r.ErrorMessage
				}
				if err = cmp.Or(kerr.ErrorForCode(code), err); err != nil {
					return refusal(fmt.Sprintf(m.action, node), err, orBlank(message))
				}
				return printResult(cmd, changedNode{node}, m.done, node)
			})
		},
	}
	if addJSONFlag(cmd); m.loss != "" {
		addYesFlag(cmd)
	}
	return cmd
}
