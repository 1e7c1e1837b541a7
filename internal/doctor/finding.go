// Package doctor says what is stuck in a cluster, and what fixes it. Its rules are pure functions of plain
// observations and the time, so that a broker, the console and a client of any Kafka share them.
// docs/doctor.md lists the findings and their thresholds.
package doctor

// Severity is how soon somebody should act.
type Severity string

// Critical means that clients are failing or records are being lost, or soon will be.
const (
	Critical Severity = "critical"
	Warning  Severity = "warning"
)

// Kind names a rule. Scripts and alerts may rely on it.
type Kind string

// docs/doctor.md has a row for each.
const (
	QuorumLeaderless        Kind = "quorum-leaderless"
	VoterAway               Kind = "voter-away"
	BrokerFenced            Kind = "broker-fenced"
	BrokerSilent            Kind = "broker-silent"
	AddressUnreachable      Kind = "address-unreachable"
	AddressMisdirected      Kind = "address-misdirected"
	CertificateExpiring     Kind = "certificate-expiring"
	DiskOffline             Kind = "disk-offline"
	DiskFull                Kind = "disk-full"
	DiskFilling             Kind = "disk-filling"
	PartitionOffline        Kind = "partition-offline"
	UnderMinISR             Kind = "under-min-isr"
	UnderReplicated         Kind = "under-replicated"
	PartitionDamaged        Kind = "partition-damaged"
	PartitionLostRecords    Kind = "partition-lost-records"
	TransactionHanging      Kind = "transaction-hanging"
	TransactionLong         Kind = "transaction-long"
	GroupRebalancing        Kind = "group-rebalancing"
	GroupLostRecords        Kind = "group-lost-records"
	GroupLosingRecords      Kind = "group-losing-records"
	RetentionHeld           Kind = "retention-held"
	RetentionDetached       Kind = "retention-detached"
	RetentionUnrolled       Kind = "retention-unrolled"
	CompactionFailing       Kind = "compaction-failing"
	CompactionOff           Kind = "compaction-off"
	CompactionPaused        Kind = "compaction-paused"
	CompactionAwaitsReplica Kind = "compaction-awaits-replica"
)

// SubjectType says what a Subject's name is of.
type SubjectType string

// A broker's name is its id, a disk's is BROKER:PATH, and the cluster has none.
const (
	OnCluster SubjectType = "cluster"
	OnBroker  SubjectType = "broker"
	OnDisk    SubjectType = "disk"
	OnTopic   SubjectType = "topic"
	OnGroup   SubjectType = "group"
)

// Subject is what a finding is about.
type Subject struct {
	Type SubjectType `json:"type"`
	Name string      `json:"name,omitempty"`
}

// Finding is one problem. In its sentences, names that clients chose are quoted if they are not plain.
type Finding struct {
	Kind     Kind     `json:"kind"`
	Severity Severity `json:"severity"`
	Subject  Subject  `json:"subject"`
	// Summary is one line that names the subject.
	Summary string   `json:"summary"`
	Details []string `json:"details,omitempty"`
	// Fixes have the best first.
	Fixes []Fix `json:"fixes,omitempty"`
}

// Fix is something to do about a finding.
type Fix struct {
	Advice string `json:"advice"`
	// Command is quoted for a POSIX shell, and Args are its words after the first. Both are empty if no command helps.
	Command   string   `json:"command,omitempty"`
	Args      []string `json:"args,omitempty"`
	LosesData bool     `json:"loses_data,omitempty"`
}

// Check names a family of rules.
type Check string

// Only a client can check Addresses.
const (
	Brokers      Check = "brokers"
	Addresses    Check = "addresses"
	Certificates Check = "certificates"
	Disks        Check = "disks"
	Replicas     Check = "replicas"
	Damage       Check = "damage"
	Transactions Check = "transactions"
	Rebalances   Check = "rebalances"
	Unread       Check = "unread"
	Retention    Check = "retention"
	Compaction   Check = "compaction"
)

// Skip is a check that could not be made, or only in part.
type Skip struct {
	// Check is empty if all are affected.
	Check  Check  `json:"check,omitempty"`
	Reason string `json:"reason"`
}

// Report is the outcome of an examination. Its lists are never nil.
type Report struct {
	// Findings have the critical ones first.
	Findings []Finding `json:"findings"`
	Checked  []Check   `json:"checked"`
	Skipped  []Skip    `json:"skipped"`
}
