package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
)

// noBroker is the default of a flag that takes a NODE.
const noBroker = -1

func newClusterCommand() *cobra.Command {
	client := new(clientOptions)
	cmd := newGroup("cluster", "Show a cluster's state, and change its settings, replicas, leaders and nodes",
		newClusterStatusCommand(client),
		newClusterSettingsCommand(client),
		newClusterAlterCommand(client),
		newClusterReassignCommand(client),
		newReassignmentCommand(client),
		newClusterElectCommand(client),
		newAddVoterCommand(client),
		newRemoveVoterCommand(client),
		newRemoveNodeCommand(client),
	)
	client.addFlags(cmd)
	return cmd
}

// nodeFlag is the value of a flag that takes a node.id.
type nodeFlag int32

func (*nodeFlag) Type() string { return "NODE" }

func (n *nodeFlag) String() string {
	if *n == noBroker {
		return ""
	}
	return strconv.Itoa(int(*n))
}

func (n *nodeFlag) Set(text string) error {
	node, err := parseNode(text)
	*n = nodeFlag(node)
	return err
}

func parseNode(text string) (int32, error) {
	node, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return noBroker, fmt.Errorf("NODE is a node.id, not %q", text)
	}
	return int32(node), nil
}

// addNodeFlag leaves node at noBroker unless the flag is given.
func addNodeFlag(cmd *cobra.Command, client *clientOptions, node *int32, name, usage string) {
	*node = noBroker
	cmd.Flags().Var((*nodeFlag)(node), name, usage)
	completeFlag(cmd, name, client.completeBrokers())
}

func (o *clientOptions) completeBrokers() cobra.CompletionFunc {
	return o.completeFrom(func(ctx context.Context, admin *kadm.Client) ([]string, error) {
		brokers, err := admin.ListBrokers(ctx)
		return nodeNames(brokers.NodeIDs()), err
	})
}

func describeNode(node int32) string {
	if node < 0 {
		return "-"
	}
	return strconv.Itoa(int(node))
}

func nodeNames(nodes []int32) []string {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = describeNode(node)
	}
	return names
}

func describeNodes(nodes []int32) string { return cmp.Or(strings.Join(nodeNames(nodes), ","), "-") }
