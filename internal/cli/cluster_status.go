package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/extension"
)

func newClusterStatusCommand(client *clientOptions) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Print the quorum, the brokers, and what each replica that is out of sync needs",
		Long: `Print the quorum, the brokers, and what each replica that is offline or out of sync needs.

A replica can catch up if its leader's log still reaches its END. Otherwise it will be rebuilt from the leader's
start. TO MOVE is what it has to copy as of now. For a replica that is absent, END is the last that the cluster
knows, and it may have more.

The command works without a quorum, from the last metadata of the broker that answers. Kafka does not say
how far behind a replica is.`,
		Example: "  broker cluster status\n  broker cluster status --json",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) error {
				status, err := extension.DescribeReplication.Send(ctx, broker, extension.ReplicationRequest{})
				if errors.Is(err, extension.ErrUnsupported) {
					status, err = describeKafkaCluster(ctx, broker)
				}
				if err != nil {
					return ownRefusal("describe the cluster", err)
				}
				return printReport(cmd, newClusterReport(status), func() error {
					return errors.Join(printQuorum(cmd, status), printNodes(cmd, status), printReplicas(cmd, status.Replicas))
				})
			})
		},
	}
	addJSONFlag(cmd)
	return cmd
}

func printQuorum(cmd *cobra.Command, status extension.Replication) error {
	q := status.Quorum
	state := fmt.Sprintf("node %d leads in term %d, at entry %d", q.Leader, q.Term, q.Applied)
	if !q.FromLeader && status.Node == noBroker {
		state = "the broker does not describe one"
	} else if !q.FromLeader {
		state = fmt.Sprintf("broker %d reaches no leader, so what follows may be out of date; a majority of the voters must run", status.Node)
	}
	return printf(cmd, "Cluster:  %s\nQuorum:   %s\n\n", oneLine(status.ClusterID), state)
}

func printNodes(cmd *cobra.Command, status extension.Replication) error {
	inQuorum, asBroker, nodes := map[int32][]string{}, map[int32][]string{}, map[int32]bool{}
	for _, member := range status.Quorum.Members {
		inQuorum[member.Node], nodes[member.Node] = describeMember(status.Quorum, member), true
	}
	for _, b := range status.Brokers {
		asBroker[b.Node], nodes[b.Node] = []string{b.State, cmp.Or(b.Address, "-"), cmp.Or(b.Rack, "-"), fmt.Sprint(b.Leads), fmt.Sprint(b.Replicas)}, true
	}
	orDashes := func(cells []string, count int) []string {
		return append(cells, slices.Repeat([]string{"-"}, count-len(cells))...)
	}
	rows := [][]string{{"NODE", "QUORUM", "BEHIND", "HEARD", "BROKER", "ADDRESS", "RACK", "LEADS", "REPLICAS"}}
	for _, node := range slices.Sorted(maps.Keys(nodes)) {
		rows = append(rows, slices.Concat([]string{fmt.Sprint(node)}, orDashes(inQuorum[node], 3), orDashes(asBroker[node], 5)))
	}
	return printTable(cmd, rows)
}

func describeMember(q extension.Quorum, member extension.QuorumMember) []string {
	role, progress := roleOf(q, member), member.Progress
	if progress == nil {
		return []string{role}
	}
	heard := "now"
	if !progress.Heard {
		heard = fmt.Sprintf("not for %v", (time.Duration(progress.SilenceMillis) * time.Millisecond).Round(100*time.Millisecond))
	}
	return []string{role, fmt.Sprint(q.Applied - min(progress.Match, q.Applied)), heard}
}

var outlooks = map[extension.Outlook]string{
	extension.CatchUp: "can catch up", extension.Rebuild: "will be rebuilt", extension.Complete: "complete; leads when it is back",
}

func printReplicas(cmd *cobra.Command, replicas []extension.ReplicaStatus) error {
	if len(replicas) == 0 {
		return printf(cmd, "\nEvery replica is in sync.\n")
	}
	rows := [][]string{{"TOPIC", "PARTITION", "BROKER", "STATE", "LEADER", "END", "LEADER HAS", "TO MOVE", "OUTLOOK"}}
	var totalBytes int64
	for _, r := range replicas {
		gap, outlook := []string{"-", "-", "-"}, outlooks[r.Outlook]
		switch {
		case r.Gap != nil:
			gap = []string{fmt.Sprint(r.Gap.End), fmt.Sprintf("%d to %d", r.Gap.LeaderStart, r.Gap.LeaderEnd), describeBytes(r.Gap.Bytes)}
			totalBytes += r.Gap.Bytes
		case r.Leader < 0:
			outlook = cmp.Or(outlook, "may lack records; waits for a leader")
		default:
			outlook = "unknown; its leader did not say"
		}
		row := []string{r.Topic, fmt.Sprint(r.Partition), fmt.Sprint(r.Node), string(r.State), describeNode(r.Leader)}
		rows = append(rows, slices.Concat(row, gap, []string{outlook}))
	}
	summary := plural(len(replicas), "replica") + " out of sync"
	if slices.ContainsFunc(replicas, func(r extension.ReplicaStatus) bool { return r.Gap != nil }) {
		summary += fmt.Sprintf(", with %s to move", describeBytes(totalBytes))
	}
	return printf(cmd, "\n%s\n%s.\n", formatTable(rows), summary)
}
