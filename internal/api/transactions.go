// What the requests within a transaction have in common.

package api

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/cordwood/cordwood/internal/txn"
)

// producerFencedVersion is the first version of AddPartitionsToTxn, AddOffsetsToTxn and EndTxn that knows
// PRODUCER_FENCED.
const producerFencedVersion = 2

var errNoProducer = fmt.Errorf("%w: a transaction needs a producer id and epoch", kerr.InvalidProducerIDMapping)

// caller describes the sender of a request whose versions follow KIP-890 from the given one on.
func (c call) caller(kip890Version int16, id string, producerID int64, producerEpoch int16) txn.Caller {
	caller := txn.Caller{TransactionalID: id, Producer: txn.Producer{ID: producerID, Epoch: producerEpoch}}
	if c.version >= kip890Version {
		caller.Version = txn.EpochPerTransaction
	}
	return caller
}

// codeOfFencing is code for a request whose versions before first do not know PRODUCER_FENCED.
func (c call) codeOfFencing(first int16, err error) int16 {
	if c.version < first && errors.Is(err, kerr.ProducerFenced) {
		err = kerr.InvalidProducerEpoch
	}
	return c.code(err)
}

// verify asks the coordinator whether the caller may write to each of some partitions, and under KIP-890
// has them added to the transaction. Call log.BeginVerification for each first.
//
// TRANSACTION_ABORTABLE is known from the version before KIP-890's, in both of the requests that write.
func (c call) verify(ctx context.Context, kip890Version int16, caller txn.Caller, partitions []txn.Partition) (verdict func(txn.Partition) error) {
	var missing map[txn.Partition]bool
	var err error
	switch {
	case caller.Producer.ID < 0:
		err = errNoProducer
	case caller.Version == txn.EpochPerTransaction || c.settings.Transactions.VerifyPartitions:
		missing, err = c.transactions.Verify(ctx, caller, partitions)
	}
	if errors.Is(err, kerr.ProducerFenced) {
		err = recoded(kerr.InvalidProducerEpoch, err)
	}
	notAdded := kerr.InvalidTxnState
	if c.version == kip890Version-1 {
		notAdded = kerr.TransactionAbortable
	}
	return func(partition txn.Partition) error {
		if err == nil && missing[partition] {
			return fmt.Errorf("%w: %s has not been added to the transaction", notAdded, partition)
		}
		return err
	}
}

// sideBySide calls do for each index below count, and waits. The transactions in one broker's request to another
// must not wait for each other.
func sideBySide(count int, do func(i int)) {
	const maxAtOnce = 1024
	var running errgroup.Group
	running.SetLimit(maxAtOnce)
	for i := 1; i < count; i++ {
		running.Go(func() error {
			do(i)
			return nil
		})
	}
	if count > 0 {
		do(0)
	}
	_ = running.Wait() // None fails.
}

// recoded gives err's explanation another code.
func recoded(code *kerr.Error, err error) error { return fmt.Errorf("%w: %s", code, explain(err)) }

func (c call) needToCommitInTransaction(transactionalID, group string) error {
	if err := c.need(opWrite, onTransactionalID, transactionalID); err != nil {
		return err
	}
	return c.need(opRead, onGroup, group)
}
