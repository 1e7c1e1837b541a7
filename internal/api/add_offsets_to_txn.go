// AddOffsetsToTxn, versions 0 to 4. It adds the partition of __consumer_offsets that holds a group.
// Producers that follow KIP-890 leave that to TxnOffsetCommit.

package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/txn"
)

func (c call) addOffsetsToTxn(ctx context.Context, request *kmsg.AddOffsetsToTxnRequest) *kmsg.AddOffsetsToTxnResponse {
	if err := c.needToCommitInTransaction(request.TransactionalID, request.Group); err != nil {
		return &kmsg.AddOffsetsToTxnResponse{ErrorCode: c.code(err)}
	}
	index, err := c.groups.Partition(request.Group)
	if err == nil {
		caller := txn.Caller{TransactionalID: request.TransactionalID, Producer: txn.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch}}
		err = c.transactions.AddPartitions(ctx, caller, []txn.Partition{{Topic: replica.OffsetsTopic, Index: index}})
	}
	return &kmsg.AddOffsetsToTxnResponse{ErrorCode: c.codeOfFencing(producerFencedVersion, err)}
}
