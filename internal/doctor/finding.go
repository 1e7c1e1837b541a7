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
	// Fixes are alternatives, the best first.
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

// Skip is a check that could not be made, or only in part.
type Skip struct {
	Check  Check  `json:"check"`
	Reason string `json:"reason"`
}

// Report is the outcome of an examination. Its lists are never nil.
type Report struct {
	// Findings have the critical ones first.
	Findings []Finding `json:"findings"`
	Checked  []Check   `json:"checked"`
	Skipped  []Skip    `json:"skipped"`
}
