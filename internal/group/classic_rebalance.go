package group

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/doctor"
)

func (v visit) enter(next state) {
	v.classic.state, v.classic.stateSinceMs = next, v.step.Now.UnixMilli()
}

func (v visit) renewSession(m *classicMember) {
	v.setTimer(sessionTimer, m.id, milliseconds(m.sessionTimeoutMs))
}

// dismiss removes a member, and gives err to any request of its that waits.
func (v visit) dismiss(m *classicMember, err error) {
	v.answerJoin(m, joinFailure(m.id, err))
	v.answerSync(m, Synced{Err: err})
	v.stopTimer(sessionTimer, m.id)
	v.classic.remove(v.id, m)
	v.classic.reshuffled = true
}

// membersLeft follows the removal of members or of pending ids.
func (v visit) membersLeft(reason string, attributes ...any) {
	switch v.classic.state {
	case statePreparing:
		v.completeJoinIfReady()
	case stateCompleting, stateStable:
		v.rebalance(reason, attributes...)
	}
}

// rebalance asks every member to join again. The group must not be preparing already.
func (v visit) rebalance(reason string, attributes ...any) {
	c := v.classic
	v.report("group is rebalancing", append([]any{"generation", c.generation, "reason", reason}, attributes...)...)
	if c.state == stateCompleting {
		for _, m := range sortedValues(c.members) {
			c.setAssignment(m, nil)
			v.answerSync(m, Synced{Err: kerr.RebalanceInProgress})
		}
	}
	v.stopTimer(syncTimer, "")
	wasEmpty, timeout := c.state == stateEmpty, milliseconds(c.rebalanceTimeoutMs())
	v.enter(statePreparing)
	switch delay := v.settings.InitialRebalanceDelay; {
	case wasEmpty && delay > 0:
		c.gatherUntilMs, c.grew = v.step.Now.Add(timeout).UnixMilli(), false
		v.setTimer(rebalanceTimer, "", delay)
	case wasEmpty:
		v.completeJoin()
	default:
		v.setTimer(rebalanceTimer, "", timeout)
		v.completeJoinIfReady()
	}
}

func (v visit) completeJoinIfReady() {
	if c := v.classic; c.state == statePreparing && c.gatherUntilMs == 0 && c.joining == len(c.members) && len(c.pending) == 0 {
		v.completeJoin()
	}
}

// completeJoin starts a generation with the members that have joined. Static members that have not keep
// their places until their sessions end.
func (v visit) completeJoin() {
	c := v.classic
	c.gatherUntilMs = 0
	v.stopTimer(rebalanceTimer, "")
	for _, m := range sortedValues(c.members) {
		if m.join == nil && m.instanceID == nil {
			v.report("member removed", "member", shortened(m.id), "reason", "it did not join the rebalance in time")
			v.blame(m.culprit(), stalling(m.rebalanceTimeoutMs))
			v.dismiss(m, kerr.UnknownMemberID)
		} else if leader := c.members[c.leader]; m.join != nil && (leader == nil || leader.join == nil) {
			c.leader = m.id
		}
	}
	if len(c.members) > 0 && c.joining == 0 {
		v.setTimer(rebalanceTimer, "", max(milliseconds(c.rebalanceTimeoutMs()), time.Second))
		return
	}
	c.generation++
	v.counters.classicRebalances.Inc()
	if len(c.members) == 0 {
		c.protocol, c.leader, c.generationTopics = "", "", c.subscribedTopics()
		v.enter(stateEmpty)
		v.saveClassic()
		v.report("group is empty", "generation", c.generation)
		return
	}
	c.protocol = c.electProtocol()
	c.generationTopics = c.subscribedTopics()
	v.enter(stateCompleting)
	for _, m := range sortedValues(c.members) {
		v.answerJoin(m, c.joined(m))
		v.renewSession(m)
		m.isNew, m.unsynced = false, true
	}
	v.setTimer(syncTimer, "", milliseconds(c.rebalanceTimeoutMs()))
}

func (v visit) classicTimedOut(due timer) {
	c := v.classic
	switch m := c.members[due.memberID]; {
	case due.kind == rebalanceTimer:
		if remaining := time.UnixMilli(c.gatherUntilMs).Sub(v.step.Now); c.grew && remaining > 0 {
			c.grew = false
			v.setTimer(rebalanceTimer, "", min(remaining, v.settings.InitialRebalanceDelay))
		} else {
			v.completeJoin()
		}
	case due.kind == syncTimer:
		v.dismissUnsynced()
	case m == nil:
		v.dropPending(due.memberID)
		v.completeJoinIfReady()
	case m.isNew || m.join == nil && m.sync == nil: // One that waits cannot send heartbeats, and is renewed by its answer.
		v.report("member removed", "member", shortened(m.id), "reason", "its session timed out")
		v.blame(m.culprit(), doctor.Rebalance{Cause: doctor.TimedOut, TimeoutMs: int64(m.sessionTimeoutMs)})
		v.dismiss(m, kerr.UnknownMemberID)
		v.membersLeft("a member's session timed out")
	}
}

func (v visit) dismissUnsynced() {
	before := len(v.classic.members)
	for _, m := range sortedValues(v.classic.members) {
		if m.unsynced {
			v.report("member removed", "member", shortened(m.id), "reason", "it did not send SyncGroup in time")
			v.blame(m.culprit(), stalling(m.rebalanceTimeoutMs))
			v.dismiss(m, kerr.UnknownMemberID)
		}
	}
	if len(v.classic.members) < before {
		v.rebalance("members did not send SyncGroup in time")
	}
}
