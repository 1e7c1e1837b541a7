// The replication throttles slow the copying to replicas that are out of sync. Leaders apply both sides: a follower's
// rate is shared equally among the leaders that it is catching up with, all of whom see the same metadata. So a
// throttled partition stays in its session, and merely has no news for a while.

package replica

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/metadata"
)

// throttleStep is the time whose bytes are sent at once, and how soon a partition notices that its throttle is gone.
const throttleStep = 100 * time.Millisecond

type throttle struct {
	plan atomic.Pointer[throttlePlan]

	// mu guards the meters, which outlast plans.
	mu       sync.Mutex
	sent     meter
	received map[int32]*meter
}

// throttlePlan is what one image says of the partitions that this broker leads. Rates are in bytes a second.
type throttlePlan struct {
	image         *metadata.Image
	copies        map[copyID]throttledSides
	leaderRate    float64
	followerRates map[int32]float64
}

type copyID struct {
	partitionID
	follower int32
}

type throttledSides struct{ leader, follower bool }

func newThrottlePlan(image *metadata.Image, self int32) *throttlePlan {
	plan := &throttlePlan{image: image, copies: map[copyID]throttledSides{}, followerRates: map[int32]float64{}}
	defaults := image.BrokerSettings(metadata.ClusterDefault)
	for _, broker := range image.Brokers() {
		if rate, limited := config.FollowerThrottle.Rate(image.BrokerSettings(broker.ID), defaults); limited {
			plan.followerRates[broker.ID] = float64(rate)
		}
	}
	leaderRate, leaderLimited := config.LeaderThrottle.Rate(image.BrokerSettings(self), defaults)
	if plan.leaderRate = float64(leaderRate); !leaderLimited && len(plan.followerRates) == 0 {
		return plan
	}
	pairs, leaderCounts := map[[2]int32]bool{}, map[int32]int{}
	for topic := range image.Topics() {
		if len(topic.Settings) == 0 {
			continue
		}
		sends, receives := config.LeaderThrottle.Replicas(topic.Settings), config.FollowerThrottle.Replicas(topic.Settings)
		for state := range image.Partitions(topic.ID) {
			for _, node := range state.Replicas {
				if state.IsComplete(node) || state.Leader == metadata.NoLeader {
					continue // Commits wait for it.
				}
				_, limited := plan.followerRates[node]
				sides := throttledSides{leader: leaderLimited && sends(state.Index, self), follower: limited && receives(state.Index, node)}
				if pair := [2]int32{state.Leader, node}; sides.follower && !pairs[pair] {
					pairs[pair] = true
					leaderCounts[node]++
				}
				if state.Leader == self && sides != (throttledSides{}) {
					plan.copies[copyID{idOf(topic.ID, state.Index), node}] = sides
				}
			}
		}
	}
	for node, count := range leaderCounts {
		plan.followerRates[node] /= float64(count)
	}
	return plan
}

// meter holds the bytes that have been sent ahead of a rate. It keeps at most one step's credit.
type meter struct {
	owed float64
	at   time.Time
}

// charge returns how many bytes may be sent now, or else how long to wait.
func (m *meter) charge(bytes int, rate float64, now time.Time) (int64, time.Duration) {
	rate = max(rate, 1)
	step := rate * throttleStep.Seconds()
	m.owed, m.at = max(m.owed-rate*now.Sub(m.at).Seconds(), -step)+float64(bytes), now
	if m.owed > 0 {
		return 0, max(time.Duration(min(m.owed/rate, throttleStep.Seconds())*float64(time.Second)), time.Millisecond)
	}
	return int64(min(step, maxFeedPartitionBytes)) + 1, 0
}

// pace counts the bytes that an entry has been sent, and returns how many it may be sent next. If that is none, it
// has the entry looked at again in time.
func (e *feedEntry) pace(sentBytes int) int64 {
	n, allowed, wait := e.leadership.node, int64(math.MaxInt64), time.Duration(0)
	t, image, follower := &n.throttle, n.m.Image(), e.feed.follower
	plan := t.plan.Load()
	if plan == nil || plan.image != image {
		plan = newThrottlePlan(image, n.m.nodeID)
		t.plan.Store(plan)
	}
	sides, throttled := plan.copies[copyID{e.position.PartitionID, follower}]
	if !throttled {
		return allowed
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if sides.leader {
		allowed, wait = t.sent.charge(sentBytes, plan.leaderRate, now)
	}
	if sides.follower {
		if t.received[follower] == nil {
			t.received[follower] = new(meter)
		}
		bytes, pause := t.received[follower].charge(sentBytes, plan.followerRates[follower], now)
		allowed, wait = min(allowed, bytes), max(wait, pause)
	}
	switch {
	case wait == 0 || sentBytes > 0: // The follower's next position brings the entry up.
	case e.resume == nil:
		e.resume = time.AfterFunc(wait, e.Changed)
	default:
		e.resume.Reset(wait)
	}
	return allowed
}
