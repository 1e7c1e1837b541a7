package txn

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/log"
)

func TestOnlyKIP890RaisesTheEpochAtEachEnd(t *testing.T) {
	r := newRig(t)
	p := r.init(NoProducer)
	next, marker := r.transact(classic(p), true)
	expect(t, "the classic producer", next, p)
	expect(t, "its marker", marker, log.Marker{ProducerID: firstID, Commit: true, CoordinatorEpoch: 7})
	next, marker = r.transact(kip890(p), false)
	expect(t, "the newer producer", next, Producer{firstID, 1})
	expect(t, "its marker", marker, log.Marker{ProducerID: firstID, ProducerEpoch: 1, CoordinatorEpoch: 7, RaisesEpoch: true})
	expect(t, "outcomes", r.outcomes, []outcome{committed, aborted})
}

// The columns are those of KIP-890's table: abort and commit, each with the last epoch and the present one.
func TestEndTxnInEachState(t *testing.T) {
	const same, raised, fencedOff, invalid = "same", "raised", "fenced", "invalid"
	for _, test := range []struct {
		state           kmsg.TransactionState
		classic, kip890 [4]string
	}{
		{kmsg.TransactionStateEmpty, [4]string{fencedOff, invalid, fencedOff, invalid}, [4]string{fencedOff, raised, fencedOff, invalid}},
		{kmsg.TransactionStateOngoing, [4]string{fencedOff, same, fencedOff, same}, [4]string{fencedOff, raised, fencedOff, raised}},
		{kmsg.TransactionStateCompleteAbort, [4]string{fencedOff, same, fencedOff, invalid}, [4]string{same, raised, invalid, invalid}},
		{kmsg.TransactionStateCompleteCommit, [4]string{fencedOff, invalid, fencedOff, same}, [4]string{invalid, raised, same, invalid}},
	} {
		for version, want := range map[Version][4]string{Classic: test.classic, EpochPerTransaction: test.kip890} {
			var got [4]string
			for column := range got {
				r := newRig(t)
				p := r.initAt(5)
				if test.state == kmsg.TransactionStateOngoing {
					expectErr(t, "adding", r.add(kip890(p), orders0), nil)
				} else if test.state != kmsg.TransactionStateEmpty {
					p, _ = r.transact(kip890(p), test.state == kmsg.TransactionStateCompleteCommit)
				}
				r.restart()
				next, err := r.tryEnd(Caller{testID, Producer{p.ID, p.Epoch - 1 + int16(column%2)}, version}, column >= 2)
				if got[column] = map[Producer]string{p: same, {p.ID, p.Epoch + 1}: raised}[next]; err != nil {
					got[column] = map[bool]string{true: fencedOff, false: invalid}[errors.Is(err, kerr.ProducerFenced)]
					expect(t, "a known error", errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidTxnState), true)
				}
			}
			expect(t, fmt.Sprint(test.state, " at version ", version), got, want)
		}
	}
}

func TestNothingChangesAFinishingTransactionAndARestartResumesIt(t *testing.T) {
	r := newRig(t)
	p := r.init(NoProducer)
	expectErr(t, "adding", r.add(kip890(p), orders1, audit0, orders1), nil)
	next, _ := r.tryEnd(kip890(p), true)
	written := len(r.log)
	r.restart()
	r.wait(2 * expiry)
	_, err := r.tryInit(testID, NoProducer)
	expectErr(t, "InitProducerId", err, kerr.ConcurrentTransactions)
	expectErr(t, "adding", r.add(kip890(next), orders0), kerr.ConcurrentTransactions)
	_, err = r.tryEnd(kip890(p), false)
	expectErr(t, "aborting", err, kerr.ConcurrentTransactions)
	expect(t, "records", len(r.log), written)
	expect(t, "outcomes", r.outcomes, []outcome{committed, resumed})
	marker, partitions, _ := r.ending(testID)
	expect(t, "commit", marker.Commit, true)
	expect(t, "partitions", partitions, []Partition{audit0, orders1})
}

func TestAFencedProducerCannotAbortItsSuccessorsTransaction(t *testing.T) {
	r := newRig(t)
	zombie := r.init(NoProducer)
	successor := r.init(NoProducer)
	expectErr(t, "adding", r.add(classic(successor), orders0), nil)
	for _, claimed := range []Producer{zombie, {firstID + 1, successor.Epoch}, {firstID, successor.Epoch + 1}} {
		_, err := r.tryInit(testID, claimed)
		expectErr(t, "InitProducerId", err, kerr.ProducerFenced)
	}
	expect(t, "state", r.state(), kmsg.TransactionStateOngoing)
}

func TestInitProducerIDMayBeRepeatedAcrossARestart(t *testing.T) {
	for _, epoch := range []int16{5, lastUsableEpoch} {
		for _, open := range []bool{false, true} {
			r := newRig(t)
			p := r.initAt(epoch)
			if open {
				expectErr(t, "adding", r.add(classic(p), orders0), nil)
			}
			next := r.init(p)
			expect(t, "the next producer", next, map[int16]Producer{5: {firstID, 6}, lastUsableEpoch: {firstID + 1, 0}}[epoch])
			r.restart()
			expect(t, "the repeat", r.init(p), next)
			r.init(NoProducer)
			for _, claimed := range []Producer{p, next} {
				_, err := r.tryInit(testID, claimed)
				expectErr(t, "once another client has the id", err, kerr.ProducerFenced)
			}
		}
	}
}

func TestAnExhaustedEpochEndsInANewProducerID(t *testing.T) {
	r := newRig(t)
	p := r.initAt(lastUsableEpoch)
	next, _ := r.transact(classic(p), true)
	expect(t, "a classic producer", next, p)

	expectErr(t, "adding", r.add(kip890(p), orders0), nil)
	r.idErr = errNoIDs
	_, err := r.tryEnd(kip890(p), true)
	expectErr(t, "with no id to be had", err, errNoIDs)
	r.idErr = nil
	next, _ = r.tryEnd(kip890(p), true)
	expect(t, "the next producer", next, Producer{firstID + 2, 0})
	r.restart()
	expect(t, "the marker", r.finish(testID), log.Marker{ProducerID: firstID, ProducerEpoch: math.MaxInt16, Commit: true, CoordinatorEpoch: 7, RaisesEpoch: true})
	r.restart()
	again, _ := r.tryEnd(kip890(p), true)
	expect(t, "a repeat", again, next)
	expectErr(t, "the old id", r.add(kip890(p), orders0), kerr.InvalidProducerIDMapping)
	expectErr(t, "the new one", r.add(kip890(next), orders0), nil)
	_, err = r.tryEnd(kip890(p), true)
	expectErr(t, "a late repeat", err, kerr.InvalidProducerIDMapping)
}

func TestATimeoutCountsFromTheFirstPartitionAndFencesTheProducer(t *testing.T) {
	r := newRig(t)
	p := r.init(NoProducer)
	r.wait(2 * timeout)
	expectErr(t, "adding", r.add(classic(p), orders0), nil)
	r.wait(timeout - time.Millisecond)
	expectErr(t, "adding more", r.add(classic(p), orders1), nil)
	r.restart()
	r.wait(time.Millisecond)
	expect(t, "outcomes", r.outcomes, []outcome{timedOut})
	expect(t, "marker", r.finish(testID), log.Marker{ProducerID: firstID, ProducerEpoch: 1, CoordinatorEpoch: 7, RaisesEpoch: true})
	expectErr(t, "adding afterwards", r.add(classic(p), orders0), kerr.ProducerFenced)
	expect(t, "the producer carries on as", r.init(p), Producer{firstID, 1})
}

func TestATimeoutAtTheLastEpochWaitsForAProducerID(t *testing.T) {
	r := newRig(t)
	p := r.initAt(lastUsableEpoch)
	expectErr(t, "adding", r.add(kip890(p), orders0), nil)
	r.idErr = errNoIDs
	r.wait(timeout)
	expect(t, "state", r.state(), kmsg.TransactionStateOngoing)
	r.idErr = nil
	r.wait(fenceRetryDelay)
	r.finish(testID)
	next, _ := r.tryEnd(kip890(p), false)
	expect(t, "what its abort is told", next, Producer{firstID + 2, 0})
}

func TestAnIdleIDExpires(t *testing.T) {
	r := newRig(t)
	p := r.init(NoProducer)
	r.wait(expiry - time.Millisecond)
	p, _ = r.transact(kip890(p), true)
	r.wait(expiry - time.Millisecond)
	expect(t, "ids just before", r.countedIDs(), 1)
	r.wait(time.Millisecond)
	r.restart()
	expect(t, "ids after", r.countedIDs(), 0)
	expectErr(t, "adding", r.add(kip890(p), orders0), kerr.InvalidProducerIDMapping)
	expect(t, "its producer starts again as", r.init(p), Producer{firstID + 1, 0})
}

func TestLimits(t *testing.T) {
	r := newRig(t)
	p := r.init(NoProducer)
	long := strings.Repeat("x", 3*countedIDBytes)
	_, err := r.tryInit(long+"x", NoProducer)
	expectErr(t, "an id that counts four times", err, kerr.PolicyViolation)
	_, err = r.tryInit(long, NoProducer)
	expectErr(t, "one that counts three times", err, nil)
	_, err = r.tryInit("other", NoProducer)
	expectErr(t, "one more", err, kerr.PolicyViolation)
	p = r.init(p)

	expectErr(t, "two partitions", r.add(classic(p), orders0, orders1), nil)
	expectErr(t, "two more", r.add(classic(p), audit0, Partition{"audit", 1}), kerr.PolicyViolation)
	expectErr(t, "one more", r.add(classic(p), orders0, Partition{"audit", 1}), nil)
	r.settings.MaxPartitions = 1
	expectErr(t, "one that it has, under a lower limit", r.add(classic(p), orders0), nil)
}

func TestTheLargestTransactionsTimeOutWithinTheLimitOfAStep(t *testing.T) {
	r := newRig(t)
	r.settings.MaxIDs, r.settings.MaxPartitions = math.MaxInt32, 50_000
	partitions := make([]Partition, r.settings.MaxPartitions)
	for i := range partitions {
		partitions[i].Topic = fmt.Sprintf("%0249d", i)
	}
	for i, count := range []int{expiryStepBytes / 270, len(partitions), len(partitions)} {
		id := fmt.Sprintf("%0*d", math.MaxInt16, i)
		p, _ := r.tryInit(id, NoProducer)
		expectErr(t, "adding", r.add(Caller{TransactionalID: id, Producer: p}, partitions[:count]...), nil)
	}
	r.wait(timeout)
	expect(t, "outcomes", r.outcomes, []outcome{timedOut, timedOut, timedOut})
}

func TestEachClassicDecisionHasALaterTimeThanTheLast(t *testing.T) {
	r := newRig(t)
	p, lastMs := r.init(NoProducer), int64(0)
	for _, pause := range []time.Duration{0, 0, -time.Hour, 2 * time.Hour} {
		r.wait(pause)
		expectErr(t, "adding", r.add(classic(p), orders0), nil)
		_, err := r.tryEnd(classic(p), true)
		expectErr(t, "ending", err, nil)
		r.restart()
		decidedMs := r.transactions[testID].updatedMs
		expect(t, "the time has risen", decidedMs > lastMs, true)
		lastMs = decidedMs
		r.finish(testID)
	}
}
