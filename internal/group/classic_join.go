package group

import (
	"bytes"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/internal/doctor"
)

const (
	// From these versions of JoinGroup on, a client can repeat its request with the id that it is given,
	// and a leader can be told not to assign.
	memberIDRequiredVersion = 4
	skipAssignmentVersion   = 9
	// newMemberTimeout bounds the first join of a member, which cannot send heartbeats yet.
	newMemberTimeout = 5 * time.Minute
)

// Joined is the answer to JoinGroup. After an error only MemberID counts, and Generation is -1.
type Joined struct {
	Err                            error
	MemberID                       string
	Generation                     int32
	ProtocolType, Protocol, Leader string
	// Members is for the leader only.
	Members        []kmsg.JoinGroupResponseMember
	SkipAssignment bool
}

func joinFailure(memberID string, err error) Joined {
	return Joined{Err: err, MemberID: memberID, Generation: -1}
}

// joiner is a JoinGroup request that is being answered.
type joiner struct {
	*kmsg.JoinGroupRequest
	offer classicOffer
	reply *coordinator.Reply[Joined]
}

// offerOf copies what the group keeps of a request.
func offerOf(client Client, request *kmsg.JoinGroupRequest) (classicOffer, error) {
	offer := classicOffer{client: client, sessionTimeoutMs: request.SessionTimeoutMillis, rebalanceTimeoutMs: request.RebalanceTimeoutMillis}
	if request.Version == 0 {
		offer.rebalanceTimeoutMs = offer.sessionTimeoutMs
	}
	fits, seen := fit(request.MemberID, valueOf(request.InstanceID), request.ProtocolType), map[string]bool{}
	for _, p := range request.Protocols {
		if !seen[p.Name] {
			offer.protocols = append(offer.protocols, kmsg.JoinGroupRequestProtocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)})
			fits, seen[p.Name] = fits && fit(p.Name), true
		}
	}
	if !fits {
		return offer, errTextTooLong
	}
	return offer, nil
}

// join either fails or sees to it that the reply is sent.
func (v visit) join(client Client, request *kmsg.JoinGroupRequest, reply *coordinator.Reply[Joined]) error {
	if timeout := milliseconds(request.SessionTimeoutMillis); timeout < v.settings.MinSessionTimeout || timeout > v.settings.MaxSessionTimeout {
		return kerr.InvalidSessionTimeout
	}
	offer, err := offerOf(client, request)
	if err != nil {
		return err
	}
	j := joiner{request, offer, reply}
	switch {
	case v.consumer != nil && v.memberCount() > 0:
		return v.joinMixed(j)
	case v.classic != nil:
	case j.MemberID != "":
		return kerr.UnknownMemberID
	default:
		if err := v.becomeClassic(); err != nil {
			return err
		}
	}
	switch c := v.classic; {
	case !v.hasRoomFor(j):
		if m := c.members[j.MemberID]; m != nil {
			v.dismiss(m, kerr.UnknownMemberID)
			v.membersLeft("the group is larger than group.max.size")
		}
		reply.Send(v.step, joinFailure("", kerr.GroupMaxSizeReached))
		return nil
	case !c.accepts(j.ProtocolType, offer.protocols):
		return kerr.InconsistentGroupProtocol
	case j.MemberID == "":
		return v.joinWithoutID(j)
	case c.pending[j.MemberID] && j.InstanceID == nil:
		v.dropPending(j.MemberID)
		return v.addMember(j, j.MemberID)
	}
	return v.rejoin(j)
}

// hasRoomFor applies group.max.size. During a rebalance the places go to those who join first.
func (v visit) hasRoomFor(j joiner) bool {
	c := v.classic
	m := c.members[j.MemberID]
	if j.InstanceID != nil && j.MemberID == "" {
		m = c.static[*j.InstanceID]
	}
	if c.state == statePreparing {
		return m != nil && m.join != nil || c.joining < v.settings.MaxClassicMembers
	}
	return m != nil || len(c.members) < v.settings.MaxClassicMembers
}

// newClassicID starts with the instance id or the client id, as Kafka's do, so that people can tell members apart.
func (v visit) newClassicID(j joiner) string {
	const suffixBytes = 37
	prefix, id := j.offer.client.ID, v.newID()
	if j.InstanceID != nil {
		prefix = *j.InstanceID
	}
	if len(prefix) > maxTextBytes-suffixBytes {
		prefix = shortened(prefix)
	}
	return fmt.Sprintf("%s-%x-%x-%x-%x-%x", prefix, id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

func (v visit) joinWithoutID(j joiner) error {
	c, id := v.classic, v.newClassicID(j)
	switch {
	case j.InstanceID != nil && c.static[*j.InstanceID] != nil:
		return v.replaceStatic(j, c.static[*j.InstanceID], id)
	case j.InstanceID != nil || j.Version < memberIDRequiredVersion:
		return v.addMember(j, id)
	case len(c.pending) >= maxPendingMembers:
		return v.refuse(kerr.GroupMaxSizeReached, fmt.Sprintf("%d clients have asked for a member id and not joined with it", maxPendingMembers))
	}
	if err := v.admitMember(pendingBytes(id)); err != nil {
		return err
	}
	c.pending[id] = true
	c.sizeBytes += pendingBytes(id)
	v.setTimer(sessionTimer, id, milliseconds(j.SessionTimeoutMillis))
	j.reply.Send(v.step, joinFailure(id, kerr.MemberIDRequired))
	return nil
}

func pendingBytes(memberID string) int { return memberOverheadBytes + len(memberID) }

func (v visit) dropPending(memberID string) {
	delete(v.classic.pending, memberID)
	v.classic.sizeBytes -= pendingBytes(memberID)
	v.stopTimer(sessionTimer, memberID)
}

func (v visit) addMember(j joiner, id string) error {
	c, m := v.classic, &classicMember{id: id, instanceID: j.InstanceID, classicOffer: j.offer, isNew: true, joined: v.step.Now}
	if err := v.admitMember(m.sizeBytes(v.id)); err != nil {
		v.completeJoinIfReady() // The rebalance may have been waiting for this member's id.
		return err
	}
	if len(c.members) == 0 {
		c.protocolType, c.leader = j.ProtocolType, id
	}
	c.add(v.id, m)
	c.grew, c.reshuffled = true, true
	v.setTimer(sessionTimer, id, newMemberTimeout)
	v.waitForRebalance(m, j, "a member joined")
	return nil
}

// rejoin answers a member at once if it only missed the last answer.
func (v visit) rejoin(j joiner) error {
	c := v.classic
	m, err := c.member(j.MemberID, j.InstanceID)
	if err != nil {
		return err
	}
	// A leader joins again to have the work assigned anew, as when a topic has grown.
	if m.protocols.equal(j.offer.protocols) && (c.state == stateCompleting || c.state == stateStable && m.id != c.leader) {
		j.reply.Send(v.step, c.joined(m))
		return nil
	}
	updated := classicMember{id: m.id, instanceID: m.instanceID, classicOffer: j.offer}
	if err := v.admitMember(updated.sizeBytes(v.id) - m.sizeBytes(v.id)); err != nil {
		return err
	}
	c.remove(v.id, m)
	m.classicOffer = j.offer
	c.add(v.id, m)
	v.waitForRebalance(m, j, "a member joined again")
	return nil
}

// replaceStatic gives an instance's place to its new process. In a stable group that takes no rebalance,
// unless the group's protocol would change.
func (v visit) replaceStatic(j joiner, old *classicMember, id string) error {
	c := v.classic
	m := &classicMember{id: id, instanceID: old.instanceID, classicOffer: j.offer, assignment: old.assignment, joined: v.step.Now}
	if err := v.admitMember(m.sizeBytes(v.id) - old.sizeBytes(v.id)); err != nil {
		return err
	}
	formerLeader := c.leader
	v.dismiss(old, kerr.FencedInstanceID)
	if c.add(v.id, m); formerLeader == old.id {
		c.leader = id
	}
	v.renewSession(m)
	if c.state != stateStable || c.electProtocol() != c.protocol {
		v.waitForRebalance(m, j, "a static member was replaced")
		return nil
	}
	v.saveClassic()
	joined := c.joined(m)
	if j.Version >= skipAssignmentVersion {
		joined.SkipAssignment = c.leader == id
	} else {
		// An older client that knew itself to be the leader would assign, and the group would not take it.
		joined.Leader, joined.Members = formerLeader, nil
	}
	j.reply.Send(v.step, joined)
	return nil
}

func (v visit) waitForRebalance(m *classicMember, j joiner, reason string) {
	v.answerJoin(m, joinFailure(m.id, kerr.RebalanceInProgress))
	m.join = j.reply
	v.classic.joining++
	if v.classic.state == statePreparing {
		v.completeJoinIfReady()
		return
	}
	if !m.isNew {
		if !v.classic.reshuffled {
			v.blame(m.culprit(), doctor.Rebalance{Cause: doctor.Rejoined, Reason: valueOf(j.Reason)})
		}
		v.classic.reshuffled = false
	}
	v.rebalance(reason, "member", shortened(m.id), "client_reason", shortened(valueOf(j.Reason)))
}

// answerJoin does nothing unless the member is waiting.
func (v visit) answerJoin(m *classicMember, joined Joined) {
	if m.join != nil {
		m.join.Send(v.step, joined)
		m.join = nil
		v.classic.joining--
	}
}

// joined describes the current generation to a member.
func (c *classicGroup) joined(m *classicMember) Joined {
	joined := Joined{MemberID: m.id, Generation: c.generation, ProtocolType: c.protocolType, Protocol: c.protocol, Leader: c.leader}
	if m.id == c.leader {
		for _, other := range sortedValues(c.members) {
			metadata, _ := other.protocols.metadata(c.protocol)
			joined.Members = append(joined.Members, kmsg.JoinGroupResponseMember{MemberID: other.id, InstanceID: other.instanceID, ProtocolMetadata: metadata})
		}
	}
	return joined
}
