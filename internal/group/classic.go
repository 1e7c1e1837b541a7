package group

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/coordinator"
)

// state is Kafka's name for where a group stands.
type state string

// A classic group goes round the first four. A consumer group is Empty, Assigning, Reconciling or Stable.
const (
	stateEmpty       state = "Empty"
	statePreparing   state = "PreparingRebalance"
	stateCompleting  state = "CompletingRebalance"
	stateStable      state = "Stable"
	stateAssigning   state = "Assigning"
	stateReconciling state = "Reconciling"
)

// classicGroup is a group whose leader assigns the work. Only its Stable and Empty states are stored, so
// a restart takes it back to the last of those.
type classicGroup struct {
	state        state
	stateSinceMs int64
	generation   int32
	// protocolType is "" for a group that has never had a member. protocol and leader are those of the generation.
	protocolType, protocol, leader string
	members                        map[string]*classicMember
	// static holds the members that have an instance id, by that id.
	static map[string]*classicMember
	// pending holds the ids that were given out with MEMBER_ID_REQUIRED.
	pending map[string]bool
	// supporters counts the members that offer each protocol.
	supporters map[string]int
	// generationTopics is what subscribedTopics gave when the generation began, or was loaded.
	generationTopics map[string]bool
	// joining counts the members whose JoinGroup waits.
	joining int
	// gatherUntilMs is set during the initial delay, which new members can stretch no further than this.
	gatherUntilMs int64
	// grew says that a member has come since the initial delay was last set.
	grew bool
	// reshuffled says that members have come or gone since one last set off a rebalance by joining again. Cooperative
	// assignors do that once after each such change.
	reshuffled bool

	sizeBytes, assignmentBytes int
	// stored says that the log has a record of the group.
	stored bool
}

type classicMember struct {
	id         string
	instanceID *string
	classicOffer
	assignment []byte
	// joined is zero for a member that was loaded.
	joined time.Time

	// join and sync are the requests that wait for other members.
	join *coordinator.Reply[Joined]
	sync *coordinator.Reply[Synced]
	// isNew lasts until the member's first generation, and unsynced from each generation until its SyncGroup.
	isNew, unsynced bool
	// restored says that the member was loaded and has not been heard from.
	restored bool
}

// classicOffer is what a member states each time it joins.
type classicOffer struct {
	client                               Client
	sessionTimeoutMs, rebalanceTimeoutMs int32
	protocols                            protocols
}

// protocols are in order of preference, and no name occurs twice. They are replaced and never changed.
type protocols []kmsg.JoinGroupRequestProtocol

func (ps protocols) metadata(name string) ([]byte, bool) {
	for _, p := range ps {
		if p.Name == name {
			return p.Metadata, true
		}
	}
	return nil, false
}

func (ps protocols) equal(others protocols) bool {
	return slices.EqualFunc(ps, others, func(a, b kmsg.JoinGroupRequestProtocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
}

// firstCommon returns the first protocol that all of some number of members support.
func (ps protocols) firstCommon(supporters map[string]int, members int) (name string, found bool) {
	for _, p := range ps {
		if supporters[p.Name] == members {
			return p.Name, true
		}
	}
	return "", false
}

func (ps protocols) sizeBytes() (total int) {
	for _, p := range ps {
		total += 2*nameOverheadBytes + len(p.Name) + len(p.Metadata)
	}
	return total
}

func (m *classicMember) sizeBytes(groupID string) int {
	return memberBytes(groupID, m.id, m.instanceID, m.client) + m.protocols.sizeBytes()
}

func newClassicGroup(nowMs int64) *classicGroup {
	return &classicGroup{
		state: stateEmpty, stateSinceMs: nowMs,
		members: map[string]*classicMember{}, static: map[string]*classicMember{}, pending: map[string]bool{}, supporters: map[string]int{},
	}
}

func (c *classicGroup) add(groupID string, m *classicMember) {
	c.members[m.id] = m
	if m.instanceID != nil {
		c.static[*m.instanceID] = m
	}
	c.tally(groupID, m, 1)
}

func (c *classicGroup) remove(groupID string, m *classicMember) {
	delete(c.members, m.id)
	if m.instanceID != nil {
		delete(c.static, *m.instanceID)
	}
	c.tally(groupID, m, -1)
}

func (c *classicGroup) tally(groupID string, m *classicMember, sign int) {
	for _, p := range m.protocols {
		count(c.supporters, p.Name, sign)
	}
	c.sizeBytes += sign * m.sizeBytes(groupID)
	c.assignmentBytes += sign * len(m.assignment)
}

func (c *classicGroup) setAssignment(m *classicMember, assignment []byte) {
	c.assignmentBytes += len(assignment) - len(m.assignment)
	m.assignment = assignment
}

// accepts reports whether a member that offers these protocols has one in common with all the others.
func (c *classicGroup) accepts(protocolType string, offered protocols) bool {
	if c.state == stateEmpty {
		return protocolType != "" && len(offered) > 0
	}
	_, common := offered.firstCommon(c.supporters, len(c.members))
	return common && protocolType == c.protocolType
}

// electProtocol lets each member vote for its favourite among the protocols that all support.
func (c *classicGroup) electProtocol() string {
	votes := map[string]int{}
	for _, m := range c.members {
		name, _ := m.protocols.firstCommon(c.supporters, len(c.members))
		votes[name]++
	}
	return mostVoted(votes)
}

func (c *classicGroup) rebalanceTimeoutMs() (longest int32) {
	for _, m := range c.members {
		longest = max(longest, m.rebalanceTimeoutMs)
	}
	return longest
}

// member finds the sender of a request.
func (c *classicGroup) member(memberID string, instanceID *string) (*classicMember, error) {
	m := c.members[memberID]
	if instanceID != nil {
		switch holder := c.static[*instanceID]; {
		case holder == nil:
			return nil, kerr.UnknownMemberID
		case holder != m && holder.restored:
			// The sender may be the holder's successor, from a rebalance that a restart undid. Being fenced
			// would stop it for good, where this has it join again.
			return nil, kerr.UnknownMemberID
		case holder != m:
			return nil, kerr.FencedInstanceID
		}
	}
	if m == nil {
		return nil, kerr.UnknownMemberID
	}
	m.restored = false
	return m, nil
}

// memberOf is member for a request that names a generation.
func (c *classicGroup) memberOf(generation int32, memberID string, instanceID *string) (*classicMember, error) {
	m, err := c.member(memberID, instanceID)
	if err == nil && generation != c.generation {
		return nil, kerr.IllegalGeneration
	}
	return m, err
}

// subscribedTopics reads the members' metadata, which is possible only if they are consumers. If not, it returns nil.
func (c *classicGroup) subscribedTopics() map[string]bool {
	topics := map[string]bool{}
	for _, m := range c.members {
		metadata, found := m.protocols.metadata(c.protocol)
		if !found {
			metadata = m.protocols[0].Metadata
		}
		names, ok := topicsOfSubscription(metadata)
		if !ok || c.protocolType != consumerProtocolType {
			return nil
		}
		for _, name := range names {
			topics[name] = true
		}
	}
	return topics
}

// becomeClassic creates the group, or converts a consumer group that has no members.
func (v visit) becomeClassic() error {
	if err := v.admitGroup(); err != nil {
		return err
	}
	v.dissolve()
	v.classic = newClassicGroup(v.step.Now.UnixMilli())
	return nil
}

func (v visit) resumeClassic() {
	if v.classic == nil {
		v.classic = newClassicGroup(never)
	}
	v.classic.generationTopics = v.classic.subscribedTopics()
	for _, m := range sortedValues(v.classic.members) {
		v.renewSession(m)
	}
	if len(v.classic.members) > v.settings.MaxClassicMembers {
		v.rebalance("the group is larger than group.max.size")
	}
}

func (v visit) saveClassic() {
	v.step.Write(groupKey(classicGroupRecord, v.id), v.classic.encode())
	v.classic.stored = true
}

// dissolveClassic tells any waiting member to join again.
func (v visit) dissolveClassic() {
	c := v.classic
	for _, m := range sortedValues(c.members) {
		v.dismiss(m, kerr.RebalanceInProgress)
	}
	for id := range c.pending {
		v.dropPending(id)
	}
	v.stopTimer(rebalanceTimer, "")
	v.stopTimer(syncTimer, "")
	if c.stored {
		v.step.Write(groupKey(classicGroupRecord, v.id), nil)
	}
	v.classic = nil
}
