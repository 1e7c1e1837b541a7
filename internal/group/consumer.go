package group

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/assign"
	"github.com/cordwood/cordwood/internal/doctor"
)

// firstEpoch is that of a new consumer group, so that no member's epoch is ever the one that means joining.
const firstEpoch = 1

// consumerGroup is a group of KIP-848, in which the broker assigns. A change of members, subscriptions or
// topics raises epoch. The next heartbeat computes every member's target, and raises targetEpoch to match.
// Each member then moves to its target by its own heartbeats, and so reaches that epoch.
type consumerGroup struct {
	epoch, targetEpoch int32
	// topicsHash covers the ids and partition counts of the subscribed topics, as of epoch.
	topicsHash int64
	targetAtMs int64
	members    map[string]*consumerMember
	regexes    map[string]*regex
	// loaded holds the types of the group's own records that were found in the log.
	loaded recordTypes

	// What follows is derived from the members, once the shard has started.
	static map[string]*consumerMember
	owners map[partitionID]*consumerMember
	// subscribers, assignorVotes and supporters count members by topic name, assignor and classic protocol.
	subscribers, assignorVotes, supporters map[string]int
	classicMembers, sizeBytes              int

	// checkedAt follows the sequence of the metadata that topicsHash was last checked against.
	checkedAt uint64
	unsaved   unsaved
}

// consumerMember has three parts, each with a record of its own.
type consumerMember struct {
	id string
	profile
	// target is nil until the first assignment that includes the member.
	target assign.Assignment
	progress

	screening
	loaded recordTypes
	// awaited says that a classic member has been told to join again, and that its time to do so is running.
	awaited bool
	// joined is zero for a member that was loaded.
	joined time.Time
}

// profile is what a member has stated about itself.
type profile struct {
	instanceID, rackID *string
	client             Client
	// topics is sorted, and has no repeats. regex is "" for none.
	topics             []string
	regex              string
	rebalanceTimeoutMs int32
	assignor           *string
	// These two are set only for a member that speaks the classic protocol.
	protocols        protocols
	sessionTimeoutMs int32
}

func (p *profile) isClassic() bool { return len(p.protocols) > 0 }

func (p *profile) sameSubscription(other *profile) bool {
	return p.regex == other.regex && slices.Equal(p.topics, other.topics)
}

func (p *profile) equal(other *profile) bool {
	return p.sameSubscription(other) && p.client == other.client && p.protocols.equal(other.protocols) &&
		sameText(p.instanceID, other.instanceID) && sameText(p.rackID, other.rackID) && sameText(p.assignor, other.assignor) &&
		p.rebalanceTimeoutMs == other.rebalanceTimeoutMs && p.sessionTimeoutMs == other.sessionTimeoutMs
}

func (p *profile) sizeBytes(groupID, memberID string) int {
	total := memberBytes(groupID, memberID, p.instanceID, p.client) + len(valueOf(p.rackID)) + p.protocols.sizeBytes()
	if p.regex != "" {
		total += len(groupID) + 2*len(p.regex)
	}
	for _, topic := range p.topics {
		total += nameOverheadBytes + len(topic)
	}
	return total
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

func newConsumerGroup() *consumerGroup {
	return &consumerGroup{
		epoch: firstEpoch, targetEpoch: firstEpoch,
		members: map[string]*consumerMember{}, regexes: map[string]*regex{},
		static: map[string]*consumerMember{}, owners: map[partitionID]*consumerMember{},
		subscribers: map[string]int{}, assignorVotes: map[string]int{}, supporters: map[string]int{},
	}
}

func newConsumerMember(id string) *consumerMember {
	return &consumerMember{id: id, profile: profile{rebalanceTimeoutMs: -1}, progress: progress{previousEpoch: -1}}
}

// tally adds a member's profile to the derived counts, or with a sign of -1 takes it out.
func (c *consumerGroup) tally(groupID string, m *consumerMember, sign int) {
	if m.instanceID != nil && sign > 0 {
		c.static[*m.instanceID] = m
	} else if m.instanceID != nil {
		delete(c.static, *m.instanceID)
	}
	for _, topic := range m.topics {
		count(c.subscribers, topic, sign)
	}
	if m.regex != "" {
		if c.regexes[m.regex] == nil {
			c.regexes[m.regex] = &regex{}
		}
		c.regexes[m.regex].subscribers += sign
	}
	if m.assignor != nil {
		count(c.assignorVotes, *m.assignor, sign)
	}
	for _, p := range m.protocols {
		count(c.supporters, p.Name, sign)
	}
	if m.isClassic() {
		c.classicMembers += sign
	}
	c.sizeBytes += sign * m.sizeBytes(groupID, m.id)
}

func (v visit) addConsumer(m *consumerMember) {
	c := v.consumer
	c.members[m.id] = m
	c.tally(v.id, m, 1)
	c.own(m)
	c.unsaved.mark(m.id, profileRecord)
	c.unsaved.mark(m.id, progressRecord)
	if m.target != nil {
		c.unsaved.mark(m.id, targetRecord)
	}
}

func (v visit) removeConsumer(m *consumerMember) {
	c := v.consumer
	delete(c.members, m.id)
	c.tally(v.id, m, -1)
	c.disown(m)
	c.unsaved.mark(m.id, profileRecord)
	for _, kind := range [...]timerKind{sessionTimer, rebalanceTimer, syncTimer} {
		v.stopTimer(kind, m.id)
	}
}

func (v visit) renewConsumerSession(m *consumerMember, groupTimeout time.Duration) {
	if m.isClassic() {
		groupTimeout = milliseconds(m.sessionTimeoutMs)
	}
	v.setTimer(sessionTimer, m.id, groupTimeout)
}

// subscribedTopics has a positive count for each topic that some member names or matches.
func (c *consumerGroup) subscribedTopics() map[string]int {
	topics := maps.Clone(c.subscribers)
	for _, r := range c.regexes {
		for _, topic := range r.topics {
			topics[topic] += r.subscribers
		}
	}
	return topics
}

func (c *consumerGroup) state() state {
	if len(c.members) == 0 {
		return stateEmpty
	}
	if c.epoch > c.targetEpoch {
		return stateAssigning
	}
	for _, m := range c.members {
		if !m.isReconciled(c.targetEpoch) {
			return stateReconciling
		}
	}
	return stateStable
}

// member finds the sender of a request.
func (c *consumerGroup) member(memberID string, instanceID *string) (*consumerMember, error) {
	m := c.members[memberID]
	if instanceID != nil {
		if m = c.static[*instanceID]; m != nil && m.id != memberID {
			return nil, kerr.FencedInstanceID
		}
	}
	if m == nil {
		return nil, kerr.UnknownMemberID
	}
	return m, nil
}

// wrongEpoch is the error in the member's own protocol.
func (m *consumerMember) wrongEpoch() error {
	if m.isClassic() {
		return kerr.IllegalGeneration
	}
	return kerr.StaleMemberEpoch
}

// checkCommitter accepts an old epoch for the partitions that the member has held since then (KIP-1251),
// so that a rebalance which leaves them alone does not fail a commit that is on its way.
func (c *consumerGroup) checkCommitter(commit *Commit, transactional bool) error {
	anonymous := commit.Generation == -1 && commit.MemberID == "" && commit.InstanceID == nil
	if commit.Generation < 0 && len(c.members) == 0 || anonymous && transactional {
		return nil
	}
	m := c.members[commit.MemberID]
	switch {
	case m == nil:
		return kerr.UnknownMemberID
	case !transactional && !m.isClassic() && !commit.KnowsEpochs:
		return kerr.UnsupportedVersion
	case commit.Generation == m.epoch:
		return nil
	case commit.Generation > m.epoch:
		return m.wrongEpoch()
	}
	for _, o := range commit.Offsets {
		since, held := m.assigned[partitionID{o.TopicID, o.Partition}]
		if !held {
			since, held = m.revoking[partitionID{o.TopicID, o.Partition}]
		}
		if o.Err == nil && (!held || commit.Generation < since) {
			return m.wrongEpoch()
		}
	}
	return nil
}

// resumeConsumer derives the counts of a loaded group, and starts its timers.
func (v visit) resumeConsumer() {
	c, sessionTimeout := v.consumer, v.groupSettings(v.id).SessionTimeout
	for _, m := range sortedValues(c.members) {
		c.tally(v.id, m, 1)
		c.own(m)
		v.renewConsumerSession(m, sessionTimeout)
		if m.state == unrevoked && m.epoch != staticLeaveEpoch && !m.isClassic() {
			v.setTimer(rebalanceTimer, m.id, milliseconds(m.rebalanceTimeoutMs))
		}
	}
	if v.classic != nil {
		// Steps are atomic, so only a damaged log holds both. Members of the lost type will join again.
		v.dissolveClassic()
	}
}

func (v visit) dissolveConsumer() {
	c := v.consumer
	for _, m := range c.members {
		v.removeConsumer(m)
	}
	for expression := range c.regexes {
		c.dropRegex(expression)
	}
	c.unsaved.epoch, c.unsaved.targetEpoch = false, false
	v.saveConsumer()
	for _, kind := range [...]recordType{targetEpochRecord, topicsRecord, epochRecord} {
		v.step.Write(groupKey(kind, v.id), nil)
	}
	v.consumer = nil
}

// expel removes members, whose partitions the others are then given.
func (v visit) expel(reason string, members ...*consumerMember) {
	for _, m := range members {
		v.report("member removed", "member", shortened(m.id), "reason", reason)
		v.removeConsumer(m)
	}
	if v.downgrade(members) {
		return
	}
	c := v.consumer
	if v.refreshTopics(true); len(c.members) == 0 {
		c.targetEpoch, c.targetAtMs, c.unsaved.targetEpoch = c.epoch, 0, true
	}
}

func (v visit) consumerTimedOut(due timer) {
	m := v.consumer.members[due.memberID]
	reason, cause := "its session timed out", doctor.Rebalance{Cause: doctor.TimedOut, TimeoutMs: int64(m.sessionTimeoutMs)}
	switch {
	case due.kind != sessionTimer:
		reason, cause = "it did not keep up with a rebalance", stalling(m.rebalanceTimeoutMs)
	case !m.isClassic():
		cause.TimeoutMs, cause.GroupsTimeout = v.groupSettings(v.id).SessionTimeout.Milliseconds(), true
	}
	v.blame(m.culprit(), cause)
	v.expel(reason, m)
}
