package txn

import (
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/log"
)

var (
	errFinishing  = fmt.Errorf("%w: the last transaction's markers are still being written", kerr.ConcurrentTransactions)
	errUnknownID  = fmt.Errorf("%w: the transactional id has expired or was never initialised", kerr.InvalidProducerIDMapping)
	errTooManyIDs = fmt.Errorf("%w: the broker has transactional.id.max.count ids; reuse ids, raise that, or lower transactional.id.expiration.ms",
		kerr.PolicyViolation)
	errNothingToEnd = fmt.Errorf("%w: no transaction is open", kerr.InvalidTxnState)
	errOtherOutcome = fmt.Errorf("%w: the transaction has already ended the other way", kerr.InvalidTxnState)
)

// initProducer fences whoever has the id, and returns its successor. A caller that says which producer
// it is must be the present one, or be repeating a request that succeeded.
func (m *machine) initProducer(step *coordinator.Step, id string, timeoutMs int32, claimed Producer) (Producer, error) {
	t, known := m.transactions[id]
	if !known {
		if m.host.countedIDs()+countOf(id) > m.settings.MaxIDs {
			return NoProducer, errTooManyIDs
		}
		t = transaction{producer: NoProducer, nextID: none}
	}
	entitled := !known || claimed == NoProducer || claimed == t.producer
	repeats := !entitled && claimed.Epoch == t.lastEpoch && t.succeeds(claimed) && !t.open()
	switch {
	case t.finishing():
		return NoProducer, errFinishing
	case !entitled && !repeats:
		return NoProducer, t.fencing(claimed)
	case t.open():
		if err := m.decide(step, id, t, fenced, EpochPerTransaction); err != nil {
			return NoProducer, err
		}
		return NoProducer, errFinishing
	case entitled:
		if err := m.raiseEpoch(&t, claimed != NoProducer); err != nil {
			return NoProducer, err
		}
	}
	t.state, t.timeoutMs, t.startedMs, t.partitions = kmsg.TransactionStateEmpty, timeoutMs, none, nil
	m.store(step, id, t)
	return t.producer, nil
}

// raiseEpoch moves an id with no open transaction on to its next producer.
func (m *machine) raiseEpoch(t *transaction, sameClient bool) error {
	if t.lastEpoch = none; sameClient {
		t.lastEpoch = t.producer.Epoch
	}
	if t.previousID = t.producer.ID; t.producer != NoProducer && !t.producer.exhausted() {
		t.producer.Epoch++
		return nil
	}
	id, err := m.host.newProducerID()
	if t.producer = (Producer{ID: id}); t.previousID == none {
		t.previousID = id
	}
	return err
}

func (t *transaction) fencing(p Producer) error {
	return fmt.Errorf("%w: producer %d at epoch %d has been replaced by %d at epoch %d, after a timeout or by another client with its transactional id",
		kerr.ProducerFenced, p.ID, p.Epoch, t.producer.ID, t.producer.Epoch)
}

// idle returns a transaction that is not finishing.
func (m *machine) idle(id string) (transaction, error) {
	t, known := m.transactions[id]
	switch {
	case !known:
		return t, errUnknownID
	case t.finishing():
		return t, errFinishing
	}
	return t, nil
}

// check fails unless p is the present producer.
func (t *transaction) check(p Producer) error {
	switch {
	case p.ID != t.producer.ID:
		return fmt.Errorf("%w: the transactional id belongs to producer %d, not %d", kerr.InvalidProducerIDMapping, t.producer.ID, p.ID)
	case p.Epoch != t.producer.Epoch:
		return t.fencing(p)
	}
	return nil
}

// missing returns, in ascending order, the partitions that are not in the caller's transaction.
func (m *machine) missing(caller Caller, partitions []Partition) ([]Partition, error) {
	t, err := m.idle(caller.TransactionalID)
	if err == nil {
		err = t.check(caller.Producer)
	}
	if err != nil {
		return nil, err
	}
	return ordered(slices.DeleteFunc(slices.Clone(partitions), t.has)), nil
}

// addPartitions begins a transaction if none is open. It adds all of the partitions or none.
func (m *machine) addPartitions(step *coordinator.Step, caller Caller, partitions []Partition) error {
	added, err := m.missing(caller, partitions)
	t := m.transactions[caller.TransactionalID]
	switch {
	case err != nil || t.open() && len(added) == 0:
		return err
	case len(t.partitions)+len(added) > m.settings.MaxPartitions:
		return fmt.Errorf("%w: a transaction may have %d partitions; commit more often, or raise transaction.max.partitions",
			kerr.PolicyViolation, m.settings.MaxPartitions)
	case !t.open():
		t.state, t.startedMs = kmsg.TransactionStateOngoing, step.Now.UnixMilli()
	}
	t.version, t.partitions = caller.Version, ordered(slices.Concat(t.partitions, added))
	m.store(step, caller.TransactionalID, t)
	return nil
}

// end decides the caller's transaction, and returns the producer that may begin the next.
func (m *machine) end(step *coordinator.Step, caller Caller, commit bool) (Producer, error) {
	t, err := m.idle(caller.TransactionalID)
	if err != nil {
		return NoProducer, err
	}
	// A request that is sent again has the epoch that it had the first time.
	repeats := caller.Producer == t.producer
	if caller.Version == EpochPerTransaction {
		repeats = t.succeeds(caller.Producer)
	}
	if repeats && (t.state == kmsg.TransactionStateCompleteCommit || t.state == kmsg.TransactionStateCompleteAbort) {
		if commit != (t.state == kmsg.TransactionStateCompleteCommit) {
			return NoProducer, errOtherOutcome
		}
		return t.producer, nil
	}
	if err := t.check(caller.Producer); err != nil {
		return NoProducer, err
	}
	if !t.open() {
		// A producer whose writes add partitions cannot know whether a failed one did, so it may always abort.
		if commit || caller.Version == Classic {
			return NoProducer, errNothingToEnd
		}
		t.startedMs = step.Now.UnixMilli()
	}
	how := aborted
	if commit {
		how = committed
	}
	if err := m.decide(step, caller.TransactionalID, t, how, caller.Version); err != nil {
		return NoProducer, err
	}
	t = m.transactions[caller.TransactionalID]
	return t.nextProducer(), nil
}

// decide stores a transaction's outcome, after which nothing can change it. After an error nothing has
// changed.
func (m *machine) decide(step *coordinator.Step, id string, t transaction, how outcome, version Version) (err error) {
	if version == EpochPerTransaction {
		if t.producer.exhausted() {
			if t.nextID, err = m.host.newProducerID(); err != nil {
				return err
			}
		}
		t.lastEpoch = t.producer.Epoch
		t.producer.Epoch = min(t.producer.Epoch, math.MaxInt16-1) + 1
	}
	if t.version, t.state = version, kmsg.TransactionStatePrepareAbort; how == committed {
		t.state = kmsg.TransactionStatePrepareCommit
	}
	m.store(step, id, t)
	step.Then(func() { m.host.decided(id, how) })
	return nil
}

// ending returns the marker of a transaction that is finishing, and the partitions that need it.
func (m *machine) ending(id string) (_ log.Marker, _ []Partition, finishing bool) {
	t := m.transactions[id]
	return log.Marker{
		ProducerID: t.producer.ID, ProducerEpoch: t.producer.Epoch, RaisesEpoch: t.version == EpochPerTransaction,
		Commit: t.state == kmsg.TransactionStatePrepareCommit, CoordinatorEpoch: m.epoch,
	}, t.partitions, t.finishing()
}

// complete records that the markers of a finishing transaction are durable.
func (m *machine) complete(step *coordinator.Step, id string) {
	t := m.transactions[id]
	if t.state == kmsg.TransactionStatePrepareCommit {
		t.state = kmsg.TransactionStateCompleteCommit
	} else {
		t.state = kmsg.TransactionStateCompleteAbort
	}
	t.previousID, t.producer, t.nextID, t.partitions = t.producer.ID, t.nextProducer(), none, nil
	m.store(step, id, t)
}
