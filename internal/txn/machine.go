package txn

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/coordinator"
)

const (
	// expiryStepBytes is where Expire leaves the rest to another step. The largest record, at under
	// 13 MiB, still fits after it.
	expiryStepBytes = 1 << 20
	// fenceRetryDelay follows a timeout that needed a new producer id and got none.
	fenceRetryDelay = time.Second
)

// host is what a machine needs from the rest of the broker.
type host interface {
	newProducerID() (int64, error)
	// countedIDs is the sum of every machine's tally.
	countedIDs() int
	// decided asks for a transaction's markers, once its outcome is durable. It must not block.
	decided(id string, how outcome)
}

// outcome is how a transaction came to its end.
type outcome string

const (
	committed outcome = "committed"
	aborted   outcome = "aborted"
	fenced    outcome = "fenced"
	timedOut  outcome = "timed_out"
	// resumed is for a transaction that an earlier machine decided.
	resumed outcome = ""
)

// machine holds the transactional ids of one partition of __transaction_state.
type machine struct {
	host     host
	settings config.Transactions
	// epoch is the coordinator's, which its markers carry.
	epoch        int32
	transactions map[string]transaction
	// timers has the timeout of each Ongoing transaction, and the expiry of each id that has none open.
	timers coordinator.Timers[string]
	tally  *tally
}

func newMachine(host host, settings config.Transactions, epoch int32) *machine {
	return &machine{host: host, settings: settings, epoch: epoch, transactions: map[string]transaction{}, tally: newTally()}
}

// Replay implements coordinator.Machine.
func (m *machine) Replay(record coordinator.Record) error {
	id, known, err := decodeKey(record.Key)
	if !known {
		return err
	}
	if record.Value == nil {
		m.forget(id)
		return nil
	}
	t, err := decodeValue(record.Value)
	if err != nil {
		return fmt.Errorf("transactional id %.200q: %w", id, err)
	}
	m.apply(id, t)
	return nil
}

// EndTransaction implements coordinator.Machine. No transaction writes to this topic.
func (*machine) EndTransaction(int64, bool) {}

// Start implements coordinator.Machine.
func (m *machine) Start(step *coordinator.Step) {
	for id, t := range m.transactions {
		if t.finishing() {
			step.Then(func() { m.host.decided(id, resumed) })
		}
	}
}

// Deadline implements coordinator.Machine.
func (m *machine) Deadline() time.Time { return m.timers.Next() }

// Expire implements coordinator.Machine.
func (m *machine) Expire(step *coordinator.Step) {
	for id := range m.timers.Due(step.Now) {
		if t := m.transactions[id]; t.state != kmsg.TransactionStateOngoing {
			step.Write(encodeKey(id), nil)
			m.forget(id)
		} else if err := m.decide(step, id, t, timedOut, EpochPerTransaction); err != nil {
			m.timers.Set(id, step.Now.Add(fenceRetryDelay))
		}
		if step.SizeBytes() >= expiryStepBytes {
			return
		}
	}
}

// store is the one way in which a transaction changes.
func (m *machine) store(step *coordinator.Step, id string, t transaction) {
	// Markers carry the time of the decision. Where nothing else tells those of two transactions apart, it must.
	if t.finishing() && t.version == Classic {
		t.updatedMs++
	}
	t.updatedMs = max(t.updatedMs, step.Now.UnixMilli())
	step.Write(encodeKey(id), encodeValue(&t))
	m.apply(id, t)
}

func (m *machine) apply(id string, t transaction) {
	_, known := m.transactions[id]
	m.transactions[id] = t
	m.tally.update(id, &t, !known)
	switch {
	case t.finishing():
		m.timers.Stop(id)
	case t.open():
		m.timers.Set(id, time.UnixMilli(t.startedMs+int64(t.timeoutMs)))
	default:
		m.timers.Set(id, time.UnixMilli(t.updatedMs).Add(m.settings.IDExpiration))
	}
}

func (m *machine) forget(id string) {
	if _, known := m.transactions[id]; known {
		delete(m.transactions, id)
		m.timers.Stop(id)
		m.tally.remove(id)
	}
}
