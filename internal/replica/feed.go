package replica

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/log"
)

const (
	// An answer to a follower takes batches until it has maxFeedBytes, and at most maxFeedPartitionBytes, or
	// one batch, from each partition.
	maxFeedBytes          = 4 << 20
	maxFeedPartitionBytes = 2 << 20
	maxFeedWait           = 5 * time.Second
	// feedLinger is how long news without batches waits for some, which saves a busy follower a round trip.
	feedLinger = 5 * time.Millisecond
	// nudgeSequence marks a request that only makes the session's waiting request return.
	nudgeSequence = -1
)

// feed is a follower's session with this broker. It watches the logs all the while, so a request costs nothing
// for a partition in which nothing has happened.
type feed struct {
	follower    int32
	brokerEpoch int64
	session     int64
	changed     signal
	nudged      atomic.Bool
	// doubted says that there may be doubts.
	doubted atomic.Bool

	// These are guarded by node.mu. entries and due belong to the request that has set busy.
	sequence     int64
	heard        time.Time
	busy, closed bool
	doubts       []doubt
	entries      map[partitionID]*feedEntry
	// due holds the entries with news, in the order in which they are served.
	due []*feedEntry
	// recentBytes follows the size of the largest recent answer.
	recentBytes int

	// mu guards queue. It is taken under a log's lock.
	mu    sync.Mutex
	queue []*feedEntry
}

type feedEntry struct {
	feed       *feed
	leadership *leadership
	position   extension.ReplicaPosition
	cursor     log.Cursor
	// told is what the follower last heard. An error or a divergence stays in news until it is sent.
	told           toldOffsets
	news           extension.ReplicaNews
	isDue, removed bool
	queued         atomic.Bool
	// resume ends a wait for the throttle.
	resume *time.Timer
}

// Replicate appends the answer to a follower's request to what buffer returns, which is told about how large that
// will be. It calls buffer once, when it has done waiting, unless it fails.
func (m *Manager) Replicate(ctx context.Context, request extension.ReplicateRequest, buffer func(sizeBytes int) []byte) ([]byte, error) {
	n, image := m.node, m.Image()
	switch broker, _ := image.Broker(request.Node); {
	case n == nil || request.ClusterID != m.ClusterID():
		return nil, fmt.Errorf("%w: this broker is not in cluster %.64q", kerr.InconsistentClusterID, request.ClusterID)
	case broker.Epoch == 0 || broker.Epoch != request.BrokerEpoch:
		return nil, fmt.Errorf("%w: this broker does not know broker %d with epoch %d", kerr.StaleBrokerEpoch, request.Node, request.BrokerEpoch)
	}
	now := time.Now()
	f, err := n.takeFeed(request, now)
	if err != nil {
		return nil, err
	} else if f == nil {
		return buffer(0), nil
	}
	defer n.releaseFeed(f)
	for _, position := range request.Positions {
		if e := f.set(n, position); e != nil && e.isSound() && !e.leadership.observe(f.follower, f.brokerEpoch, position, image, now) {
			e.news.ErrorCode = kerr.NotLeaderForPartition.Code
		}
	}
	n.settleDoubts(f, request.Sequence)
	f.await(ctx, min(time.Duration(request.MaxWaitMillis)*time.Millisecond, maxFeedWait))
	answer := f.answer(m, buffer(f.recentBytes*min(len(f.due), 1)))
	f.recentBytes = min(max(len(answer), f.recentBytes-f.recentBytes/8), maxFeedBytes)
	return answer, nil
}

// takeFeed returns nil for a nudge.
func (n *node) takeFeed(request extension.ReplicateRequest, now time.Time) (*feed, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f := n.feeds[request.Node]
	known := f != nil && f.session == request.Session
	switch {
	case request.Sequence == nudgeSequence:
		if known {
			f.nudged.Store(true)
			f.changed.Changed()
		}
		return nil, nil
	case request.Sequence == 0 && !known:
		if f != nil {
			f.close()
		}
		f = &feed{
			follower: request.Node, brokerEpoch: request.BrokerEpoch, session: request.Session,
			changed: make(signal, 1), entries: map[partitionID]*feedEntry{},
		}
		n.feeds[request.Node] = f
	case !known || f.busy || f.sequence != request.Sequence || f.brokerEpoch != request.BrokerEpoch:
		return nil, kerr.InvalidFetchSessionEpoch
	}
	f.sequence, f.heard, f.busy = request.Sequence+1, now, true
	return f, nil
}

func (n *node) releaseFeed(f *feed) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if f.busy = false; f.closed {
		f.close()
	}
}

// close is called with node.mu held. A request that is using the feed finishes the job.
func (f *feed) close() {
	if f.closed = true; f.busy {
		f.nudged.Store(true)
		f.changed.Changed()
		return
	}
	for _, e := range f.entries {
		e.remove()
	}
}

// set returns nil for a partition that leaves the session.
func (f *feed) set(n *node, position extension.ReplicaPosition) *feedEntry {
	e := f.entries[position.PartitionID]
	if e != nil && e.position.LeaderEpoch != position.LeaderEpoch {
		e.remove()
		e = nil
	}
	if position.LeaderEpoch < 0 {
		return nil
	}
	if e == nil {
		e = &feedEntry{feed: f, told: toldOffsets{highWatermark: -1}}
		f.entries[position.PartitionID] = e
		if s := n.leadership(position.PartitionID); s != nil && s.epoch == position.LeaderEpoch {
			e.leadership = s
			s.log.WatchAppends(e)
		}
	}
	e.position, e.news = position, extension.ReplicaNews{PartitionID: position.PartitionID, DivergedEpoch: NoEpoch}
	if e.Changed(); e.leadership == nil {
		e.news.ErrorCode = kerr.NotLeaderForPartition.Code
		return e
	}
	s := e.leadership
	end := EpochEnd{Epoch: s.epoch, Offset: s.log.Offsets().End}
	if position.LastEpoch != NoEpoch && position.LastEpoch != s.epoch {
		end = Partition{Log: s.log}.EpochEnd(min(position.LastEpoch, s.epoch))
	}
	if end.Epoch < position.LastEpoch || end.Offset < position.End {
		e.news.DivergedEpoch, e.news.DivergedEnd = end.Epoch, end.Offset
		if s.log.Damaged() { // What the follower would remove may be what this log needs.
			e.news.ErrorCode = kerr.ReplicaNotAvailable.Code
		}
	}
	return e
}

func (e *feedEntry) isSound() bool { return e.news.ErrorCode == 0 && e.news.DivergedEpoch == NoEpoch }

func (e *feedEntry) remove() {
	if e.removed = true; e.leadership != nil {
		e.leadership.log.Unwatch(e)
	}
	delete(e.feed.entries, e.position.PartitionID)
}

// Changed implements log.Watcher.
func (e *feedEntry) Changed() {
	if e.queued.Swap(true) {
		return
	}
	f := e.feed
	f.mu.Lock()
	f.queue = append(f.queue, e)
	f.mu.Unlock()
	f.changed.Changed()
}

// await returns when there is news that is worth an answer, or maxWait has passed.
func (f *feed) await(ctx context.Context, maxWait time.Duration) {
	ready := func() bool { return f.takeQueue() || f.nudged.Swap(false) }
	if ready() {
		return
	}
	urgent := false
	if len(f.due) == 0 {
		await(ctx, maxWait, f.changed, func() bool {
			urgent = ready()
			return urgent || len(f.due) > 0
		})
	}
	if !urgent && len(f.due) > 0 {
		await(ctx, min(maxWait, feedLinger), f.changed, ready)
	}
}

// takeQueue moves the entries that have news to due, and reports whether any has more than new offsets.
func (f *feed) takeQueue() (urgent bool) {
	f.mu.Lock()
	queue := f.queue
	f.queue = make([]*feedEntry, 0, len(queue))
	f.mu.Unlock()
	for _, e := range queue {
		if e.queued.Store(false); e.removed {
			continue
		}
		isUrgent := !e.isSound() || e.leadership.ended.Load()
		hasNews := isUrgent
		if !isUrgent {
			offsets := e.leadership.log.Offsets()
			isUrgent = e.position.End < offsets.End && e.pace(0) > 0
			hasNews = isUrgent || e.told != tell(offsets)
		}
		if urgent = urgent || isUrgent; hasNews && !e.isDue {
			e.isDue, f.due = true, append(f.due, e)
		}
	}
	return urgent
}

// tell keeps Kept where consumers' sessions have the last stable offset, which followers work out themselves.
func tell(offsets log.Offsets) toldOffsets {
	return toldOffsets{start: offsets.Start, lastStable: offsets.Kept(), highWatermark: offsets.HighWatermark}
}

// answer appends the news. Entries that do not fit come first next time.
func (f *feed) answer(m *Manager, dst []byte) []byte {
	limit, now := len(dst)+maxFeedBytes, time.Now()
	for _, e := range f.due {
		switch e.isDue = false; {
		case e.removed:
		case len(dst) >= limit:
			e.Changed()
		default:
			dst = e.appendNews(m, dst, min(int64(limit-len(dst)), maxFeedPartitionBytes), now)
		}
	}
	clear(f.due)
	f.due = f.due[:0]
	return dst
}

func (e *feedEntry) appendNews(m *Manager, dst []byte, maxBytes int64, now time.Time) []byte {
	if s := e.leadership; e.isSound() {
		offsets, start := s.log.Offsets(), len(dst)
		e.news.Kept, e.news.Start, e.news.HighWatermark, e.told = offsets.Kept(), offsets.Start, offsets.HighWatermark, tell(offsets)
		dst = e.news.AppendHead(dst)
		head := len(dst)
		var err error
		if allowed := e.pace(0); e.position.End < offsets.End && allowed > 0 {
			s.sending(e.feed.follower, offsets.End, now)
			dst, err = s.log.ReadForFollower(dst, &e.cursor, max(e.position.End, offsets.Kept()), min(maxBytes, allowed))
			e.pace(len(dst) - head)
			s.node.counts.sentBytes.Add(int64(len(dst) - head))
		}
		// Asked last: a log that has begun to follow may have other batches and offsets by now.
		if s.ended.Load() {
			err = kerr.NotLeaderForPartition
		}
		if err == nil {
			binary.BigEndian.PutUint32(dst[head-4:], uint32(len(dst)-head))
			return dst
		}
		coded, isCoded := errors.AsType[*kerr.Error](err)
		if !isCoded {
			coded = kerr.KafkaStorageError
			m.logger.Error("cannot read a partition for a follower", "partition", s.log.Name(), "error", err)
		}
		dst, e.news.ErrorCode = dst[:start], coded.Code
	} else if s != nil && s.ended.Load() {
		e.news.ErrorCode = kerr.NotLeaderForPartition.Code
	}
	e.remove()
	return e.news.AppendHead(dst)
}
