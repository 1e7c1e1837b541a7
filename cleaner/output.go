package cleaner

import (
	"bytes"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/segment"
)

// output is what replaces a group. For a group of one segment it writes nothing until a batch changes,
// so a segment with nothing to lose is only read.
type output struct {
	round *round
	group group

	// segments has more than one only if batches grew, or the limits have been lowered.
	segments []*segment.Segment
	bytes    int64
	// aborted holds the index entries of the batches that have not had to be written yet.
	aborted []index.AbortedTxn
}

// add takes the group's next batch, and what the filter kept of it.
func (o *output) add(original, kept batch.Batch) error {
	if kept == nil && original.LastOffset() == o.group.lastOffset {
		// Recovery of an interrupted swap tells from the last batch which old segments the new ones
		// cover. It also lets a consumer or a follower get to the end of a log that ends here.
		kept = batch.Empty(original.BaseOffset(), original.LastOffset(), original.LeaderEpoch())
	}
	if o.segments == nil {
		if len(o.group.spans) == 1 && bytes.Equal(original, kept) {
			o.bytes += int64(len(kept))
			return nil
		}
		if err := o.start(); err != nil {
			return err
		}
	}
	if kept == nil {
		return nil
	}
	return o.write(kept)
}

// addAborted takes the index entry of the marker that was added last.
func (o *output) addAborted(txn index.AbortedTxn) error {
	if o.segments == nil {
		o.aborted = append(o.aborted, txn)
		return nil
	}
	return o.current().AppendAborted(txn)
}

// start creates the first segment, at the group's base offset so that the log's start stays where it
// is, and catches up on the batches that were passed over as unchanged.
func (o *output) start() error {
	first := o.group.spans[0]
	if err := o.roll(first.BaseOffset()); err != nil || o.bytes == 0 {
		return err
	}
	unchangedBytes := o.bytes
	o.bytes = 0
	for b, err := range o.round.batches(first, first.BaseOffset()) {
		if err == nil {
			err = o.write(b)
		}
		if err == nil && len(o.aborted) > 0 && o.aborted[0].LastOffset == b.LastOffset() {
			err = o.addAborted(o.aborted[0])
			o.aborted = o.aborted[1:]
		}
		if err != nil || o.bytes == unchangedBytes {
			return err
		}
	}
	return nil
}

func (o *output) write(b batch.Batch) error {
	config := o.round.config
	limits := segment.Limits{Bytes: min(config.SegmentBytes, segment.MaxBytes), IndexBytes: config.SegmentIndexBytes}
	if o.bytes > 0 && !o.current().Fits(int64(len(b)), b.LastOffset(), limits) {
		if err := o.current().Flush(); err != nil {
			return err
		}
		if err := o.roll(b.BaseOffset()); err != nil {
			return err
		}
	}
	if err := o.current().AppendBuffered(b); err != nil {
		return err
	}
	o.bytes += int64(len(b))
	// Left to pile up, these pages would make the final sync hold up every producer's.
	if writeback := o.current().Writeback(); writeback != nil {
		writeback()
	}
	return o.round.writes.add(o.round.ctx, len(b))
}

func (o *output) current() *segment.Segment { return o.segments[len(o.segments)-1] }

func (o *output) roll(baseOffset int64) error {
	s, err := o.round.rewrite.Create(baseOffset)
	if err == nil {
		o.segments = append(o.segments, s)
	}
	return err
}

// swap puts the output in the group's place, if it differs.
func (o *output) swap() error {
	r := o.round
	for _, t := range [...]*throttle{&r.reads, &r.writes} {
		if err := t.settle(r.ctx); err != nil {
			return err
		}
	}
	if o.segments == nil {
		if len(o.group.spans) == 1 {
			return nil
		}
		// Every segment of the group is empty.
		if err := o.start(); err != nil {
			return err
		}
	}
	old := make([]*segment.Segment, len(o.group.spans))
	for i, s := range o.group.spans {
		old[i] = s.Segment
	}
	return r.rewrite.Replace(old, o.segments...)
}
