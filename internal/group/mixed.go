package group

// This file serves the members of a consumer group that speak the classic protocol. A member's generation
// is its epoch. It is never the leader, and each join and sync takes it one step towards its target.

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/internal/uuid"
)

func classicProfile(instanceID *string, offer classicOffer, subscription kmsg.ConsumerMemberMetadata) profile {
	p := profile{
		instanceID: instanceID, client: offer.client, topics: sortedSet(subscription.Topics),
		rebalanceTimeoutMs: offer.rebalanceTimeoutMs, protocols: offer.protocols, sessionTimeoutMs: offer.sessionTimeoutMs,
	}
	if valueOf(subscription.Rack) != "" {
		p.rackID = subscription.Rack
	}
	return p
}

func (v visit) joinMixed(j joiner) error {
	c := v.consumer
	if !v.settings.Upgrade && !v.settings.Downgrade {
		return fmt.Errorf("%w: the group uses KIP-848, and group.consumer.migration.policy is disabled", kerr.InconsistentGroupProtocol)
	}
	id := j.MemberID
	if id == "" {
		id = uuid.String(v.newID())
	} else if j.InstanceID != nil {
		if _, err := c.member(id, j.InstanceID); err != nil {
			return err
		}
	}
	m, err := v.placeFor(id, j.InstanceID)
	if err != nil {
		return err
	}
	if _, common := j.offer.protocols.firstCommon(c.supporters, c.classicMembers); !common || j.ProtocolType != consumerProtocolType {
		return kerr.InconsistentGroupProtocol
	}
	if j.MemberID == "" && j.InstanceID == nil && j.Version >= memberIDRequiredVersion {
		j.reply.Send(v.step, joinFailure(id, kerr.MemberIDRequired))
		return nil
	}
	subscription, ok := decodeSubscription(j.offer.protocols[0].Metadata)
	if !ok {
		return fmt.Errorf("%w: the member's metadata is not a consumer's subscription", kerr.InconsistentGroupProtocol)
	}
	stated := classicProfile(j.InstanceID, j.offer, subscription)
	resubscribed := !m.sameSubscription(&stated)
	if m, err = v.enrol(m, id, stated); err != nil {
		return err
	}
	v.updateTargets()
	v.reconcile(m, ownedBy(subscription, v.image()), resubscribed)
	m.awaited = false
	v.stopTimer(rebalanceTimer, id)
	v.setTimer(syncTimer, id, milliseconds(m.rebalanceTimeoutMs))
	v.setTimer(sessionTimer, id, milliseconds(m.sessionTimeoutMs))

	joined := Joined{MemberID: id, Generation: m.epoch, ProtocolType: consumerProtocolType, Protocol: m.protocols[0].Name}
	// A static member may have taken the place of the last one that spoke KIP-848.
	if j.InstanceID != nil && j.MemberID == "" && v.downgrade(nil) {
		joined.Protocol = v.classic.protocol
	}
	j.reply.Send(v.step, joined)
	return nil
}

// classicMemberOf finds the sender of a SyncGroup or a Heartbeat.
func (c *consumerGroup) classicMemberOf(generation int32, memberID string, instanceID *string) (*consumerMember, error) {
	m, err := c.member(memberID, instanceID)
	switch {
	case err != nil:
		return nil, err
	case !m.isClassic():
		return nil, kerr.UnknownMemberID
	case generation != m.epoch:
		return nil, kerr.IllegalGeneration
	}
	return m, nil
}

// askToRejoin starts the member's rebalance timeout, unless that is running.
func (v visit) askToRejoin(m *consumerMember) error {
	if !m.awaited {
		m.awaited = true
		v.setTimer(rebalanceTimer, m.id, milliseconds(m.rebalanceTimeoutMs))
	}
	return kerr.RebalanceInProgress
}

func (v visit) syncMixed(request *kmsg.SyncGroupRequest, reply *coordinator.Reply[Synced]) error {
	m, err := v.consumer.classicMemberOf(request.Generation, request.MemberID, request.InstanceID)
	switch {
	case err != nil:
		return err
	case !namesProtocol(request, consumerProtocolType, m.protocols[0].Name):
		return kerr.InconsistentGroupProtocol
	case m.epoch < v.consumer.targetEpoch && m.state != unrevoked:
		return v.askToRejoin(m)
	}
	v.stopTimer(syncTimer, m.id)
	v.setTimer(sessionTimer, m.id, milliseconds(m.sessionTimeoutMs))
	reply.Send(v.step, Synced{ProtocolType: request.ProtocolType, Protocol: request.Protocol, Assignment: encodeAssignment(m, v.image())})
	return nil
}

func (v visit) heartbeatMixed(request *kmsg.HeartbeatRequest) error {
	c := v.consumer
	m, err := c.classicMemberOf(request.Generation, request.MemberID, request.InstanceID)
	if err != nil {
		return err
	}
	v.setTimer(sessionTimer, m.id, milliseconds(m.sessionTimeoutMs))
	// No member is a leader that would notice new partitions, and none may be left that speaks KIP-848.
	v.refreshTopics(false)
	v.updateTargets()
	if m.epoch < c.targetEpoch || m.state == unrevoked || m.state == unreleased && !c.isBlocked(m) {
		return v.askToRejoin(m)
	}
	return nil
}

// leaveMixed removes members of either protocol, since operators remove static members with LeaveGroup.
func (v visit) leaveMixed(leavers []kmsg.LeaveGroupRequestMember) []error {
	c, outcomes, leaving := v.consumer, make([]error, len(leavers)), map[string]*consumerMember{}
	for i, leaver := range leavers {
		if leaver.MemberID == "" && leaver.InstanceID != nil && c.static[*leaver.InstanceID] != nil {
			leaver.MemberID = c.static[*leaver.InstanceID].id
		}
		m, err := c.member(leaver.MemberID, leaver.InstanceID)
		if outcomes[i] = err; err == nil {
			leaving[m.id] = m
			v.blame(m.culprit(), departure(leaver.Reason, m.rebalanceTimeoutMs))
		}
	}
	if len(leaving) > 0 {
		v.expel("it left", sortedValues(leaving)...)
	}
	return outcomes
}
