// EndTxn, versions 0 to 5. Version 5 follows KIP-890: it raises the epoch, and answers with the id and
// epoch for the next transaction.
//
// Kafka answers once the outcome is stored. This also waits for the markers, for up to a second.

package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/txn"
)

func (c call) endTxn(ctx context.Context, request *kmsg.EndTxnRequest) *kmsg.EndTxnResponse {
	const kip890Version = 5
	var next txn.Producer
	err := c.need(opWrite, onTransactionalID, request.TransactionalID)
	if err == nil {
		next, err = c.transactions.End(ctx, c.caller(kip890Version, request.TransactionalID, request.ProducerID, request.ProducerEpoch), request.Commit)
	}
	if err != nil {
		next = txn.NoProducer
	}
	return &kmsg.EndTxnResponse{ErrorCode: c.codeOfFencing(producerFencedVersion, err), ProducerID: next.ID, ProducerEpoch: next.Epoch}
}
