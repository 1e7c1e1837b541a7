package history

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Fault is a kind of broken promise. One cause often shows as several.
type Fault string

const (
	// LostWrite is a record that was acknowledged, committed or read, and that is not at its offset in the
	// end, or that a consumer was led past.
	LostWrite Fault = "lost write"
	// DoubledWrite is a record at two offsets, or one that two committed transactions of a group copied.
	DoubledWrite Fault = "doubled write"
	// AbortedRead is a record or an offset that was shown although its transaction did not commit, or had not yet.
	AbortedRead Fault = "aborted read"
	// TornTransaction is a transaction of which only some records and offsets took effect.
	TornTransaction Fault = "torn transaction"
	// OffsetMovedBack is a committed offset below one that was acknowledged or shown before.
	OffsetMovedBack Fault = "committed offset moved back"
	// DivergedReplicas is a partition whose replicas end with different records.
	DivergedReplicas Fault = "diverged replicas"
	// Unexplained is a record or an offset that nobody wrote there, or a producer's records out of order.
	Unexplained Fault = "unexplained"
)

const examplesPerFault = 3

// Findings describes each instance of each fault.
type Findings map[Fault][]string

func (f Findings) add(fault Fault, format string, args ...any) {
	f[fault] = append(f[fault], fmt.Sprintf(format, args...))
}

// Err gives the number and the first instances of each fault. It is nil if there are none.
func (f Findings) Err() (err error) {
	for _, fault := range slices.Sorted(maps.Keys(f)) {
		for i, instance := range f[fault][:min(examplesPerFault, len(f[fault]))] {
			err = errors.Join(err, fmt.Errorf("%s, %d of %d: %s", fault, i+1, len(f[fault]), instance))
		}
	}
	return err
}
