package txn

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Version is the protocol that a request follows, numbered as the transaction.version feature is.
type Version int16

const (
	// Classic producers add partitions themselves, and keep their epoch from one transaction to the next.
	Classic Version = 0
	// EpochPerTransaction is KIP-890. Writes add their partitions, and each end raises the epoch, so no
	// delayed request can be taken for part of the next transaction.
	EpochPerTransaction Version = 2
)

const (
	// none is Kafka's value for a missing producer id, epoch or time.
	none = -1
	// lastUsableEpoch is the highest that a client is given, so that there is always one to fence it with.
	lastUsableEpoch = math.MaxInt16 - 1
)

// Producer is one incarnation of a transactional id.
type Producer struct {
	ID    int64
	Epoch int16
}

// NoProducer is what a client has before its first InitProducerId.
var NoProducer = Producer{ID: none, Epoch: none}

func (p Producer) exhausted() bool { return p.Epoch >= lastUsableEpoch }

// Caller is the sender of a request within a transaction.
type Caller struct {
	TransactionalID string
	Producer        Producer
	Version         Version
}

// Partition names a partition. A transaction follows the name, even to a topic that is created again.
type Partition struct {
	Topic string
	Index int32
}

func (p Partition) String() string { return p.Topic + "-" + strconv.Itoa(int(p.Index)) }

func (p Partition) compare(other Partition) int {
	return cmp.Or(cmp.Compare(p.Topic, other.Topic), cmp.Compare(p.Index, other.Index))
}

// transaction is all that is known of a transactional id. Each change stores the whole of it.
//
//	Empty -> Ongoing -> PrepareCommit -> CompleteCommit -> Empty or Ongoing
//	                 -> PrepareAbort  -> CompleteAbort  -> Empty or Ongoing
type transaction struct {
	state    kmsg.TransactionState
	producer Producer
	// lastEpoch is the epoch before the latest rise, if its holder may still claim the present one: it
	// may have missed the answer that told it of the rise. previousID is the id that went with it, which
	// differs from the present one only if it was exhausted.
	lastEpoch  int16
	previousID int64
	// nextID takes over from an exhausted id once its markers are written.
	nextID               int64
	version              Version
	timeoutMs            int32
	startedMs, updatedMs int64
	// partitions ascend, and are replaced but never changed, so they can leave the machine.
	partitions []Partition
}

// finishing reports whether the outcome is decided and the markers may not all be written.
func (t *transaction) finishing() bool {
	return t.state == kmsg.TransactionStatePrepareCommit || t.state == kmsg.TransactionStatePrepareAbort
}

// open reports whether the transaction can hold read_committed consumers back.
func (t *transaction) open() bool { return t.state == kmsg.TransactionStateOngoing || t.finishing() }

func (t *transaction) has(partition Partition) bool {
	_, found := slices.BinarySearchFunc(t.partitions, partition, Partition.compare)
	return found
}

// rotatedFrom reports whether p is the exhausted producer that the present one has just replaced.
func (t *transaction) rotatedFrom(p Producer) bool {
	return p.ID == t.previousID && p.ID != t.producer.ID && p.Epoch == lastUsableEpoch && t.producer.Epoch == 0
}

// succeeds reports whether p is the producer from just before the latest rise of the epoch.
func (t *transaction) succeeds(p Producer) bool {
	return p.ID == t.producer.ID && int(p.Epoch)+1 == int(t.producer.Epoch) || t.rotatedFrom(p)
}

// nextProducer is who may begin the next transaction.
func (t *transaction) nextProducer() Producer {
	if t.nextID != none {
		return Producer{ID: t.nextID}
	}
	return t.producer
}
