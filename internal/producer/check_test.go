package producer

import (
	"errors"
	"math"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func expectError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestMarkerEpochs(t *testing.T) {
	p := newPartition()
	expectError(t, "an unknown producer", p.CheckMarker(1, 0, true, 0), nil)
	p.write(t, send{id: 1, epoch: 5, transactional: true}, send{id: 2, epoch: math.MaxInt16, transactional: true})
	expectError(t, "an earlier epoch", p.CheckMarker(1, 4, false, 9), kerr.InvalidProducerEpoch)
	expectError(t, "the same epoch", p.CheckMarker(1, 5, false, 9), nil)
	expectError(t, "the same epoch where it should have risen", p.CheckMarker(1, 5, true, 9), kerr.InvalidProducerEpoch)
	expectError(t, "the same where it cannot rise", p.CheckMarker(2, math.MaxInt16, true, 9), nil)
	p.mark(1, 6, true)
	expectError(t, "a repeat", p.CheckMarker(1, 6, true, 9), nil)
	expectError(t, "an earlier coordinator", p.CheckMarker(1, 6, true, 8), kerr.TransactionCoordinatorFenced)
}

func TestAMarkerEndsAVerificationEvenIfItsProducerThenExpires(t *testing.T) {
	p := newPartition()
	since := p.end
	p.mark(2, 0, false)
	expectError(t, "after another's marker", p.CheckUnended(1, 0, since), nil)
	p.mark(1, 0, false)
	expectError(t, "after its own", p.CheckUnended(1, 0, since), kerr.InvalidTxnState)
	p.Expire(p.nowMs, 0)
	expectError(t, "once it has expired", p.CheckUnended(1, 0, since), kerr.InvalidTxnState)
	expectError(t, "a later verification", p.CheckUnended(1, 0, p.end), nil)
}

func TestNewcomersAreLimited(t *testing.T) {
	p := newPartition()
	p.write(t, send{id: 1})
	expectError(t, "a known producer", p.CheckNewcomer(p.build(send{id: 1, sequence: 1}), 1, true), nil)
	expectError(t, "no producer", p.CheckNewcomer(p.build(send{id: -1}), 1, false), nil)
	expectError(t, "a new one", p.CheckNewcomer(p.build(send{id: 2}), 1, false), kerr.PolicyViolation)
	p.Expire(p.nowMs, 0)
	expectError(t, "once there is room", p.CheckNewcomer(p.build(send{id: 2, sequence: 7}), 1, false), nil)
	expectError(t, "if it must start at 0", p.CheckNewcomer(p.build(send{id: 2, sequence: 7}), 1, true), kerr.OutOfOrderSequenceNumber)
}

func TestKafka14920ADeferredBatchKeepsItsPlace(t *testing.T) {
	p := newPartition()
	p.Defer(p.build(send{id: 1, sequence: 7}))
	p.Defer(p.build(send{id: 1, sequence: 8}))
	p.expect(t, send{id: 1, sequence: 8}, kerr.OutOfOrderSequenceNumber)
	p.expect(t, send{id: 1, epoch: 1, sequence: 8}, nil)
	p.write(t, send{id: 1, sequence: 7}, send{id: 1, sequence: 8})
	if len(p.deferred) > 0 {
		t.Errorf("still deferred: %v", p.deferred)
	}
	for id := range int64(3 * maxDeferrals) {
		if p.Defer(p.build(send{id: id})); len(p.deferred) > maxDeferrals {
			t.Fatalf("%d batches are deferred", len(p.deferred))
		}
	}
}
