// InitProducerId, versions 0 to 5. From version 3 a producer sends the id and epoch that it has;
// without a transactional id it gets a new id all the same.
//
// An open transaction is aborted within the request, where Kafka has the client ask again. It is left
// alone if the request comes from a producer that has been fenced.

package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/txn"
)

func (c call) initProducerID(ctx context.Context, request *kmsg.InitProducerIDRequest) *kmsg.InitProducerIDResponse {
	const fencedVersion = 4
	producer, err := c.nextProducer(ctx, request)
	if err != nil {
		producer = txn.NoProducer
	}
	return &kmsg.InitProducerIDResponse{ErrorCode: c.codeOfFencing(fencedVersion, err), ProducerID: producer.ID, ProducerEpoch: producer.Epoch}
}

func (c call) nextProducer(ctx context.Context, request *kmsg.InitProducerIDRequest) (txn.Producer, error) {
	switch err := c.needToProduce(request.TransactionalID); {
	case err != nil:
		return txn.NoProducer, err
	case (request.ProducerID == -1) != (request.ProducerEpoch == -1):
		return txn.NoProducer, kerr.InvalidRequest
	case request.TransactionalID == nil:
		return c.transactions.NewProducer()
	}
	claimed := txn.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch}
	return c.transactions.InitProducer(ctx, *request.TransactionalID, request.TransactionTimeoutMillis, claimed)
}

// needToProduce gives a plain producer id to any caller that may write to some topic.
func (c call) needToProduce(transactionalID *string) error {
	switch {
	case transactionalID != nil:
		return c.need(opWrite, onTransactionalID, *transactionalID)
	case c.holdsOnCluster(opIdempotentWrite), c.authorizer.AllowsSome(c.replicas.Image(), c.who(), opWrite, onTopic):
		return nil
	}
	return c.needOnCluster(opIdempotentWrite)
}
