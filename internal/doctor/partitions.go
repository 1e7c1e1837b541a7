package doctor

import (
	"fmt"
	"slices"
)

// ShortPartition is one that lacks a leader, or replicas in sync.
type ShortPartition struct {
	Partition
	Leaderless bool `json:"leaderless,omitempty"`
	// Missing are the replicas that are not in sync, but for those that a reassignment is adding.
	Missing []int32 `json:"missing"`
	// RefusesWrites says that fewer than min.insync.replicas are in sync.
	RefusesWrites bool `json:"refuses_writes,omitempty"`
	InSync        int  `json:"in_sync"`
	// Incomplete says that a running replica could lead, though it may lack committed records.
	Incomplete bool `json:"incomplete,omitempty"`
	// Error says why the one replica cannot be used, if that is known.
	Error string `json:"error,omitempty"`
}

// DamagedReplica is one that waits for a repair or, if Lost is positive, has lost that many offsets for good.
type DamagedReplica struct {
	Partition
	Node int32 `json:"node"`
	// From is the first offset that is affected, or -1 until a repair has found it.
	From int64 `json:"from"`
	Lost int64 `json:"lost,omitempty"`
	// File keeps the damaged bytes.
	File string `json:"file,omitempty"`
}

func (p ShortPartition) kind() Kind {
	switch {
	case p.Leaderless:
		return PartitionOffline
	case p.RefusesWrites:
		return UnderMinISR
	}
	return UnderReplicated
}

// judgePartitions makes one finding of all that miss the same brokers.
func judgePartitions(partitions []ShortPartition) (findings []Finding) {
	missing := func(p ShortPartition) []int32 { return slices.Sorted(slices.Values(p.Missing)) }
	for _, lot := range gather(inOrder(partitions), func(p ShortPartition) string { return fmt.Sprint(p.kind(), missing(p)) }) {
		first, brokers := lot[0], brokersOf(missing(lot[0]))
		f := Finding{Kind: first.kind(), Severity: Critical, Subject: subjectOf(lot), Fixes: []Fix{
			advise("Bring back the replicas on %s. This shows which are down, and what the others lack.", brokers).by("cluster status", ""),
		}}
		switch f.Kind {
		case PartitionOffline:
			f.Summary = "No leader for " + partitionsOf(lot)
			f.Details = []string{fmt.Sprintf("Clients can neither read nor write there. No replica on %s can lead.", brokers)}
			if first.Error != "" {
				f.Details = append(f.Details, sentence(first.Error))
			}
			for _, same := range firstFew(byTopic(where(lot, func(p ShortPartition) bool { return p.Incomplete }))) {
				f.Fixes = append(f.Fixes, advise("If they are gone for good, let replicas of %s lead that may lack records.", same[0].Topic).
					by("cluster elect-leaders", same[0].Topic, "--unclean", "").losing())
			}
		case UnderMinISR:
			f.Summary = "Too few replicas in sync to take writes in " + partitionsOf(lot)
			f.Details = []string{fmt.Sprintf("Without %s, fewer than min.insync.replicas are in sync.", brokers)}
			f.Fixes = append(f.Fixes, advise("Take writes to %s meanwhile, with fewer copies.", first.Topic).
				by("topic alter", first.Topic, "--set", set("min.insync.replicas", first.InSync)))
		default:
			f.Severity, f.Summary = Warning, fmt.Sprintf("Replicas on %s are out of sync in %s", brokers, partitionsOf(lot))
		}
		findings = append(findings, f)
	}
	return findings
}

func judgeDamage(replicas []DamagedReplica) (findings []Finding) {
	for _, lot := range byTopic(where(replicas, func(r DamagedReplica) bool { return r.Lost == 0 })) {
		findings = append(findings, Finding{
			Kind: PartitionDamaged, Severity: Critical, Subject: subjectOf(lot),
			Summary: fmt.Sprintf("Topic %s has damage that is not repaired yet", lot[0].Topic),
			Details: linesOf(lot, func(r DamagedReplica) string {
				if r.From < 0 {
					return fmt.Sprintf("%s on broker %d waits for its repair.", r.Partition, r.Node)
				}
				return fmt.Sprintf("%s on broker %d waits for another replica's records from offset %d.", r.Partition, r.Node, r.From)
			}),
			Fixes: []Fix{advise("Start the other replicas' brokers, if there are any. The repair needs nothing else, and the log says why it fails.")},
		})
	}
	for _, lot := range byTopic(where(replicas, func(r DamagedReplica) bool { return r.Lost > 0 })) {
		findings = append(findings, Finding{
			Kind: PartitionLostRecords, Severity: Critical, Subject: subjectOf(lot),
			Summary: fmt.Sprintf("Topic %s has lost records to damage", lot[0].Topic),
			Details: linesOf(lot, func(r DamagedReplica) string {
				line := fmt.Sprintf("%s on broker %d lacks offsets %d to %d", r.Partition, r.Node, r.From, r.From+r.Lost-1)
				if r.File != "" {
					line += ", whose bytes are in " + shown(r.File)
				}
				return line + "."
			}),
			Fixes: []Fix{
				advise("Check the disk. Produce the records again, from their source or from a backup."),
				advise("To end this finding, remove the file with the damaged bytes and restart the broker."),
			},
		})
	}
	return findings
}
