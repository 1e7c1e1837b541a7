package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

const (
	// DefaultTransactionAge is how long a transaction may be open without a finding, unless the caller says otherwise.
	DefaultTransactionAge = time.Minute
	// maxOfAKind is how many findings of one kind are spelt out.
	maxOfAKind = 10
)

// Diagnose applies every rule. transactionAge is how long a transaction may be open.
func Diagnose(o Observations, now time.Time, transactionAge time.Duration) Report {
	findings := slices.Concat(
		judgeQuorum(o.Quorum), judgeBrokers(o.Absent), judgeAddresses(o.Addresses), judgeCertificates(o.Certificates, now),
		judgeDisks(o.Disks, now), judgePartitions(o.Partitions), judgeDamage(o.Damaged),
		judgeTransactions(o.Transactions, now, transactionAge), judgeRebalances(o.Groups, now), judgeBacklogs(o.Backlogs, now),
		judgeHolds(o.Held), judgeDetached(o.Detached), judgeActive(o.Active, now), judgeCleaners(o.Cleaners), judgeCompaction(o.Uncompacted),
	)
	report := Report{Findings: []Finding{}, Checked: append([]Check{}, o.Checked...), Skipped: append([]Skip{}, o.Skipped...)}
	sortBySeverity(findings)
	for _, alike := range gather(findings, func(f Finding) Kind { return f.Kind }) {
		report.Findings = append(report.Findings, bounded(alike)...)
	}
	sortBySeverity(report.Findings)
	return report
}

// Add takes in the report of other checks.
func (r *Report) Add(other Report) {
	r.Findings, r.Checked, r.Skipped = append(r.Findings, other.Findings...), append(r.Checked, other.Checked...), append(r.Skipped, other.Skipped...)
	sortBySeverity(r.Findings)
}

func sortBySeverity(findings []Finding) {
	order := []Severity{Critical, Warning}
	slices.SortStableFunc(findings, func(a, b Finding) int { return slices.Index(order, a.Severity) - slices.Index(order, b.Severity) })
}

// bounded makes one finding of those beyond maxOfAKind.
func bounded(alike []Finding) []Finding {
	if len(alike) <= maxOfAKind+1 {
		return alike
	}
	rest := alike[maxOfAKind:]
	return append(alike[:maxOfAKind:maxOfAKind], Finding{
		Kind: rest[0].Kind, Severity: rest[0].Severity, Subject: Subject{Type: OnCluster},
		Summary: fmt.Sprintf("There are %d more findings of this kind", len(rest)),
		Details: []string{"They are about " + listOf(rest, func(f Finding) string {
			return cmp.Or(shown(f.Subject.Name), "the cluster")
		}) + "."},
	})
}

// gather returns the items that share a key together, each lot where its first item was.
func gather[T any, Key comparable](items []T, keyOf func(T) Key) (lots [][]T) {
	places := map[Key]int{}
	for _, item := range items {
		key := keyOf(item)
		if _, seen := places[key]; !seen {
			places[key], lots = len(lots), append(lots, nil)
		}
		lots[places[key]] = append(lots[places[key]], item)
	}
	return lots
}

// inOrder returns a copy, by topic and partition.
func inOrder[T placed](items []T) []T {
	return slices.SortedStableFunc(slices.Values(items), func(a, b T) int {
		return cmp.Or(cmp.Compare(a.place().Topic, b.place().Topic), cmp.Compare(a.place().Index, b.place().Index))
	})
}

func byTopic[T placed](items []T) [][]T {
	return gather(inOrder(items), func(item T) string { return item.place().Topic })
}

// subjectOf takes items that are in order.
func subjectOf[T placed](items []T) Subject {
	if topic := items[0].place().Topic; topic == items[len(items)-1].place().Topic {
		return Subject{OnTopic, topic}
	}
	return Subject{Type: OnCluster}
}

func brokerSubject(node int32) Subject { return Subject{OnBroker, fmt.Sprint(node)} }

func sum[T any](items []T, valueOf func(T) int64) (total int64) {
	for _, item := range items {
		total += valueOf(item)
	}
	return total
}
