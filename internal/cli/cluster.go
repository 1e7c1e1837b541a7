package cli

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
)

func newClusterCommand() *cobra.Command {
	client := new(clientOptions)
	cmd := newGroup("cluster", "Show a cluster's state, and change its voters, nodes, leaders and replicas",
		newClusterStatusCommand(client),
		newClusterReassignCommand(client),
		newClusterElectCommand(client),
		newAddVoterCommand(client),
		newRemoveVoterCommand(client),
		newRemoveNodeCommand(client),
	)
	client.addFlags(cmd)
	return cmd
}

func describeNode(node int32) string {
	if node < 0 {
		return "-"
	}
	return strconv.Itoa(int(node))
}

func describeNodes(nodes []int32) string {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = describeNode(node)
	}
	return cmp.Or(strings.Join(names, ","), "-")
}
