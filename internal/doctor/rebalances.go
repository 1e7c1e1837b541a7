package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

const (
	// RebalanceWindow is how far back causes count. It has room for three rounds of max.poll.interval.ms at its default.
	RebalanceWindow = 30 * time.Minute
	// MinRebalances is how often a member must drop out. One that only joins again must do so minRejoins times.
	MinRebalances = 3
	minRejoins    = 6
	// A member has settled once it has been quiet for minQuiet, and for quietGaps times its longest pause.
	minQuiet  = 2 * time.Minute
	quietGaps = 3
)

// Cause is what a member did to set off a rebalance.
type Cause string

// A member that Stalled did not poll, join or give up partitions in time. One that Rejoined never left.
const (
	Left     Cause = "left"
	TimedOut Cause = "timed-out"
	Stalled  Cause = "stalled"
	Rejoined Cause = "rejoined"
)

// Rebalance is one entry of a group's history.
type Rebalance struct {
	At         time.Time `json:"at"`
	Cause      Cause     `json:"cause"`
	InstanceID string    `json:"instance_id,omitempty"`
	ClientID   string    `json:"client_id"`
	Host       string    `json:"host"`
	// Joined is zero for a member that the coordinator has loaded.
	Joined time.Time `json:"joined,omitzero"`
	// TimeoutMs is the one that ran out. GroupsTimeout says that it is the group's setting, not the client's.
	TimeoutMs     int64 `json:"timeout_ms,omitempty"`
	GroupsTimeout bool  `json:"groups_timeout,omitempty"`
	// Reason is the client's own.
	Reason string `json:"reason,omitempty"`
}

// GroupHistory has a group's latest rebalances, the oldest first.
type GroupHistory struct {
	Group      string      `json:"group"`
	Rebalances []Rebalance `json:"rebalances"`
}

// member stays the same when a process comes back under a new member id.
func (r Rebalance) member() string {
	if r.InstanceID != "" {
		return "instance " + shown(r.InstanceID)
	}
	return fmt.Sprintf("client %s on %s", cmp.Or(shown(r.ClientID), `""`), shown(r.Host))
}

// lastHeard is when the process stopped taking part.
func (r Rebalance) lastHeard() time.Time {
	if r.Cause == TimedOut {
		return r.At.Add(-millis(r.TimeoutMs))
	}
	return r.At
}

// relapses keeps the exits of members that came after the one before had gone. Consumers that share a client id and a
// host, and go down together or in a rolling restart, thus count once.
func relapses(exits []Rebalance) (chain []Rebalance) {
	for _, r := range exits {
		if len(chain) == 0 || r.Joined.After(chain[len(chain)-1].lastHeard()) {
			chain = append(chain, r)
		}
	}
	return chain
}

func hasSettled(chain []Rebalance, now time.Time) bool {
	quiet := minQuiet
	for i, r := range chain[1:] {
		quiet = max(quiet, quietGaps*r.At.Sub(chain[i].At))
	}
	return now.Sub(chain[len(chain)-1].At) > quiet
}

func judgeRebalances(groups []GroupHistory, now time.Time) (findings []Finding) {
	for _, g := range slices.SortedFunc(slices.Values(groups), func(a, b GroupHistory) int { return cmp.Compare(a.Group, b.Group) }) {
		recent := where(g.Rebalances, func(r Rebalance) bool { return now.Sub(r.At) <= RebalanceWindow })
		for _, own := range gather(recent, Rebalance.member) {
			chain, least := relapses(where(own, func(r Rebalance) bool { return r.Cause != Rejoined })), MinRebalances
			if len(chain) < least {
				chain, least = where(own, func(r Rebalance) bool { return r.Cause == Rejoined }), minRejoins
			}
			if len(chain) >= least && !hasSettled(chain, now) {
				findings = append(findings, blame(g.Group, chain, now))
			}
		}
	}
	return findings
}

func blame(group string, chain []Rebalance, now time.Time) Finding {
	last := chain[len(chain)-1]
	f := Finding{
		Kind: GroupRebalancing, Severity: Warning, Subject: Subject{OnGroup, group},
		Summary: fmt.Sprintf("Group %s keeps rebalancing because of %s: %d times in %s", shown(group), last.member(), len(chain), span(now.Sub(chain[0].At))),
	}
	var what string
	timeout := span(millis(last.TimeoutMs))
	switch last.Cause {
	case TimedOut:
		what = "sent no heartbeat for " + timeout
		f.Fixes = []Fix{advise("Find out why it crashes, pauses or loses its connection."), advise("Raise its session.timeout.ms above those gaps.")}
		if last.GroupsTimeout {
			f.Fixes[1] = advise("Give the group's members longer, if group.consumer.max.session.timeout.ms allows.").
				by("group alter", group, "--set", set("consumer.session.timeout.ms", last.TimeoutMs*4/3))
		}
	case Stalled:
		what = "did not poll within " + timeout
		f.Fixes = []Fix{advise("Raise its max.poll.interval.ms, or lower its max.poll.records.")}
	case Left:
		what = "left the group, as a consumer does that is closed or passes its max.poll.interval.ms"
		f.Fixes = []Fix{
			advise("If it restarts, give it a group.instance.id, so that it keeps its place."),
			advise("If it is slow, raise its max.poll.interval.ms, or lower its max.poll.records."),
		}
	default:
		what = "joined again without having left"
		f.Fixes = []Fix{advise("Have it subscribe once, and check for topics that come and go under its pattern, and for a second process with its group.instance.id.")}
	}
	f.Details = []string{fmt.Sprintf("The last time, %s ago, it %s.", span(now.Sub(last.At)), what)}
	if last.InstanceID != "" {
		f.Details = append(f.Details, fmt.Sprintf("It is client %s on %s.", shown(last.ClientID), shown(last.Host)))
	}
	if last.Reason != "" {
		f.Details = append(f.Details, fmt.Sprintf("It said: %q.", last.Reason))
	}
	return f
}
