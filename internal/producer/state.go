// Package producer keeps what one partition knows about its idempotent and transactional producers:
// enough to recognise a retry, to refuse a gap or a fenced epoch, and to tell where transactions
// begin. It does no I/O. The state follows from the log alone, so a snapshot and the batches after
// it rebuild it.
package producer

import (
	"cmp"
	"math"
	"slices"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
)

const (
	// cachedBatches is how many batches a producer may have in flight, and so may send again.
	cachedBatches = 5
	// absent is Kafka's value for a missing offset, sequence, epoch or timestamp.
	absent = -1
)

// State is the producers of one partition. It is not safe for concurrent use.
type State struct {
	producers    map[int64]*entry
	transactions transactions
	// expiredMarkerEnd stands in for the markerEnd of every producer that has been forgotten.
	expiredMarkerEnd int64
	// deferred has, for producers without an entry, the first batch that they were told to send again.
	deferred map[int64]deferral
}

// entry is one producer.
type entry struct {
	epoch            int16
	coordinatorEpoch int32
	lastTimestamp    int64
	txnFirstOffset   int64
	// markerEnd follows the last marker. It is not stored, as it is only compared with offsets from
	// after the log was opened.
	markerEnd int64
	// markerTimestamp is not stored either: no request outlives the process that it was sent to.
	markerTimestamp int64
	// recent[:recentCount] is the latest data batches of this epoch, oldest first.
	recent      [cachedBatches]written
	recentCount int
}

// written is a data batch in the log.
type written struct {
	lastOffset   int64
	timestamp    int64
	lastSequence int32
	offsetDelta  int32
}

// NewState returns the state of an empty log.
func NewState() *State { return &State{producers: make(map[int64]*entry)} }

// Apply records a batch that is in the log, with its offsets set. It refuses nothing, since a
// compacted log has gaps in its sequences. It needs only the header of a data batch, but all of a
// control batch. It reports true for a marker that aborts an open transaction, which then belongs in
// the transaction index.
func (s *State) Apply(b batch.Batch) (index.AbortedTxn, bool) {
	if b.ProducerID() < 0 {
		return index.AbortedTxn{}, false
	}
	if !b.IsControl() {
		s.applyData(b)
		return index.AbortedTxn{}, false
	}
	e := s.entryAt(b.ProducerID(), b.ProducerEpoch())
	e.lastTimestamp, e.markerEnd = b.MaxTimestamp(), b.LastOffset()+1
	marker, ok := b.Marker()
	if !ok {
		// Compaction has emptied it, and kept the header for the sake of the epoch.
		return index.AbortedTxn{}, false
	}
	e.coordinatorEpoch, e.markerTimestamp = marker.CoordinatorEpoch, b.MaxTimestamp()
	first := e.txnFirstOffset
	if first == absent {
		return index.AbortedTxn{}, false
	}
	e.txnFirstOffset = absent
	lastStable := s.transactions.finish(first, b.LastOffset())
	if marker.Commit {
		return index.AbortedTxn{}, false
	}
	return index.AbortedTxn{
		ProducerID: b.ProducerID(), FirstOffset: first, LastOffset: b.LastOffset(), LastStableOffset: lastStable,
	}, true
}

func (s *State) applyData(b batch.Batch) {
	e := s.entryAt(b.ProducerID(), b.ProducerEpoch())
	e.lastTimestamp = b.MaxTimestamp()
	e.remember(written{
		lastOffset:   b.LastOffset(),
		timestamp:    b.MaxTimestamp(),
		lastSequence: b.LastSequence(),
		offsetDelta:  int32(b.LastOffset() - b.BaseOffset()),
	})
	if b.IsTransactional() && e.txnFirstOffset == absent {
		e.txnFirstOffset = b.BaseOffset()
		s.transactions.begin(b.BaseOffset(), b.ProducerID())
	}
}

// entryAt returns the producer's entry, created or moved to the given epoch if need be.
func (s *State) entryAt(id int64, epoch int16) *entry {
	e := s.producers[id]
	if e == nil {
		e = &entry{epoch: epoch, coordinatorEpoch: absent, txnFirstOffset: absent, markerEnd: s.expiredMarkerEnd}
		s.producers[id] = e
		delete(s.deferred, id)
	}
	if e.epoch != epoch {
		e.epoch, e.recentCount = epoch, 0
	}
	return e
}

// FirstUnstableOffset returns the first offset of the oldest transaction that is open, or whose
// marker is not below highWatermark. It forgets the transactions whose markers are below it.
func (s *State) FirstUnstableOffset(highWatermark int64) (int64, bool) {
	return s.transactions.firstUnstableOffset(highWatermark)
}

// Expire forgets the producers that have no open transaction and whose last timestamp is at least
// afterMs before nowMs. It returns their number.
func (s *State) Expire(nowMs, afterMs int64) int {
	before := len(s.producers)
	for id, e := range s.producers {
		if e.txnFirstOffset == absent && e.lastTimestamp <= nowMs-afterMs {
			delete(s.producers, id)
			s.expiredMarkerEnd = max(s.expiredMarkerEnd, e.markerEnd)
		}
	}
	return before - len(s.producers)
}

// Len is the number of producers.
func (s *State) Len() int { return len(s.producers) }

// Info describes a producer. What it lacks is -1.
type Info struct {
	ID    int64
	Epoch int16
	// LastSequence and LastOffset are those of the last data batch in this epoch.
	LastSequence int32
	LastOffset   int64
	// LastTimestamp is that of the last batch, data or marker.
	LastTimestamp    int64
	CoordinatorEpoch int32
	TxnFirstOffset   int64
}

// Producers describes every producer, in order of id.
func (s *State) Producers() []Info {
	infos := make([]Info, 0, len(s.producers))
	for id, e := range s.producers {
		infos = append(infos, e.info(id))
	}
	slices.SortFunc(infos, func(a, b Info) int { return cmp.Compare(a.ID, b.ID) })
	return infos
}

// OldestTransaction describes the producer whose open transaction began first.
func (s *State) OldestTransaction() (_ Info, open bool) {
	if len(s.transactions.open) == 0 {
		return Info{}, false
	}
	id := s.transactions.open[0].producerID
	if e := s.producers[id]; e != nil {
		return e.info(id), true
	}
	return Info{}, false
}

func (e *entry) info(id int64) Info {
	last := e.last()
	return Info{
		ID: id, Epoch: e.epoch, LastSequence: last.lastSequence, LastOffset: last.lastOffset,
		LastTimestamp: e.lastTimestamp, CoordinatorEpoch: e.coordinatorEpoch, TxnFirstOffset: e.txnFirstOffset,
	}
}

func (e *entry) remember(w written) {
	if e.recentCount == cachedBatches {
		e.recentCount = copy(e.recent[:], e.recent[1:])
	}
	e.recent[e.recentCount] = w
	e.recentCount++
}

// last returns the latest data batch of the epoch, or one whose offset and sequence are absent.
func (e *entry) last() written {
	if e.recentCount == 0 {
		return written{lastOffset: absent, lastSequence: absent}
	}
	return e.recent[e.recentCount-1]
}

func (w written) firstSequence() int32 { return wrap(w.lastSequence - w.offsetDelta) }

// wrap brings the result of sequence arithmetic back into 0..2^31-1.
func wrap(sequence int32) int32 { return sequence & math.MaxInt32 }
