package replica

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/log"
)

// following is this broker following one partition's leader, in one epoch.
type following struct {
	fetcher *fetcher
	id      partitionID
	log     *log.Log
	epoch   int32

	// turn is held while the log is being changed, and guards stopped. So after stop nothing more is
	// appended, and no later position is reported.
	turn    lock
	stopped bool
	// toldDamaged is the last position's Damaged, and true while one is being taken.
	toldDamaged atomic.Bool

	// The rest belongs to the fetcher's goroutine.
	reported extension.ReplicaPosition
	// checked says that the log is known to agree with this leader's.
	checked bool
	backoff backoff
	retryAt time.Time
	problem string
}

func (n *node) follow(id partitionID, state metadata.Partition, l *log.Log) {
	n.mu.RLock()
	old := n.followings[id]
	n.mu.RUnlock()
	if old != nil && old.log == l && old.epoch == state.LeaderEpoch {
		return
	}
	n.resign(id)
	l.Follow()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.fetchers[state.Leader] == nil {
		n.fetchers[state.Leader] = startFetcher(n, state.Leader)
	}
	f := &following{fetcher: n.fetchers[state.Leader], id: id, log: l, epoch: state.LeaderEpoch, turn: newLock()}
	n.followings[id] = f
	f.fetcher.announce(f)
}

func (f *following) stop() {
	_ = f.turn.take(context.Background())
	f.stopped = true
	f.turn.release()
	f.fetcher.announce(f)
}

// position waits until what has been appended is stored. It reports false once the following has stopped.
func (f *following) position(ctx context.Context) (_ extension.ReplicaPosition, active bool, err error) {
	if err = f.turn.take(ctx); err != nil {
		return extension.ReplicaPosition{}, false, err
	}
	defer f.turn.release()
	if f.stopped {
		return extension.ReplicaPosition{}, false, nil
	}
	err = f.log.CommitLocally(ctx)
	f.toldDamaged.Store(true)
	offsets, damaged := f.log.Offsets(), f.log.Damaged()
	f.toldDamaged.Store(damaged)
	return extension.ReplicaPosition{
		PartitionID: f.id, LeaderEpoch: f.epoch, LastEpoch: f.log.EpochAt(offsets.End - 1), Kept: offsets.Kept(), Start: offsets.Start, End: offsets.End,
		Damaged: damaged,
	}, true, err
}

// take acts on a leader's news, and reports whether the leader must be told the position again.
func (f *following) take(ctx context.Context, news *extension.ReplicaNews) (moved bool, _ error) {
	if err := f.turn.take(ctx); err != nil {
		return false, err
	}
	defer f.turn.release()
	switch {
	case f.stopped:
		return false, nil
	case news.ErrorCode != 0:
		return false, kerr.ErrorForCode(news.ErrorCode)
	case news.DivergedEpoch != NoEpoch:
		return true, f.truncate(news)
	case f.isInDoubt(news):
		f.checked = true
		return true, f.log.TruncateTo(f.log.Offsets().HighWatermark)
	}
	f.checked = f.checked || len(news.Batches) > 0
	if err := f.append(news); err != nil {
		return false, err
	}
	f.fetcher.node.counts.receivedBytes.Add(int64(len(news.Batches)))
	f.log.SetReplicated(news.HighWatermark)
	if err := f.followStart(ctx, news); err != nil {
		return false, err
	}
	offsets := f.log.Offsets()
	return offsets.End != f.reported.End || offsets.Kept() != f.reported.Kept || offsets.Start != f.reported.Start, nil
}

// followStart first stores the batches that the leader's start lies among: only what is stored can be cut off,
// and a leader with nothing new does not repeat itself.
func (f *following) followStart(ctx context.Context, news *extension.ReplicaNews) error {
	if f.log.Offsets().HighWatermark < news.Start {
		if err := f.log.CommitLocally(ctx); err != nil {
			return err
		}
	}
	return f.log.FollowStart(news.Kept, news.Start)
}

// isInDoubt reports whether records that were never committed could have passed the leader's check. A leader
// that was built from a compacted log takes each epoch to begin with the first of its batches that is left, and
// so the one before to end too late. Only a replica that lacks committed records, and so cannot be elected, can
// end in such a gap.
func (f *following) isInDoubt(news *extension.ReplicaNews) bool {
	if _, whole := batch.Peek(news.Batches); f.checked || !whole || !f.log.Config().Compact {
		return false
	}
	own := f.log.Offsets()
	return own.HighWatermark < own.End && own.End < news.HighWatermark && batch.Batch(news.Batches).LeaderEpoch() > f.reported.LastEpoch
}

// truncate cuts the log where the epoch that it may share with the leader ends first, here or there.
func (f *following) truncate(news *extension.ReplicaNews) error {
	offset := news.DivergedEnd
	if _, own := f.log.EpochEnd(news.DivergedEpoch); own >= 0 {
		offset = min(offset, own)
	}
	highWatermark, compacted := f.log.Offsets().HighWatermark, f.log.Config().Compact
	if offset >= highWatermark {
		return f.log.TruncateTo(offset)
	}
	logger := f.fetcher.node.m.logger.With("partition", f.log.Name(), "first_offset", offset, "last_offset", highWatermark-1)
	if compacted && news.DivergedEnd >= highWatermark {
		// A leader that was built from a compacted log knows nothing of an epoch whose batches had all gone.
		logger.Warn("the leader has nothing of this replica's last epochs, so it is copied afresh; compaction has replaced " +
			"those records, unless there was an unclean election")
	} else {
		logger.Error("the leader lacks records that were committed, as after an unclean election; they are removed here too")
	}
	if compacted { // They may have taken the place of older ones, which the leader still has.
		offset = 0
	}
	return f.log.TruncateTo(offset)
}

func (f *following) append(news *extension.ReplicaNews) error {
	batches, end := news.Batches, f.reported.End
	size, whole := batch.Peek(batches)
	if len(batches) > 0 && (!whole || size > len(batches)) {
		return fmt.Errorf("%w: the leader sent no whole batch", kerr.CorruptMessage)
	}
	first := news.Kept // Where the leader's records begin. Its start may lie within a batch.
	if whole {
		first = min(first, batch.Batch(batches).BaseOffset())
	}
	switch {
	case end < news.Kept && end != first:
		f.fetcher.node.m.logger.Info("the leader's log no longer reaches this replica's end, so it is rebuilt",
			"partition", f.log.Name(), "end", end, "leader_start", news.Kept)
		if err := f.log.ResetTo(first); err != nil {
			return err
		}
	case whole && batch.Batch(batches).BaseOffset() < end:
		// The leader's cleaner has put one empty batch in the place of several, of which this log has some.
		b := batch.Batch(batches[:size])
		if b.Count() > 0 || b.ProducerID() >= 0 {
			return f.log.TruncateTo(b.BaseOffset())
		}
		if err := f.log.AppendReplicated(batch.Empty(end, b.LastOffset(), max(b.LeaderEpoch(), f.reported.LastEpoch))); err != nil {
			return err
		}
		batches = batches[size:]
	}
	if len(batches) == 0 {
		return nil
	}
	return f.log.AppendReplicated(batches)
}
