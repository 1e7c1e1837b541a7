package cleaner

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/segment"
)

// round is one compaction of one log.
type round struct {
	cleaner *Cleaner
	log     *log.Log
	rewrite *log.Rewrite
	ctx     context.Context
	position
	reads, writes throttle
	outcome
}

// outcome is what a round has done.
type outcome struct {
	keys                    int
	mapFilled, advanced     bool
	bytesBefore, bytesAfter int64
	// lastHorizon is when all the tombstones and spent markers that were kept may go, or zero if none was.
	lastHorizon time.Time
	// held says that some were kept beyond their horizon, since other replicas were cleaned only to cleanedElsewhere.
	held             bool
	cleanedElsewhere int64
}

func newRound(c *Cleaner, l *log.Log, rewrite *log.Rewrite) *round {
	return &round{
		cleaner: c, log: l, rewrite: rewrite, ctx: rewrite.Context(),
		position: positionOf(l, c.options.Now()),
		reads:    throttle{limiter: c.limiter, total: c.metrics.readBytes},
		writes:   throttle{limiter: c.limiter, total: c.metrics.writtenBytes},
	}
}

func (r *round) run() (outcome, error) {
	if !r.config.Compact {
		return outcome{}, ErrNotCompacted
	}
	spans, err := r.cleanable(spansOf(r.rewrite.Segments(), r.rewrite.EndOffset()))
	if err != nil || len(spans) == 0 {
		return outcome{}, err
	}
	options := r.cleaner.options
	newest := newOffsetMap(options.DedupeBufferBytes/int64(options.Threads), options.LoadFactor)
	endOffset, err := r.mapKeys(newest, spans)
	if err != nil {
		return outcome{}, err
	}
	r.keys = newest.keys

	groups, err := groupsOf(slices.DeleteFunc(spans, func(s span) bool { return s.BaseOffset() >= endOffset }), r.config)
	if err != nil {
		return outcome{}, err
	}
	// Oldest first: a tombstone or a marker must outlast, through any crash, the records that it cancels.
	f, txns := newFilter(newest, endOffset, r.config, r.log.Producers()), newTransactions(r.log)
	r.cleanedElsewhere = r.log.CleanedElsewhere()
	f.spareReplicas(r.cleanedElsewhere, r.firstDirty)
	for _, g := range groups {
		if err := r.cleanGroup(g, f, txns); err != nil {
			return outcome{}, err
		}
	}
	if r.advanced = endOffset > r.firstDirty; r.advanced {
		r.rewrite.SetFirstDirtyOffset(endOffset)
	}
	if r.held = f.held; f.lastHorizonMs != noHorizon {
		r.lastHorizon = time.UnixMilli(f.lastHorizonMs)
	}
	return r.outcome, nil
}

// mapKeys fills the map from the dirty records, and returns the first offset that it does not cover.
func (r *round) mapKeys(newest *offsetMap, spans []span) (endOffset int64, err error) {
	txns := newTransactions(r.log)
	for _, s := range spans {
		if !r.isDirty(s) {
			continue
		}
		if err := txns.enter(r.rewrite, s); err != nil {
			return 0, err
		}
		for b, err := range r.batches(s, r.firstDirty) {
			if err != nil {
				return 0, err
			}
			m, err := txns.observe(b)
			if err != nil {
				return 0, err
			}
			if m.aborted || b.IsControl() {
				continue
			}
			for record, err := range b.Records() {
				if err != nil {
					return 0, err
				}
				if record.Key != nil && record.Offset >= r.firstDirty && !newest.put(record.Key, record.Offset) {
					r.mapFilled = true
					return record.Offset, nil
				}
			}
		}
	}
	// Not the last record's offset: a gap after it is covered too, or the log would stay dirty for ever.
	return spans[len(spans)-1].endOffset, nil
}

// cleanGroup filters a group and swaps the result in.
func (r *round) cleanGroup(g group, f *filter, txns *transactions) error {
	f.nowMs, f.removed = r.cleaner.options.Now().UnixMilli(), removals{}
	out := output{round: r, group: g}
	for _, s := range g.spans {
		if err := txns.enter(r.rewrite, s); err != nil {
			return err
		}
		for b, err := range r.batches(s, s.BaseOffset()) {
			if err != nil {
				return err
			}
			m, err := txns.observe(b)
			if err != nil {
				return err
			}
			kept, err := f.apply(b, m)
			if err != nil {
				return err
			}
			if err := out.add(b, kept); err != nil {
				return err
			}
			if m.aborted && m.endsBatches {
				if err := out.addAborted(m.txn); err != nil {
					return err
				}
			}
		}
	}
	if err := out.swap(); err != nil {
		return err
	}
	r.bytesBefore += g.bytes
	r.bytesAfter += out.bytes
	r.reportRemovals(f.removed)
	return nil
}

func (r *round) reportRemovals(removed removals) {
	for why, count := range removed {
		r.cleaner.metrics.removedRecords.WithLabelValues(reasonNames[why]).Add(float64(count))
	}
	if count := removed[keyless]; count > 0 {
		r.cleaner.options.Logger.Warn("compaction removed records without a key, written before the topic was compacted",
			"partition", r.log.Name(), "records", count)
	}
}

// batches yields the checked batches of a segment, from the one that holds an offset, at the pace that
// the throttle allows. Each is valid until the next. Damage ends them with an error; the segment has
// then asked to be repaired.
func (r *round) batches(s span, from int64) iter.Seq2[batch.Batch, error] {
	return func(yield func(batch.Batch, error) bool) {
		for piece, err := range s.Pieces(from, s.endOffset) {
			if err == nil && piece.Batch == nil {
				name := segment.FileName(s.BaseOffset(), segment.LogExtension)
				err = &segment.CorruptError{Path: name, Position: piece.Position, Reason: piece.Reason}
			}
			if err == nil {
				err = r.reads.add(r.ctx, len(piece.Batch))
			}
			if !yield(piece.Batch, err) || err != nil {
				return
			}
		}
	}
}
