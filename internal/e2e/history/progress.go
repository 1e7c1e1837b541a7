package history

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// ErrTooLittleProgress is wrapped by the error of a run in which some part of the workload stood still.
var ErrTooLittleProgress = errors.New("the workload made too little progress to mean anything")

// Tally counts what a run has achieved.
type Tally map[string]int

func (t Tally) String() string {
	var lines []string
	for _, what := range slices.Sorted(maps.Keys(t)) {
		lines = append(lines, fmt.Sprintf("%8d %s", t[what], what))
	}
	return strings.Join(lines, "\n")
}

const (
	acknowledgedSends = "sends acknowledged"
	polledRecords     = "records polled"
	fetchedOffsets    = "offsets fetched"
	lostReplies       = "replies lost"
	evictedCommits    = "commits refused to evicted members"
	// The client falls back to the older protocols in silence, so these are counted on the wire.
	newEndTxnRequests    = "requests: EndTxn v5 or later"
	oldEndTxnRequests    = "requests: EndTxn before v5"
	newHeartbeatRequests = "requests: ConsumerGroupHeartbeat"
)

func endedBy(ending Ending, version transactionVersion) string {
	return fmt.Sprintf("transactions v%d: %s", version, ending)
}

func commitsOf(group string) string     { return "group " + group + ": commits" }
func assignmentsOf(group string) string { return "group " + group + ": assignments" }
func compactionsOf(topic string) string { return "times found compacted: " + topic }
func crashesBy(crash Crash) string      { return "crashes: " + crash.Name }

// quota is what each lap of a run must achieve anew, so that a part that stops for good is noticed however
// late it does.
func (r *run) quota() Tally {
	wanted := Tally{
		acknowledgedSends: 500, polledRecords: 500, fetchedOffsets: 500, lostReplies: 5, evictedCommits: 1,
		newEndTxnRequests: 10, oldEndTxnRequests: 10, newHeartbeatRequests: 10,
	}
	for _, version := range transactionVersions {
		wanted[endedBy(Committing, version)] = 20
		for _, ending := range []Ending{Aborting, Abandoning, Fencing} {
			wanted[endedBy(ending, version)] = 1
		}
	}
	for _, group := range groups {
		wanted[commitsOf(group.name())] = 5
		wanted[assignmentsOf(group.name())] = 2
	}
	for _, topic := range internalTopics {
		wanted[compactionsOf(topic)] = 1
	}
	timesEach := 2
	// A cluster's faults take far longer. Its laps are short, and leave what is rare to the length of the run.
	if len(r.Addrs) > 1 {
		timesEach = 1
		for what := range wanted {
			wanted[what] /= 5
		}
	}
	for _, crash := range r.Crashes {
		wanted[crashesBy(crash)] = timesEach
	}
	return wanted
}

// missing returns the part of the quota that was not achieved between two tallies.
func (t Tally) missing(before, after Tally) Tally {
	missing := Tally{}
	for what, wanted := range t {
		if short := wanted - (after[what] - before[what]); short > 0 {
			missing[what] = short
		}
	}
	return missing
}
