package group

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/doctor"
	"github.com/cordwood/cordwood/internal/uuid"
)

// The member epochs that are requests of their own.
const (
	joinEpoch  = 0
	leaveEpoch = -1
	// staticLeaveEpoch keeps the member's partitions for its next process, until the session ends.
	staticLeaveEpoch = -2
)

var errFencedEpoch = fmt.Errorf("%w: the member must give up its partitions and join again", kerr.FencedMemberEpoch)

func isBlank(text *string) bool { return text != nil && strings.TrimSpace(*text) == "" }

// checkConsumerHeartbeat refuses a request that no state could make right.
func checkConsumerHeartbeat(r *kmsg.ConsumerGroupHeartbeatRequest) error {
	var problem string
	switch joins := r.MemberEpoch == joinEpoch; {
	case isBlank(&r.MemberID) && (r.Version >= 1 || r.MemberEpoch > 0 || r.MemberEpoch == leaveEpoch):
		problem = "the member id is empty"
	case isBlank(&r.Group):
		problem = "the group id is empty"
	case isBlank(r.InstanceID):
		problem = "the instance id is empty"
	case isBlank(r.RackID):
		problem = "the rack id is empty"
	case joins && r.RebalanceTimeoutMillis == -1:
		problem = "a member that joins must give its rebalance timeout"
	case joins && (r.Topics == nil || len(r.Topics) > 0):
		problem = "a member that joins must give an empty list of partitions"
	case joins && r.SubscribedTopicNames == nil && r.SubscribedTopicRegex == nil:
		problem = "a member that joins must give topic names or a regular expression"
	case r.MemberEpoch == staticLeaveEpoch && r.InstanceID == nil:
		problem = "only a member with an instance id can leave for a while"
	case r.MemberEpoch < staticLeaveEpoch:
		problem = "the member epoch is below -2"
	case !fit(r.MemberID, valueOf(r.InstanceID), valueOf(r.RackID)) || !fit(r.SubscribedTopicNames...):
		return errTextTooLong
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", kerr.InvalidRequest, problem)
}

func (v visit) consumerHeartbeat(client Client, r *kmsg.ConsumerGroupHeartbeatRequest) (response kmsg.ConsumerGroupHeartbeatResponse, _ error) {
	if r.ServerAssignor != nil && !slices.Contains(v.settings.Assignors, *r.ServerAssignor) {
		return response, fmt.Errorf("%w: there is no assignor %q, only %s",
			kerr.UnsupportedAssignor, shortened(*r.ServerAssignor), strings.Join(v.settings.Assignors, ", "))
	}
	if r.MemberEpoch < 0 {
		return kmsg.ConsumerGroupHeartbeatResponse{MemberID: &r.MemberID, MemberEpoch: r.MemberEpoch}, v.leaveConsumer(r)
	}
	if err := v.checkRegex(valueOf(r.SubscribedTopicRegex)); err != nil {
		return response, err
	}
	current, memberID, err := v.senderOf(r)
	if err != nil {
		return response, err
	}
	stated := current.updatedBy(client, r)
	resubscribed := !current.sameSubscription(&stated)
	m, err := v.enrol(current, memberID, stated)
	if err != nil {
		return response, err
	}
	v.updateTargets()
	changed := v.reconcile(m, r.Topics, resubscribed)
	settings := v.groupSettings(v.id)
	v.renewConsumerSession(m, settings.SessionTimeout)

	response.MemberID, response.MemberEpoch = new(m.id), m.epoch
	response.HeartbeatIntervalMillis = int32(settings.HeartbeatInterval.Milliseconds())
	// A client states everything when it joins and after any error, which may have hidden an answer from it.
	statesAll := r.RebalanceTimeoutMillis != -1 && r.Topics != nil && (r.SubscribedTopicNames != nil || r.SubscribedTopicRegex != nil)
	if changed || statesAll {
		response.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
		assigned := m.assigned.lists()
		for _, id := range sortedTopics(assigned) {
			response.Assignment.Topics = append(response.Assignment.Topics,
				kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: id, Partitions: assigned[id]})
		}
	}
	return response, nil
}

// senderOf returns the member that a heartbeat continues or replaces, or a new one that is not in the
// group yet, and the id that it is to have.
func (v visit) senderOf(r *kmsg.ConsumerGroupHeartbeatRequest) (_ *consumerMember, memberID string, _ error) {
	if r.MemberEpoch == joinEpoch {
		if err := v.becomeConsumer(); err != nil {
			return nil, "", err
		}
		if memberID = r.MemberID; memberID == "" {
			memberID = uuid.String(v.newID())
		}
		// A static member that joins again under the same id is the same process, and not its own rival.
		m, err := v.placeFor(memberID, r.InstanceID)
		if err == nil && r.InstanceID != nil && v.consumer.static[*r.InstanceID] == m && m.id != memberID && !m.isClassic() && m.epoch != staticLeaveEpoch {
			err = fmt.Errorf("%w: instance %q is still member %q, which must leave first",
				kerr.UnreleasedInstanceID, shortened(*r.InstanceID), shortened(m.id))
		}
		return m, memberID, err
	}
	if v.consumer == nil {
		return nil, "", v.notOfType(consumerType)
	}
	m, err := v.consumer.member(r.MemberID, r.InstanceID)
	if err != nil {
		return nil, "", err
	}
	// A member that missed the answer which raised its epoch is harmless if it holds nothing but its own.
	missedAnswer := r.MemberEpoch < m.epoch && r.MemberEpoch == m.previousEpoch && claims(r.Topics).within(m.assigned)
	if r.MemberEpoch != m.epoch && !missedAnswer {
		return nil, "", errFencedEpoch
	}
	return m, m.id, nil
}

// placeFor is senderOf for a member that joins, by either protocol.
func (v visit) placeFor(memberID string, instanceID *string) (*consumerMember, error) {
	c := v.consumer
	m := c.members[memberID]
	if instanceID != nil && c.static[*instanceID] != nil {
		if m != nil && m != c.static[*instanceID] {
			return nil, fmt.Errorf("%w: the member id and the instance id belong to different members", kerr.FencedInstanceID)
		}
		return c.static[*instanceID], nil
	}
	switch {
	case m != nil:
		return m, nil
	case len(c.members) >= v.settings.MaxConsumerMembers:
		return nil, fmt.Errorf("%w: the group has %d members, which is group.consumer.max.size", kerr.GroupMaxSizeReached, len(c.members))
	}
	return newConsumerMember(memberID), nil
}

// updatedBy returns the profile with the fields that a heartbeat does not leave out.
func (p profile) updatedBy(client Client, r *kmsg.ConsumerGroupHeartbeatRequest) profile {
	p.client, p.protocols, p.sessionTimeoutMs = client, nil, 0
	p.instanceID, p.rackID, p.assignor = cmp.Or(r.InstanceID, p.instanceID), cmp.Or(r.RackID, p.rackID), cmp.Or(r.ServerAssignor, p.assignor)
	if r.RebalanceTimeoutMillis != -1 {
		p.rebalanceTimeoutMs = r.RebalanceTimeoutMillis
	}
	if r.SubscribedTopicNames != nil {
		p.topics = sortedSet(r.SubscribedTopicNames)
	}
	if r.SubscribedTopicRegex != nil {
		p.regex = *r.SubscribedTopicRegex
	}
	return p
}

// enrol gives a member its id and profile, adds it to the group if it is new, and raises the group's epoch
// if that calls for a new assignment. A static member with a new id keeps its partitions.
func (v visit) enrol(m *consumerMember, id string, stated profile) (*consumerMember, error) {
	c := v.consumer
	known := c.members[m.id] == m
	if known && m.id == id && m.profile.equal(&stated) {
		v.refreshTopics(v.screenRegex(m, false))
		return m, nil
	}
	growthBytes := stated.sizeBytes(v.id, id)
	if known {
		growthBytes -= m.sizeBytes(v.id, m.id)
	}
	if err := v.admitMember(growthBytes); err != nil {
		return nil, err
	}
	assignor, resubscribed := v.assignorName(), !m.sameSubscription(&stated)
	switch {
	case !known:
		m.profile, m.joined = stated, v.step.Now
		v.addConsumer(m)
		v.report("member joined", "member", shortened(id))
	case m.id != id:
		v.report("static member replaced", "member", shortened(m.id), "by", shortened(id))
		v.removeConsumer(m)
		m.id, m.profile, m.epoch, m.previousEpoch, m.awaited = id, stated, joinEpoch, joinEpoch, false
		m.joined = v.step.Now
		v.addConsumer(m)
	default:
		if resubscribed {
			v.blame(m.culprit(), doctor.Rebalance{Cause: doctor.Rejoined})
		}
		c.tally(v.id, m, -1)
		m.profile = stated
		c.tally(v.id, m, 1)
		c.unsaved.mark(id, profileRecord)
	}
	v.refreshTopics(v.screenRegex(m, true) || resubscribed || assignor != v.assignorName())
	return m, nil
}

func (v visit) leaveConsumer(r *kmsg.ConsumerGroupHeartbeatRequest) error {
	if v.consumer == nil {
		return v.notOfType(consumerType)
	}
	m, err := v.consumer.member(r.MemberID, r.InstanceID)
	if err != nil {
		return err
	}
	if r.MemberEpoch == leaveEpoch {
		v.blame(m.culprit(), doctor.Rebalance{Cause: doctor.Left})
		v.expel("it left", m)
		return nil
	}
	// The next process starts again from epoch 0, and may commit for all that it inherits.
	away := progress{epoch: staticLeaveEpoch, previousEpoch: m.previousEpoch, state: m.state, assigned: holding{}}
	for partition := range m.assigned {
		away.assigned[partition] = joinEpoch
	}
	v.consumer.advance(m, away)
	v.stopTimer(rebalanceTimer, m.id)
	return nil
}
