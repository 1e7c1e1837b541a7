//go:build linux

package main

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

const (
	commitPartitions  = 10
	commitConnections = 8
	commitFrames      = 16
	commitVersion     = 8
	groupKey          = 0 // The type of coordinator.
	sessionTimeout    = 10 * time.Minute
)

// member is the only one of a classic group.
type member struct {
	group, id  string
	generation int32
}

func join(t topic, conn *client.Conn, group string) (member, error) {
	if err := findCoordinator(conn, groupKey, group); err != nil {
		return member{}, err
	}
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{t.name}}
	timeoutMillis := int32(sessionTimeout.Milliseconds())
	// This version needs no first round to be given a member id.
	joined, err := call[*kmsg.JoinGroupResponse](conn, &kmsg.JoinGroupRequest{
		Version: 3, Group: group, SessionTimeoutMillis: timeoutMillis, RebalanceTimeoutMillis: timeoutMillis, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	})
	if err := errors.Join(err, kerr.ErrorForCode(joined.ErrorCode)); err != nil {
		return member{}, err
	}
	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: t.name}}}
	for partition := range t.partitions {
		assignment.Topics[0].Partitions = append(assignment.Topics[0].Partitions, partition)
	}
	synced, err := call[*kmsg.SyncGroupResponse](conn, &kmsg.SyncGroupRequest{
		Version: 3, Group: group, Generation: joined.Generation, MemberID: joined.MemberID,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: assignment.AppendTo(nil)}},
	})
	return member{group, joined.MemberID, joined.Generation}, errors.Join(err, kerr.ErrorForCode(synced.ErrorCode))
}

// commitFrame commits an offset for every partition.
func (m member) commitFrame(t topic, offset int64) []byte {
	request := &kmsg.OffsetCommitRequest{
		Version: commitVersion, Group: m.group, MemberID: m.id, Generation: m.generation, Topics: []kmsg.OffsetCommitRequestTopic{{Topic: t.name}},
	}
	for partition := range t.partitions {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions,
			kmsg.OffsetCommitRequestTopicPartition{Partition: partition, Offset: offset, LeaderEpoch: -1})
	}
	return client.Encode(ownRequest{request})
}

func receiveCommit(conn *client.Conn) error {
	response := &kmsg.OffsetCommitResponse{Version: commitVersion}
	if err := conn.Receive(ownResponse{response}); err != nil {
		return err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != commitPartitions {
		return fmt.Errorf("an OffsetCommit reply does not answer for %d partitions of one topic", commitPartitions)
	}
	for _, answer := range response.Topics[0].Partitions {
		if answer.ErrorCode != 0 {
			return fmt.Errorf("commit for partition %d: %w", answer.Partition, kerr.ErrorForCode(answer.ErrorCode))
		}
	}
	return nil
}

// committers each have a group, whose partitions they assign by hand. The groups are the same in every
// round, so that they fall on the same partitions of the offsets topic.
type committers struct{ lanes lanes }

func prepareCommits(t topic, _ int64) (trial, error) {
	outsider := func(i int) member { return member{group: fmt.Sprintf("group%d", i), generation: -1} }
	for i := range commitConnections {
		err := t.broker.Await(func(conn *client.Conn) error {
			if err := findCoordinator(conn, groupKey, outsider(i).group); err != nil {
				return err
			}
			return errors.Join(conn.Send(outsider(i).commitFrame(t, 0)), receiveCommit(conn))
		})
		if err != nil {
			return nil, err
		}
	}
	opened, err := dialLanes(t.broker.Addr, commitConnections, func(i int) (frames [][]byte) {
		for offset := range int64(commitFrames) {
			frames = append(frames, outsider(i).commitFrame(t, offset+1))
		}
		return frames
	})
	return committers{opened}, err
}

func (c committers) run(duration time.Duration) (outcome, error) {
	var commits atomic.Int64
	deadline := time.Now().Add(duration)
	err := c.lanes.pump(func(l *lane) bool { return l.sent == 0 || time.Now().Before(deadline) }, func(conn *client.Conn, _ int) error {
		commits.Add(1)
		return receiveCommit(conn)
	})
	return outcome{operations: commits.Load()}, err
}

func (c committers) finish() error {
	c.lanes.close()
	return nil
}
