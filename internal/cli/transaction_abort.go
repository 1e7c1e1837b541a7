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

const (
	transactionStateTopic = "__transaction_state"
	// usualMaxTimeout is the default of transaction.max.timeout.ms.
	usualMaxTimeout = 15 * time.Minute
	abortPoll       = 50 * time.Millisecond
)

type transactionAbortOptions struct {
	client    *clientOptions
	topic     string
	partition int32
	// startOffset is unknownOffset for the oldest.
	startOffset int64
	force       bool
}

func newTransactionAbortCommand(client *clientOptions) *cobra.Command {
	options := transactionAbortOptions{client: client}
	cmd := &cobra.Command{
		Use:   "abort TOPIC --partition N",
		Short: "Abort the transaction that holds a partition's stable offset",
		Long: `Abort the oldest open transaction in a partition, which is the one that read_committed consumers wait for.

One that is ongoing is aborted in all its partitions, by fencing its producer, which must then be started again. One
that is hanging gets an abort marker in this partition. One that is committing or aborting is left alone.`,
		Example:           "  broker transaction abort orders -p 3\n  broker transaction abort orders -p 3 --start-offset 1200 --yes",
		Args:              wantArgs("TOPIC"),
		ValidArgsFunction: firstArg(client.completeTopics()),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch options.topic = args[0]; {
			case options.partition == allPartitions:
				return usagef(`--partition is missing; see "broker transaction list"`)
			case !cmd.Flags().Changed("start-offset"):
				options.startOffset = unknownOffset
			case options.startOffset < 0:
				return usagef("--start-offset must not be negative")
			}
			return options.run(cmd)
		},
	}
	addPartitionFlag(cmd, &options.partition, "the partition that is held up")
	cmd.Flags().Int64Var(&options.startOffset, "start-offset", 0, "abort the one that starts at this `OFFSET`, or none (default: the oldest)")
	cmd.Flags().BoolVar(&options.force, "force", false, "abort one that looks hanging, although its coordinator may know it")
	addYesFlag(cmd)
	addJSONFlag(cmd)
	return cmd
}

func (o *transactionAbortOptions) run(cmd *cobra.Command) error {
	var shown openTransaction
	err := o.client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) (err error) {
		shown, err = o.find(ctx, broker)
		return err
	})
	if err != nil {
		return err
	}
	what := fmt.Sprintf("the hanging transaction of producer %d in %s-%d", shown.ProducerID, o.topic, o.partition)
	if shown.State == transactionOngoing {
		what = fmt.Sprintf("the transaction of %q in all its partitions, by fencing its producer", *shown.TransactionalID)
	}
	if err := printPreview(cmd, transactionRows(shown)); err != nil {
		return err
	}
	if err := confirm(cmd, "abort %s", what); err != nil {
		return err
	}
	return o.client.exchange(cmd, func(ctx context.Context, broker *kgo.Client) error {
		t, err := o.find(ctx, broker)
		if err != nil {
			return err
		} else if keyOfTransaction(t.producer) != keyOfTransaction(shown.producer) || t.State != shown.State {
			return errors.New("that transaction has ended or changed meanwhile, so nothing was aborted")
		}
		if err := abortTransaction(ctx, broker, t); err != nil {
			return err
		}
		return printResult(cmd, t, "aborted %s", what)
	})
}

// find returns the open transaction that is meant, if it may be aborted.
func (o *transactionAbortOptions) find(ctx context.Context, broker *kgo.Client) (t openTransaction, err error) {
	admin, where := kadm.NewClient(broker), topicPartition{o.topic, o.partition}
	if _, err := lookUpTopic(ctx, admin, o.topic, o.partition); err != nil {
		return t, err
	}
	open, err := findTransactions(ctx, admin, kadm.TopicsSet{o.topic: {o.partition: {}}})
	if err != nil || len(open) == 0 {
		return t, cmp.Or(err, fmt.Errorf("no transaction is open in %s", where))
	}
	at := slices.IndexFunc(open, func(t openTransaction) bool { return o.startOffset == unknownOffset || o.startOffset == t.StartOffset })
	if at < 0 {
		return t, fmt.Errorf("no open transaction starts at offset %d of %s; the oldest now starts at %d", o.startOffset, where, open[0].StartOffset)
	}
	switch t = open[at]; {
	case t.State == transactionCommitting, t.State == transactionAborting:
		return t, fmt.Errorf(`the transaction of %q is %s, and ends when %s can take its marker; see "broker cluster status"`, *t.TransactionalID, t.State, where)
	case t.TransactionalID == nil && !o.force:
		return t, checkUnknownProducer(ctx, broker, t)
	}
	return t, nil
}

// checkUnknownProducer looks for other reasons why no coordinator shows a producer. A marker would tear a
// transaction that goes on to commit.
func checkUnknownProducer(ctx context.Context, broker *kgo.Client, t openTransaction) error {
	const advice = "; if you are sure that it is hanging, give --force"
	topics, _ := kadm.NewClient(broker).ListTopicsWithInternal(ctx, transactionStateTopic) // ACLs may hide it.
	for _, p := range topics[transactionStateTopic].Partitions.Sorted() {
		if p.Leader < 0 {
			return fmt.Errorf("%s-%d has no leader, and may hold the transaction of producer %d"+advice, p.Topic, p.Partition, t.ProducerID)
		}
	}
	if time.Since(time.UnixMilli(t.producer.LastTimestamp)) > usualMaxTimeout {
		return nil
	}
	_, err := findACLs(ctx, broker, []aclEntry{{
		ResourceType: kmsg.ACLResourceTypeCluster, Pattern: kmsg.ACLResourcePatternTypeAny, Operation: kmsg.ACLOperationAny, Permission: kmsg.ACLPermissionTypeAny,
	}})
	if errors.Is(err, kerr.SecurityDisabled) {
		return nil
	}
	return fmt.Errorf("producer %d has written within %s, and ACLs may be hiding its transactional id from you"+advice, t.ProducerID, exactDuration(usualMaxTimeout))
}

// abortTransaction returns when the partition no longer has the transaction open.
func abortTransaction(ctx context.Context, broker *kgo.Client, t openTransaction) error {
	admin, partition := kadm.NewClient(broker), kadm.TopicsSet{t.Topic: {t.Partition: {}}}
	if t.State == transactionOngoing {
		if err := fenceProducer(ctx, broker, t); err != nil {
			return refusal(fmt.Sprintf("fence the producer of %q", *t.TransactionalID), err, "")
		}
	} else {
		answers, err := admin.WriteTxnMarkers(ctx, kadm.TxnMarkers{
			ProducerID: t.ProducerID, ProducerEpoch: t.ProducerEpoch, CoordinatorEpoch: max(t.producer.CoordinatorEpoch, 0), Topics: partition,
		})
		answers.EachPartition(func(answer kadm.TxnMarkersPartitionResponse) { err = cmp.Or(err, answer.Err) })
		if err != nil {
			return refusal("write the abort marker", err, "")
		}
	}
	for {
		open, err := openProducers(ctx, admin, partition)
		if err == nil && !slices.ContainsFunc(open, func(p kadm.DescribedProducer) bool { return keyOfTransaction(p) == keyOfTransaction(t.producer) }) {
			return nil
		}
		if task.Sleep(ctx, abortPoll) != nil {
			return fmt.Errorf(`the abort has begun, but %s-%d has no marker yet; see "broker transaction list"`, t.Topic, t.Partition)
		}
	}
}

// fenceProducer does what a new producer with the same id would. It does not ask again when Kafka says that the abort is
// under way, since that might fence the producer's successor.
func fenceProducer(ctx context.Context, broker *kgo.Client, t openTransaction) error {
	request := kmsg.NewPtrInitProducerIDRequest()
	request.TransactionalID, request.TransactionTimeoutMillis = t.TransactionalID, *t.TimeoutMillis
	response, err := request.RequestWith(ctx, broker)
	if err != nil || response.ErrorCode == kerr.ConcurrentTransactions.Code {
		return err
	}
	return kerr.ErrorForCode(response.ErrorCode)
}
