package workload

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// fact is a record that the broker has vouched for at some offset.
type fact struct {
	identity
	acknowledged bool // Otherwise it was only read.
}

// ledger is all that clients have been told about one partition.
type ledger struct {
	topic     *topic
	partition int32
	salt      uint64
	report    *Report
	audited   int64 // The end at the last audit. It changes only while no client runs.

	mu    sync.Mutex
	facts map[int64]fact // By offset. An audit drops those that have left the log for a good reason.
	end   int64          // The offset after the highest fact.
	start int64          // The highest start that an audit has accepted.
	// DeleteRecords was asked for trimAsked, and has confirmed trimConfirmed.
	trimAsked, trimConfirmed int64
	// retired holds each producer's next sequence after the facts below start.
	retired map[uint32]uint32
}

func newLedger(topic *topic, partition int32, salt uint64, report *Report) *ledger {
	return &ledger{
		topic: topic, partition: partition, salt: salt, report: report,
		facts: map[int64]fact{}, retired: map[uint32]uint32{},
	}
}

func (l *ledger) String() string { return fmt.Sprintf("%s-%d", l.topic.name, l.partition) }

// note records a fact. The caller holds mu.
func (l *ledger) note(offset int64, told fact) {
	old, known := l.facts[offset]
	if known && old.identity != told.identity {
		l.report.add(Moved, "%v: offset %d held %v and now holds %v", l, offset, old.identity, told.identity)
		l.lose(offset)
		old = fact{}
	}
	told.acknowledged = told.acknowledged || old.acknowledged
	l.facts[offset], l.end = told, max(l.end, offset+1)
}

func (l *ledger) lose(offset int64) {
	fault := LostRead
	if l.facts[offset].acknowledged {
		fault = LostAcknowledged
	}
	l.report.add(fault, "%v: %v is gone from offset %d", l, l.facts[offset].identity, offset)
	delete(l.facts, offset)
}

// acknowledge records a batch's reply.
func (l *ledger) acknowledge(first int64, records []identity) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, id := range records {
		l.note(first+int64(i), fact{identity: id, acknowledged: true})
	}
}

// read checks and records what a fetch from offset returned.
func (l *ledger) read(offset int64, records []*kgo.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, record := range records {
		if record.Offset != offset && l.topic.policy != compacted {
			l.report.add(Damaged, "%v: a fetch skipped from offset %d to %d", l, offset, record.Offset)
		}
		offset = record.Offset + 1
		if id, err := identify(record, l.salt); err != nil {
			l.report.add(Damaged, "%v: offset %d: %v", l, record.Offset, err)
		} else {
			l.note(record.Offset, fact{identity: id})
		}
	}
}

// survey is what an audit found in a partition. Its records are in the ledger already.
type survey struct {
	start, end int64
	present    map[int64]bool
	sizeBytes  int64 // Of the batches that were read. Retention may have taken some since.

	// Batches that were sent and not acknowledged may or may not have been in the log.
	unansweredBytes   int64
	unansweredRecords []identity
}

// settle judges a survey. It returns the offsets of records that were read although the tombstones of
// their keys were not. They are back from the dead only if they are still there afterwards, because the
// cleaner goes on during a survey.
func (l *ledger) settle(s survey) (suspects []int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	offsets := slices.Sorted(maps.Keys(l.facts))
	l.checkOrder(offsets)
	start := l.checkStart(s)
	l.start, l.end, l.audited = max(l.start, start), s.end, s.end

	keys := l.lastWords(offsets, s)
	for _, offset := range offsets {
		record := l.facts[offset]
		last, keyed := keys[record.key()]
		switch {
		case offset < start:
			l.retire(offset)
		case s.present[offset]:
			if last.tombstone && !s.present[last.offset] {
				suspects = append(suspects, offset)
			}
		case keyed && offset == last.offset && last.tombstone:
			// It has expired. The fact stays, so that an older value is noticed if it ever comes back.
		case keyed && offset < s.end && (offset < last.offset || last.doubtful):
			l.report.Compacted.Add(1)
			delete(l.facts, offset)
		default:
			l.lose(offset)
		}
	}
	return suspects
}

// lastWord is the newest known record of a key.
type lastWord struct {
	offset    int64
	tombstone bool
	doubtful  bool // An unanswered tombstone may have followed it, done its work and expired.
}

// lastWords is empty unless the partition is compacted.
func (l *ledger) lastWords(offsets []int64, s survey) map[uint64]lastWord {
	if l.topic.policy != compacted {
		return nil
	}
	doubtful := map[uint64]bool{}
	for _, id := range s.unansweredRecords {
		doubtful[id.key()] = doubtful[id.key()] || id.tombstone()
	}
	keys := map[uint64]lastWord{}
	for _, offset := range offsets {
		if record := l.facts[offset]; offset < s.end {
			keys[record.key()] = lastWord{offset, record.tombstone(), doubtful[record.key()]}
		}
	}
	return keys
}

// checkOrder requires each producer's records to be in the order it sent them, each once.
func (l *ledger) checkOrder(offsets []int64) {
	next := maps.Clone(l.retired)
	for _, offset := range offsets {
		if offset < l.start {
			continue // Checked before; retention was undone by a crash, or a late reply named it.
		}
		record := l.facts[offset]
		if record.sequence < next[record.producer] {
			l.report.add(Doubled, "%v: %v at offset %d follows its record %d", l, record.identity, offset, next[record.producer]-1)
		}
		next[record.producer] = max(next[record.producer], record.sequence+1)
	}
}

// checkStart returns the offset below which the partition had the right to delete.
func (l *ledger) checkStart(s survey) int64 {
	switch l.topic.policy {
	case trimmed:
		if s.start < l.trimConfirmed {
			l.report.add(Revived, "%v starts at %d, but DeleteRecords had confirmed %d", l, s.start, l.trimConfirmed)
		}
		l.trimConfirmed = min(s.start, l.trimAsked)
		return l.trimConfirmed
	case expiring:
		if s.sizeBytes+s.unansweredBytes < retentionBytes {
			return min(s.start, l.start)
		}
		return s.start
	default:
		return 0
	}
}

func (l *ledger) retire(offset int64) {
	record := l.facts[offset]
	l.retired[record.producer] = max(l.retired[record.producer], record.sequence+1)
	delete(l.facts, offset)
	if l.topic.policy == trimmed {
		l.report.Trimmed.Add(1)
	} else {
		l.report.Expired.Add(1)
	}
}
