package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

type clusterReassignOptions struct {
	client    *clientOptions
	topics    []string
	partition int32
	factor    int
	lower     bool
	empty     int32
	replicas  nodeList
	throttle  byteRate
	dryRun    bool
}

// nodeList is the value of a flag that takes different nodes, with commas between them.
type nodeList []int32

func (*nodeList) Type() string { return "NODES" }

func (l *nodeList) String() string { return strings.Join(nodeNames(*l), ",") }

func (l *nodeList) Set(text string) error {
	*l = nil
	for item := range strings.SplitSeq(text, ",") {
		node, err := parseNode(item)
		if err != nil || slices.Contains(*l, node) {
			return cmp.Or(err, fmt.Errorf("it has node %d twice", node))
		}
		*l = append(*l, node)
	}
	return nil
}

func newClusterReassignCommand(client *clientOptions) *cobra.Command {
	options := clusterReassignOptions{client: client}
	cmd := &cobra.Command{
		Use:   "reassign [TOPIC...]",
		Short: "Change how many replicas topics have, or which brokers have them",
		Long: `Change how many replicas topics have, or which brokers have them. Without a TOPIC it takes all, internal ones too.

A new replica goes to a running broker: in a rack that the partition lacks if there is one, and then to the one with the
fewest replicas. Ending with fewer replicas needs a confirmation, and those that are out of sync go first.
Partitions that are being reassigned are left alone.

The command returns when the moves have begun. With --throttle it waits for them, and then lifts the throttle; if you
interrupt it they go on, and "broker cluster reassignment wait" takes over.`,
		Example: `  broker cluster reassign --replication-factor 3 --throttle 50MB
  broker cluster reassign scratch --replication-factor 2 --lower
  broker cluster reassign --empty 4 --dry-run
  broker cluster reassign orders -p 0 --replicas 4,1,2`,
		ValidArgsFunction: client.completeTopics(),
		RunE: func(cmd *cobra.Command, topics []string) error {
			switch options.topics = topics; {
			case cmd.Flags().Changed("replication-factor") && options.factor < 1:
				return usagef("--replication-factor must be at least 1")
			case options.lower && options.factor == 0:
				return usagef("--lower needs --replication-factor")
			case len(topics) != 1 && (options.replicas != nil || options.partition != allPartitions):
				return usagef("--replicas and --partition need one TOPIC")
			}
			return options.run(cmd)
		},
	}
	cmd.Flags().IntVar(&options.factor, "replication-factor", 0, "give each partition at least `N` replicas")
	cmd.Flags().BoolVar(&options.lower, "lower", false, "also drop the replicas beyond --replication-factor")
	addNodeFlag(cmd, client, &options.empty, "empty", "move the replicas off this broker")
	cmd.Flags().Var(&options.replicas, "replicas", "put the replicas on these brokers, with the preferred leader first")
	addPartitionFlag(cmd, &options.partition, "reassign this partition only")
	cmd.Flags().Var(&options.throttle, "throttle", "limit each broker's copying to this many bytes a second, such as 50MB")
	addDryRunFlag(cmd, &options.dryRun, "the moves")
	cmd.MarkFlagsOneRequired("replication-factor", "empty", "replicas")
	cmd.MarkFlagsMutuallyExclusive("replicas", "replication-factor")
	cmd.MarkFlagsMutuallyExclusive("replicas", "empty")
	addYesFlag(cmd)
	addJSONFlag(cmd)
	return cmd
}

// reassignPlan has the moves to make, and counts the partitions that are not among them for a reason worth telling.
type reassignPlan struct {
	moves        []reassignment
	busy, larger int
	// shrinking counts the moves that leave fewer replicas.
	shrinking int
}

func (p reassignPlan) describe(verb string) string {
	text := fmt.Sprintf("%s %s", verb, plural(len(p.moves), "partition"))
	if len(p.moves) == 0 {
		text = "there is nothing to move"
	}
	if p.busy > 0 {
		text += fmt.Sprintf("; left alone %s being reassigned already", plural(p.busy, "partition"))
	}
	if p.larger > 0 {
		text += fmt.Sprintf("; left %s with more replicas, which --lower would drop", plural(p.larger, "partition"))
	}
	return text
}

type reassignResult struct {
	DryRun bool `json:"dry_run"`
	reassignmentReport
}

func (o *clusterReassignOptions) run(cmd *cobra.Command) error {
	var plan reassignPlan
	err := o.client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) (err error) {
		plan, err = o.plan(ctx, broker)
		return err
	})
	if err == nil && len(plan.moves) > 0 {
		err = printPreview(cmd, reassignmentRows(plan.moves))
	}
	report := reassignResult{o.dryRun, reassignmentReport{Partitions: orEmpty(plan.moves)}}
	switch {
	case err != nil:
	case o.dryRun || len(plan.moves) == 0:
		return printResult(cmd, report, "%s", plan.describe("would reassign"))
	case plan.shrinking > 0:
		err = confirm(cmd, "leave %s with fewer replicas", plural(plan.shrinking, "partition"))
	}
	var throttled []reassignment
	if err == nil {
		err = o.client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) (err error) {
			throttled, err = o.begin(ctx, broker, plan.moves)
			return err
		})
	}
	if err != nil {
		return err
	}
	if o.throttle.byteSize == 0 {
		return printResult(cmd, report, "%s", plan.describe("began to reassign"))
	}
	printNote(cmd, `%s; if you interrupt this, lift the throttle with "broker cluster reassignment wait"`, plan.describe("began to reassign"))
	if report.LiftedThrottle, err = awaitReassignments(cmd, o.client, throttleScope{own: throttled}); err != nil {
		return err
	}
	return printResult(cmd, report, "%s", report.describe(noneRunning))
}

// begin returns the moves that it has throttled, which include those that were running.
func (o *clusterReassignOptions) begin(ctx context.Context, broker *kgo.Client, moves []reassignment) ([]reassignment, error) {
	if o.throttle.byteSize == 0 {
		return nil, alterReassignments(ctx, broker, moves, false)
	}
	running, err := listReassignments(ctx, broker)
	if err != nil {
		return nil, err
	}
	all := slices.Concat(running, moves)
	if err = setThrottle(ctx, broker, all, o.throttle); err == nil {
		err = alterReassignments(ctx, broker, moves, false)
	}
	if err != nil {
		return nil, fmt.Errorf(`%w; "broker cluster reassignment wait" lifts what is set of the throttle`, err)
	}
	return copying(all), nil
}

func (o *clusterReassignOptions) plan(ctx context.Context, broker *kgo.Client) (plan reassignPlan, err error) {
	admin := kadm.NewClient(broker)
	for _, name := range o.topics {
		if _, err := lookUpTopic(ctx, admin, name, o.partition); err != nil {
			return plan, err
		}
	}
	running, err := listReassignments(ctx, broker)
	if err != nil {
		return plan, err
	}
	cluster, err := admin.Metadata(ctx)
	if err != nil {
		return plan, refusal("describe the cluster", err, "")
	}
	planner, moving, lowered := newPlanner(cluster, o.empty), kadm.TopicsSet{}, map[string]int{}
	for _, move := range running {
		moving.Add(move.Topic, move.Partition)
	}
	for _, topic := range cluster.Topics.Sorted() {
		for _, p := range topic.Partitions.Sorted() {
			if len(o.topics) > 0 && !slices.Contains(o.topics, p.Topic) || o.partition != allPartitions && o.partition != p.Partition {
				continue
			} else if moving.Lookup(p.Topic, p.Partition) {
				plan.busy++
				continue
			}
			target, err := o.target(planner, p)
			if err != nil {
				return plan, fmt.Errorf("cannot reassign %s-%d: %w", p.Topic, p.Partition, err)
			}
			if !slices.Equal(target, p.Replicas) {
				plan.moves = append(plan.moves, reassignment{p.Topic, p.Partition, p.Replicas, target})
			}
			if len(target) < len(p.Replicas) {
				plan.shrinking, lowered[p.Topic] = plan.shrinking+1, len(target)
			} else if o.factor > 0 && len(target) > o.factor {
				plan.larger++
			}
		}
	}
	return plan, checkMinInSync(ctx, broker, lowered)
}

func (o *clusterReassignOptions) target(planner *planner, p kadm.PartitionDetail) ([]int32, error) {
	count := max(len(p.Replicas), o.factor)
	if o.lower {
		count = o.factor
	}
	switch absent := without(o.replicas, slices.Concat(planner.running, p.Replicas)); {
	case len(absent) > 0:
		return nil, fmt.Errorf("node %d is not among the running brokers, which are %s", absent[0], describeNodes(planner.running))
	case o.replicas != nil:
		return o.replicas, nil
	case count == len(p.Replicas) && !slices.Contains(p.Replicas, o.empty):
		return p.Replicas, nil
	}
	return planner.move(p.Replicas, p.ISR, count)
}

// checkMinInSync refuses to leave topics with fewer replicas than they want in sync.
func checkMinInSync(ctx context.Context, broker *kgo.Client, factors map[string]int) error {
	for topic, factor := range factors {
		settings, err := topicResource(topic).describe(ctx, broker)
		if err != nil {
			return err
		}
		for _, setting := range settings {
			if wanted, _ := strconv.Atoi(orBlank(setting.Value)); setting.Key == "min.insync.replicas" && wanted > factor {
				return fmt.Errorf(`topic %q has min.insync.replicas=%d; lower that first, with "broker topic alter %s --set min.insync.replicas=%d"`,
					topic, wanted, topic, factor)
			}
		}
	}
	return nil
}
