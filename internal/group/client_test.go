package group

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/internal/uuid"
)

type dialect int

const (
	eager dialect = iota
	cooperative
	kip848
)

// client follows a consumer's side of the protocols, one request for each call of act.
type client struct {
	*rig
	dialect  dialect
	instance *string
	topics   []string
	regex    string
	// adjust may change each JoinGroup before it is sent.
	adjust func(*kmsg.JoinGroupRequest)

	id         string
	generation int32
	reading    holding
	lastErr    error
	// fenced is for good: another process has the instance id.
	fenced bool

	// mustJoin and joined say which classic request comes next, and the replies which one is on its way.
	mustJoin  bool
	joined    *Joined
	joinReply *coordinator.Reply[Joined]
	syncReply *coordinator.Reply[Synced]
	// sequence is that of the metadata at the last join.
	sequence uint64
}

func (r *rig) client(d dialect) *client {
	return &client{rig: r, dialect: d, topics: []string{"orders"}, reading: holding{}, mustJoin: true}
}

func (r *rig) staticClient(d dialect, instance string) *client {
	c := r.client(d)
	c.instance = &instance
	return c
}

// settle has clients take turns, with no time passing, for longer than any rebalance takes.
func settle(clients ...*client) {
	for range 30 {
		for _, c := range clients {
			c.act()
		}
	}
}

func (c *client) act() {
	switch {
	case c.fenced:
	case c.dialect == kip848:
		c.hear(c.beat(c.generation))
	case c.joinReply != nil:
		if joined, sent := c.joinReply.Sent(); sent {
			c.joinReply, c.id = nil, joined.MemberID
			if c.fail(joined.Err); joined.Err == nil {
				c.generation, c.joined, c.mustJoin = joined.Generation, &joined, false
			}
		}
	case c.syncReply != nil:
		if synced, sent := c.syncReply.Sent(); sent {
			c.syncReply = nil
			if c.fail(synced.Err); synced.Err == nil {
				c.take(synced.Assignment)
			}
		}
	case c.joined != nil:
		c.sync()
	case c.mustJoin || c.sequence != c.image.Sequence():
		c.join()
	default:
		c.fail(c.heartbeat())
	}
}

func (c *client) fail(err error) {
	switch c.lastErr = err; {
	case err == nil:
		return
	case errors.Is(err, kerr.FencedInstanceID):
		c.fenced, c.reading = true, holding{}
	case errors.Is(err, kerr.UnknownMemberID) && c.dialect != kip848:
		c.id, c.reading = "", holding{}
	case errors.Is(err, kerr.IllegalGeneration), c.dialect == kip848:
		c.generation, c.reading = joinEpoch, holding{}
	}
	c.mustJoin = true
}

// disconnect loses the answer to a request that waits.
func (c *client) disconnect() {
	if c.joinReply != nil || c.syncReply != nil {
		c.joinReply, c.syncReply, c.mustJoin = nil, nil, true
	}
}

func (c *client) join() {
	if c.sequence, c.mustJoin = c.image.Sequence(), true; c.dialect == eager {
		c.reading = holding{}
	}
	subscription := kmsg.ConsumerMemberMetadata{Version: 1, Topics: c.topics, UserData: fmt.Append(nil, c.sequence)}
	for _, topic := range namedPartitions(c.reading.lists(), c.image) {
		subscription.OwnedPartitions = append(subscription.OwnedPartitions, kmsg.ConsumerMemberMetadataOwnedPartition{Topic: topic.Topic, Partitions: topic.Partitions})
	}
	request := &kmsg.JoinGroupRequest{
		Version: 9, MemberID: c.id, InstanceID: c.instance, ProtocolType: consumerProtocolType,
		SessionTimeoutMillis: int32(sessionTimeout.Milliseconds()), RebalanceTimeoutMillis: int32(rebalanceTimeout.Milliseconds()),
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	}
	if c.adjust != nil {
		c.adjust(request)
	}
	reply := coordinator.NewReply[Joined]()
	if c.fail(c.do(func(v visit) error { return v.join(Client{ID: "client"}, request, reply) })); c.lastErr == nil {
		c.joinReply = reply
	}
}

func (c *client) sync() {
	request := &kmsg.SyncGroupRequest{MemberID: c.id, InstanceID: c.instance, Generation: c.generation, GroupAssignment: c.assignAmong(c.joined.Members)}
	reply := coordinator.NewReply[Synced]()
	c.joined = nil
	if c.fail(c.do(func(v visit) error { return v.sync(request, reply) })); c.lastErr == nil {
		c.syncReply = reply
	}
}

// assignAmong deals each topic's partitions in turn, and holds back those that another member still reads.
func (c *client) assignAmong(members []kmsg.JoinGroupResponseMember) (assignments []kmsg.SyncGroupRequestGroupAssignment) {
	readers, subscribers := map[partitionID]string{}, map[string][]string{}
	for _, m := range members {
		subscription, _ := decodeSubscription(m.ProtocolMetadata)
		for partition := range ownedBy(subscription, c.image).all {
			readers[partition] = m.MemberID
		}
		for _, name := range subscription.Topics {
			subscribers[name] = append(subscribers[name], m.MemberID)
		}
	}
	for _, m := range members {
		var assignment kmsg.ConsumerMemberAssignment
		for _, name := range sortedKeys(subscribers) {
			topic, share := c.topic(name), kmsg.ConsumerMemberAssignmentTopic{Topic: name}
			for index := range topic.PartitionCount {
				reader, read := readers[partitionID{topic.ID, index}]
				if subscribers[name][int(index)%len(subscribers[name])] == m.MemberID && (!read || reader == m.MemberID) {
					share.Partitions = append(share.Partitions, index)
				}
			}
			assignment.Topics = append(assignment.Topics, share)
		}
		assignments = append(assignments, kmsg.SyncGroupRequestGroupAssignment{MemberID: m.MemberID, MemberAssignment: assignment.AppendTo(nil)})
	}
	return assignments
}

// take joins again if the assignment took something away, to say that it has been given up.
func (c *client) take(assignment []byte) {
	assigned, _ := decodeAssignment(assignment, c.image)
	before := c.reading
	c.reading = holding{}
	for partition := range assigned.all {
		c.reading[partition] = 0
		delete(before, partition)
	}
	c.mustJoin = len(before) > 0
}

func (c *client) heartbeat() error {
	return c.do(func(v visit) error {
		return v.heartbeat(&kmsg.HeartbeatRequest{MemberID: c.id, InstanceID: c.instance, Generation: c.generation})
	})
}

// beat sends a ConsumerGroupHeartbeat that states everything.
func (c *client) beat(epoch int32) (response kmsg.ConsumerGroupHeartbeatResponse, err error) {
	if c.id == "" {
		c.id = uuid.String(c.newID())
	}
	request := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "g", MemberID: c.id, InstanceID: c.instance, MemberEpoch: epoch, RebalanceTimeoutMillis: int32(rebalanceTimeout.Milliseconds()),
		SubscribedTopicNames: append([]string{}, c.topics...), SubscribedTopicRegex: new(c.regex), Topics: claims{},
	}
	for id, partitions := range c.reading.lists() {
		request.Topics = append(request.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: id, Partitions: partitions})
	}
	if err = checkConsumerHeartbeat(request); err == nil {
		err = c.do(func(v visit) (err error) {
			response, err = v.consumerHeartbeat(Client{ID: "client"}, request)
			return err
		})
	}
	return response, err
}

func (c *client) hear(response kmsg.ConsumerGroupHeartbeatResponse, err error) {
	if c.fail(err); err != nil {
		return
	}
	c.generation, c.reading = response.MemberEpoch, holding{}
	for _, topic := range response.Assignment.Topics {
		for _, index := range topic.Partitions {
			c.reading[partitionID{topic.TopicID, index}] = 0
		}
	}
}

// close does what a consumer does when it is shut down. A static one keeps its place.
func (c *client) close() {
	c.reading = holding{}
	switch {
	case c.dialect == kip848 && c.instance != nil:
		_, c.lastErr = c.beat(staticLeaveEpoch)
	case c.dialect == kip848:
		_, c.lastErr = c.beat(leaveEpoch)
	case c.instance == nil:
		c.lastErr = c.leave(c.id)
	}
}

func (c *client) commitOwn(producerID int64, partition int32, offset int64) error {
	return c.commitAs(Commit{Group: "g", MemberID: c.id, InstanceID: c.instance, Generation: c.generation, KnowsEpochs: true}, producerID, partition, offset)
}

// partitions returns the indexes that the client reads, of whichever topics.
func (c *client) partitions() []int32 {
	return slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(c.reading.lists()))...)))
}

// expectShares takes the number of partitions that each client reads.
func expectShares(t tester, shares map[*client]int) {
	t.Helper()
	for c, want := range shares {
		expect(t, "the share of "+c.id, len(c.reading), want)
	}
}
