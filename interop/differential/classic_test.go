package differential

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// longMillis is for timeouts that must not pass.
	longMillis      = 600_000
	firstStaticJoin = 5
)

// classicMember has a connection of its own, named by its client id.
type classicMember struct {
	identity
	clientID  string
	protocols []string
	topics    []string
	// joining is set while a JoinGroup waits for the others.
	joining func() *kmsg.JoinGroupResponse
}

// classicPlay takes a group through rebalances, with other requests at every stage of each. The order
// in which waiting requests arrive is left to chance only where it cannot matter.
type classicPlay struct {
	groupPlay
	protocolType string
	// chosen is the protocol of the present generation.
	chosen *string
	// members starts with the leader.
	members []*classicMember
	made    int
	// migrated says that the group has become a consumer group.
	migrated bool
}

func playClassicGroup(s *scene) {
	p := &classicPlay{groupPlay: newGroupPlay(s), protocolType: pick(s, "consumer", "consumer", "connect")}
	for range 8 {
		if len(p.members) == 0 {
			p.add()
		} else {
			pick(s, p.add, p.add, p.remove, p.resubscribe, p.restart, p.rejoinUnchanged)()
		}
		p.probe()
	}
}

func (p *classicPlay) newMember() *classicMember {
	p.made++
	m := &classicMember{identity: noMember, clientID: fmt.Sprint("client", p.made), topics: []string{p.topics[0].name}}
	// All rank the protocols alike, since Kafka breaks a tie in the order of a hash table.
	if m.protocols = pick(p.scene, []string{"range", "sticky"}, []string{"sticky"}); p.oneIn(3) {
		m.instanceID = new(fmt.Sprint("instance", p.made))
	}
	return m
}

func (p *classicPlay) joinRequest(m *classicMember) *kmsg.JoinGroupRequest {
	request := &kmsg.JoinGroupRequest{
		Group: p.group, SessionTimeoutMillis: longMillis, RebalanceTimeoutMillis: longMillis,
		MemberID: m.memberID, InstanceID: m.instanceID, ProtocolType: p.protocolType, Reason: new("a test"),
	}
	subscription := kmsg.ConsumerMemberMetadata{Version: 3, Topics: m.topics, Generation: -1}
	for _, name := range m.protocols {
		request.Protocols = append(request.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription.AppendTo(nil)})
	}
	return request
}

// beginJoin first fetches a member id, where the version calls for that.
func (p *classicPlay) beginJoin(m *classicMember) {
	const firstWithIDRequired = 4
	var least int16
	if m.instanceID != nil {
		least = firstStaticJoin
	}
	version := p.versionIn(kmsg.JoinGroup, least, newest)
	if m.memberID == "" && m.instanceID == nil && version >= firstWithIDRequired {
		m.memberID = begin(p.scene, m.clientID, version, p.joinRequest(m))().MemberID
	}
	m.joining = begin(p.scene, m.clientID, version, p.joinRequest(m))
}

func (p *classicPlay) finishJoin(m *classicMember) {
	answer := m.joining()
	m.joining, m.memberID, m.epoch, p.chosen = nil, answer.MemberID, answer.Generation, answer.Protocol
}

func (p *classicPlay) add() {
	m := p.newMember()
	p.members = append(p.members, m)
	p.beginJoin(m)
	p.rebalance()
}

func (p *classicPlay) resubscribe() {
	m := pick(p.scene, p.members...)
	p.made++
	m.topics = []string{pick(p.scene, p.topics...).name, p.name(fmt.Sprint("new", p.made))}
	p.beginJoin(m)
	p.rebalance()
}

// rejoinUnchanged starts a rebalance only if the leader does it.
func (p *classicPlay) rejoinUnchanged() {
	m := pick(p.scene, p.members...)
	if p.beginJoin(m); m == p.members[0] {
		p.rebalance()
	} else {
		p.finishJoin(m)
	}
}

// restart brings a static member back under a new id, which takes no rebalance and fences the old one.
func (p *classicPlay) restart() {
	i := slices.IndexFunc(p.members, func(m *classicMember) bool { return m.instanceID != nil })
	if i < 0 {
		return
	}
	m := p.members[i]
	old := m.identity
	m.memberID = ""
	p.beginJoin(m)
	p.finishJoin(m)
	p.beginSync(m.clientID, m.identity, nil)()
	p.heartbeat(old)
	p.commit(old)
}

func (p *classicPlay) remove() {
	i := p.random.IntN(len(p.members))
	if len(p.members) > 2 {
		// With a choice of successors to a leader, Kafka takes the first in a hash table.
		i = max(i, 1)
	}
	leaving := p.members[i].identity
	if leaving.instanceID != nil && p.oneIn(2) {
		leaving.memberID = ""
	}
	p.leave(leaving)
	if p.members = slices.Delete(p.members, i, i+1); len(p.members) > 0 {
		p.rebalance()
	}
}

func (p groupPlay) leave(who identity) {
	const firstWithList = 3
	var least int16
	if who.memberID == "" {
		least = firstWithList
	}
	members := []kmsg.LeaveGroupRequestMember{{MemberID: who.memberID, InstanceID: who.instanceID}, {MemberID: "stranger"}}
	askAt(p.scene, p.versionIn(kmsg.LeaveGroup, least, newest), &kmsg.LeaveGroupRequest{
		Group: p.group, MemberID: who.memberID, Members: members[:1+p.random.IntN(2)],
	})
}

// rebalance completes one that a join or a leave has begun.
func (p *classicPlay) rebalance() {
	if slices.ContainsFunc(p.members, func(m *classicMember) bool { return m.joining == nil }) {
		for _, d := range p.sides {
			d.await(p.t, "the group rebalances", func() bool {
				return look(p.t, d.broker, 5, &kmsg.DescribeGroupsRequest{Groups: []string{p.group}}).Groups[0].State == "PreparingRebalance"
			})
		}
		p.probe()
		p.beginSync(defaultClient, p.anyMember(), nil)()
	}
	for _, m := range p.members {
		if m.joining == nil {
			p.beginJoin(m)
		}
	}
	var assignments []kmsg.SyncGroupRequestGroupAssignment
	for i, m := range p.members {
		if p.finishJoin(m); i == 0 || !p.oneIn(6) {
			assignments = append(assignments, kmsg.SyncGroupRequestGroupAssignment{MemberID: m.memberID, MemberAssignment: p.share(i)})
		}
	}
	p.probe()
	var syncs []func() *kmsg.SyncGroupResponse
	for _, m := range slices.Backward(p.members) {
		syncs = append(syncs, p.beginSync(m.clientID, m.identity, assignments))
	}
	for _, finish := range syncs {
		finish()
	}
}

// share assigns one partition of the first topic to each of the first few members.
func (p *classicPlay) share(position int) []byte {
	var assignment kmsg.ConsumerMemberAssignment
	if index := int32(position); index < p.topics[0].partitions {
		assignment.Topics = []kmsg.ConsumerMemberAssignmentTopic{{Topic: p.topics[0].name, Partitions: []int32{index}}}
	}
	return assignment.AppendTo(nil)
}

func (p *classicPlay) beginSync(clientID string, by identity, assignments []kmsg.SyncGroupRequestGroupAssignment) func() *kmsg.SyncGroupResponse {
	return begin(p.scene, clientID, p.version(kmsg.SyncGroup), &kmsg.SyncGroupRequest{
		Group: p.group, Generation: by.epoch, MemberID: by.memberID, InstanceID: by.instanceID, GroupAssignment: assignments,
		ProtocolType: &p.protocolType, Protocol: p.chosen,
	})
}

func (p *classicPlay) anyMember() identity {
	if len(p.members) == 0 {
		return identity{memberID: "stranger", epoch: 1}
	}
	return pick(p.scene, p.members...).identity
}

// probe sends requests that neither wait nor change the membership.
func (p *classicPlay) probe() {
	p.improvise(5, p.inspect, p.joinBadly, p.syncBadly, p.deleteOffsets,
		func() { p.heartbeat(p.garble(p.anyMember())) },
		func() { p.heartbeat(p.garble(p.anyMember())) },
		func() { p.commit(p.garble(p.anyMember())) },
		func() { p.fetchOffsets(noMember) },
		func() { p.leave(identity{memberID: "stranger", instanceID: p.anyMember().instanceID}) },
		p.deleteGroups,
	)
}

func (p groupPlay) heartbeat(by identity) {
	ask(p.scene, &kmsg.HeartbeatRequest{Group: p.anyGroup(), Generation: by.epoch, MemberID: by.memberID, InstanceID: by.instanceID})
}

func (p *classicPlay) joinBadly() {
	request := p.joinRequest(&classicMember{protocols: []string{"sticky"}})
	faults := []func(){
		func() { request.Group = "" },
		func() { request.SessionTimeoutMillis = pick[int32](p.scene, 5999, 1_800_001) },
		func() { request.MemberID, request.Group = "stranger", p.name("unknown") },
		func() { request.ProtocolType = "" },
		func() { request.Protocols = nil },
	}
	if len(p.members) > 0 {
		faults = append(faults, func() { request.ProtocolType = "other" }, func() { request.Protocols[0].Name = "other" })
	}
	if !p.migrated {
		// A consumer group takes a member at its word.
		faults = append(faults, func() { request.MemberID, request.InstanceID = "stranger", p.anyMember().instanceID })
	}
	pick(p.scene, faults...)()
	if code := ask(p.scene, request).ErrorCode; code == 0 || code == kerr.MemberIDRequired.Code {
		p.t.Fatalf("both brokers accepted %s", show(request))
	}
}

func (p *classicPlay) syncBadly() {
	const firstWithProtocol = 5
	by := p.anyMember()
	request := &kmsg.SyncGroupRequest{
		Group: p.group, Generation: by.epoch, MemberID: by.memberID, InstanceID: by.instanceID, ProtocolType: &p.protocolType, Protocol: p.chosen,
	}
	version := p.version(kmsg.SyncGroup)
	faults := []func(){
		func() { request.Group = pick(p.scene, "", p.name("unknown")) },
		func() { request.MemberID = "stranger" },
		func() { request.Generation += 5 },
	}
	if version >= firstWithProtocol {
		faults = append(faults, func() { request.ProtocolType = pick(p.scene, new("other"), nil) }, func() { request.Protocol = new("other") })
	}
	pick(p.scene, faults...)()
	askAt(p.scene, version, request)
}
