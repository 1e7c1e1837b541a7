package group

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/coordinator"
)

func TestMemberThatDoesNotRevokeInTimeIsRemoved(t *testing.T) {
	r := newRig(t)
	stuck, waiting := r.client(kip848), r.client(kip848)
	settle(stuck)
	for range 3 {
		waiting.act()
		_, err := stuck.beat(stuck.generation)
		must(t, err)
		expectShares(t, map[*client]int{waiting: 0})
		r.wait(rebalanceTimeout / 3)
	}
	waiting.act()
	expectShares(t, map[*client]int{waiting: 4})
}

func TestMemberThatMissedAnAnswerIsFencedOnlyIfItReadsTooMuch(t *testing.T) {
	r := newRig(t)
	a, b := r.twoMembers(kip848, kip848)
	b.close()
	_, err := a.beat(a.generation)
	must(t, err)
	a.act()
	expectShares(t, map[*client]int{a: 4})

	a.generation--
	a.reading[partitionID{index: 9}] = 0
	a.act()
	expectError(t, "with a partition that is not its own", a.lastErr, kerr.FencedMemberEpoch)
}

func TestStaticMemberKeepsItsPartitionsWhileItIsAway(t *testing.T) {
	r := newRig(t)
	old, other, next := r.staticClient(kip848, "one"), r.client(kip848), r.staticClient(kip848, "one")
	settle(old, other)
	partitions, epoch := old.partitions(), other.generation
	old.close()
	r.restart()
	r.keepUp(sessionTimeout-time.Second, other)
	settle(next, other)
	expect(t, "the successor's partitions", next.partitions(), partitions)
	expect(t, "the epochs", []int32{next.generation, other.generation}, []int32{epoch, epoch})
	next.close()
	r.keepUp(sessionTimeout, other)
	expectShares(t, map[*client]int{other: 4})
}

func TestStaticMemberMayJoinAgainButItsRivalMayNot(t *testing.T) {
	r := newRig(t)
	holder, rival := r.staticClient(kip848, "one"), r.staticClient(kip848, "one")
	settle(holder)
	_, err := rival.beat(joinEpoch)
	expectError(t, "another member id", err, kerr.UnreleasedInstanceID)
	holder.reading = holding{}
	holder.hear(holder.beat(joinEpoch))
	must(t, holder.lastErr)
	expectShares(t, map[*client]int{holder: 4})
}

func TestMemberThatUnsubscribesWhileRevokingLosesTheTopicAtOnce(t *testing.T) {
	r := newRig(t)
	a, b := r.client(kip848), r.client(kip848)
	settle(a)
	b.act()
	response, err := a.beat(a.generation)
	must(t, err)
	expect(t, "the partitions that it keeps", len(response.Assignment.Topics[0].Partitions), 2)
	a.topics = nil
	response, err = a.beat(a.generation)
	must(t, err)
	expect(t, "the topics that it keeps", len(response.Assignment.Topics), 0)
	r.restart()
	b.act()
	expectShares(t, map[*client]int{b: 0})
	a.hear(response, nil)
	settle(a, b)
	expectShares(t, map[*client]int{a: 0, b: 4})
}

func TestAssignmentFollowsTopicsAsTheyComeGrowAndGo(t *testing.T) {
	r := newRig(t)
	a := r.client(kip848)
	a.topics, a.regex = []string{"named"}, "or|ord.*"
	for _, change := range []struct {
		make func()
		want int
	}{
		{func() {}, 4},
		{func() { r.createTopic("reorders", r.newID(), 1) }, 4},
		{func() { r.createTopic("ordinary", r.newID(), 2) }, 6},
		{func() { r.createTopic("named", r.newID(), 1) }, 7},
		{func() { r.growTopic("orders"); r.restart() }, 8},
		{func() { r.deleteTopic("ordinary") }, 6},
		{func() { a.regex = "" }, 1},
	} {
		epoch, before := a.generation, len(a.reading)
		change.make()
		settle(a)
		expectShares(t, map[*client]int{a: change.want})
		expect(t, "the epoch rose", a.generation > epoch, change.want != before)
	}
}

func TestSteadyHeartbeatsWriteNothingAndCostTheSameInALargeGroup(t *testing.T) {
	for _, d := range []dialect{cooperative, kip848} {
		allocations := map[int]float64{}
		for _, size := range []int{4, 60} {
			r := newRig(t)
			clients := make([]*client, size)
			for i := range clients {
				clients[i] = r.client(d)
			}
			settle(clients...)
			records := len(r.log)
			allocations[size] = testing.AllocsPerRun(100, clients[0].act)
			expect(t, "records", len(r.log), records)
		}
		expect(t, fmt.Sprint("few more allocations among ", allocations), allocations[60] <= allocations[4]+2, true)
	}
}

func TestUpgradeInACooperativeRebalanceWaitsForWhatIsStillRead(t *testing.T) {
	r := newRig(t)
	a, b := r.twoMembers(cooperative, cooperative)
	a.join()
	b.join()
	r.expectGroup(classicType, stateCompleting, 2)
	settle(r.client(cooperative)) // This rebalance clears the assignments.
	modern := r.client(kip848)
	settle(modern)
	r.expectGroup(consumerType, stateReconciling, 4)
	expectShares(t, map[*client]int{a: 2, b: 2, modern: 0})
}

func TestUpgradeKeepsOffsetsAndIsRefusedWhereItCannotWork(t *testing.T) {
	for name, test := range map[string]struct {
		settings []string
		prepare  func(*client)
		want     error
	}{
		"consumers":        {},
		"by policy":        {settings: []string{"group.consumer.migration.policy", "DOWNGRADE"}, want: kerr.GroupIDNotFound},
		"an empty group":   {settings: []string{"group.consumer.migration.policy", "disabled"}, prepare: (*client).close},
		"not consumers":    {prepare: func(c *client) { c.group().classic.protocolType = "connect" }, want: kerr.GroupIDNotFound},
		"its own assignor": {prepare: withUserData, want: kerr.GroupIDNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, test.settings...)
			old, modern := r.client(eager), r.client(kip848)
			settle(old)
			must(t, old.commitOwn(coordinator.NoProducer, 0, 5))
			if test.prepare != nil {
				test.prepare(old)
			}
			modern.act()
			expectError(t, "the heartbeat", modern.lastErr, test.want)
			r.restart()
			expect(t, "upgraded", r.group().consumer != nil, test.want == nil)
			expect(t, "the offset", r.committed(0), 5)
		})
	}
}

func withUserData(c *client) {
	classic := c.group().classic
	classic.setAssignment(classic.members[c.id], (&kmsg.ConsumerMemberAssignment{UserData: []byte("tasks")}).AppendTo(nil))
}

func TestRestartDuringADowngradeLeavesNoPartitionUnread(t *testing.T) {
	r := newRig(t)
	old, modern := r.twoMembers(cooperative, kip848)
	modern.close()
	r.expectGroup(classicType, statePreparing, 1)
	r.restart()
	r.keepUp(sessionTimeout, old)
	expectShares(t, map[*client]int{old: 4})
}

func TestStaticMemberRollsBackWithoutARebalance(t *testing.T) {
	r := newRig(t)
	old, modern, successor := r.client(cooperative), r.staticClient(kip848, "one"), r.staticClient(cooperative, "one")
	settle(old, modern)
	generation, partitions := old.generation, modern.partitions()
	modern.close()
	settle(successor, old)
	r.expectGroup(classicType, stateStable, 2)
	expect(t, "the generations", []int32{old.generation, successor.generation}, []int32{generation, generation})
	expect(t, "the successor's partitions", successor.partitions(), partitions)
}

func TestClassicMembersOfAGroupThatMayNotDowngrade(t *testing.T) {
	r := newRig(t, "group.consumer.migration.policy", "upgrade")
	old, modern := r.twoMembers(eager, kip848)
	modern.close()
	settle(old)
	r.expectGroup(consumerType, stateStable, 1)
	expectShares(t, map[*client]int{old: 4})

	settle(r.client(kip848))
	for range 3 {
		expectError(t, "a heartbeat", old.heartbeat(), kerr.RebalanceInProgress)
		r.wait(rebalanceTimeout / 3)
	}
	expectError(t, "once it has not joined in time", old.heartbeat(), kerr.UnknownMemberID)
}

func TestClassicMemberCannotJoinIfMigrationIsDisabled(t *testing.T) {
	r := newRig(t, "group.consumer.migration.policy", "disabled")
	modern, old := r.client(kip848), r.client(eager)
	settle(modern, old)
	expectError(t, "while the group has a member", old.lastErr, kerr.InconsistentGroupProtocol)
	modern.close()
	settle(old)
	r.expectGroup(classicType, stateStable, 1)
}

func TestOperatorRemovesAStaticMemberByItsInstanceID(t *testing.T) {
	r := newRig(t)
	static, other := r.staticClient(kip848, "one"), r.client(kip848)
	settle(static, other)
	var outcomes []error
	must(t, r.do(func(v visit) error {
		outcomes = v.leave([]kmsg.LeaveGroupRequestMember{
			{InstanceID: static.instance}, {InstanceID: static.instance}, {InstanceID: new("two")}, {InstanceID: static.instance, MemberID: other.id},
		})
		return nil
	}))
	expect(t, "the outcomes", outcomes, []error{nil, nil, kerr.UnknownMemberID, kerr.FencedInstanceID})
	settle(other)
	expectShares(t, map[*client]int{other: 4})
}

func TestClassicMemberMustBeAConsumerToJoinAConsumerGroup(t *testing.T) {
	r := newRig(t)
	r.twoMembers(kip848, eager)
	for name, adjust := range map[string]func(*kmsg.JoinGroupRequest){
		"another type":        func(request *kmsg.JoinGroupRequest) { request.ProtocolType = "connect" },
		"another protocol":    offering("sticky"),
		"unreadable metadata": func(request *kmsg.JoinGroupRequest) { request.Protocols[0].Metadata = []byte("?") },
	} {
		c := r.staticClient(eager, "one")
		c.adjust = adjust
		c.act()
		expectError(t, name, c.lastErr, kerr.InconsistentGroupProtocol)
	}
	r.expectGroup(consumerType, stateStable, 2)
}
