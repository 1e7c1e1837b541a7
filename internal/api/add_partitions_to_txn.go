// AddPartitionsToTxn, versions 0 to 5. Producers use 0 to 3. From version 4 the request is the one that
// brokers send each other: it lists transactions, and may only verify their partitions.

package api

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/txn"
)

const addPartitionsBrokerVersion = 4

func (c call) addPartitionsToTxn(ctx context.Context, request *kmsg.AddPartitionsToTxnRequest) *kmsg.AddPartitionsToTxnResponse {
	response := kmsg.NewPtrAddPartitionsToTxnResponse()
	if c.version >= addPartitionsBrokerVersion {
		err := c.needOnCluster(opClusterAction)
		if err == nil {
			err = c.transactions.AwaitSender(ctx, request)
		}
		if response.ErrorCode = c.code(err); err == nil {
			response.Transactions = make([]kmsg.AddPartitionsToTxnResponseTransaction, len(request.Transactions))
			sideBySide(len(request.Transactions), func(i int) { response.Transactions[i] = c.addToTransaction(ctx, request.Transactions[i]) })
		}
		return response
	}
	transaction := kmsg.AddPartitionsToTxnRequestTransaction{
		TransactionalID: request.TransactionalID, ProducerID: request.ProducerID, ProducerEpoch: request.ProducerEpoch,
	}
	for _, topic := range request.Topics {
		transaction.Topics = append(transaction.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic(topic))
	}
	for _, topic := range c.addToTransaction(ctx, transaction).Topics {
		answers := kmsg.AddPartitionsToTxnResponseTopic{Topic: topic.Topic}
		for _, answer := range topic.Partitions {
			answers.Partitions = append(answers.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition(answer))
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}

func (c call) addToTransaction(ctx context.Context, asked kmsg.AddPartitionsToTxnRequestTransaction) kmsg.AddPartitionsToTxnResponseTransaction {
	var partitions []txn.Partition
	for _, topic := range asked.Topics {
		partitions = appendPartitions(partitions, topic.Topic, topic.Partitions)
	}
	partitions, _ = distinct(partitions, func(partition txn.Partition) txn.Partition { return partition })
	refusals, err := c.addOrVerify(ctx, asked, partitions)

	answer := kmsg.AddPartitionsToTxnResponseTransaction{TransactionalID: asked.TransactionalID}
	for topic, indexes := range txn.ByTopic(partitions) {
		answers := kmsg.AddPartitionsToTxnResponseTransactionTopic{Topic: topic}
		for _, index := range indexes {
			code := c.codeOfFencing(producerFencedVersion, cmp.Or(refusals[txn.Partition{Topic: topic, Index: index}], err))
			answers.Partitions = append(answers.Partitions, kmsg.AddPartitionsToTxnResponseTransactionTopicPartition{Partition: index, ErrorCode: code})
		}
		answer.Topics = append(answer.Topics, answers)
	}
	return answer
}

// addOrVerify returns the errors of particular partitions, and the error of all the others.
func (c call) addOrVerify(ctx context.Context, asked kmsg.AddPartitionsToTxnRequestTransaction, partitions []txn.Partition) (map[txn.Partition]error, error) {
	fromProducer := c.version < addPartitionsBrokerVersion
	if fromProducer && !c.may(opWrite, onTransactionalID, asked.TransactionalID) {
		return nil, kerr.TransactionalIDAuthorizationFailed
	}
	refusals, image := map[txn.Partition]error{}, c.replicas.Image()
	for _, partition := range partitions {
		switch topic, exists := image.Topic(partition.Topic); {
		case replica.IsInternal(partition.Topic) && (fromProducer || partition.Topic != replica.OffsetsTopic),
			fromProducer && !c.may(opWrite, onTopic, partition.Topic):
			refusals[partition] = kerr.TopicAuthorizationFailed
		case !exists || partition.Index < 0 || partition.Index >= topic.PartitionCount:
			refusals[partition] = kerr.UnknownTopicOrPartition
		}
	}
	if len(refusals) > 0 {
		return refusals, kerr.OperationNotAttempted
	}
	caller := c.caller(addPartitionsBrokerVersion, asked.TransactionalID, asked.ProducerID, asked.ProducerEpoch)
	if !asked.VerifyOnly {
		return nil, c.transactions.AddPartitions(ctx, caller, partitions)
	}
	missing, err := c.transactions.Missing(ctx, caller, partitions)
	for partition := range missing {
		refusals[partition] = cmp.Or(err, error(kerr.TransactionAbortable))
	}
	return refusals, err
}

func appendPartitions(partitions []txn.Partition, topic string, indexes []int32) []txn.Partition {
	for _, index := range indexes {
		partitions = append(partitions, txn.Partition{Topic: topic, Index: index})
	}
	return partitions
}
