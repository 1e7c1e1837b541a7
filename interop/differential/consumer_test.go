package differential

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	leaveEpoch       = -1
	staticLeaveEpoch = -2
)

// consumer is a member of a KIP-848 group.
type consumer struct {
	identity
	topics []string
	// assigned is what the member was last told to own.
	assigned []kmsg.ConsumerGroupHeartbeatRequestTopic
}

// consumerPlay has members join, leave and reconcile in any order. They ask for the range assignor:
// uniform has many equally good answers, and the brokers choose different ones.
type consumerPlay struct {
	groupPlay
	members []*consumer
	made    int
}

func playConsumerGroup(s *scene) {
	p := &consumerPlay{groupPlay: newGroupPlay(s)}
	p.joinAlone()
	s.improvise(84, p.join, p.acknowledge, p.acknowledge, p.acknowledge, p.acknowledge, p.idle, p.beatBadly, p.inspect,
		func() { pick(s, p.leave, p.leave, p.resubscribe, p.resubscribe, p.growTopic)() },
		func() { p.commit(p.garble(p.anyMember().identity)) },
		func() { p.fetchOffsets(p.garble(p.anyMember().identity)) },
		func() { pick(s, p.deleteGroups, p.deleteOffsets, func() { p.heartbeat(p.anyMember().identity) })() },
	)
}

func (p *consumerPlay) anyMember() *consumer {
	if len(p.members) == 0 {
		return &consumer{identity: identity{memberID: "stranger", epoch: 1}}
	}
	return pick(p.scene, p.members...)
}

func (p *consumerPlay) subscription() (names []string) {
	for _, topic := range some(p.scene, 1, 3, p.topics[0], p.topics[1], p.absentTopic()) {
		names = append(names, topic.name)
	}
	return names
}

// request is a heartbeat that reports no change.
func (p *consumerPlay) request(m *consumer) *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{Group: p.group, MemberID: m.memberID, MemberEpoch: m.epoch, InstanceID: m.instanceID, RebalanceTimeoutMillis: -1}
}

func (p *consumerPlay) joinRequest(m *consumer) *kmsg.ConsumerGroupHeartbeatRequest {
	request := p.request(m)
	request.MemberEpoch, request.RebalanceTimeoutMillis, request.ServerAssignor = 0, longMillis, new("range")
	request.SubscribedTopicNames, request.Topics = m.topics, []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	return request
}

// beat reports whether the heartbeat was accepted.
func (p *consumerPlay) beat(m *consumer, request *kmsg.ConsumerGroupHeartbeatRequest) bool {
	answer := ask(p.scene, request)
	if answer.ErrorCode != 0 {
		return false
	}
	if m.epoch = answer.MemberEpoch; answer.Assignment != nil {
		m.assigned = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		for _, topic := range answer.Assignment.Topics {
			m.assigned = append(m.assigned, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: topic.TopicID, Partitions: topic.Partitions})
		}
	}
	return true
}

// joinAlone has a member come and go with the default assignor, and an id that the broker makes up.
func (p *consumerPlay) joinAlone() {
	m := &consumer{topics: p.subscription()}
	request := p.joinRequest(m)
	request.ServerAssignor = nil
	m.memberID, m.epoch = *askAt(p.scene, 0, request).MemberID, leaveEpoch
	p.inspect()
	p.beat(m, p.request(m))
}

func (p *consumerPlay) join() {
	p.made++
	m := &consumer{identity: identity{memberID: fmt.Sprint("member", p.made)}, topics: p.subscription()}
	if p.oneIn(3) {
		m.instanceID = new(pick(p.scene, "first", "second"))
	}
	request := p.joinRequest(m)
	if request.RackID = pick(p.scene, nil, new("rack")); p.beat(m, request) {
		p.members = append(p.members, m)
	}
}

func (p *consumerPlay) acknowledge() {
	m := p.anyMember()
	request := p.request(m)
	request.Topics = m.assigned
	p.beat(m, request)
}

func (p *consumerPlay) idle() {
	m := p.anyMember()
	p.beat(m, p.request(m))
}

func (p *consumerPlay) resubscribe() {
	m := p.anyMember()
	request := p.request(m)
	m.topics = mostly(p.scene, p.subscription(), []string{})
	request.SubscribedTopicNames = m.topics
	p.beat(m, request)
}

func (p *consumerPlay) leave() {
	m := p.anyMember()
	request := p.request(m)
	if request.MemberEpoch = leaveEpoch; m.instanceID != nil && !p.oneIn(3) {
		request.MemberEpoch = staticLeaveEpoch
	}
	p.beat(m, request)
	p.members = slices.DeleteFunc(p.members, func(other *consumer) bool { return other == m })
}

func (p *consumerPlay) growTopic() {
	p.topics[1].partitions++
	ask(p.scene, &kmsg.CreatePartitionsRequest{
		TimeoutMillis: timeoutMillis, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: p.topics[1].name, Count: p.topics[1].partitions}},
	})
}

func (p *consumerPlay) beatBadly() {
	m := p.anyMember()
	request := p.request(m)
	joining := func() *kmsg.ConsumerGroupHeartbeatRequest {
		request = p.joinRequest(&consumer{identity: identity{memberID: "newcomer"}, topics: p.subscription()})
		return request
	}
	pick(p.scene,
		func() { request.Group = pick(p.scene, "", " ", p.name("unknown")) },
		func() { request.MemberID = pick(p.scene, "", "stranger") },
		func() { request.MemberEpoch = pick(p.scene, m.epoch+1, max(m.epoch-1, 1), -3) },
		func() { request.MemberEpoch, request.Topics = max(m.epoch-1, 1), m.assigned },
		func() {
			request.MemberEpoch, request.InstanceID = staticLeaveEpoch, pick(p.scene, nil, new("stranger"))
		},
		func() { request.InstanceID = new(pick(p.scene, "", "stranger")) },
		func() { request.RackID = new("") },
		func() { request.ServerAssignor = new("sticky") },
		func() {
			// With its instance id, this would be "A static member that joins twice".
			request = p.joinRequest(m)
			request.InstanceID = nil
		},
		func() { joining().RebalanceTimeoutMillis = -1 },
		func() { joining().SubscribedTopicNames = nil },
		func() {
			joining().Topics = pick(p.scene, nil, []kmsg.ConsumerGroupHeartbeatRequestTopic{{TopicID: p.topics[0].id, Partitions: []int32{0}}})
		},
	)()
	p.beat(m, request)
}

// playMigration moves a running classic group to the consumer protocol and back.
func playMigration(s *scene) {
	classic := &classicPlay{groupPlay: newGroupPlay(s), protocolType: mostly(s, "consumer", "connect")}
	modern := &consumerPlay{groupPlay: classic.groupPlay}
	for range 1 + s.random.IntN(2) {
		classic.add()
	}
	modern.join()
	modern.inspect()
	if len(modern.members) == 0 {
		return
	}
	classic.migrated = true
	// In a consumer group, nothing that a classic member sends waits for another member.
	rejoin := func() {
		m := pick(s, classic.members...)
		classic.beginJoin(m)
		classic.finishJoin(m)
		classic.beginSync(m.clientID, m.identity, nil)()
	}
	s.improvise(21, rejoin, modern.acknowledge, modern.inspect, classic.syncBadly, classic.joinBadly,
		func() { classic.heartbeat(classic.garble(classic.anyMember())) },
		func() { classic.commit(classic.garble(classic.anyMember())) })
	m := modern.members[0]
	m.epoch = leaveEpoch
	modern.beat(m, modern.request(m))
	s.allow(downgradedAssignments)
	modern.inspect()
	classic.heartbeat(classic.anyMember())
}

// playPatterns subscribes by regular expression. Kafka matches one in the background, so how many
// epochs that takes is down to chance, and only the outcome is compared.
func playPatterns(s *scene) {
	p := &consumerPlay{groupPlay: newGroupPlay(s)}
	request := p.joinRequest(&consumer{identity: identity{memberID: "member"}})
	request.SubscribedTopicRegex = new(pick(s, "(", "[z-a]", `(?=a)`))
	if code := askAt(s, 1, request).ErrorCode; code != kerr.InvalidRegularExpression.Code {
		s.t.Fatalf("both brokers answered %v to %s", kerr.ErrorForCode(code), show(request))
	}
	request.SubscribedTopicRegex = new(s.prefix + pick(s, "a", "[ab]", "(?i)B|b", `\pL`, ".*"))
	var outcomes [2]kmsg.Response
	for i, d := range s.sides {
		request.MemberEpoch = 0
		d.await(s.t, "the pattern is matched", func() bool {
			d.send(defaultClient, request)
			answer := d.receive(defaultClient, request).(*kmsg.ConsumerGroupHeartbeatResponse)
			request.MemberEpoch, answer.MemberEpoch, outcomes[i] = answer.MemberEpoch, 0, answer
			return answer.Assignment != nil && len(answer.Assignment.Topics) > 0
		})
	}
	s.compare(request, outcomes[0], outcomes[1])
}
