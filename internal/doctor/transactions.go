package doctor

import (
	"fmt"
	"slices"
	"time"

	"github.com/cordwood/cordwood/internal/phrase"
)

// OpenTransaction is the one that holds a partition's last stable offset.
type OpenTransaction struct {
	Partition
	ProducerID  int64 `json:"producer_id"`
	FirstOffset int64 `json:"first_offset"`
	// HeldBack counts the offsets that read_committed consumers cannot have.
	HeldBack int64 `json:"held_back"`
	// LastWrite is by the producer's own clock.
	LastWrite       time.Time `json:"last_write"`
	HoldsCompaction bool      `json:"holds_compaction,omitempty"`

	// Settle sets these. With neither, it is not known whether a coordinator has the transaction.
	Owner   *Owner `json:"owner,omitempty"`
	Hanging bool   `json:"hanging,omitempty"`
}

// Owner is an unfinished transaction as its coordinator has it.
type Owner struct {
	// TransactionalID is empty for a caller that may not know it.
	TransactionalID string    `json:"transactional_id"`
	ProducerID      int64     `json:"producer_id"`
	Started         time.Time `json:"started"`
	TimeoutMs       int32     `json:"timeout_ms"`
	// Ending says that it is decided, and only its markers are missing.
	Ending     bool        `json:"ending,omitempty"`
	Partitions []Partition `json:"partitions"`
}

// Settle returns the transactions that were open both before and after the coordinators were asked for their owners.
// Only that order tells one that hangs from one that has just begun or ended. complete says that all have answered.
func Settle(before []OpenTransaction, owners []Owner, complete bool, after []OpenTransaction) (settled []OpenTransaction) {
	type key struct {
		Partition
		producerID int64
	}
	began, owned := map[key]int64{}, map[key]*Owner{}
	for _, t := range before {
		began[key{t.Partition, t.ProducerID}] = t.FirstOffset
	}
	for i, owner := range owners {
		for _, p := range owner.Partitions {
			owned[key{p, owner.ProducerID}] = &owners[i]
		}
	}
	for _, t := range after {
		k := key{t.Partition, t.ProducerID}
		if offset, was := began[k]; was && offset == t.FirstOffset {
			t.Owner, t.Hanging = owned[k], complete && owned[k] == nil
			settled = append(settled, t)
		}
	}
	return settled
}

func (t OpenTransaction) since() time.Time {
	if t.Owner != nil {
		return t.Owner.Started
	}
	return t.LastWrite
}

func judgeTransactions(open []OpenTransaction, now time.Time, allowed time.Duration) (findings []Finding) {
	type key struct {
		producerID     int64
		hanging, owned bool
	}
	open = inOrder(where(open, func(t OpenTransaction) bool { return t.Hanging || now.Sub(t.since()) >= allowed }))
	lots := gather(open, func(t OpenTransaction) key { return key{t.ProducerID, t.Hanging, t.Owner != nil} })
	slices.SortStableFunc(lots, func(a, b []OpenTransaction) int { return a[0].since().Compare(b[0].since()) })
	for _, lot := range lots {
		findings = append(findings, judgeTransaction(lot, now))
	}
	return findings
}

// judgeTransaction takes the partitions of one transaction.
func judgeTransaction(lot []OpenTransaction, now time.Time) Finding {
	t, age := lot[0], span(now.Sub(lot[0].since()))
	f := Finding{Kind: TransactionLong, Severity: Warning, Subject: subjectOf(lot), Details: linesOf(lot, func(t OpenTransaction) string {
		return fmt.Sprintf("%s is stable only up to offset %d, which keeps %s from read_committed consumers.", t.Partition, t.FirstOffset, phrase.Count(t.HeldBack, "offset"))
	})}
	if compacted := where(lot, func(t OpenTransaction) bool { return t.HoldsCompaction }); len(compacted) > 0 {
		f.Details = append(f.Details, "It also stops the compaction of "+partitionsOf(compacted)+" there.")
	}
	name := fmt.Sprintf("A transaction of producer %d", t.ProducerID)
	switch {
	case t.Hanging:
		f.Kind, f.Severity, f.Summary = TransactionHanging, Critical, name+" hangs in "+partitionsOf(lot)
		f.Details = append(f.Details, fmt.Sprintf("No coordinator knows of it, so it will never end by itself. Its last record is %s old.", age))
	case t.Owner == nil:
		f.Summary = fmt.Sprintf("%s is open in %s, and its last record is %s old", name, partitionsOf(lot), age)
		f.Details = append(f.Details, "It may hang: its coordinator has not answered, or has no such transaction to show you.")
	default:
		if t.Owner.TransactionalID != "" {
			name = fmt.Sprintf("Transaction %s (producer %d)", shown(t.Owner.TransactionalID), t.ProducerID)
		}
		f.Summary = fmt.Sprintf("%s has been open for %s in %s", name, age, partitionsOf(lot))
		if t.Owner.Ending {
			f.Details = append(f.Details, "It is decided, but its coordinator has not been able to write the markers.")
			f.Fixes = []Fix{advise("Do not abort it. It ends by itself once its partitions take writes; the coordinator's log names the one in the way.")}
			return f
		}
		if t.Owner.TimeoutMs > 0 {
			left := t.Owner.Started.Add(millis(int64(t.Owner.TimeoutMs))).Sub(now)
			f.Details = append(f.Details, fmt.Sprintf("It does not hang: its coordinator aborts it in %s, by the producer's transaction.timeout.ms.", span(left)))
		}
		f.Fixes = []Fix{
			advise("Have the producer commit sooner, or restart it, which ends the transaction."),
			advise("Abort it, in all its partitions. Its records are discarded.").abort(t),
		}
		return f
	}
	for _, t := range firstFew(lot) {
		f.Fixes = append(f.Fixes, advise("Abort it in %s. Its records there are discarded.", t.Partition).abort(t))
	}
	return f
}

func (f Fix) abort(t OpenTransaction) Fix {
	return f.by("transaction abort", t.Topic, "--partition", fmt.Sprint(t.Index), "--start-offset", fmt.Sprint(t.FirstOffset)).losing()
}
