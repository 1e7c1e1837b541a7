package group

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestLimitsOnMembers(t *testing.T) {
	for d, setting := range map[dialect]string{eager: "group.max.size", kip848: "group.consumer.max.size"} {
		r := newRig(t, setting, "1")
		first, extra, successor := r.staticClient(d, "one"), r.client(d), r.staticClient(d, "one")
		settle(first, extra)
		expectError(t, "one too many", extra.lastErr, kerr.GroupMaxSizeReached)
		first.close()
		settle(successor)
		expectShares(t, map[*client]int{successor: 4})
	}
}

func TestLimitOnPendingMembers(t *testing.T) {
	r := newRig(t)
	for range maxPendingMembers {
		r.client(eager).join()
	}
	c := r.client(eager)
	settle(c)
	expectError(t, "one too many", c.lastErr, kerr.GroupMaxSizeReached)
	r.keepUp(sessionTimeout, c)
	expectShares(t, map[*client]int{c: 4})
}

func TestLimitOnTheMetadataOfAGroupsMembers(t *testing.T) {
	for _, d := range []dialect{eager, kip848} {
		r := newRig(t)
		a, b := r.client(d), r.client(d)
		for i := range 100 {
			a.topics = append(a.topics, fmt.Sprint(i, strings.Repeat("x", 30_000)))
		}
		b.topics = a.topics
		settle(a)
		settle(a, b)
		expect(t, "members", r.group().memberCount(), 1)
		b.topics = a.topics[:1]
		r.keepUp(sessionTimeout, a, b)
		expectShares(t, map[*client]int{a: 2, b: 2})
	}
}

func TestLimitOnGroupsCountsEachShardOnce(t *testing.T) {
	r := newRig(t, "group.coordinator.max.groups", "1")
	must(t, r.commitAs(Commit{Group: "first", Generation: -1}, plain, 0, 1))
	expectError(t, "a commit", r.commitAs(Commit{Group: "g", Generation: -1}, plain, 0, 1), kerr.GroupMaxSizeReached)
	for _, c := range []*client{r.client(eager), r.client(kip848)} {
		c.act()
		expectError(t, "a join", c.lastErr, kerr.GroupMaxSizeReached)
	}
	r.shard = newShard(r.shard.environment, 0)
	r.commit(plain, 0, 1)
}

func TestLimitOnMemoryStillLetsOffsetsAdvance(t *testing.T) {
	r := newRig(t, "group.coordinator.max.state.bytes", "1200")
	r.commit(plain, 0, 1)
	expectError(t, "a new offset", r.commitAs(Commit{Group: "g", Generation: -1}, plain, 1, 1), kerr.InvalidCommitOffsetSize)
	r.commit(plain, 0, 2)
	r.commit(7, 0, 3)
}

func TestTextThatWouldNotFitInARecordIsRefused(t *testing.T) {
	r, long := newRig(t), strings.Repeat("x", maxTextBytes+1)
	expectError(t, "a group id", r.commitAs(Commit{Group: long, Generation: -1}, plain, 0, 1), kerr.InvalidGroupID)
	protocol := r.client(eager)
	protocol.adjust = offering(long)
	for _, c := range []*client{r.staticClient(eager, long), r.staticClient(kip848, long), protocol} {
		c.act()
		expectError(t, "a name", c.lastErr, kerr.InvalidRequest)
	}
	longest := r.staticClient(eager, long[1:])
	settle(longest)
	r.restart()
	must(t, longest.heartbeat())
}

func TestLimitsOnRegularExpressions(t *testing.T) {
	r := newRig(t)
	join := func(expression string) error {
		c := r.client(kip848)
		c.regex = expression
		c.act()
		return c.lastErr
	}
	expectError(t, "a long one", join(strings.Repeat("x", maxRegexBytes+1)), kerr.InvalidRegularExpression)
	expectError(t, "one that is long to match", join(strings.Repeat("(x?y){1000}", 10)), kerr.InvalidRegularExpression)
	for i := range maxRegexes {
		must(t, join(fmt.Sprint(i)))
	}
	expectError(t, "one too many", join("orders"), kerr.GroupMaxSizeReached)
	must(t, join("0"))
}

func TestManyOffsetsAreRemovedInSeveralSteps(t *testing.T) {
	const partitions = 10_000
	name := strings.Repeat("t", 249)
	for _, remove := range []func(*rig){
		func(r *rig) { expect(t, "steps", r.deleteGroup(), 3) },
		func(r *rig) { r.wait(week) },
		func(r *rig) { r.deleteTopic(name); r.wait(0) },
	} {
		r := newRig(t)
		r.createTopic(name, r.newID(), partitions)
		commit := func(metadata string) error {
			request := &Commit{Generation: -1}
			for index := range int32(partitions) {
				request.Offsets = append(request.Offsets, Offset{Topic: name, Partition: index, Metadata: metadata})
			}
			resolveTopics(r.image, request.Offsets, false)
			return r.do(func(v visit) error { return v.commit(request, plain) })
		}
		expectError(t, "a commit that is too large", commit(strings.Repeat("m", 1000)), kerr.InvalidCommitOffsetSize)
		must(t, commit(""))
		remove(r)
		expect(t, "offsets are left", r.group().hasOffsets(), false)
	}
}
