package doctor

import (
	"fmt"
	"slices"
)

// maxObserved bounds each list that one broker gives.
const maxObserved = 10_000

// Observations are what the rules go by. Observers leave out what is plainly well, and brokers pass them to each other.
type Observations struct {
	Quorum       *Quorum           `json:"quorum,omitempty"`
	Absent       []AbsentBroker    `json:"absent,omitempty"`
	Addresses    []Address         `json:"addresses,omitempty"`
	Certificates []Certificate     `json:"certificates,omitempty"`
	Disks        []Disk            `json:"disks,omitempty"`
	Partitions   []ShortPartition  `json:"partitions,omitempty"`
	Damaged      []DamagedReplica  `json:"damaged,omitempty"`
	Transactions []OpenTransaction `json:"transactions,omitempty"`
	Groups       []GroupHistory    `json:"groups,omitempty"`
	Backlogs     []Backlog         `json:"backlogs,omitempty"`
	Held         []HeldRecords     `json:"held,omitempty"`
	Detached     []DetachedRecords `json:"detached,omitempty"`
	Active       []ActiveSegment   `json:"active,omitempty"`
	Cleaners     []IdleCleaner     `json:"cleaners,omitempty"`
	Uncompacted  []StalledReplica  `json:"uncompacted,omitempty"`

	Checked []Check `json:"checked,omitempty"`
	Skipped []Skip  `json:"skipped,omitempty"`
}

// Partition names one.
type Partition struct {
	Topic string `json:"topic"`
	Index int32  `json:"partition"`
}

func (p Partition) String() string { return fmt.Sprintf("%s-%d", p.Topic, p.Index) }

func (p Partition) place() Partition { return p }

// Skip notes, once, that a check was not made in full. The reason names no topic, group or transactional id.
func (o *Observations) Skip(check Check, format string, args ...any) {
	if skip := (Skip{check, fmt.Sprintf(format, args...)}); !slices.Contains(o.Skipped, skip) {
		o.Skipped = append(o.Skipped, skip)
	}
}

// Add takes in one broker's observations, up to maxObserved of each sort.
func (o *Observations) Add(other Observations) {
	add(o, Certificates, &o.Certificates, other.Certificates)
	add(o, Disks, &o.Disks, other.Disks)
	add(o, Replicas, &o.Partitions, other.Partitions)
	add(o, Damage, &o.Damaged, other.Damaged)
	add(o, Transactions, &o.Transactions, other.Transactions)
	add(o, Rebalances, &o.Groups, other.Groups)
	add(o, Unread, &o.Backlogs, other.Backlogs)
	add(o, Retention, &o.Held, other.Held)
	add(o, Retention, &o.Detached, other.Detached)
	add(o, Retention, &o.Active, other.Active)
	add(o, Compaction, &o.Cleaners, other.Cleaners)
	add(o, Compaction, &o.Uncompacted, other.Uncompacted)
	for _, skip := range other.Skipped {
		o.Skip(skip.Check, "%s", skip.Reason)
	}
}

func add[T any](o *Observations, check Check, list *[]T, more []T) {
	if len(more) > maxObserved {
		more = more[:maxObserved]
		o.Skip(check, "a broker has more than %d cases, so the counts are too low", maxObserved)
	}
	*list = append(*list, more...)
}

// Rights say what a caller may describe.
type Rights struct {
	Cluster                       bool
	Topic, Group, TransactionalID func(name string) bool
}

// VisibleTo returns the observations that a caller may know of, and leaves o as it is. That something holds a topic
// back still shows where its name does not.
func (o Observations) VisibleTo(may Rights) Observations {
	v := Observations{
		Partitions: inTopics(may, o.Partitions), Damaged: inTopics(may, o.Damaged), Transactions: inTopics(may, o.Transactions),
		Backlogs: where(inTopics(may, o.Backlogs), func(b Backlog) bool { return may.Group(b.Group) }),
		Groups:   where(o.Groups, func(g GroupHistory) bool { return may.Group(g.Group) }),
		Held:     inTopics(may, o.Held), Detached: inTopics(may, o.Detached), Active: inTopics(may, o.Active),
		Uncompacted: inTopics(may, o.Uncompacted), Checked: o.Checked, Skipped: slices.Clone(o.Skipped),
	}
	for i, t := range v.Transactions {
		if t.Owner != nil && !may.TransactionalID(t.Owner.TransactionalID) {
			v.Transactions[i].Owner = &Owner{Started: t.Owner.Started, Ending: t.Owner.Ending}
		}
	}
	for i, h := range v.Held {
		if h.Holder == HeldByGroup && !may.Group(h.Name) || h.Holder == HeldByLease && !may.Cluster {
			v.Held[i].Name = ""
		}
	}
	if may.Cluster {
		v.Quorum, v.Absent, v.Certificates, v.Cleaners, v.Disks = o.Quorum, o.Absent, o.Certificates, o.Cleaners, slices.Clone(o.Disks)
		for i, disk := range v.Disks {
			v.Disks[i].Topics = where(disk.Topics, func(t TopicSize) bool { return may.Topic(t.Topic) })
		}
		return v
	}
	// These may name a broker's files.
	for i := range v.Damaged {
		v.Damaged[i].File = ""
	}
	for i := range v.Partitions {
		v.Partitions[i].Error = ""
	}
	for i, r := range v.Uncompacted {
		if r.Error != "" {
			v.Uncompacted[i].Error = fmt.Sprintf("%s has failed, and seeing why needs DESCRIBE on the cluster", r.Partition)
		}
	}
	hidden := []Check{Brokers, Certificates, Disks}
	v.Checked = where(v.Checked, func(check Check) bool { return !slices.Contains(hidden, check) })
	v.Skipped = where(v.Skipped, func(skip Skip) bool { return !slices.Contains(hidden, skip.Check) })
	for _, check := range hidden {
		v.Skip(check, "that needs DESCRIBE on the cluster")
	}
	return v
}

// placed is an observation of one partition.
type placed interface{ place() Partition }

func inTopics[T placed](may Rights, list []T) []T {
	return where(list, func(item T) bool { return may.Topic(item.place().Topic) })
}

// where returns a copy.
func where[T any](list []T, keep func(T) bool) (kept []T) {
	for _, item := range list {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
