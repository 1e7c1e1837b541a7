package workload

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
)

// Fault is a kind of broken promise.
type Fault string

// The faults that a workload can find.
const (
	LostAcknowledged Fault = "acknowledged records lost"
	LostRead         Fault = "records lost that were read but not yet acknowledged"
	Moved            Fault = "offsets given to two records"
	Doubled          Fault = "records doubled or out of order"
	Damaged          Fault = "records damaged or missing from a fetch"
	Revived          Fault = "deleted records back"
	LostChange       Fault = "topic changes lost"
	Refused          Fault = "requests refused"
)

var allFaults = []Fault{LostAcknowledged, LostRead, Moved, Doubled, Damaged, Revived, LostChange, Refused}

const examplesPerFault = 3

// Report adds up what a workload did and what it found. The counts of work let a test prove that it
// exercised what it claims to.
type Report struct {
	Acknowledged atomic.Int64 // Records.
	Tailed       atomic.Int64 // Records that consumers read while they were being produced.
	Audited      atomic.Int64 // Records that audits read.
	Resent       atomic.Int64 // Batches sent again because a crash took their reply.
	Deduplicated atomic.Int64 // Those of them that the broker had kept, and recognised.
	Expired      atomic.Int64 // Records that retention removed.
	Trimmed      atomic.Int64 // Records that DeleteRecords removed.
	Compacted    atomic.Int64 // Records that the cleaner removed.

	TopicChanges  atomic.Int64
	Crashes       atomic.Int64 // Under load.
	CrashedStarts atomic.Int64

	mu       sync.Mutex
	faults   map[Fault]int64
	examples []string
}

func (r *Report) add(fault Fault, format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.faults == nil {
		r.faults = map[Fault]int64{}
	}
	if r.faults[fault]++; r.faults[fault] <= examplesPerFault {
		r.examples = append(r.examples, fmt.Sprintf(format, args...))
	}
}

func (r *Report) counters() []*atomic.Int64 {
	return []*atomic.Int64{
		&r.Acknowledged, &r.Tailed, &r.Audited, &r.Resent, &r.Deduplicated, &r.Expired, &r.Trimmed, &r.Compacted,
		&r.TopicChanges, &r.Crashes, &r.CrashedStarts,
	}
}

// Add takes in the counts of another report, whose workload must not be running.
func (r *Report) Add(other *Report) {
	for i, counter := range r.counters() {
		counter.Add(other.counters()[i].Load())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.faults == nil {
		r.faults = map[Fault]int64{}
	}
	for fault, count := range other.faults {
		r.faults[fault] += count
	}
	if len(r.examples) == 0 {
		r.examples = other.examples
	}
}

// Thorough reports whether consumers, retention, DeleteRecords, the cleaner, topic changes and
// resending have all had an effect.
func (r *Report) Thorough() bool {
	return min(r.Tailed.Load(), r.Expired.Load(), r.Trimmed.Load(), r.Compacted.Load(), r.TopicChanges.Load(), r.Resent.Load()) > 0
}

// Count returns how often a fault was found.
func (r *Report) Count(fault Fault) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.faults[fault]
}

// Err lists the faults with a few examples of each. It is nil if there are none.
func (r *Report) Err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.faults) == 0 {
		return nil
	}
	var counts []string
	for _, fault := range allFaults {
		if count := r.faults[fault]; count > 0 {
			counts = append(counts, fmt.Sprintf("%s: %d", fault, count))
		}
	}
	return errors.New(strings.Join(counts, "; ") + "\n  " + strings.Join(r.examples, "\n  "))
}

// String sums up the work.
func (r *Report) String() string {
	return fmt.Sprintf("crashes: %d under load, %d more during a start; "+
		"records: %d acknowledged, %d tailed, %d audited, %d expired, %d trimmed, %d compacted; "+
		"batches: %d resent, %d of them recognised; topic changes: %d",
		r.Crashes.Load(), r.CrashedStarts.Load(),
		r.Acknowledged.Load(), r.Tailed.Load(), r.Audited.Load(), r.Expired.Load(), r.Trimmed.Load(), r.Compacted.Load(),
		r.Resent.Load(), r.Deduplicated.Load(), r.TopicChanges.Load())
}
