package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
)

// transactionState is what the coordinator makes of a transaction that is open in a partition.
type transactionState string

const (
	transactionOngoing    transactionState = "ongoing"
	transactionCommitting transactionState = "committing"
	transactionAborting   transactionState = "aborting"
	transactionHanging    transactionState = "hanging"
)

// openTransaction is one partition's part of a transaction.
type openTransaction struct {
	Topic         string           `json:"topic"`
	Partition     int32            `json:"partition"`
	StartOffset   int64            `json:"start_offset"`
	ProducerID    int64            `json:"producer_id"`
	ProducerEpoch int16            `json:"producer_epoch"`
	State         transactionState `json:"state"`
	// TransactionalID is nil if no coordinator shows the producer.
	TransactionalID *string `json:"transactional_id"`
	// Began and TimeoutMillis are nil for one that is hanging.
	Began         *time.Time `json:"began"`
	TimeoutMillis *int32     `json:"timeout_ms"`
	producer      kadm.DescribedProducer
}

func newTransactionCommand() *cobra.Command {
	client := new(clientOptions)
	cmd := newGroup("transaction", "List open transactions, and abort one that holds up consumers",
		newTransactionListCommand(client),
		newTransactionAbortCommand(client),
	)
	client.addFlags(cmd)
	return cmd
}

func newTransactionListCommand(client *clientOptions) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list [TOPIC...]",
		Short: "List the transactions that are open in each partition",
		Long: `List the transactions that are open in each partition. A read_committed consumer stops at the first START.

One that is ongoing ends by its TIMEOUT at the latest. One that is committing or aborting waits for its markers. One that
is hanging is not known to its coordinator, and stays until "broker transaction abort" ends it. With ACLs, one whose
transactional id you may not describe looks hanging too.`,
		Example:           "  broker transaction list\n  broker transaction list orders --json",
		ValidArgsFunction: client.completeTopics(),
		RunE: func(cmd *cobra.Command, topics []string) error {
			return client.administer(cmd, func(ctx context.Context, admin *kadm.Client) error { return listTransactions(ctx, cmd, admin, topics) })
		},
	}
	addJSONFlag(cmd)
	return cmd
}

func listTransactions(ctx context.Context, cmd *cobra.Command, admin *kadm.Client, names []string) error {
	if err := checkTopicsExist(ctx, admin, names); err != nil {
		return err
	}
	topics, err := admin.ListTopicsWithInternal(ctx, names...)
	if err != nil {
		return refusal("list the topics", err, "")
	}
	led, offline := kadm.TopicsSet{}, 0
	topics.EachPartition(func(p kadm.PartitionDetail) {
		if p.Leader < 0 {
			offline++
		} else {
			led.Add(p.Topic, p.Partition)
		}
	})
	if offline > 0 {
		printNote(cmd, "note: left out %s without a leader", plural(offline, "partition"))
	}
	open, err := findTransactions(ctx, admin, led)
	if err != nil {
		return err
	}
	return printReport(cmd, orEmpty(open), func() error { return printTable(cmd, transactionRows(open...)) })
}

func transactionRows(open ...openTransaction) [][]string {
	rows := [][]string{{"TOPIC", "PARTITION", "START", "STATE", "AGE", "TIMEOUT", "PRODUCER", "TRANSACTIONAL ID"}}
	for _, t := range open {
		age, timeout := "-", "-"
		if t.Began != nil {
			age, timeout = exactDuration(max(time.Since(*t.Began).Round(time.Second), time.Second)), exactDuration(time.Duration(*t.TimeoutMillis)*time.Millisecond)
		}
		rows = append(rows, []string{
			t.Topic, fmt.Sprint(t.Partition), fmt.Sprint(t.StartOffset), string(t.State), age, timeout, fmt.Sprint(t.ProducerID), orDash(t.TransactionalID),
		})
	}
	return rows
}

// findTransactions returns those that were open both before and after their coordinators were asked, so that one which
// has just ended does not look hanging. The oldest in each partition comes first.
func findTransactions(ctx context.Context, admin *kadm.Client, partitions kadm.TopicsSet) ([]openTransaction, error) {
	before, err := openProducers(ctx, admin, partitions)
	if len(before) == 0 {
		return nil, err
	}
	var known map[int64]*kadm.DescribedTransaction
	err = askCoordinators(ctx, func() (err error) {
		known, err = describeCoordinated(ctx, admin, before)
		return err
	})
	if err != nil {
		return nil, refusal("ask the transaction coordinators", err, "")
	}
	affected, wasOpen := kadm.TopicsSet{}, map[transactionKey]bool{}
	for _, p := range before {
		affected.Add(p.Topic, p.Partition)
		wasOpen[keyOfTransaction(p)] = true
	}
	after, err := openProducers(ctx, admin, affected)
	var open []openTransaction
	for _, p := range after {
		if wasOpen[keyOfTransaction(p)] {
			open = append(open, classifyTransaction(p, known[p.ProducerID]))
		}
	}
	return open, err
}

// transactionKey tells a transaction from its producer's next.
type transactionKey struct {
	topicPartition
	producer, start int64
}

func keyOfTransaction(p kadm.DescribedProducer) transactionKey {
	return transactionKey{topicPartition{p.Topic, p.Partition}, p.ProducerID, p.CurrentTxnStartOffset}
}

// openProducers returns those that are in a transaction, in order of partition and start.
func openProducers(ctx context.Context, admin *kadm.Client, partitions kadm.TopicsSet) (open []kadm.DescribedProducer, err error) {
	if len(partitions) == 0 {
		return nil, nil
	}
	described, err := admin.DescribeProducers(ctx, partitions)
	if err != nil {
		return nil, refusal("describe the producers", err, "")
	}
	for _, p := range described.SortedPartitions() {
		if p.Err != nil {
			return nil, refusal(fmt.Sprintf("describe the producers of %s-%d", p.Topic, p.Partition), p.Err, p.ErrMessage)
		}
		producers := slices.DeleteFunc(p.ActiveProducers.Sorted(), func(p kadm.DescribedProducer) bool { return p.CurrentTxnStartOffset < 0 })
		slices.SortFunc(producers, func(a, b kadm.DescribedProducer) int {
			return cmp.Compare(a.CurrentTxnStartOffset, b.CurrentTxnStartOffset)
		})
		open = append(open, producers...)
	}
	return open, nil
}

// describeCoordinated returns what the coordinators know, by producer id.
func describeCoordinated(ctx context.Context, admin *kadm.Client, producers []kadm.DescribedProducer) (map[int64]*kadm.DescribedTransaction, error) {
	var ids []int64
	for _, p := range producers {
		ids = append(ids, p.ProducerID)
	}
	slices.Sort(ids)
	listed, err := admin.ListTransactions(ctx, slices.Compact(ids), nil)
	if err != nil || len(listed) == 0 {
		return nil, err
	}
	described, err := admin.DescribeTransactions(ctx, listed.TransactionalIDs()...)
	known := map[int64]*kadm.DescribedTransaction{}
	for _, t := range described {
		known[t.ProducerID], err = &t, cmp.Or(err, t.Err)
	}
	return known, err
}

func classifyTransaction(p kadm.DescribedProducer, known *kadm.DescribedTransaction) openTransaction {
	t := openTransaction{
		Topic: p.Topic, Partition: p.Partition, StartOffset: p.CurrentTxnStartOffset, ProducerID: p.ProducerID, ProducerEpoch: p.ProducerEpoch,
		State: transactionHanging, producer: p,
	}
	if known == nil {
		return t
	}
	switch t.TransactionalID = &known.TxnID; {
	case known.State == "Ongoing" && known.Topics.Lookup(p.Topic, p.Partition):
		t.State = transactionOngoing
	case known.State == "PrepareCommit":
		t.State = transactionCommitting
	case known.State == "PrepareAbort", known.State == "PrepareEpochFence":
		t.State = transactionAborting
	default:
		return t
	}
	t.Began, t.TimeoutMillis = new(time.UnixMilli(known.StartTimestamp).UTC()), &known.TimeoutMillis
	return t
}
