package replica

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/peer"
	"github.com/cordwood/cordwood/internal/task"
	"github.com/cordwood/cordwood/log"
)

const (
	replicateWait = 500 * time.Millisecond
	// replicateTimeout is how much longer than that an answer may take.
	replicateTimeout = 5 * time.Second
	// Most errors only mean that one of the two brokers has newer metadata, so the first retry comes soon.
	minBackoff, maxBackoff = 2 * time.Millisecond, 500 * time.Millisecond
)

type backoff time.Duration

func (b *backoff) next() time.Duration {
	*b = backoff(min(max(2*time.Duration(*b), minBackoff), maxBackoff))
	return time.Duration(*b)
}

// fetcher copies all the partitions that this broker follows from one leader. Each round stores what the
// last one brought, with one commit for all, and then says so by asking for more.
type fetcher struct {
	node   *node
	leader int32

	// announced holds the followings that have begun or stopped since the last round.
	mu        sync.Mutex
	announced []*following
	// wake ends a pause, and nudge a request that is waiting at the leader.
	wake, nudge task.Signal
	// waiting is the request in flight, without its positions.
	waiting atomic.Pointer[extension.ReplicateRequest]

	// The rest belongs to its goroutine. A following is in session or in failed, or else in due alone.
	request     extension.ReplicateRequest
	session     map[partitionID]*following
	due, failed []*following
	// forgotten holds the partitions that the leader has in the session and should not.
	forgotten    []partitionID
	body, answer []byte
}

func startFetcher(n *node, leader int32) *fetcher {
	f := &fetcher{node: n, leader: leader, wake: task.NewSignal(), nudge: task.NewSignal(), session: map[partitionID]*following{}}
	if n.ctx.Err() == nil {
		n.running.Go(f.run)
		n.running.Go(f.runNudges)
	}
	return f
}

func (f *fetcher) announce(changed *following) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.announced = append(f.announced, changed)
	f.wake.Raise()
	f.nudge.Raise()
}

func (f *fetcher) hasAnnouncements() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.announced) > 0
}

func (f *fetcher) run() {
	n := f.node
	var delay backoff
	for warned := false; n.ctx.Err() == nil; {
		wait := f.prepare()
		if len(f.session) == 0 && len(f.request.Positions) == 0 {
			if f.answer = nil; len(f.failed) == 0 {
				wait = task.Never
			}
			f.pause(wait)
			continue
		}
		err := f.exchange(wait)
		if err == nil {
			delay, warned = 0, false
			continue
		}
		if peer.IsRefused(err) {
			n.Quorum.Suspect(f.leader)
		}
		if time.Duration(delay) == maxBackoff && !warned && n.ctx.Err() == nil {
			warned = true
			n.m.logger.Warn("cannot copy from a leader, and keeps trying", "leader", f.leader, "error", err)
		}
		f.endSession()
		f.pause(delay.next())
	}
}

func (f *fetcher) pause(duration time.Duration) {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-f.wake:
	case <-f.node.ctx.Done():
	}
}

// endSession has the next request begin another, since the leader may or may not have seen the last.
func (f *fetcher) endSession() {
	f.due = f.due[:0]
	for _, each := range f.session {
		f.due = append(f.due, each)
	}
	clear(f.session)
	f.request.Sequence, f.forgotten = 0, nil
}

// prepare fills in the positions of the next request, and returns how long that may wait.
func (f *fetcher) prepare() (wait time.Duration) {
	f.mu.Lock()
	f.due, f.announced = append(f.due, f.announced...), nil
	f.mu.Unlock()
	now, wait := time.Now(), replicateWait
	f.failed = slices.DeleteFunc(f.failed, func(each *following) bool {
		if each.retryAt.After(now) {
			wait = min(wait, each.retryAt.Sub(now))
			return false
		}
		f.due = append(f.due, each)
		return true
	})
	positions := f.request.Positions[:0]
	for _, id := range f.forgotten {
		positions = append(positions, extension.ReplicaPosition{PartitionID: id, LeaderEpoch: NoEpoch})
	}
	f.forgotten = f.forgotten[:0]
	if len(f.due) > 1 {
		f.node.m.StartCommits()
	}
	for _, each := range f.due {
		position, active, err := each.position(f.node.ctx)
		if active && err == nil {
			each.reported, f.session[each.id], positions = position, each, append(positions, position)
			continue
		}
		if f.session[each.id] == each {
			delete(f.session, each.id)
			positions = append(positions, extension.ReplicaPosition{PartitionID: each.id, LeaderEpoch: NoEpoch})
		}
		if active {
			f.retryLater(each, err)
		}
	}
	clear(f.due)
	f.due, f.request.Positions = f.due[:0], positions
	return wait
}

func (f *fetcher) retryLater(each *following, err error) {
	each.retryAt, f.failed = time.Now().Add(each.backoff.next()), append(f.failed, each)
	isRoutine := errors.Is(err, kerr.NotLeaderForPartition) || errors.Is(err, log.ErrClosed) || f.node.ctx.Err() != nil
	if !isRoutine && each.problem == "" {
		each.problem = err.Error()
		f.node.m.logger.Warn("cannot copy a partition, and keeps trying", "partition", each.log.Name(), "leader", f.leader, "error", err)
	}
}

func (f *fetcher) exchange(wait time.Duration) error {
	n := f.node
	address, err := n.Address(n.m.store.Image(), f.leader)
	if err != nil {
		return err
	}
	r := &f.request
	if r.Sequence == 0 {
		r.ClusterID, r.Node, r.BrokerEpoch, r.Session = n.m.ClusterID(), n.m.nodeID, n.epoch.Load(), rand.Int64()
	}
	f.waiting.Store(&extension.ReplicateRequest{ClusterID: r.ClusterID, Node: r.Node, BrokerEpoch: r.BrokerEpoch, Session: r.Session, Sequence: nudgeSequence})
	// A nudge could overtake the request that begins the session, so that one does not wait.
	if r.MaxWaitMillis = int32((wait + time.Millisecond - 1).Milliseconds()); r.Sequence == 0 || len(f.session) == 0 || f.hasAnnouncements() {
		r.MaxWaitMillis = 0
	}
	f.body, _ = r.AppendBinary(f.body[:0])
	ctx, cancel := context.WithTimeout(n.ctx, wait+replicateTimeout)
	f.answer, err = n.Network.Exchange(ctx, address, peer.Request{Key: extension.Replicate.Key, Version: extension.Version, Body: f.body}, f.answer)
	cancel()
	if f.waiting.Store(nil); err != nil {
		return err
	}
	response, err := extension.Replicate.ReadResponse(f.answer)
	if err != nil {
		return err
	}
	r.Sequence++
	for i := range response.Partitions {
		f.take(&response.Partitions[i])
	}
	return nil
}

func (f *fetcher) take(news *extension.ReplicaNews) {
	each := f.session[news.PartitionID]
	if each == nil {
		return
	}
	moved, err := each.take(f.node.ctx, news)
	if err != nil {
		delete(f.session, each.id)
		f.forgotten = append(f.forgotten, each.id)
		f.retryLater(each, err)
		return
	}
	if each.backoff, each.problem = 0, ""; moved {
		f.due = append(f.due, each)
	}
}

// runNudges spares a partition that has just changed its leader the rest of a waiting request.
func (f *fetcher) runNudges() {
	n := f.node
	for {
		select {
		case <-f.nudge:
		case <-n.ctx.Done():
			return
		}
		address, err := n.Address(n.m.store.Image(), f.leader)
		if request := f.waiting.Load(); request != nil && err == nil && f.hasAnnouncements() {
			ctx, cancel := context.WithTimeout(n.ctx, replicateWait)
			_, _ = peer.Call(ctx, n.Network, address, extension.Replicate, *request) // The wait ends by itself too.
			cancel()
		}
	}
}
