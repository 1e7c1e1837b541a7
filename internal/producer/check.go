package producer

import (
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/batch"
)

// maxDeferrals bounds State.deferred, which starts afresh when it is full.
const maxDeferrals = 1024

type deferral struct {
	epoch    int16
	sequence int32
}

// Duplicate is where the log already holds a batch that was sent again.
type Duplicate struct {
	FirstOffset, LastOffset, Timestamp int64
}

// Check decides whether a client's validated batch may be appended, and changes nothing. It reports
// true for a retry of one of the producer's last five batches. An error wraps a *kerr.Error.
func (s *State) Check(b batch.Batch) (Duplicate, bool, error) {
	id, epoch := b.ProducerID(), b.ProducerEpoch()
	e := s.producers[id]
	if e == nil {
		// Its state may have expired, so a producer that is not known may start anywhere.
		if first, found := s.deferred[id]; found && first.epoch == epoch && first.sequence < b.BaseSequence() {
			return Duplicate{}, false, outOfOrder(b, first.sequence)
		}
		return Duplicate{}, false, nil
	}
	if err := e.checkEpoch(id, epoch); err != nil {
		return Duplicate{}, false, err
	}

	expected := int32(0)
	if epoch == e.epoch {
		for _, w := range e.recent[:e.recentCount] {
			if w.lastSequence == b.LastSequence() && w.firstSequence() == b.BaseSequence() {
				first := w.lastOffset - int64(w.offsetDelta)
				return Duplicate{FirstOffset: first, LastOffset: w.lastOffset, Timestamp: w.timestamp}, true, nil
			}
		}
		expected = wrap(e.last().lastSequence + 1)
	}
	if b.BaseSequence() != expected {
		return Duplicate{}, false, outOfOrder(b, expected)
	}
	if e.txnFirstOffset != absent && !b.IsTransactional() {
		return Duplicate{}, false, fmt.Errorf("%w: producer %d wrote outside its open transaction",
			kerr.InvalidTxnState, id)
	}
	return Duplicate{}, false, nil
}

// CheckNewcomer fails if a batch would add a producer to a state that has limit of them, or, with
// fromZero, if it would add one at any other sequence.
func (s *State) CheckNewcomer(b batch.Batch, limit int, fromZero bool) error {
	switch id := b.ProducerID(); {
	case id < 0 || !fromZero && len(s.producers) < limit || s.producers[id] != nil:
		return nil
	case len(s.producers) >= limit:
		return fmt.Errorf("%w: the partition has max.producer.ids (%d) producers; reuse producers, raise that, or lower producer.id.expiration.ms",
			kerr.PolicyViolation, limit)
	case b.BaseSequence() != 0:
		return outOfOrder(b, 0)
	}
	return nil
}

// Defer notes a batch that its producer is told to send again. If the producer is new here, nothing else
// would stop its next batch, which may be on its way, from taking this one's place.
func (s *State) Defer(b batch.Batch) {
	id, next := b.ProducerID(), deferral{epoch: b.ProducerEpoch(), sequence: b.BaseSequence()}
	first, found := s.deferred[id]
	if id < 0 || next.sequence < 0 || s.producers[id] != nil || found && first.epoch == next.epoch && first.sequence < next.sequence {
		return
	}
	if s.deferred == nil || len(s.deferred) == maxDeferrals {
		s.deferred = map[int64]deferral{}
	}
	s.deferred[id] = next
}

// CheckMarker decides whether a marker may be appended. One that raises the epoch cannot be meant for a
// transaction of that very epoch, so it is a late copy of the marker for the one before.
func (s *State) CheckMarker(id int64, epoch int16, raisesEpoch bool, coordinatorEpoch int32) error {
	e := s.producers[id]
	if e == nil {
		return nil
	}
	if err := e.checkEpoch(id, epoch); err != nil {
		return err
	}
	if raisesEpoch && epoch < math.MaxInt16 && s.InTransaction(id, epoch) {
		return fmt.Errorf("%w: producer %d has begun a transaction at epoch %d, so its marker needs a later one",
			kerr.InvalidProducerEpoch, id, epoch)
	}
	if coordinatorEpoch < e.coordinatorEpoch {
		return fmt.Errorf("%w: a marker of coordinator epoch %d cannot follow one of epoch %d",
			kerr.TransactionCoordinatorFenced, coordinatorEpoch, e.coordinatorEpoch)
	}
	return nil
}

// IsLate reports whether a producer has begun a transaction since a marker that is no older than the given one.
func (s *State) IsLate(id int64, coordinatorEpoch int32, timestampMs int64) bool {
	e := s.producers[id]
	return e != nil && e.txnFirstOffset != absent && coordinatorEpoch == e.coordinatorEpoch && timestampMs <= e.markerTimestamp
}

// InTransaction reports whether a producer has a transaction open at the given epoch.
func (s *State) InTransaction(id int64, epoch int16) bool {
	e := s.producers[id]
	return e != nil && e.epoch == epoch && e.txnFirstOffset != absent
}

// CheckUnended fails if the producer's epoch has been replaced, or it has a marker at or after offset.
func (s *State) CheckUnended(id int64, epoch int16, offset int64) error {
	markerEnd := s.expiredMarkerEnd
	if e := s.producers[id]; e != nil {
		if err := e.checkEpoch(id, epoch); err != nil {
			return err
		}
		markerEnd = e.markerEnd
	}
	if markerEnd > offset {
		return fmt.Errorf("%w: the transaction of producer %d ended while its write was being verified", kerr.InvalidTxnState, id)
	}
	return nil
}

func (e *entry) checkEpoch(id int64, epoch int16) error {
	if epoch < e.epoch {
		return fmt.Errorf("%w: producer %d sent epoch %d, which epoch %d has replaced", kerr.InvalidProducerEpoch, id, epoch, e.epoch)
	}
	return nil
}

func outOfOrder(b batch.Batch, expected int32) error {
	return fmt.Errorf("%w: producer %d sent sequence %d in epoch %d, where %d comes next",
		kerr.OutOfOrderSequenceNumber, b.ProducerID(), b.BaseSequence(), b.ProducerEpoch(), expected)
}
