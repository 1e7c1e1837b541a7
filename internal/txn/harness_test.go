package txn

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/log"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	testID    = "id"
	timeout   = time.Minute
	timeoutMs = int32(timeout / time.Millisecond)
	expiry    = time.Hour
	firstID   = 100
)

var (
	orders0, orders1, audit0 = Partition{"orders", 0}, Partition{"orders", 1}, Partition{"audit", 0}
	errNoIDs                 = errors.New("no ids")
)

// rig is the host and the runtime of one machine, with a clock that moves when it is told to.
type rig struct {
	*machine
	t       testing.TB
	now     time.Time
	log     []coordinator.Record
	idsUsed int64
	idErr   error
	// outcomes has what the machine has reported as decided.
	outcomes []outcome
}

func newRig(t testing.TB) *rig {
	r := &rig{t: t, now: time.UnixMilli(1_700_000_000_000)}
	r.machine = newMachine(r, config.Transactions{IDExpiration: expiry, MaxIDs: 4, MaxPartitions: 3}, 7)
	return r
}

func (r *rig) newProducerID() (int64, error) {
	r.idsUsed++
	return firstID + r.idsUsed - 1, r.idErr
}

func (r *rig) countedIDs() int               { return r.tally.ids }
func (r *rig) decided(_ string, how outcome) { r.outcomes = append(r.outcomes, how) }

func (r *rig) run(operation func(*coordinator.Step)) {
	step := &coordinator.Step{Now: r.now}
	operation(step)
	if step.SizeBytes() > coordinator.MaxStepBytes {
		r.t.Fatalf("a step wrote %d bytes", step.SizeBytes())
	}
	r.log = append(r.log, step.Records()...)
	step.Finish()
}

func (r *rig) replayed(records []coordinator.Record) *machine {
	r.t.Helper()
	m := newMachine(r, r.settings, r.epoch)
	for _, record := range records {
		expectErr(r.t, "replaying", m.Replay(record), nil)
	}
	return m
}

func (r *rig) restart() {
	r.machine = r.replayed(r.log)
	r.run(r.Start)
}

func (r *rig) wait(d time.Duration) {
	for r.now = r.now.Add(d); !r.Deadline().IsZero() && !r.Deadline().After(r.now); {
		r.run(r.Expire)
	}
}

func (r *rig) tryInit(id string, claimed Producer) (p Producer, err error) {
	r.run(func(step *coordinator.Step) { p, err = r.initProducer(step, id, timeoutMs, claimed) })
	return p, err
}

// init initialises testID as the coordinator would, finishing any transaction on the way.
func (r *rig) init(claimed Producer) Producer {
	r.t.Helper()
	p, err := r.tryInit(testID, claimed)
	if errors.Is(err, errFinishing) {
		r.finish(testID)
		p, err = r.tryInit(testID, claimed)
	}
	expectErr(r.t, "InitProducerId", err, nil)
	return p
}

// initAt returns a producer that has reached the given epoch.
func (r *rig) initAt(epoch int16) Producer {
	r.init(NoProducer)
	t := r.transactions[testID]
	t.producer.Epoch = epoch
	r.run(func(step *coordinator.Step) { r.store(step, testID, t) })
	return t.producer
}

func (r *rig) add(caller Caller, partitions ...Partition) (err error) {
	r.run(func(step *coordinator.Step) { err = r.addPartitions(step, caller, partitions) })
	return err
}

func (r *rig) tryEnd(caller Caller, commit bool) (next Producer, err error) {
	r.run(func(step *coordinator.Step) { next, err = r.end(step, caller, commit) })
	return next, err
}

// finish completes a transaction that must be finishing, and returns its marker.
func (r *rig) finish(id string) log.Marker {
	r.t.Helper()
	marker, _, finishing := r.ending(id)
	if !finishing {
		r.t.Fatalf("%s is %s", id, r.transactions[id].state)
	}
	r.run(func(step *coordinator.Step) { r.complete(step, id) })
	return marker
}

// transact runs a whole transaction.
func (r *rig) transact(caller Caller, commit bool) (Producer, log.Marker) {
	r.t.Helper()
	expectErr(r.t, "adding", r.add(caller, orders0), nil)
	next, err := r.tryEnd(caller, commit)
	expectErr(r.t, "ending", err, nil)
	return next, r.finish(caller.TransactionalID)
}

func (r *rig) state() kmsg.TransactionState { return r.transactions[testID].state }

func classic(p Producer) Caller { return Caller{TransactionalID: testID, Producer: p} }
func kip890(p Producer) Caller {
	return Caller{TransactionalID: testID, Producer: p, Version: EpochPerTransaction}
}

func expect[Value any](t testing.TB, what string, got, want Value) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func expectErr(t testing.TB, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
