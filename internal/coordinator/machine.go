package coordinator

import "time"

// MaxStepBytes bounds the keys and values that one Step writes. A machine must keep below it, whatever
// clients send.
const MaxStepBytes = 16 << 20

// NoProducer is the producer id of a record that is not part of a transaction.
const NoProducer = -1

// Machine is the state of one partition of an internal topic. It does no I/O, reads no clock and starts
// no goroutine. Its methods and the operations on it run one at a time.
type Machine interface {
	// Replay applies a stored record, whose slices it must not keep. Records come in the log's order,
	// less any that compaction has removed. An error keeps the partition from loading.
	Replay(Record) error
	// EndTransaction applies a marker, while loading and afterwards.
	EndTransaction(producerID int64, commit bool)
	// Start follows the last Replay.
	Start(*Step)
	// Deadline returns when Expire is next due, or zero for never. It is called after every step.
	Deadline() time.Time
	// Expire does the work that is due. It may leave some, by leaving Deadline in the past.
	Expire(*Step)
}

// Record is a record of an internal topic. A nil Value is a tombstone.
type Record struct {
	Key, Value []byte
	// ProducerID is that of the record's transaction, or NoProducer.
	ProducerID int64
}

// Step is one atomic change to a machine. A test can make its own, and call Finish.
type Step struct {
	Now time.Time
	// ReadOnly says that too few replicas are in sync. A step that writes all the same costs the machine its life.
	ReadOnly bool

	records   []Record
	sizeBytes int
	then      []func()
}

// Write adds a record to the step's batch. The slices must not change afterwards.
func (s *Step) Write(key, value []byte) {
	s.records = append(s.records, Record{Key: key, Value: value, ProducerID: NoProducer})
	s.sizeBytes += len(key) + len(value)
}

// Records returns what has been written.
func (s *Step) Records() []Record { return s.records }

// SizeBytes is how much of MaxStepBytes has been used.
func (s *Step) SizeBytes() int { return s.sizeBytes }

// Then has work run once this step and all before it are durable, and never if that fails. It runs
// without the machine's lock, perhaps after later steps, and must not block.
func (s *Step) Then(work func()) { s.then = append(s.then, work) }

// Finish runs the work given to Then.
func (s *Step) Finish() {
	for _, work := range s.then {
		work()
	}
	s.then = nil
}

// Reply is an answer that a machine may keep, and give in a later step.
type Reply[T any] struct {
	value     T
	sent      bool
	delivered chan struct{}
}

// NewReply returns a reply that has not been sent.
func NewReply[T any]() *Reply[T] { return &Reply[T]{delivered: make(chan struct{})} }

// Send has the value delivered once step is durable. Only the first call counts. The value must share
// nothing that the machine goes on to change.
func (r *Reply[T]) Send(step *Step, value T) {
	if !r.sent {
		r.value, r.sent = value, true
		step.Then(func() { close(r.delivered) })
	}
}

// Sent returns the value given to Send. It is for the machine and its tests.
func (r *Reply[T]) Sent() (T, bool) { return r.value, r.sent }
