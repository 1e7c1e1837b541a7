// Produce within a transaction. A partition's first batch in each transaction is checked with the
// coordinator, in one step for the whole request. Later ones cost no more than any other batch.

package api

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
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
	var producer txn.Producer
	if producer, p.refusal = p.transactionalProducer(); p.refusal != nil {
		return
	}
	var unverified []*producedBatch
	var partitions []txn.Partition
	batches := p.batches
	for _, entry := range p.topics {
		topic := p.find(entry)
		if !p.holds(opWrite, onTopic, topic.Name) { // The append audits it.
			topic = replica.NoTopic(kerr.TopicAuthorizationFailed)
		}
		for i := range entry.partitions {
			if produced := &batches[i]; produced.transactional && p.beginVerification(&topic, produced, producer) {
				unverified, partitions = append(unverified, produced), append(partitions, txn.Partition{Topic: topic.Name, Index: produced.partition})
			}
		}
		batches = batches[entry.partitions:]
	}
	if len(unverified) == 0 {
		return
	}
	caller := p.caller(produceKIP890Version, string(p.transactionalID), producer.ID, producer.Epoch)
	verdict := p.verify(ctx, produceKIP890Version, caller, partitions)
	for i, produced := range unverified {
		produced.refusal = p.asProduceError(verdict(partitions[i]))
	}
}

// transactionalProducer returns the one producer that the transactional batches are from.
func (p *production) transactionalProducer() (producer txn.Producer, _ error) {
	if p.transactionalID == nil {
		return producer, errNoTransactionalID
	}
	if err := p.need(opWrite, onTransactionalID, kbin.UnsafeString(p.transactionalID)); err != nil {
		return producer, err
	}
	found := false
	for i := range p.batches {
		if b := batch.Batch(p.batches[i].bytes); p.batches[i].transactional {
			sender := txn.Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch()}
			if found && sender != producer {
				return producer, errManyProducers
			}
			producer, found = sender, true
		}
	}
	return producer, nil
}

// beginVerification reports whether the coordinator has to be asked about a batch.
func (p *production) beginVerification(topic *replica.Topic, produced *producedBatch, producer txn.Producer) bool {
	partition, err := p.admit(topic, produced)
	if produced.refusal = err; err != nil {
		return false
	}
	verified, open := partition.Log.BeginVerification(producer.ID, producer.Epoch)
	verified.NewEpoch = p.version >= produceKIP890Version
	produced.verified = verified
	return !open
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
