package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/signal"
	"sync"
	"syscall"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// unknownOffset is the start of a partition that has been assigned, until the group's position is known.
const unknownOffset = -1

// join returns the options of a member. No rebalance comes between a poll and its commit.
func (c *consumer) join() []kgo.Opt {
	signal.Ignore(syscall.SIGPIPE) // A member that is killed holds its partitions until its session ends.
	c.joining = true
	notice := sync.OnceFunc(func() {
		if c.from.text != "" || c.last > 0 {
			c.cmd.PrintErrln(`broker: going on from the group's positions; "broker group reset" moves them`)
		}
	})
	return []kgo.Opt{
		kgo.ConsumerGroup(c.group), kgo.ConsumeTopics(c.topic.Topic),
		kgo.Balancers(kgo.RangeBalancer(), kgo.CooperativeStickyBalancer()), // These are the Java client's.
		kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(c.onAssigned), kgo.OnPartitionsRevoked(c.onRevoked), kgo.OnPartitionsLost(c.onRevoked),
		kgo.AdjustFetchOffsetsFn(func(_ context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			for partition, offset := range offsets[c.topic.Topic] {
				committed := offset.EpochOffset().Offset
				if committed >= 0 {
					notice()
				}
				if start := c.begin(partition, committed); start != committed {
					offsets[c.topic.Topic][partition] = kgo.NewOffset().At(start)
				}
			}
			return offsets, nil
		}),
	}
}

// wanted is planned, and also covers the partitions that were added since.
func (c *consumer) wanted(partition int32) span {
	planned, known := c.planned[partition]
	if !known && c.until.text == "" {
		planned.end = never
	}
	return planned
}

func (c *consumer) onAssigned(_ context.Context, client *kgo.Client, assigned map[string][]int32) {
	client.ResumeFetchPartitions(assigned) // One that was finished may have lost its last commit.
	c.mu.Lock()
	defer c.mu.Unlock()
	c.joining = false
	for _, partition := range assigned[c.topic.Topic] {
		c.remaining[partition] = span{start: unknownOffset, end: c.wanted(partition).end}
	}
}

func (c *consumer) onRevoked(_ context.Context, _ *kgo.Client, revoked map[string][]int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.joining = true
	for _, partition := range revoked[c.topic.Topic] {
		delete(c.remaining, partition)
		delete(c.uncommitted, partition)
	}
}

// begin returns where to read an assigned partition from. committed is negative if the group has no position.
func (c *consumer) begin(partition int32, committed int64) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	left := c.wanted(partition)
	switch {
	case committed < 0:
		c.uncommitted[partition] = left.start // The next run must not choose again.
	case int(partition) < len(c.stored) && committed < c.stored[partition].start:
		left.start = c.stored[partition].start
		c.uncommitted[partition] = left.start
		c.cmd.PrintErrf("broker: offsets %d to %d of %s-%d were deleted before the group read them\n", committed, left.start-1, c.topic.Topic, partition)
	default:
		left.start = committed
	}
	if c.remaining[partition] = left; left.start >= left.end {
		delete(c.remaining, partition)
	}
	return left.start
}

// commit tells the group what has been printed, even after an interrupt. What fails for a passing reason
// is kept for the next call. The caller holds mu.
func (c *consumer) commit(ctx context.Context) (err error) {
	if c.group == "" || len(c.uncommitted) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.client.timeout)
	defer cancel()
	offsets := map[int32]kgo.EpochOffset{}
	for partition, offset := range c.uncommitted {
		offsets[partition] = kgo.EpochOffset{Epoch: -1, Offset: offset}
	}
	c.fetcher.CommitOffsetsSync(ctx, map[string]map[int32]kgo.EpochOffset{c.topic.Topic: offsets},
		func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, failure error) {
			if err = failure; err != nil {
				return
			}
			for _, topic := range response.Topics {
				for _, partition := range topic.Partitions {
					if err = cmp.Or(err, kerr.ErrorForCode(partition.ErrorCode)); partition.ErrorCode == 0 {
						delete(c.uncommitted, partition.Partition)
					}
				}
			}
		})
	if isPassing(err) {
		return nil
	}
	return refusal(fmt.Sprintf("commit for group %q", c.group), err, "")
}

// checkCommitted makes the last commit.
func (c *consumer) checkCommitted(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.commit(ctx); err != nil || c.group == "" || len(c.uncommitted) == 0 {
		return err
	}
	return fmt.Errorf("group %q did not take the last commit, so it will be given some records again", c.group)
}

// isPassing reports whether a member gets over an error by trying again, or by joining again.
func isPassing(err error) bool {
	code, isKafkas := errors.AsType[*kerr.Error](err)
	if !isKafkas {
		return true
	}
	switch code {
	case kerr.RebalanceInProgress, kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.FencedMemberEpoch, kerr.StaleMemberEpoch:
		return true
	}
	return code.Retriable
}
