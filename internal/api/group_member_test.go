package api_test

import (
	"crypto/rand"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// member is a member of a group, by either protocol, on a connection of its own.
type member struct {
	*conn
	group, id string
	instance  *string
	// generation is the member epoch in KIP-848.
	generation int32
	of         topic
	// partitions is the last assignment that came with a ConsumerGroupHeartbeat.
	partitions []int32
}

// newMember returns a client that is not yet in a new group.
func (c *conn) newMember(of topic) *member {
	c.t.Helper()
	m := &member{conn: c, group: "group-" + rand.Text(), generation: -1, of: of}
	settled(c.t, "the coordinator was ready", func() bool {
		ask(c, &kmsg.FindCoordinatorRequest{CoordinatorKey: m.group, CoordinatorKeys: []string{m.group}})
		return m.heartbeat() == kerr.UnknownMemberID.Code
	})
	return m
}

// peer returns another client for the same group.
func (m *member) peer() *member {
	return &member{conn: m.again(), group: m.group, generation: -1, of: m.of}
}

func (m *member) subscription() []byte {
	return (&kmsg.ConsumerMemberMetadata{Topics: []string{m.of.name}}).AppendTo(nil)
}

func (m *member) joining() *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, SessionTimeoutMillis: 2 * timeoutMillis, RebalanceTimeoutMillis: 2 * timeoutMillis,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: m.subscription()}},
	}
}

func (m *member) joined(response *kmsg.JoinGroupResponse) *kmsg.JoinGroupResponse {
	m.id, m.generation = response.MemberID, response.Generation
	return response
}

// join asks twice if it must, to learn its id.
func (m *member) join() *kmsg.JoinGroupResponse {
	m.t.Helper()
	response := m.joined(ask(m.conn, m.joining()))
	if response.ErrorCode == kerr.MemberIDRequired.Code {
		response = m.joined(ask(m.conn, m.joining()))
	}
	expectCode(m.t, "JoinGroup", response.ErrorCode, nil)
	return response
}

// syncing gives each of the assignees its own id as its assignment.
func (m *member) syncing(assignees ...*member) *kmsg.SyncGroupRequest {
	request := &kmsg.SyncGroupRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation, ProtocolType: new("consumer"), Protocol: new("range"),
	}
	for _, assignee := range assignees {
		request.GroupAssignment = append(request.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: assignee.id, MemberAssignment: []byte(assignee.id)})
	}
	return request
}

// lead forms a stable group of one.
func (m *member) lead() *member {
	m.t.Helper()
	m.join()
	expectCode(m.t, "SyncGroup", ask(m.conn, m.syncing(m)).ErrorCode, nil)
	return m
}

func (m *member) heartbeat() int16 {
	m.t.Helper()
	return ask(m.conn, &kmsg.HeartbeatRequest{Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation}).ErrorCode
}

func (m *member) leave() int16 {
	m.t.Helper()
	response := ask(m.conn, &kmsg.LeaveGroupRequest{Group: m.group, MemberID: m.id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.id}}})
	if len(response.Members) > 0 {
		return response.Members[0].ErrorCode
	}
	return response.ErrorCode
}

func (m *member) committing(offset int64, partitions ...int32) *kmsg.OffsetCommitRequest {
	entry := kmsg.OffsetCommitRequestTopic{Topic: m.of.name, TopicID: m.of.id}
	for _, partition := range partitions {
		entry.Partitions = append(entry.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: partition, Offset: offset, LeaderEpoch: 7, Metadata: new("note")})
	}
	return &kmsg.OffsetCommitRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation, RetentionTimeMillis: -1, Topics: []kmsg.OffsetCommitRequestTopic{entry},
	}
}

func (m *member) commit(partition int32, offset int64) int16 {
	m.t.Helper()
	return ask(m.conn, m.committing(offset, partition)).Topics[0].Partitions[0].ErrorCode
}

func (m *member) fetchingOffsets(partitions ...int32) *kmsg.OffsetFetchRequest {
	return &kmsg.OffsetFetchRequest{
		Group: m.group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: m.of.name, Partitions: partitions}},
		Groups: []kmsg.OffsetFetchRequestGroup{{
			Group: m.group, MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: m.of.name, TopicID: m.of.id, Partitions: partitions}},
		}},
	}
}

// fetchOffsets returns the answers for all partitions, in the shape of the older versions.
func (m *member) fetchOffsets(request *kmsg.OffsetFetchRequest) (answers []kmsg.OffsetFetchResponseTopicPartition) {
	m.t.Helper()
	response := ask(m.conn, request)
	for _, entry := range response.Topics {
		answers = append(answers, entry.Partitions...)
	}
	for _, group := range response.Groups {
		for _, entry := range group.Topics {
			for _, answer := range entry.Partitions {
				answers = append(answers, kmsg.OffsetFetchResponseTopicPartition(answer))
			}
		}
	}
	return answers
}

func (m *member) committed(partition int32) int64 {
	m.t.Helper()
	return m.fetchOffsets(m.fetchingOffsets(partition))[0].Offset
}

func (m *member) describeGroup() kmsg.DescribeGroupsResponseGroup {
	m.t.Helper()
	return ask(m.conn, &kmsg.DescribeGroupsRequest{Groups: []string{m.group}, IncludeAuthorizedOperations: true}).Groups[0]
}

func (m *member) deleteGroup() int16 {
	m.t.Helper()
	return ask(m.conn, &kmsg.DeleteGroupsRequest{Groups: []string{m.group}}).Groups[0].ErrorCode
}

// beating is a ConsumerGroupHeartbeat that states everything, and joins if the member is not in the group.
func (m *member) beating() *kmsg.ConsumerGroupHeartbeatRequest {
	if m.generation < 0 {
		m.id, m.generation, m.partitions = rand.Text(), 0, nil
	}
	request := &kmsg.ConsumerGroupHeartbeatRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, MemberEpoch: m.generation, RebalanceTimeoutMillis: 2 * timeoutMillis,
		SubscribedTopicNames: []string{m.of.name}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	if len(m.partitions) > 0 {
		request.Topics = append(request.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: m.of.id, Partitions: m.partitions})
	}
	return request
}

func (m *member) beat(request *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	m.t.Helper()
	response := ask(m.conn, request)
	if response.ErrorCode == 0 {
		m.id, m.generation = *response.MemberID, response.MemberEpoch
	}
	if response.Assignment != nil {
		m.partitions = nil
		for _, entry := range response.Assignment.Topics {
			m.partitions = slices.Sorted(slices.Values(entry.Partitions))
		}
	}
	return response
}

// beatUntil sends heartbeats until the member has some number of partitions, which here takes one.
func (m *member) beatUntil(partitions int) *member {
	m.t.Helper()
	settled(m.t, "the assignment was made", func() bool {
		expectCode(m.t, "ConsumerGroupHeartbeat", m.beat(m.beating()).ErrorCode, nil)
		if len(m.partitions) != partitions {
			time.Sleep(50 * time.Millisecond)
		}
		return len(m.partitions) == partitions
	})
	return m
}
