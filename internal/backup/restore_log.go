package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"time"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/txn"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/segment"
)

// producerMemory is how long before the backup a producer may have last written and still be carried
// from one segment to the next. It is the default of producer.id.expiration.ms.
const producerMemory = 24 * time.Hour

// logBuilder writes one partition.
type logBuilder struct {
	*restoration
	*partitionPlan
	log *log.Log
	// firstLate is the first offset of the tail that is from after Until, and lastCommit follows the last
	// commit marker there that is not.
	firstLate, lastCommit int64
}

// restoredLog is what Kafka's checkpoint files say of a partition.
type restoredLog struct{ start, end, compactedTo int64 }

// buildLog leaves the partition as a clean stop would, and durable except for its directory's name.
func (r *restoration) buildLog(ctx context.Context, plan *partitionPlan) (restoredLog, error) {
	first := cmp.Or(plan.whole, plan.tail)
	config := log.DefaultConfig()
	config.Durability = log.DurabilityPageCache
	// Segments end where the broker's did.
	config.SegmentBytes, config.SegmentIndexBytes, config.SegmentAge = segment.MaxBytes, math.MaxInt32, log.Forever
	options := log.Options{Config: config, TopicID: plan.topicID, StartOffset: first.Start, FS: r.FS}
	if len(first.Segments) > 0 {
		options.StartOffset = min(first.Start, first.Segments[0].Base)
	}
	l, err := log.Open(filepath.Join(r.Dir, plan.name.String()), options)
	if err != nil {
		return restoredLog{}, err
	}
	b := &logBuilder{restoration: r, partitionPlan: plan, log: l, firstLate: math.MaxInt64}
	if err := b.build(ctx, first.Start); err != nil {
		l.Abandon()
		return restoredLog{}, err
	}
	segments := l.Segments()
	restored := restoredLog{start: first.Start, end: l.Offsets().End}
	if len(segments) > 0 {
		restored.compactedTo = min(first.CompactedTo, segments[len(segments)-1].BaseOffset())
	}
	return restored, l.Close()
}

func (b *logBuilder) build(ctx context.Context, start int64) error {
	if b.whole != nil {
		if err := b.appendPart(ctx, b.whole); err != nil {
			return err
		}
	}
	if b.tail != nil {
		if err := b.appendTail(ctx, start); err != nil {
			return err
		}
	}
	if err := b.log.BeginEpoch(b.leaderEpoch); err != nil {
		return err
	}
	if err := b.abortOpen(); err != nil {
		return err
	}
	if b.name.Topic == replica.TransactionsTopic {
		if err := errors.Join(b.commit(ctx), txn.Reissue(b.log, func() int64 { return b.nextProducerID.Add(1) - 1 })); err != nil {
			return err
		}
	}
	if start <= b.log.Offsets().Start {
		return nil
	}
	if err := b.commit(ctx); err != nil {
		return err
	}
	_, err := b.log.DeleteRecords(start)
	return err
}

func (b *logBuilder) commit(ctx context.Context) error { return b.log.Commit(ctx, b.log.Offsets().End) }

// appendTail ends the log before its first batch from after Until, but not before the marker of a
// transaction that had committed by then. Since all of a transaction's markers have the same time,
// every partition comes to the same verdict on it.
func (b *logBuilder) appendTail(ctx context.Context, start int64) error {
	if err := b.appendPart(ctx, b.tail); err != nil {
		return err
	}
	end := min(max(b.firstLate, b.lastCommit, start), b.log.Offsets().End)
	if b.whole == nil && b.tail.CompactedTo > end {
		b.Note(fmt.Sprintf("%s was compacted after that time and before the backup, so it lacks the values that later ones replaced", b.name))
	}
	if err := b.log.TruncateTo(end); err != nil {
		return err
	}
	return b.reach(start) // The start may lie within a batch that has gone.
}

func (b *logBuilder) appendPart(ctx context.Context, part *storedPartition) error {
	for f := range fetchInOrder(ctx, b.Store, part.chunks) {
		if f.err != nil {
			return f.err
		}
		if f.position == 0 && f.base >= b.log.Offsets().End {
			b.log.ExpireProducers(max(time.Since(b.taken), 0) + producerMemory)
			if err := b.log.Roll(); err != nil {
				return err
			}
		}
		if err := b.appendChunk(f.data, part); err != nil {
			return err
		}
		b.Progress(b.doneBytes.Add(f.length), b.totalBytes)
	}
	return b.reach(part.End)
}

// reach covers a gap that compaction left at the log's end.
func (b *logBuilder) reach(end int64) error {
	if b.log.Offsets().End >= end {
		return nil
	}
	return b.log.AppendReplicated(batch.Empty(end-1, end-1, b.log.LatestEpoch()))
}

// appendChunk changes data.
func (b *logBuilder) appendChunk(data []byte, part *storedPartition) error {
	end, epoch := b.log.Offsets().End, b.log.LatestEpoch()
	// The batches in data[from:position] wait to be appended together.
	var from, position int
	for each := range batch.Whole(data) {
		position += each.Size()
		if part == b.tail && b.whole != nil && each.BaseOffset() < min(end, b.whole.End) {
			from = position
			continue
		}
		if stated := each.LeaderEpoch(); stated >= 0 {
			// No checksum covers the field, and a wrong one must not cost the records.
			epoch = max(epoch, min(stated, part.LeaderEpoch))
			each.SetLeaderEpoch(epoch)
		}
		if part != b.tail {
			continue
		}
		if abort := b.consider(each); abort != nil {
			if err := b.log.AppendReplicated(data[from : position-each.Size()]); err != nil {
				return err
			}
			if err := b.log.AppendReplicated(abort); err != nil {
				return err
			}
			from = position
		}
	}
	return b.log.AppendReplicated(data[from:])
}

// consider notes where a batch of the tail stands to Until. For a commit that came later, it returns the
// abort to put in its place, in case the log does not end before it.
func (b *logBuilder) consider(each batch.Batch) (abort batch.Batch) {
	late := each.MaxTimestamp() > b.Until.UnixMilli()
	if late {
		b.firstLate = min(b.firstLate, each.BaseOffset())
	}
	marker, ok := each.Marker()
	switch {
	case !ok || !marker.Commit || b.mirror:
	case late:
		abort = batch.NewMarker(each.ProducerID(), each.ProducerEpoch(), batch.Marker{CoordinatorEpoch: marker.CoordinatorEpoch}, each.MaxTimestamp())
		abort.SetBaseOffset(each.BaseOffset())
		abort.SetLeaderEpoch(each.LeaderEpoch())
	default:
		b.lastCommit = each.LastOffset() + 1
	}
	return abort
}

// abortOpen ends the transactions that the cut caught open, in every partition alike. Those of a mirror
// are its source's to end, and a marker would take one of the source's offsets.
func (b *logBuilder) abortOpen() error {
	for _, p := range b.log.Producers() {
		if p.TxnFirstOffset < 0 || b.mirror {
			continue
		}
		fencing := min(p.Epoch, math.MaxInt16-1) + 1
		if _, err := b.log.AppendMarker(log.Marker{ProducerID: p.ID, ProducerEpoch: fencing, CoordinatorEpoch: max(p.CoordinatorEpoch, 0)}); err != nil {
			return err
		}
		b.aborted.Store(p.ID, true)
	}
	return nil
}
