package simulation

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

// topic is the model of a topic.
type topic struct {
	name string
	id   metadata.TopicID
	// creating and deleting say that the call was not acknowledged, so that either outcome is right.
	creating, deleting bool
	compacted          bool
	// durability is "" while a change of it is not acknowledged.
	durability string
	partitions []*partition
	// modelled says that the model still describes the logs, as it did when the topic was deleted. expiring,
	// that its undelete window may have been ended.
	modelled, expiring bool
}

// partition is the model of a log.
type partition struct {
	id      logmanager.Partition
	batches []*modelBatch
	// The log's end must be between safe and end, and its start between minStart and maxStart.
	safe, end          int64
	minStart, maxStart int64
	// The records before an offset between minHidden and maxHidden are detached, as far as the log has them.
	minHidden, maxHidden int64
	// floor keeps truncations off the markers from before an undelete. A start would abort their transactions anew.
	floor int64
	// truncated says that producers may have been forgotten. unsure, that a failed call may have changed the log.
	truncated, unsure bool
}

const transactionalProducer = 9

type modelBatch struct {
	first, next int64
	epoch       int32
	producer    int64
	// bytes is the batch as an idempotent producer would send it again.
	bytes   []byte
	records []*modelRecord
	// abortedFrom is the first offset of the transaction that the batch aborts, or -1.
	abortedFrom int64
	marker      bool
}

type modelRecord struct {
	offset     int64
	key, value string
	// optional says that compaction may have removed the record.
	optional, tombstone bool
}

func (p *partition) cutTo(end int64) {
	p.batches = slices.DeleteFunc(p.batches, func(b *modelBatch) bool { return b.next > end })
	p.end, p.safe = end, min(p.safe, end)
}

// markersEnd returns the offset after the last marker, or 0.
func (p *partition) markersEnd() (end int64) {
	for _, b := range p.batches {
		if b.marker {
			end = b.next
		}
	}
	return end
}

func (p *partition) records() (records []*modelRecord) {
	for _, b := range p.batches {
		records = append(records, b.records...)
	}
	return records
}

// allowCompaction marks the records that a round may remove.
func (p *partition) allowCompaction() {
	seen := map[string]bool{}
	for _, r := range slices.Backward(p.records()) {
		r.optional = r.optional || seen[r.key] || r.tombstone
		seen[r.key] = true
	}
}

// audit holds what the engine has against the model, and then makes the model certain.
func (w *world) audit() {
	fuse := w.fuse
	w.fuse = 0
	image, count := w.replicas.Image(), 0
	for i, t := range w.topics {
		if t == nil {
			continue
		}
		stored, exists := image.Topic(t.name)
		switch {
		case !exists && (t.creating || t.deleting):
			w.bury(i)
			continue
		case !exists || !t.creating && stored.ID != t.id:
			fail("topic %s is gone", t.name)
		case t.durability != "" && stored.Settings["durability"] != t.durability:
			fail("topic %s has durability=%s, want %s", t.name, stored.Settings["durability"], t.durability)
		}
		count++
		t.id, t.deleting, t.durability = stored.ID, false, stored.Settings["durability"]
		if t.creating && w.full {
			continue // Its partitions may be waiting for room.
		}
		t.creating = false
		for _, p := range t.partitions {
			l, err := w.logs.Log(p.id)
			if err != nil || l.TopicID() != t.id {
				fail("%s is offline or another topic's: %v", p.id, err)
			}
			w.auditLog(t, p, l)
		}
	}
	if image.TopicCount() != count {
		fail("there are %d topics, want %d", image.TopicCount(), count)
	}
	w.auditDeleted()
	w.auditStrays()
	w.fuse = fuse
}

func (w *world) auditStrays() {
	for _, dir := range w.settings.Storage.Dirs {
		entries, err := w.fs.List(dir)
		must(err)
		for _, entry := range entries {
			if !strings.HasSuffix(entry.Name, "-stray") {
				continue
			}
			// A crash may leave a directory that has no topic id yet, or a partial copy. Never a whole partition.
			if _, err := w.fs.Stat(dir + "/" + entry.Name + "/partition.metadata"); err == nil {
				files, err := w.fs.List(dir + "/" + entry.Name)
				must(err)
				for _, file := range files {
					data, err := vfs.ReadFile(w.fs, dir+"/"+entry.Name+"/"+file.Name, 1<<20)
					if must(err); strings.HasSuffix(file.Name, ".log") && (file.Name != "00000000000000000000.log" || len(bytes.Trim(data, "\x00")) > 0) {
						fail("%s was left behind", entry.Name)
					}
				}
			}
		}
	}
}

func (w *world) auditLog(t *topic, p *partition, l *log.Log) {
	o := l.Offsets()
	w.note("audit %s: %+v, model safe %d end %d", p.id, o, p.safe, p.end)
	switch {
	case o.End < p.safe || o.End > max(p.end, p.maxStart):
		fail("%s ends at %d, want between %d and %d", p.id, o.End, p.safe, p.end)
	case o.Kept() < p.minStart || o.Kept() > p.maxStart:
		fail("%s starts at %d, want between %d and %d", p.id, o.Kept(), p.minStart, p.maxStart)
	case o.Start < p.minHidden || o.Start > max(p.maxHidden, o.Kept()):
		fail("%s is detached up to %d, want between %d and %d", p.id, o.Start, p.minHidden, p.maxHidden)
	case o.HighWatermark != o.End || o.Durable != o.End:
		fail("%s has not committed all that it recovered: %+v", p.id, o)
	}
	if o.End == o.Kept() && p.safe < o.Kept() {
		p.truncated = true // Records below the start offset may have been lost from the page cache.
	}
	p.cutTo(o.End)
	p.safe, p.minStart, p.maxStart, p.unsure = o.End, o.Kept(), o.Kept(), false
	p.minHidden, p.maxHidden = o.Start, o.Start
	w.auditRecords(p, l)
	auditProducers(t, p, l)
	auditTransactions(p, l)
	for offset := int64(0); offset >= 0; {
		var err error
		if offset, err = l.Verify(offset, func(int64) error { return nil }); err != nil {
			fail("%s does not verify: %v", p.id, err)
		}
	}
}

func (w *world) auditRecords(p *partition, l *log.Log) {
	o := l.Offsets()
	wanted := map[int64]*modelRecord{}
	for _, b := range p.batches {
		if got := l.EpochAt(max(b.first, o.Start)); b.next > o.Start && b.next <= o.HighWatermark && got != b.epoch {
			fail("%s has epoch %d at offset %d, want %d", p.id, got, b.first, b.epoch)
		}
		for _, r := range b.records {
			if r.offset >= o.Start && r.offset < o.HighWatermark {
				wanted[r.offset] = r
			}
		}
	}
	oldest := map[string]int64{}
	for r, err := range l.Records(o.Start) {
		must(err)
		if want := wanted[r.Offset]; want == nil || want.key != string(r.Key) || want.value != string(r.Value) {
			fail("%s has %q=%.20q at offset %d, want %+v", p.id, r.Key, r.Value, r.Offset, want)
		}
		if _, seen := oldest[string(r.Key)]; !seen {
			oldest[string(r.Key)] = r.Offset
		}
		delete(wanted, r.Offset)
		w.audited++
	}
	for _, offset := range slices.Sorted(maps.Keys(wanted)) {
		r := wanted[offset]
		if !r.optional {
			fail("%s lacks offset %d", p.id, offset)
		}
		if older, seen := oldest[r.key]; r.tombstone && seen && older < offset {
			fail("%s has lost the tombstone at %d, but not the value at %d", p.id, offset, older)
		}
	}
	for _, b := range p.batches { // What was seen to be gone must stay so.
		b.records = slices.DeleteFunc(b.records, func(r *modelRecord) bool { return wanted[r.offset] != nil })
	}
}

// auditProducers checks that a retry of each producer's last batch would be recognised.
func auditProducers(t *topic, p *partition, l *log.Log) {
	last := map[int64]*modelBatch{}
	for _, b := range p.batches {
		if b.bytes != nil {
			last[b.producer] = b
		}
	}
	for _, producer := range l.Producers() {
		if producer.LastOffset >= p.end {
			fail("%s knows producer %d by offset %d, which is beyond its end", p.id, producer.ID, producer.LastOffset)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(last)) {
		b := last[id]
		if p.truncated && (t.compacted || b.first < p.maxStart) {
			continue
		}
		if appended, err := l.Append(slices.Clone(b.bytes)); err != nil || !appended.Duplicate || appended.FirstOffset != b.first {
			fail("%s answers a retry of sequence %d at offset %d with %+v, %v", p.id, batch.Batch(b.bytes).BaseSequence(), b.first, appended, err)
		}
	}
}

// auditTransactions checks that read_committed would show the committed records, and no others.
func auditTransactions(p *partition, l *log.Log) {
	o := l.Offsets()
	var unended []*modelBatch
	for _, b := range p.batches {
		switch {
		case b.producer != transactionalProducer || b.first < o.Start:
		case !b.marker:
			unended = append(unended, b)
		default:
			for _, data := range unended {
				auditOutcome(p, l, data, b)
			}
			unended = nil
		}
	}
	if len(unended) > 0 && o.LastStable > unended[0].first {
		fail("%s is stable up to %d, with a transaction open at %d", p.id, o.LastStable, unended[0].first)
	}
	if o.LastStable > o.Start && o.LastStable < o.End && (len(unended) == 0 || o.LastStable != unended[0].first) {
		fail("%s is stable only up to %d, where no open transaction begins", p.id, o.LastStable)
	}
}

func auditOutcome(p *partition, l *log.Log, data, marker *modelBatch) {
	fetched, err := l.Read(data.first, log.ReadOptions{AtLeastOneBatch: true, Isolation: log.ReadCommitted})
	must(err)
	size := fetched.Batches.Len()
	fetched.Batches.Release()
	hidden := false
	for _, txn := range fetched.Aborted {
		hidden = hidden || txn.FirstOffset <= data.first && txn.LastOffset == marker.first
	}
	if size == 0 || hidden != (marker.abortedFrom >= 0) {
		fail("%s gives %d bytes at %d and lists %+v, but the marker at %d aborts from %d", p.id, size, data.first, fetched.Aborted, marker.first, marker.abortedFrom)
	}
}
