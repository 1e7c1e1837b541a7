package group

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/coordinator"
)

const (
	plain       = coordinator.NoProducer
	sweepPeriod = 10 * time.Minute
)

func TestTransactionalOffsetCountsOnlyOnceItIsCommitted(t *testing.T) {
	for outcome, want := range map[bool]int64{true: 2, false: 1} {
		r := newRig(t)
		r.commit(plain, 0, 1)
		r.commit(7, 0, 2)
		r.restart()
		r.wait(2 * week)
		expect(t, "the offset meanwhile", r.committed(0), 1)
		expectError(t, "a stable one", r.fetch(0, true).Err, kerr.UnstableOffsetCommit)
		must(t, r.fetch(1, true).Err)
		r.endTransaction(7, outcome)
		expect(t, "the offset afterwards", r.fetch(0, true).Offset, want)
	}
}

func TestLaterOffsetWinsWhicheverTransactionEndsLast(t *testing.T) {
	r := newRig(t)
	r.commit(7, 0, 1)
	r.commit(8, 0, 2)
	r.commit(7, 1, 1)
	r.commit(plain, 1, 2)
	r.endTransaction(8, true)
	r.endTransaction(7, true)
	expect(t, "the offsets", []int64{r.committed(0), r.committed(1)}, []int64{2, 2})
}

func TestTransactionDoesNotBringADeletedGroupBack(t *testing.T) {
	r := newRig(t)
	r.commit(7, 0, 1)
	r.deleteGroup()
	r.endTransaction(7, true)
	r.restart()
	expect(t, "the group exists", r.group().exists(), false)
}

// deleteGroup returns the number of steps that it took.
func (r *rig) deleteGroup() (steps int) {
	for done := false; !done; steps++ {
		must(r.t, r.do(func(v visit) (err error) {
			done, err = v.delete()
			return err
		}))
	}
	return steps
}

func TestTransactionalCommitIsFencedByTheGroup(t *testing.T) {
	for d, stale := range map[dialect]error{eager: kerr.IllegalGeneration, kip848: kerr.StaleMemberEpoch} {
		r := newRig(t)
		a, b := r.twoMembers(d, d)
		r.commit(7, 0, 1)
		must(t, a.commitOwn(7, 0, 1))
		a.generation--
		expectError(t, "for a partition that has moved", a.commitOwn(7, b.partitions()[0], 1), stale)
		expectError(t, "from an older client", r.commitAs(Commit{Group: "g", MemberID: a.id, Generation: a.generation}, 7, b.partitions()[0], 1), kerr.IllegalGeneration)
	}
}

func TestOffsetsExpireOnceTheirGroupNoLongerUsesThem(t *testing.T) {
	connect := func(request *kmsg.JoinGroupRequest) { request.ProtocolType = "connect" }
	for name, test := range map[string]struct {
		dialect dialect
		topic   string
		adjust  func(*kmsg.JoinGroupRequest)
		// The offset is two minutes old when the member leaves.
		keptInGroup, keptAfterLeaving bool
	}{
		"classic":                 {eager, "orders", nil, true, true},
		"classic, not subscribed": {eager, "other", nil, false, false},
		"not consumers":           {eager, "other", connect, true, true},
		"KIP-848":                 {kip848, "orders", nil, true, false},
		"KIP-848, not subscribed": {kip848, "other", nil, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "offsets.retention.minutes", "1", "offsets.retention.check.interval.ms", "1000")
			c := r.client(test.dialect)
			c.topics, c.adjust = []string{test.topic}, test.adjust
			settle(c)
			must(t, c.commitOwn(plain, 0, 5))
			r.keepUp(2*time.Minute, c)
			expect(t, "kept while there is a member", r.committed(0) == 5, test.keptInGroup)
			c.close()
			r.restart()
			r.wait(59 * time.Second)
			expect(t, "kept after it has left", r.committed(0) == 5, test.keptAfterLeaving)
			r.wait(time.Second)
			expect(t, "the group exists", r.group().exists(), false)
		})
	}
}

func TestOffsetsFromOutsideAGroupExpireOneByOne(t *testing.T) {
	r := newRig(t)
	c := r.client(eager)
	settle(c)
	c.close()
	r.commit(plain, 0, 1)
	must(t, r.commitAs(Commit{Group: "g", Generation: -1, Retention: new(time.Hour)}, plain, 1, 1))
	r.restart()
	r.wait(time.Hour)
	expect(t, "after the client's own retention", []int64{r.committed(0), r.committed(1)}, []int64{1, -1})
	r.commit(plain, 2, 1)
	r.wait(week - sweepPeriod)
	expect(t, "after a week", []int64{r.committed(0), r.committed(2)}, []int64{-1, 1})
}

func TestOffsetsGoWithTheirTopicEvenIfItGoesWhileTheShardIsNotLoaded(t *testing.T) {
	r := newRig(t)
	r.commit(plain, 0, 1)
	r.commit(7, 1, 1)
	log := r.log
	r.deleteTopic("orders")
	expect(t, "offsets are left", r.group().hasOffsets(), false)
	r.createTopic("orders", r.newID(), 4)
	r.log = log
	r.restart()
	r.endTransaction(7, true)
	expect(t, "offsets are left after loading", r.group().hasOffsets(), false)
}

func TestOffsetsOfAGroupThatIsNotOfConsumersCannotBeDeleted(t *testing.T) {
	r := newRig(t)
	c := r.client(eager)
	c.adjust = func(request *kmsg.JoinGroupRequest) { request.ProtocolType = "connect" }
	settle(c)
	expectError(t, "OffsetDelete", r.do(func(v visit) error {
		_, err := v.deleteOffsets(nil)
		return err
	}), kerr.NonEmptyGroup)
}

func TestOffsetsAreGuardedByTheOldSubscriptionsUntilARebalanceIsComplete(t *testing.T) {
	r := newRig(t)
	r.createTopic("returns", r.newID(), 1)
	a, b := r.twoMembers(cooperative, cooperative)
	expectGuarded := func(orders, returns error) {
		t.Helper()
		offsets := []Offset{{Topic: "orders"}, {Topic: "returns"}}
		must(t, r.do(func(v visit) error {
			_, err := v.deleteOffsets(offsets)
			return err
		}))
		expectError(t, "deleting an offset of orders", offsets[0].Err, orders)
		expectError(t, "deleting an offset of returns", offsets[1].Err, returns)
	}
	r.restart()
	a.topics, b.topics = []string{"returns"}, []string{"returns"}
	a.join()
	r.expectGroup(classicType, statePreparing, 2)
	expectGuarded(kerr.GroupSubscribedToTopic, nil)
	b.join()
	expectGuarded(nil, kerr.GroupSubscribedToTopic)
}
