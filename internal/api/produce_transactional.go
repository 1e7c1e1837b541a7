// Produce within a transaction. A partition's first batch in each transaction is checked with the
// coordinator, in one step for the whole request. Later ones cost no more than any other batch.

package api

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/txn"
)

const produceKIP890Version = 12

var (
	errNoTransactionalID = fmt.Errorf("%w: a transactional batch needs a transactional id in its request", kerr.TransactionalIDAuthorizationFailed)
	errManyProducers     = fmt.Errorf("%w: the transactional batches of a request must have one producer id and epoch", kerr.InvalidProducerIDMapping)
)

func isTransactional(bytes []byte) bool {
	_, hasHeader := batch.Peek(bytes)
	return hasHeader && batch.Batch(bytes).IsTransactional()
}

// verifyBatches gives each transactional batch its leave to be appended, or the reason why it has none.
func (p *production) verifyBatches(ctx context.Context) {
	var unverified []*producedBatch
	var partitions []txn.Partition
	var first *producedBatch
	batches := p.batches
	for _, entry := range p.topics {
		topic := p.lookUp(entry)
		for i := range entry.partitions {
			produced := &batches[i]
			if !produced.transactional {
				continue
			}
			open := p.beginVerification(&topic, produced)
			if first == nil && produced.refusal == nil {
				first = produced
			}
			switch {
			case produced.refusal != nil:
			case produced.verified.ProducerID != first.verified.ProducerID || produced.verified.ProducerEpoch != first.verified.ProducerEpoch:
				produced.refusal = errManyProducers
			case !open:
				unverified, partitions = append(unverified, produced), append(partitions, txn.Partition{Topic: topic.Name, Index: produced.partition})
			}
		}
		batches = batches[entry.partitions:]
	}
	if len(unverified) == 0 {
		return
	}
	caller := p.caller(produceKIP890Version, string(p.transactionalID), first.verified.ProducerID, first.verified.ProducerEpoch)
	verdict := p.verify(ctx, produceKIP890Version, caller, partitions)
	for i, produced := range unverified {
		produced.refusal = p.asProduceError(verdict(partitions[i]))
	}
}

// beginVerification reports whether the batch's transaction is already open in its partition.
func (p *production) beginVerification(topic *replica.Topic, produced *producedBatch) (open bool) {
	if p.transactionalID == nil {
		produced.refusal = errNoTransactionalID
		return false
	}
	var partition replica.Partition
	if partition, produced.refusal = p.admit(topic, produced); produced.refusal != nil {
		return false
	}
	b := batch.Batch(produced.bytes)
	produced.verified, open = partition.Log.BeginVerification(b.ProducerID(), b.ProducerEpoch())
	produced.verified.NewEpoch = p.version >= produceKIP890Version
	return open
}

// asProduceError replaces the coordinator's passing troubles by an error that every producer retries.
func (p *production) asProduceError(err error) error {
	if kerr.IsRetriable(err) || errors.Is(err, kerr.ConcurrentTransactions) && p.version < produceKIP890Version {
		return recoded(kerr.NotEnoughReplicas, err)
	}
	return err
}

func appendTransactional(partition replica.Partition, produced *producedBatch) (write replica.Write, err error) {
	if err = produced.refusal; err == nil {
		write, err = partition.AppendVerified(produced.bytes, produced.verified)
	}
	if err != nil && (kerr.IsRetriable(err) || errors.Is(err, kerr.ConcurrentTransactions)) {
		partition.Log.Defer(produced.bytes)
	}
	return write, err
}
