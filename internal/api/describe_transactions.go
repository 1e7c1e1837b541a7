// DescribeTransactions, version 0.
//
// An id that is named again is described only once.

package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/txn"
)

func (c call) describeTransactions(ctx context.Context, request *kmsg.DescribeTransactionsRequest) *kmsg.DescribeTransactionsResponse {
	response := kmsg.NewPtrDescribeTransactionsResponse()
	ids, _ := distinct(request.TransactionalIDs, func(id string) string { return id })
	for _, id := range ids {
		if err := c.need(opDescribe, onTransactionalID, id); err != nil {
			response.TransactionStates = append(response.TransactionStates,
				kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id, ErrorCode: c.code(err)})
			continue
		}
		found, err := c.transactions.Describe(ctx, id)
		answer := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id, ErrorCode: c.code(err)}
		if err == nil {
			answer.State, answer.TimeoutMillis, answer.StartTimestamp = found.State.String(), found.TimeoutMs, found.StartedMs
			answer.ProducerID, answer.ProducerEpoch = found.Producer.ID, found.Producer.Epoch
			for topic, indexes := range txn.ByTopic(found.Partitions) {
				if c.holds(opDescribe, onTopic, topic) {
					answer.Topics = append(answer.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: topic, Partitions: indexes})
				}
			}
		}
		response.TransactionStates = append(response.TransactionStates, answer)
	}
	return response
}
