package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
)

const noBroker = -1

type clusterReassignOptions struct {
	factor int
	empty  int32
	dryRun bool
}

func newClusterReassignCommand(client *clientOptions) *cobra.Command {
	var options clusterReassignOptions
	cmd := &cobra.Command{
		Use:   "reassign [TOPIC...]",
		Short: "Give topics more replicas, or move a broker's replicas to the others",
		Long: `Give topics more replicas, or move a broker's replicas to the others. Without a TOPIC it takes all, internal ones too.

A new replica goes to a running broker: in a rack that the partition lacks if there is one, and then to the one with the
fewest replicas. Partitions that are being reassigned are left alone. The command returns when the moves have begun, and
"broker cluster status" shows what is left. For any other plan, or a throttle, use Kafka's kafka-reassign-partitions.sh.`,
		Example: "  broker cluster reassign --replication-factor 3\n  broker cluster reassign --empty 4 --dry-run",
		RunE: func(cmd *cobra.Command, topics []string) error {
			switch flags := cmd.Flags(); {
			case flags.Changed("replication-factor") && options.factor < 1:
				return usagef("--replication-factor must be at least 1")
			case !flags.Changed("empty"):
				options.empty = noBroker
			case options.empty < 0:
				return usagef("--empty takes a node.id")
			}
			return client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error { return options.run(ctx, cmd, admin, topics) })
		},
	}
	cmd.Flags().IntVar(&options.factor, "replication-factor", 0, "give each partition at least `N` replicas")
	cmd.Flags().Int32Var(&options.empty, "empty", 0, "move the replicas off this `BROKER`")
	cmd.Flags().BoolVar(&options.dryRun, "dry-run", false, "print the moves, and change nothing")
	cmd.MarkFlagsOneRequired("replication-factor", "empty")
	return cmd
}

func (o *clusterReassignOptions) run(ctx context.Context, cmd *cobra.Command, admin *kadm.Client, topics []string) error {
	for _, name := range topics {
		if _, err := lookUpTopic(ctx, admin, name, allPartitions); err != nil {
			return err
		}
	}
	cluster, err := admin.Metadata(ctx)
	var moving kadm.ListPartitionReassignmentsResponses
	if err == nil {
		moving, err = admin.ListPartitionReassignments(ctx, cluster.Topics.TopicsSet())
	}
	if err != nil {
		return refusal("describe the cluster", err, "")
	}
	planner, request := newPlanner(cluster, o.empty), kadm.AlterPartitionAssignmentsReq{}
	rows, busy := [][]string{{"TOPIC", "PARTITION", "FROM", "TO"}}, 0
	for _, topic := range cluster.Topics.Sorted() {
		for _, p := range topic.Partitions.Sorted() {
			switch _, isMoving := moving[p.Topic][p.Partition]; {
			case len(topics) > 0 && !slices.Contains(topics, p.Topic):
			case isMoving:
				busy++
			case len(p.Replicas) < o.factor || slices.Contains(p.Replicas, o.empty):
				target, err := planner.move(p.Replicas, max(len(p.Replicas), o.factor))
				if err != nil {
					return fmt.Errorf("cannot reassign %s-%d: %w", p.Topic, p.Partition, err)
				}
				request.Assign(p.Topic, p.Partition, target)
				rows = append(rows, []string{p.Topic, fmt.Sprint(p.Partition), describeNodes(p.Replicas), describeNodes(target)})
			}
		}
	}
	var others string
	if busy > 0 {
		others = fmt.Sprintf("; left alone %s being reassigned already", plural(busy, "partition"))
	}
	switch count := plural(len(rows)-1, "partition"); {
	case len(rows) == 1:
		return printf(cmd, "there is nothing to move%s\n", others)
	case o.dryRun:
		return errors.Join(printTable(cmd, rows), printf(cmd, "would reassign %s%s\n", count, others))
	default:
		if err := beginMoves(ctx, admin, request); err != nil {
			return err
		}
		return errors.Join(printTable(cmd, rows), printf(cmd, "began to reassign %s%s\n", count, others))
	}
}

func beginMoves(ctx context.Context, admin *kadm.Client, request kadm.AlterPartitionAssignmentsReq) error {
	answers, err := admin.AlterPartitionAssignments(ctx, request)
	if err != nil {
		return refusal("reassign partitions", err, "")
	}
	for _, answer := range answers.Sorted() {
		if answer.Err != nil {
			return refusal(fmt.Sprintf("reassign %s-%d, though others may have begun", answer.Topic, answer.Partition), answer.Err, answer.ErrMessage)
		}
	}
	return nil
}

// planner chooses replicas, and keeps count of what each broker will have.
type planner struct {
	// running leaves out the broker that is being emptied.
	running         []int32
	leaving         int32
	racks           map[int32]string
	replicas, leads map[int32]int
}

func newPlanner(cluster kadm.Metadata, leaving int32) *planner {
	p := &planner{leaving: leaving, racks: map[int32]string{}, replicas: map[int32]int{}, leads: map[int32]int{}}
	for _, broker := range cluster.Brokers {
		if p.racks[broker.NodeID] = *cmp.Or(broker.Rack, new("")); broker.NodeID != leaving {
			p.running = append(p.running, broker.NodeID)
		}
	}
	cluster.Topics.EachPartition(func(partition kadm.PartitionDetail) {
		for i, node := range partition.Replicas {
			if p.replicas[node]++; i == 0 {
				p.leads[node]++
			}
		}
	})
	return p
}

// move keeps the replicas that may stay, and puts first the running one that is first in the fewest partitions.
func (p *planner) move(current []int32, count int) ([]int32, error) {
	target := slices.DeleteFunc(slices.Clone(current), func(node int32) bool { return node == p.leaving })
	for len(target) < count {
		inRack := map[string]int{}
		for _, node := range target {
			inRack[p.racks[node]]++
		}
		free := slices.DeleteFunc(slices.Clone(p.running), func(node int32) bool { return slices.Contains(target, node) })
		if len(free) == 0 {
			return nil, fmt.Errorf("it needs %d brokers, and there are only %d for it; start another", count, len(target))
		}
		chosen := slices.MinFunc(free, func(a, b int32) int {
			return cmp.Or(inRack[p.racks[a]]-inRack[p.racks[b]], p.replicas[a]-p.replicas[b], cmp.Compare(a, b))
		})
		target = append(target, chosen)
		p.replicas[chosen]++
	}
	p.leads[current[0]]--
	first := 0
	for i, node := range target {
		if slices.Contains(p.running, node) && (p.leads[node] < p.leads[target[first]] || !slices.Contains(p.running, target[first])) {
			first = i
		}
	}
	p.leads[target[first]]++
	return slices.Concat(target[first:], target[:first]), nil
}
