package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/task"
)

// The wait between two looks at the reassignments doubles from the first to the last.
const firstReassignmentPoll, lastReassignmentPoll = 50 * time.Millisecond, 2 * time.Second

// reassignment is one that is planned or running. For one that is running, the order of From is not known.
type reassignment struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	From      []int32 `json:"from"`
	To        []int32 `json:"to"`
}

func without(nodes, others []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(nodes), func(node int32) bool { return slices.Contains(others, node) })
}

func reassignmentRows(moves []reassignment) [][]string {
	rows := [][]string{{"TOPIC", "PARTITION", "FROM", "TO"}}
	for _, move := range moves {
		rows = append(rows, []string{move.Topic, fmt.Sprint(move.Partition), describeNodes(move.From), describeNodes(move.To)})
	}
	return rows
}

// listReassignments returns those that are running, in order.
func listReassignments(ctx context.Context, broker *kgo.Client) ([]reassignment, error) {
	response, err := kmsg.NewPtrListPartitionReassignmentsRequest().RequestWith(ctx, broker)
	if err != nil {
		return nil, refusal("list the reassignments", err, "")
	}
	moves := []reassignment{}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			moves = append(moves, reassignment{topic.Topic, p.Partition, without(p.Replicas, p.AddingReplicas), without(p.Replicas, p.RemovingReplicas)})
		}
	}
	slices.SortFunc(moves, func(a, b reassignment) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return moves, refusal("list the reassignments", kerr.ErrorForCode(response.ErrorCode), orBlank(response.ErrorMessage))
}

// alterReassignments begins moves, or cancels those of them that have not ended.
func alterReassignments(ctx context.Context, broker *kgo.Client, moves []reassignment, cancel bool) error {
	request, action := kadm.AlterPartitionAssignmentsReq{}, "reassign"
	for _, move := range moves {
		if cancel {
			move.To, action = nil, "cancel the reassignment of"
		}
		request.Assign(move.Topic, move.Partition, move.To)
	}
	answers, err := kadm.NewClient(broker).AlterPartitionAssignments(ctx, request)
	for _, answer := range answers.Sorted() {
		if answer.Err != nil && !errors.Is(answer.Err, kerr.NoReassignmentInProgress) {
			return refusal(fmt.Sprintf("%s %s-%d, though any others may have been changed", action, answer.Topic, answer.Partition), answer.Err, answer.ErrMessage)
		}
	}
	return refusal(action+" partitions", err, "")
}

func newReassignmentCommand(client *clientOptions) *cobra.Command {
	return newGroup("reassignment", "List, wait for, throttle and cancel the reassignments that are running",
		newReassignmentListCommand(client),
		newReassignmentWaitCommand(client),
		newReassignmentCancelCommand(client),
	)
}

func newReassignmentListCommand(client *clientOptions) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the reassignments that are running",
		Long:    `List the reassignments that are running. "broker cluster status" shows how much each new replica has to copy.`,
		Example: "  broker cluster reassignment list",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) error {
				moves, err := listReassignments(ctx, broker)
				if err != nil {
					return err
				}
				return printReport(cmd, moves, func() error { return printTable(cmd, reassignmentRows(moves)) })
			})
		},
	}
	addJSONFlag(cmd)
	return cmd
}

// reassignmentReport is what the commands that change reassignments print.
type reassignmentReport struct {
	Partitions     []reassignment `json:"partitions"`
	LiftedThrottle bool           `json:"lifted_throttle"`
}

const noneRunning = "no reassignment is running"

func (r reassignmentReport) describe(outcome string) string {
	if r.LiftedThrottle {
		return outcome + "; lifted the throttle"
	}
	return outcome
}

func newReassignmentWaitCommand(client *clientOptions) *cobra.Command {
	var throttle byteRate
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "Wait until no reassignment is running, and lift any throttle",
		Long: `Wait until no reassignment is running, and then lift the throttles that reassignments have left, whoever began them. A
topic whose throttled replicas are * keeps them. Interrupting the wait changes nothing, and --timeout does not bound it.`,
		Example: "  broker cluster reassignment wait\n  broker cluster reassignment wait --throttle 200MB",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			var moves []reassignment
			err := client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) (err error) {
				if moves, err = listReassignments(ctx, broker); err != nil || len(moves) == 0 || throttle.byteSize == 0 {
					return err
				}
				return setThrottle(ctx, broker, moves, throttle)
			})
			if err != nil {
				return err
			}
			scope := throttleScope{all: true}
			if throttle.byteSize > 0 {
				scope.own = copying(moves)
			}
			lifted, err := awaitReassignments(cmd, client, scope)
			if err != nil {
				return err
			}
			report := reassignmentReport{Partitions: moves, LiftedThrottle: lifted}
			return printResult(cmd, report, "%s", report.describe(noneRunning))
		},
	}
	cmd.Flags().Var(&throttle, "throttle", "first limit each broker's copying to this many bytes a second")
	addJSONFlag(cmd)
	return cmd
}

// awaitReassignments waits until none is running, and then calls liftThrottle. It outlasts failures that are shorter than the
// timeout, such as an election.
func awaitReassignments(cmd *cobra.Command, client *clientOptions, scope throttleScope) (lifted bool, _ error) {
	broker, err := client.connect(cmd.Context())
	if err != nil {
		return false, err
	}
	defer broker.Close()
	told, answered := 0, time.Now()
	for pause := firstReassignmentPoll; ; pause = min(2*pause, lastReassignmentPoll) {
		ctx, cancel := context.WithTimeout(cmd.Context(), client.timeout)
		running, err := listReassignments(ctx, broker)
		cancel()
		if err != nil && time.Since(answered) > client.timeout {
			return false, fmt.Errorf(`%w; go on with "broker cluster reassignment wait"`, err)
		}
		if err == nil {
			if len(running) == 0 {
				break
			}
			if answered = time.Now(); len(running) != told {
				told = len(running)
				printNote(cmd, "waiting for %s", plural(told, "partition"))
			}
		}
		if err := task.Sleep(cmd.Context(), pause); err != nil {
			return false, err
		}
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), client.timeout)
	defer cancel()
	return liftThrottle(ctx, broker, scope)
}

func newReassignmentCancelCommand(client *clientOptions) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cancel [TOPIC...]",
		Short: "Cancel the reassignments that are running",
		Long: `Cancel the reassignments of some topics, or of all. The partitions go back to the replicas that they had, and the
throttle of their topics is lifted.`,
		Example:           "  broker cluster reassignment cancel\n  broker cluster reassignment cancel orders",
		ValidArgsFunction: client.completeTopics(),
		RunE:              func(cmd *cobra.Command, topics []string) error { return cancelReassignments(cmd, client, topics) },
	}
	addYesFlag(cmd)
	addJSONFlag(cmd)
	return cmd
}

func cancelReassignments(cmd *cobra.Command, client *clientOptions, topics []string) error {
	var report reassignmentReport
	err := client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) error {
		moves, err := listReassignments(ctx, broker)
		report.Partitions = slices.DeleteFunc(moves, func(move reassignment) bool { return len(topics) > 0 && !slices.Contains(topics, move.Topic) })
		return cmp.Or(err, checkTopicsExist(ctx, kadm.NewClient(broker), topics))
	})
	count := plural(len(report.Partitions), "reassignment")
	if err == nil && len(report.Partitions) > 0 {
		err = cmp.Or(printPreview(cmd, reassignmentRows(report.Partitions)), confirm(cmd, "cancel %s, and drop what has been copied", count))
	}
	if err != nil {
		return err
	}
	return client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) error {
		if err := alterReassignments(ctx, broker, report.Partitions, true); err != nil {
			return err
		}
		report.LiftedThrottle, err = liftThrottle(ctx, broker, throttleScope{ended: report.Partitions})
		return cmp.Or(printResult(cmd, report, "%s", report.describe("cancelled "+count)), err)
	})
}

func checkTopicsExist(ctx context.Context, admin *kadm.Client, topics []string) error {
	for _, name := range topics {
		if _, err := lookUpTopic(ctx, admin, name, allPartitions); err != nil {
			return err
		}
	}
	return nil
}
