package api_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const allGroupOperations = 3400

func TestJoinGroup(t *testing.T) {
	c := connect(t)
	of := c.newTopic(1)
	c.eachVersion(kmsg.JoinGroup, func(t *testing.T, c *conn, version int16) {
		m := c.newMember(of)
		for want, spoil := range map[*kerr.Error]func(*kmsg.JoinGroupRequest){
			kerr.InvalidGroupID:            func(r *kmsg.JoinGroupRequest) { r.Group = "" },
			kerr.InvalidSessionTimeout:     func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 5999 },
			kerr.InconsistentGroupProtocol: func(r *kmsg.JoinGroupRequest) { r.Protocols = nil },
			kerr.UnknownMemberID:           func(r *kmsg.JoinGroupRequest) { r.MemberID = "stranger" },
		} {
			request := m.joining()
			spoil(request)
			expect(t, want.Message, ask(c, request), &kmsg.JoinGroupResponse{
				Version: version, ErrorCode: want.Code, Generation: -1, MemberID: request.MemberID, Protocol: since(version, 7, nil, new("")),
			})
		}
		response := m.joined(ask(c, m.joining()))
		if version >= 4 {
			expectCode(t, "without an id", response.ErrorCode, kerr.MemberIDRequired)
			response = m.joined(ask(c, m.joining()))
		}
		expect(t, "the id starts with the client's", strings.HasPrefix(m.id, "test-") && len(m.id) == len("test-")+36, true)
		expect(t, "the answer", response, &kmsg.JoinGroupResponse{
			Version: version, Generation: 1, ProtocolType: since(version, 7, new("consumer"), nil), Protocol: new("range"), LeaderID: m.id, MemberID: m.id,
			Members: []kmsg.JoinGroupResponseMember{{MemberID: m.id, ProtocolMetadata: m.subscription()}},
		})
	})
}

func TestSyncGroupOfAFollowerWaitsForTheLeader(t *testing.T) {
	c := connect(t)
	of := c.newTopic(1)
	c.eachVersion(kmsg.SyncGroup, func(t *testing.T, c *conn, version int16) {
		leader := c.newMember(of).lead()
		follower := leader.peer()
		follower.conn = follower.at(kmsg.SyncGroup, version)
		follower.joined(ask(follower.conn, follower.joining()))
		joining := follower.joining()
		follower.send(joining)
		eventually(t, "the rebalance starts", func() bool { return leader.heartbeat() == kerr.RebalanceInProgress.Code })
		described := leader.describeGroup().Members
		expect(t, "the assignments described meanwhile", string(slices.Concat(described[0].MemberAssignment, described[1].MemberAssignment)), leader.id)
		expectCode(t, "during the rebalance", ask(c, leader.syncing()).ErrorCode, kerr.RebalanceInProgress)
		expect(t, "members that the leader sees", len(leader.join().Members), 2)
		expect(t, "members that the follower sees", len(follower.joined(receive(follower.conn, joining)).Members), 0)

		syncing := follower.syncing()
		follower.send(syncing)
		follower.expectSilence()
		expectCode(t, "a commit before the assignment", leader.commit(0, 1), kerr.RebalanceInProgress)
		expect(t, "the leader's assignment", ask(c, leader.syncing(follower)).MemberAssignment, []byte{})
		expect(t, "the follower's answer", receive(follower.conn, syncing), &kmsg.SyncGroupResponse{
			Version: version, ProtocolType: since(version, 5, new("consumer"), nil), Protocol: since(version, 5, new("range"), nil),
			MemberAssignment: []byte(follower.id),
		})
		for _, syncing.Protocol = range []*string{new("other"), nil} {
			expectCode(t, "without the group's protocol", ask(c, syncing).ErrorCode, since(version, 5, kerr.InconsistentGroupProtocol, nil))
		}
	})
}

func TestHeartbeatAndLeaveGroup(t *testing.T) {
	c := connect(t)
	of := c.newTopic(1)
	for _, key := range []kmsg.Key{kmsg.Heartbeat, kmsg.LeaveGroup} {
		c.eachVersion(key, func(t *testing.T, c *conn, _ int16) {
			m := c.newMember(of)
			expectCode(t, "leaving an unknown group", m.leave(), kerr.UnknownMemberID)
			expectCode(t, "a heartbeat", m.lead().heartbeat(), nil)
			m.generation++
			expectCode(t, "one of another generation", m.heartbeat(), kerr.IllegalGeneration)
			expectCode(t, "leaving", m.leave(), nil)
			expectCode(t, "leaving again", m.leave(), kerr.UnknownMemberID)
			expectCode(t, "a heartbeat after that", m.heartbeat(), kerr.UnknownMemberID)
			expect(t, "the state", m.describeGroup().State, "Empty")
		})
	}
}

func TestStaticMemberReturnsWithoutARebalanceAndFencesItsPredecessor(t *testing.T) {
	c := connect(t)
	for _, version := range []int16{8, 9} {
		old := c.newMember(c.newTopic(1))
		old.instance = new("instance")
		next := old.lead().peer()
		next.instance, next.conn = old.instance, next.at(kmsg.JoinGroup, version)
		joined := next.join()
		expect(t, "the generation", joined.Generation, old.generation)
		expect(t, "the leader", joined.LeaderID, since(version, 9, next.id, old.id))
		expect(t, "told not to assign", joined.SkipAssignment, version >= 9)
		expect(t, "the assignment", string(ask(c, next.syncing()).MemberAssignment), old.id)
		expectCode(t, "the predecessor's heartbeat", old.heartbeat(), kerr.FencedInstanceID)
		expectCode(t, "its commit", old.commit(0, 1), kerr.FencedInstanceID)

		removal := ask(c, &kmsg.LeaveGroupRequest{Group: old.group, Members: []kmsg.LeaveGroupRequestMember{{InstanceID: old.instance}}})
		expect(t, "an operator's removal", removal.Members, []kmsg.LeaveGroupResponseMember{{InstanceID: old.instance}})
		expectCode(t, "a heartbeat after that", next.heartbeat(), kerr.UnknownMemberID)
	}
}

func TestDescribeGroups(t *testing.T) {
	c := connect(t)
	of := c.newTopic(1)
	c.eachVersion(kmsg.DescribeGroups, func(t *testing.T, c *conn, version int16) {
		m := c.newMember(of)
		missing := m.describeGroup()
		expectCode(t, "an unknown group", missing.ErrorCode, since(version, 6, kerr.GroupIDNotFound, nil))
		expect(t, "its state", missing.State, "Dead")
		m.instance = new("instance")
		m.lead()
		expect(t, "a stable group", m.describeGroup(), kmsg.DescribeGroupsResponseGroup{
			Group: m.group, State: "Stable", ProtocolType: "consumer", Protocol: "range",
			AuthorizedOperations: since[int32](version, 3, allGroupOperations, math.MinInt32),
			Members: []kmsg.DescribeGroupsResponseGroupMember{{
				MemberID: m.id, InstanceID: since(version, 4, m.instance, nil), ClientID: "test", ClientHost: "/127.0.0.1",
				ProtocolMetadata: m.subscription(), MemberAssignment: []byte(m.id),
			}},
		})
	})
}

func TestListGroups(t *testing.T) {
	c := connect(t)
	of := c.newTopic(1)
	simple, classic, modern := c.newMember(of), c.newMember(of).lead(), c.newMember(of).beatUntil(1)
	simple.commit(0, 1)
	c.eachVersion(kmsg.ListGroups, func(t *testing.T, c *conn, version int16) {
		list := func(request *kmsg.ListGroupsRequest) (found []string) {
			groups := ask(c, request).Groups
			for _, m := range []*member{simple, classic, modern} {
				if i := slices.IndexFunc(groups, func(g kmsg.ListGroupsResponseGroup) bool { return g.Group == m.group }); i >= 0 {
					found = append(found, strings.TrimRight(groups[i].ProtocolType+"/"+groups[i].GroupState+"/"+groups[i].GroupType, "/"))
				}
			}
			return found
		}
		want := since(version, 5, []string{"/Empty/classic", "consumer/Stable/classic", "consumer/Stable/consumer"},
			since(version, 4, []string{"/Empty", "consumer/Stable", "consumer/Stable"}, []string{"", "consumer", "consumer"}))
		expect(t, "all", list(&kmsg.ListGroupsRequest{}), want)
		expect(t, "by state", list(&kmsg.ListGroupsRequest{StatesFilter: []string{"STABLE", "unheard of"}}), since(version, 4, want[1:], want))
		expect(t, "by type", list(&kmsg.ListGroupsRequest{TypesFilter: []string{"Classic"}}), since(version, 5, want[:2], want))
	})
}

func TestDeleteGroups(t *testing.T) {
	c := connect(t)
	of := c.newTopic(1)
	c.eachVersion(kmsg.DeleteGroups, func(t *testing.T, c *conn, _ int16) {
		m := c.newMember(of)
		expectCode(t, "an unknown group", m.deleteGroup(), kerr.GroupIDNotFound)
		expectCode(t, "a commit", m.lead().commit(0, 5), nil)
		expectCode(t, "one with a member", m.deleteGroup(), kerr.NonEmptyGroup)
		m.leave()
		expectCode(t, "an empty one", m.deleteGroup(), nil)
		expect(t, "its offset", m.committed(0), -1)
		expectCode(t, "again", m.deleteGroup(), kerr.GroupIDNotFound)
	})
}

func TestConsumerGroupHeartbeatMovesAPartitionOnlyOnceItIsGivenUp(t *testing.T) {
	c := connect(t)
	of := c.newTopic(2)
	c.eachVersion(kmsg.ConsumerGroupHeartbeat, func(t *testing.T, c *conn, _ int16) {
		first := c.newMember(of).beatUntil(2)
		expect(t, "the first epoch", first.generation, 2)
		second := first.peer().beatUntil(0)
		first.beatUntil(1)
		kept, lost := first.partitions[0], 1-first.partitions[0]
		expect(t, "the epoch while revoking", first.generation, 2)
		expectCode(t, "a commit while revoking", first.commit(lost, 1), nil)
		second.beatUntil(0)
		first.beatUntil(1)
		expect(t, "what moved", second.beatUntil(1).partitions, []int32{lost})
		expect(t, "the epochs", []int32{first.generation, second.generation}, []int32{3, 3})

		idle := ask(c, &kmsg.ConsumerGroupHeartbeatRequest{Group: first.group, MemberID: first.id, MemberEpoch: 3, RebalanceTimeoutMillis: -1})
		expect(t, "an idle heartbeat", idle, &kmsg.ConsumerGroupHeartbeatResponse{
			Version: idle.Version, MemberID: &first.id, MemberEpoch: 3, HeartbeatIntervalMillis: 5000,
		})
		first.generation = 2
		expectCode(t, "a late commit for the partition it kept", first.commit(kept, 2), nil)
		expectCode(t, "one for the partition it lost", first.commit(lost, 2), kerr.StaleMemberEpoch)
		first.generation = 4
		expectCode(t, "an epoch it never had", first.beat(first.beating()).ErrorCode, kerr.FencedMemberEpoch)
		leaving := first.beating()
		leaving.MemberEpoch = -1
		expect(t, "the epoch on leaving", first.beat(leaving).MemberEpoch, -1)
		second.beatUntil(2)
	})
}

func TestConsumerGroupHeartbeatRefusals(t *testing.T) {
	c := connect(t)
	m := c.newMember(c.newTopic(1))
	m.instance = new("taken")
	m.beatUntil(1)
	type request = kmsg.ConsumerGroupHeartbeatRequest
	for name, test := range map[string]struct {
		spoil func(*request)
		want  *kerr.Error
	}{
		"no member id":           {func(r *request) { r.MemberID = "" }, kerr.InvalidRequest},
		"no group id":            {func(r *request) { r.Group = " " }, kerr.InvalidRequest},
		"empty rack":             {func(r *request) { r.RackID = new("") }, kerr.InvalidRequest},
		"no timeout":             {func(r *request) { r.RebalanceTimeoutMillis = -1 }, kerr.InvalidRequest},
		"no partitions":          {func(r *request) { r.Topics = nil }, kerr.InvalidRequest},
		"no subscription":        {func(r *request) { r.SubscribedTopicNames = nil }, kerr.InvalidRequest},
		"dynamic, leaving a bit": {func(r *request) { r.MemberEpoch = -2 }, kerr.InvalidRequest},
		"unknown assignor":       {func(r *request) { r.ServerAssignor = new("sticky") }, kerr.UnsupportedAssignor},
		"bad expression":         {func(r *request) { r.SubscribedTopicRegex = new("a)|(b") }, kerr.InvalidRegularExpression},
		"unknown group":          {func(r *request) { r.Group, r.MemberEpoch = r.MemberID, 1 }, kerr.GroupIDNotFound},
		"unknown member":         {func(r *request) { r.MemberEpoch = 1 }, kerr.UnknownMemberID},
		"instance in use":        {func(r *request) { r.InstanceID = m.instance }, kerr.UnreleasedInstanceID},
		"another's instance":     {func(r *request) { r.InstanceID, r.MemberEpoch = m.instance, m.generation }, kerr.FencedInstanceID},
	} {
		spoilt := m.peer().beating()
		test.spoil(spoilt)
		expectCode(t, name, ask(c, spoilt).ErrorCode, test.want)
	}
}

func TestConsumerGroupDescribe(t *testing.T) {
	c := connect(t)
	of := c.newTopic(1)
	c.eachVersion(kmsg.ConsumerGroupDescribe, func(t *testing.T, c *conn, version int16) {
		m, classic := c.newMember(of).beatUntil(1), c.newMember(of).lead()
		describe := func(group string) kmsg.ConsumerGroupDescribeResponseGroup {
			return ask(c, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{group}, IncludeAuthorizedOperations: true}).Groups[0]
		}
		all := kmsg.Assignment{TopicPartitions: []kmsg.AssignmentTopicPartition{{TopicID: of.id, Topic: of.name, Partitions: []int32{0}}}}
		expect(t, "a stable group", describe(m.group), kmsg.ConsumerGroupDescribeResponseGroup{
			Group: m.group, State: "Stable", Epoch: 2, AssignmentEpoch: 2, AssignorName: "uniform", AuthorizedOperations: allGroupOperations,
			Members: []kmsg.ConsumerGroupDescribeResponseGroupMember{{
				MemberID: m.id, MemberEpoch: 2, ClientID: "test", ClientHost: "/127.0.0.1", SubscribedTopics: []string{of.name},
				SubscribedTopicRegex: new(""), Assignment: all, TargetAssignment: all, MemberType: since[int8](version, 1, 1, -1),
			}},
		})
		expectCode(t, "a classic group", describe(classic.group).ErrorCode, kerr.GroupIDNotFound)
		expectCode(t, "no group", describe("").ErrorCode, kerr.InvalidGroupID)
		expectCode(t, "DescribeGroups", m.describeGroup().ErrorCode, kerr.GroupIDNotFound)
	})
}

func TestGroupsOwnSettingsReachItsMembers(t *testing.T) {
	c := connect(t)
	m := c.newMember(c.newTopic(1)).beatUntil(1)
	expectCode(t, "the change", c.alter(resource{kmsg.ConfigResourceTypeGroupConfig, m.group}, set, "consumer.heartbeat.interval.ms", "7000"), nil)
	settled(t, "the interval changed", func() bool { return m.beat(m.beating()).HeartbeatIntervalMillis == 7000 })
}

func TestMembersCarryOnThroughAPowerCut(t *testing.T) {
	s := start(t, nil)
	c := s.dial()
	of := c.newTopic(2)
	classic, modern := c.newMember(of).lead(), c.newMember(of).beatUntil(2)
	before := classic.describeGroup()
	c = s.powerCut()
	classic.conn, modern.conn = c, c
	expectCode(t, "the classic member's heartbeat", classic.heartbeat(), nil)
	expect(t, "its group", classic.describeGroup(), before)
	expect(t, "the other's epoch", modern.beatUntil(2).generation, 2)
}

func TestStoppingAnswersAMemberThatWaits(t *testing.T) {
	s := start(t, nil)
	c := s.dial()
	leader := c.newMember(c.newTopic(1)).lead()
	late := leader.peer()
	late.instance = new("late")
	joining := late.joining()
	late.send(joining)
	eventually(t, "the rebalance starts", func() bool { return leader.heartbeat() == kerr.RebalanceInProgress.Code })
	must(t, s.stop())
	expectCode(t, "the answer", receive(late.conn, joining).ErrorCode, kerr.NotCoordinator)
}
