package group

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/metadata"
)

// becomeConsumer creates the group, or converts a classic one, for a member that joins by KIP-848.
func (v visit) becomeConsumer() error {
	if v.consumer != nil {
		return nil
	}
	if err := v.admitGroup(); err != nil {
		return err
	}
	c := newConsumerGroup()
	var members []*consumerMember
	if v.memberCount() > 0 {
		c.epoch = max(v.classic.generation, firstEpoch)
		var obstacle string
		if members, obstacle = v.upgradedMembers(c.epoch); obstacle != "" {
			return fmt.Errorf("%w: classic group %s cannot become a consumer group, because %s", kerr.GroupIDNotFound, shortened(v.id), obstacle)
		}
		v.report("group upgraded to KIP-848", "members", len(members))
	}
	v.dissolve()
	c.targetEpoch, c.unsaved.epoch, c.unsaved.targetEpoch = c.epoch, true, len(members) > 0
	v.consumer = c
	for _, m := range members {
		v.addConsumer(m)
		v.setTimer(sessionTimer, m.id, milliseconds(m.sessionTimeoutMs))
	}
	return nil
}

// upgradedMembers converts a classic group's members, or says why it cannot. It changes nothing.
func (v visit) upgradedMembers(epoch int32) (members []*consumerMember, obstacle string) {
	classic, image := v.classic, v.image()
	switch {
	case !v.settings.Upgrade:
		return nil, "group.consumer.migration.policy does not allow it"
	case classic.protocolType != consumerProtocolType:
		return nil, "its members are not consumers"
	case len(classic.members) > v.settings.MaxConsumerMembers:
		return nil, "it is larger than group.consumer.max.size"
	}
	var assigned, owned []claims
	sizeBytes := 0
	for _, old := range sortedValues(classic.members) {
		encoded, found := old.protocols.metadata(classic.protocol)
		if !found {
			encoded = old.protocols[0].Metadata
		}
		subscription, readable := decodeSubscription(encoded)
		assignment, plain := decodeAssignment(old.assignment, image)
		if !readable || !plain {
			return nil, "its members use an assignor of their own"
		}
		m := newConsumerMember(old.id)
		m.profile = classicProfile(old.instanceID, old.classicOffer, subscription)
		m.progress = progress{epoch: epoch, previousEpoch: epoch, assigned: holding{}}
		members, assigned, owned = append(members, m), append(assigned, assignment), append(owned, ownedBy(subscription, image))
		sizeBytes += m.sizeBytes(v.id, m.id)
	}
	if sizeBytes > maxMembershipBytes {
		return nil, "its members' subscriptions are too large"
	}
	// Part way through a cooperative rebalance, members still read partitions that no assignment names.
	taken := map[partitionID]bool{}
	grant(members, assigned, taken, image)
	grant(members, owned, taken, image)
	for _, m := range members {
		m.target = m.assigned.lists()
	}
	return members, ""
}

// grant gives each member the partitions in its claims that exist and are not taken.
func grant(members []*consumerMember, claimed []claims, taken map[partitionID]bool, image *metadata.Image) {
	for i, m := range members {
		for partition := range claimed[i].all {
			if _, exists := image.Partition(partition.topic, partition.index); exists && !taken[partition] {
				m.assigned[partition], taken[partition] = m.epoch, true
			}
		}
	}
}

// downgrade makes the group classic if it may, which takes members that all speak that protocol.
//
// The stored generation still has the leavers, as it does after any member of a classic group leaves. So
// if a restart undoes the rebalance, their sessions run out and start another.
func (v visit) downgrade(leavers []*consumerMember) bool {
	c := v.consumer
	if len(c.members) == 0 || c.classicMembers < len(c.members) || !v.settings.Downgrade || len(c.members) > v.settings.MaxClassicMembers {
		return false
	}
	classic := v.downgradedGroup(leavers)
	if classic.protocol == "" || classic.sizeBytes+classic.assignmentBytes > maxMembershipBytes {
		return false
	}
	settledAlready := len(leavers) == 0 && c.state() == stateStable
	v.dissolveConsumer()
	v.classic = classic
	v.saveClassic()
	v.report("group downgraded to the classic protocol")
	for _, leaver := range leavers {
		classic.remove(v.id, classic.members[leaver.id])
	}
	classic.generationTopics = classic.subscribedTopics()
	for _, m := range sortedValues(classic.members) {
		v.renewSession(m)
	}
	if !settledAlready {
		v.rebalance("the last member that spoke KIP-848 has gone")
	}
	return true
}

func (v visit) downgradedGroup(leavers []*consumerMember) *classicGroup {
	c, classic, image := v.consumer, newClassicGroup(v.step.Now.UnixMilli()), v.image()
	staying := sortedValues(c.members)
	classic.state, classic.generation, classic.protocolType, classic.leader = stateStable, c.epoch, consumerProtocolType, staying[0].id
	for _, m := range staying {
		offer := classicOffer{m.client, m.sessionTimeoutMs, m.rebalanceTimeoutMs, m.protocols}
		classic.add(v.id, &classicMember{id: m.id, instanceID: m.instanceID, classicOffer: offer, assignment: encodeAssignment(m, image)})
	}
	classic.protocol = classic.electProtocol()
	for _, m := range leavers {
		subscription := kmsg.ConsumerMemberMetadata{Topics: slices.Clone(m.topics)}
		offer := classicOffer{m.client, staying[0].sessionTimeoutMs, 0, protocols{{Name: classic.protocol, Metadata: subscription.AppendTo(nil)}}}
		classic.add(v.id, &classicMember{id: m.id, classicOffer: offer})
	}
	return classic
}
