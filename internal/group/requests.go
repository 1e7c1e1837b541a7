package group

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/log"
)

var errEmptyGroupID = fmt.Errorf("%w: the group id is empty", kerr.InvalidGroupID)

// do runs an operation on one group, which need not exist.
func (c *Coordinator) do(ctx context.Context, groupID string, operation func(visit) error) error {
	return c.runtime.Do(ctx, groupID, func(s *shard, step *coordinator.Step) error { return s.visit(step, groupID, operation) })
}

// ask is do for an operation with a result, which is zero after an error.
func ask[Result any](ctx context.Context, c *Coordinator, groupID string, operation func(visit) (Result, error)) (none Result, _ error) {
	var result Result
	err := c.do(ctx, groupID, func(v visit) (err error) {
		result, err = operation(v)
		return err
	})
	if err != nil {
		return none, err
	}
	return result, nil
}

// change is ask for an operation that is likely to write. It is refused while too few replicas are in sync.
func change[Result any](ctx context.Context, c *Coordinator, groupID string, operation func(visit) (Result, error)) (Result, error) {
	return ask(ctx, c, groupID, func(v visit) (none Result, _ error) {
		if v.step.ReadOnly {
			return none, coordinator.ErrReadOnly
		}
		return operation(v)
	})
}

// await is change for an operation that may leave its answer to a later step.
func await[Answer any](ctx context.Context, c *Coordinator, groupID string, operation func(visit, *coordinator.Reply[Answer]) error) (Answer, error) {
	return coordinator.Await(ctx, c.runtime, groupID, func(s *shard, step *coordinator.Step, reply *coordinator.Reply[Answer]) error {
		if step.ReadOnly {
			return coordinator.ErrReadOnly
		}
		return s.visit(step, groupID, func(v visit) error { return operation(v, reply) })
	})
}

// Join answers JoinGroup, once the rebalance that it starts or joins has gathered its members.
func (c *Coordinator) Join(ctx context.Context, client Client, request *kmsg.JoinGroupRequest) Joined {
	if request.Group == "" {
		return joinFailure(request.MemberID, errEmptyGroupID)
	}
	joined, err := await(ctx, c, request.Group, func(v visit, reply *coordinator.Reply[Joined]) error {
		return v.join(client, request, reply)
	})
	if err != nil {
		return joinFailure(request.MemberID, err)
	}
	return joined
}

// Sync answers SyncGroup, once the leader's assignment is known.
func (c *Coordinator) Sync(ctx context.Context, request *kmsg.SyncGroupRequest) Synced {
	if request.Group == "" {
		return Synced{Err: errEmptyGroupID}
	}
	synced, err := await(ctx, c, request.Group, func(v visit, reply *coordinator.Reply[Synced]) error { return v.sync(request, reply) })
	if err != nil {
		return Synced{Err: err}
	}
	return synced
}

// Heartbeat keeps the session of a member that speaks the classic protocol.
func (c *Coordinator) Heartbeat(ctx context.Context, request *kmsg.HeartbeatRequest) error {
	if request.Group == "" {
		return errEmptyGroupID
	}
	return c.do(ctx, request.Group, func(v visit) error { return v.heartbeat(request) })
}

// Leave removes members from a group of either type, and returns the outcome for each.
func (c *Coordinator) Leave(ctx context.Context, groupID string, members []kmsg.LeaveGroupRequestMember) ([]error, error) {
	if groupID == "" {
		return nil, errEmptyGroupID
	}
	return change(ctx, c, groupID, func(v visit) ([]error, error) { return v.leave(members), nil })
}

// ConsumerHeartbeat answers ConsumerGroupHeartbeat.
func (c *Coordinator) ConsumerHeartbeat(
	ctx context.Context, client Client, screen Screen, request *kmsg.ConsumerGroupHeartbeatRequest,
) (kmsg.ConsumerGroupHeartbeatResponse, error) {
	if err := checkConsumerHeartbeat(request); err != nil {
		return kmsg.ConsumerGroupHeartbeatResponse{}, err
	}
	run := ask[kmsg.ConsumerGroupHeartbeatResponse]
	if request.MemberEpoch <= joinEpoch {
		run = change
	}
	return run(ctx, c, request.Group, func(v visit) (kmsg.ConsumerGroupHeartbeatResponse, error) {
		v.screen = screen
		return v.consumerHeartbeat(client, request)
	})
}

// CheckTopics gives each offset both the name and the id of its topic, or else an error. It reports
// whether any is left to commit.
func (c *Coordinator) CheckTopics(ctx context.Context, commit *Commit) bool {
	if err := c.refresh(ctx, commit.Offsets, commit.ByTopicID); err != nil {
		commit.Fail(err)
	}
	return resolveTopics(c.replicas.Image(), commit.Offsets, commit.ByTopicID)
}

// CommitOffsets stores offsets, and leaves the outcome for each in its Err.
func (c *Coordinator) CommitOffsets(ctx context.Context, commit *Commit) {
	if c.CheckTopics(ctx, commit) {
		commit.Fail(c.do(ctx, commit.Group, func(v visit) error { return v.commit(commit, coordinator.NoProducer) }))
	}
}

// CommitInTransaction is CommitOffsets for offsets that count only once their transaction commits. They
// must have been through CheckTopics.
func (c *Coordinator) CommitInTransaction(ctx context.Context, commit *Commit, verified log.Verified) {
	if commit.Group == "" {
		commit.Fail(errEmptyGroupID)
		return
	}
	commit.Fail(c.runtime.DoInTransaction(ctx, commit.Group, verified, func(s *shard, step *coordinator.Step) error {
		return s.visit(step, commit.Group, func(v visit) error { return v.commit(commit, verified.ProducerID) })
	}))
}

// FetchOffsets returns the offsets asked for, in the same order, or all of them by topic and partition.
func (c *Coordinator) FetchOffsets(ctx context.Context, fetch Fetch) ([]Offset, error) {
	if err := c.refresh(ctx, fetch.Offsets, fetch.ByTopicID); err != nil {
		return nil, err
	}
	if err := c.runtime.Confirm(ctx, fetch.Group); err != nil {
		return nil, err
	}
	return ask(ctx, c, fetch.Group, func(v visit) ([]Offset, error) { return v.fetch(fetch) })
}

// DeleteOffsets removes a group's offsets for the given partitions, and leaves the outcome for each in its Err.
func (c *Coordinator) DeleteOffsets(ctx context.Context, groupID string, offsets []Offset) error {
	if groupID == "" {
		return errEmptyGroupID
	}
	if err := c.refresh(ctx, offsets, false); err != nil {
		return err
	}
	resolveTopics(c.replicas.Image(), offsets, false)
	return c.inSteps(ctx, groupID, func(v visit) (bool, error) { return v.deleteOffsets(offsets) })
}

// Delete removes a group that has no members, and its offsets.
func (c *Coordinator) Delete(ctx context.Context, groupID string) error {
	return c.inSteps(ctx, groupID, visit.delete)
}

// inSteps repeats an operation whose tombstones may not fit in one step.
func (c *Coordinator) inSteps(ctx context.Context, groupID string, operation func(visit) (done bool, err error)) error {
	for {
		if done, err := change(ctx, c, groupID, operation); done || err != nil {
			return err
		}
	}
}

// DescribeClassic describes a classic group. One of another type is not found.
func (c *Coordinator) DescribeClassic(ctx context.Context, groupID string) (kmsg.DescribeGroupsResponseGroup, error) {
	return ask(ctx, c, groupID, visit.describeClassic)
}

// DescribeConsumer describes a KIP-848 group. One of another type is not found.
func (c *Coordinator) DescribeConsumer(ctx context.Context, groupID string) (kmsg.ConsumerGroupDescribeResponseGroup, error) {
	if groupID == "" {
		return kmsg.ConsumerGroupDescribeResponseGroup{}, errEmptyGroupID
	}
	return ask(ctx, c, groupID, visit.describeConsumer)
}

// List returns every group, in order of id.
func (c *Coordinator) List(ctx context.Context) ([]kmsg.ListGroupsResponseGroup, error) {
	var listed []kmsg.ListGroupsResponseGroup
	err := c.runtime.Each(ctx, func(s *shard, _ *coordinator.Step) error {
		for _, g := range s.groups {
			listed = append(listed, g.listing())
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(listed, func(a, b kmsg.ListGroupsResponseGroup) int { return strings.Compare(a.Group, b.Group) })
	return listed, nil
}
