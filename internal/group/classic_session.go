package group

import (
	"bytes"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/coordinator"
)

// Synced is the answer to SyncGroup. After an error the other fields are empty.
type Synced struct {
	Err                    error
	ProtocolType, Protocol *string
	Assignment             []byte
}

// sync either fails or sees to it that the reply is sent.
func (v visit) sync(request *kmsg.SyncGroupRequest, reply *coordinator.Reply[Synced]) error {
	if v.consumer != nil {
		return v.syncMixed(request, reply)
	}
	c := v.classic
	if c == nil {
		return kerr.UnknownMemberID
	}
	m, err := c.memberOf(request.Generation, request.MemberID, request.InstanceID)
	switch {
	case err != nil:
		return err
	case !namesProtocol(request, c.protocolType, c.protocol):
		return kerr.InconsistentGroupProtocol
	case c.state == statePreparing:
		return kerr.RebalanceInProgress
	}
	v.answerSync(m, Synced{Err: kerr.RebalanceInProgress})
	m.sync, m.unsynced = reply, false
	if c.state == stateStable {
		v.answerSync(m, c.synced(m))
	} else if m.id == c.leader {
		v.stabilize(request.GroupAssignment)
	}
	return nil
}

// namesProtocol is also true of a request that names none.
func namesProtocol(request *kmsg.SyncGroupRequest, protocolType, protocol string) bool {
	return (request.ProtocolType == nil || *request.ProtocolType == protocolType) && (request.Protocol == nil || *request.Protocol == protocol)
}

// stabilize takes the leader's assignments. A member that is left out gets an empty one.
func (v visit) stabilize(assignments []kmsg.SyncGroupRequestGroupAssignment) {
	c, byMember := v.classic, map[string][]byte{}
	for _, assignment := range assignments {
		byMember[assignment.MemberID] = assignment.MemberAssignment
	}
	for _, m := range sortedValues(c.members) {
		c.setAssignment(m, bytes.Clone(byMember[m.id]))
		v.answerSync(m, c.synced(m))
	}
	v.enter(stateStable)
	v.saveClassic()
	v.report("group is stable", "generation", c.generation, "members", len(c.members), "protocol", shortened(c.protocol))
}

func (c *classicGroup) synced(m *classicMember) Synced {
	return Synced{ProtocolType: new(c.protocolType), Protocol: new(c.protocol), Assignment: m.assignment}
}

// answerSync does nothing unless the member is waiting.
func (v visit) answerSync(m *classicMember, synced Synced) {
	if m.sync != nil {
		m.sync.Send(v.step, synced)
		m.sync = nil
		v.renewSession(m)
	}
}

func (v visit) heartbeat(request *kmsg.HeartbeatRequest) error {
	if v.consumer != nil {
		return v.heartbeatMixed(request)
	}
	if v.classic == nil {
		return kerr.UnknownMemberID
	}
	m, err := v.classic.memberOf(request.Generation, request.MemberID, request.InstanceID)
	if err != nil {
		return err
	}
	if v.renewSession(m); v.classic.state == statePreparing {
		return kerr.RebalanceInProgress
	}
	return nil
}

// leave returns an outcome for each leaver. An operator can name a static member by its instance id alone.
func (v visit) leave(leavers []kmsg.LeaveGroupRequestMember) []error {
	if v.consumer != nil {
		return v.leaveMixed(leavers)
	}
	outcomes, before := make([]error, len(leavers)), v.memberCount()
	for i, leaver := range leavers {
		outcomes[i] = v.leaveClassic(leaver)
	}
	if v.memberCount() < before {
		v.membersLeft("members left")
	} else if v.classic != nil {
		v.completeJoinIfReady()
	}
	return outcomes
}

func (v visit) leaveClassic(leaver kmsg.LeaveGroupRequestMember) error {
	c := v.classic
	switch {
	case c == nil:
		return kerr.UnknownMemberID
	case c.pending[leaver.MemberID]:
		v.dropPending(leaver.MemberID)
		return nil
	case leaver.MemberID == "" && leaver.InstanceID != nil && c.static[*leaver.InstanceID] != nil:
		leaver.MemberID = c.static[*leaver.InstanceID].id
	}
	m, err := c.member(leaver.MemberID, leaver.InstanceID)
	if err == nil {
		v.report("member left", "member", shortened(m.id), "client_reason", shortened(valueOf(leaver.Reason)))
		v.blame(m.culprit(), departure(leaver.Reason, m.rebalanceTimeoutMs))
		v.dismiss(m, kerr.UnknownMemberID)
	}
	return err
}

// checkClassicCommitter lets a client outside the group commit only while the group is empty. Transactions
// are exempt, since older producers cannot name the member, and so is their timing, since their own
// coordinator fences them.
func (v visit) checkClassicCommitter(commit *Commit, transactional bool) error {
	c := v.classic
	anonymous := commit.Generation < 0 && commit.MemberID == "" && commit.InstanceID == nil
	if commit.Generation < 0 && c.state == stateEmpty || anonymous && transactional {
		return nil
	}
	m, err := c.memberOf(commit.Generation, commit.MemberID, commit.InstanceID)
	switch {
	case err != nil || transactional:
		return err
	case c.state == stateCompleting:
		return kerr.RebalanceInProgress
	}
	v.renewSession(m)
	return nil
}
