package group

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/coordinator"
)

// twoMembers returns the members of a stable group, who have two partitions each.
func (r *rig) twoMembers(first, second dialect) (a, b *client) {
	a, b = r.client(first), r.client(second)
	settle(a)
	settle(a, b)
	expectShares(r.t, map[*client]int{a: 2, b: 2})
	return a, b
}

// keepUp lets time pass while the clients do their part.
func (r *rig) keepUp(duration time.Duration, clients ...*client) {
	const interval = 5 * time.Second
	for ; duration > 0; duration -= interval {
		r.wait(min(interval, duration))
		settle(clients...)
	}
}

func offering(names ...string) func(*kmsg.JoinGroupRequest) {
	return func(request *kmsg.JoinGroupRequest) {
		subscription := request.Protocols[0].Metadata
		request.Protocols = nil
		for _, name := range names {
			request.Protocols = append(request.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription})
		}
	}
}

func TestInitialDelayGathersMembersIntoOneGeneration(t *testing.T) {
	r := newRig(t, "group.initial.rebalance.delay.ms", "3000")
	a, b := r.client(eager), r.client(eager)
	settle(a)
	r.wait(2 * time.Second)
	settle(b)
	r.wait(3999 * time.Millisecond)
	r.expectGroup(classicType, statePreparing, 2)
	r.wait(time.Millisecond)
	settle(a, b)
	expect(t, "the generation", a.generation, 1)
	expectShares(t, map[*client]int{a: 2, b: 2})
}

func TestInitialDelayEndsAtTheRebalanceTimeout(t *testing.T) {
	r := newRig(t, "group.initial.rebalance.delay.ms", "25000")
	for range 3 {
		settle(r.client(eager))
		r.wait(20 * time.Second)
	}
	r.expectGroup(classicType, stateCompleting, 3)
}

func TestCooperativeMemberKeepsWhatItDoesNotLose(t *testing.T) {
	r := newRig(t)
	a, b := r.client(cooperative), r.client(cooperative)
	settle(a)
	for range 30 {
		a.act()
		b.act()
		expect(t, "the first member still reads", len(a.reading) >= 2, true)
	}
	expectShares(t, map[*client]int{a: 2, b: 2})
	expect(t, "the generation, after one to revoke and one to assign", a.generation, 3)
}

func TestSilentMemberIsRemovedWhenItsSessionEnds(t *testing.T) {
	for _, d := range []dialect{eager, kip848} {
		r := newRig(t)
		a, silent := r.twoMembers(d, d)
		r.keepUp(sessionTimeout-time.Millisecond, a)
		expectShares(t, map[*client]int{a: 2})
		r.keepUp(time.Millisecond, a)
		expectShares(t, map[*client]int{a: 4})
		expectError(t, "its commit", silent.commitOwn(coordinator.NoProducer, 0, 1), kerr.UnknownMemberID)
	}
}

func TestCommitsKeepAClassicSessionAlive(t *testing.T) {
	r := newRig(t)
	a := r.client(eager)
	settle(a)
	for range 3 {
		r.wait(sessionTimeout - time.Second)
		must(t, a.commitOwn(coordinator.NoProducer, 0, 1))
	}
}

func TestRebalanceGoesOnWithoutMembersThatAreLate(t *testing.T) {
	r := newRig(t)
	dynamic, static, newcomer := r.client(eager), r.staticClient(eager, "one"), r.client(eager)
	settle(dynamic, static)
	settle(newcomer)
	for range 3 {
		expectError(t, "a heartbeat", dynamic.heartbeat(), kerr.RebalanceInProgress)
		expectError(t, "a heartbeat", static.heartbeat(), kerr.RebalanceInProgress)
		r.wait(rebalanceTimeout / 3)
	}
	r.expectGroup(classicType, stateCompleting, 2)
	expect(t, "the leader", r.group().classic.leader, newcomer.id)
	expectError(t, "the dynamic member", dynamic.heartbeat(), kerr.UnknownMemberID)
	expectError(t, "the static member", static.heartbeat(), kerr.IllegalGeneration)
}

func TestLeaderThatNeverAssignsIsRemoved(t *testing.T) {
	r := newRig(t)
	leader, follower := r.twoMembers(eager, eager)
	leader.join()
	settle(follower)
	leader.act()
	settle(follower)
	for range 3 {
		must(t, leader.heartbeat())
		r.wait(rebalanceTimeout / 3)
	}
	settle(follower)
	r.expectGroup(classicType, stateStable, 1)
	expectShares(t, map[*client]int{follower: 4})
}

func TestIDThatIsNeverUsedHoldsARebalanceUpForOneSession(t *testing.T) {
	r := newRig(t)
	a, b := r.twoMembers(eager, eager)
	r.client(eager).join()
	r.expectGroup(classicType, stateStable, 2)
	b.close()
	r.keepUp(sessionTimeout-time.Millisecond, a)
	r.expectGroup(classicType, statePreparing, 1)
	r.keepUp(time.Millisecond, a)
	r.expectGroup(classicType, stateStable, 1)
}

func TestJoinThatIsRepeatedAnswersTheFirstAndChangesNothing(t *testing.T) {
	r := newRig(t)
	leader, follower := r.twoMembers(eager, eager)
	follower.join()
	r.expectGroup(classicType, stateStable, 2)
	leader.join()
	first := leader.joinReply
	leader.join()
	answer, _ := first.Sent()
	expectError(t, "the first request", answer.Err, kerr.RebalanceInProgress)
	settle(leader, follower)
	expect(t, "the generation", leader.generation, 3)
}

func TestMembersElectAProtocolThatAllSupport(t *testing.T) {
	r := newRig(t)
	a, b, c, stranger := r.client(eager), r.client(eager), r.client(eager), r.client(eager)
	a.adjust, b.adjust, c.adjust = offering("range", "sticky", "range"), offering("own", "sticky", "range"), offering("sticky", "range")
	settle(a, b, c)
	expect(t, "the protocol", r.group().classic.protocol, "sticky")
	for _, stranger.adjust = range []func(*kmsg.JoinGroupRequest){offering("own"), func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" }} {
		stranger.join()
		expectError(t, "a member with nothing in common", stranger.lastErr, kerr.InconsistentGroupProtocol)
	}
}

func TestStaticMemberThatARestartForgotIsNotFenced(t *testing.T) {
	r := newRig(t)
	old, other := r.staticClient(eager, "one"), r.client(eager)
	settle(old, other)
	other.topics, other.mustJoin = []string{"orders", "other"}, true
	other.act()
	successor := r.staticClient(eager, "one")
	successor.act()
	successor.act()
	r.expectGroup(classicType, stateCompleting, 2)
	r.restart()
	other.disconnect()
	settle(successor, other)
	expectShares(t, map[*client]int{successor: 2, other: 2})
}

func TestLoweredGroupMaxSizeShrinksTheGroup(t *testing.T) {
	r := newRig(t)
	a, b := r.twoMembers(eager, eager)
	r.settings.MaxClassicMembers = 1
	r.restart()
	settle(a, b)
	r.expectGroup(classicType, stateStable, 1)
	expect(t, "one of them reads everything", len(a.reading)+len(b.reading), 4)
}
