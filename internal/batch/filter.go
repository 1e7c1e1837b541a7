package batch

// Filter says how Batch.Filter changes a batch.
type Filter struct {
	// Keep is asked once about each record, in order.
	Keep func(Record) bool
	// SetDeleteHorizon gives the result DeleteHorizonMs as its horizon. Otherwise it has the original's.
	SetDeleteHorizon bool
	DeleteHorizonMs  int64
	Levels           Levels
}

// Filter returns a new magic 2 batch with some of the records of the whole batch b. They keep their
// offsets and timestamps, and the batch its offset range, producer, sequences, flags and codec. If
// no record is kept the result is b.Emptied().
func (b Batch) Filter(f Filter) (Batch, error) {
	fields := b.fields()
	fields.Levels = f.Levels
	builder := NewBuilder(fields)
	h := builder.header
	h.setAttributes(b.attributes())
	if horizon, ok := b.DeleteHorizon(); ok || f.SetDeleteHorizon {
		if f.SetDeleteHorizon {
			horizon = f.DeleteHorizonMs
		}
		h.setAttributes(h.attributes() | deleteHorizonBit)
		h.putInt64(baseTimestampAt, horizon)
	}

	for r, err := range b.Records() {
		if err != nil {
			return nil, err
		}
		if !f.Keep(r) {
			continue
		}
		if b.isLegacy() && h.Count() == 0 {
			// An old entry states only its last offset.
			h.SetBaseOffset(min(r.Offset, b.LastOffset()))
		}
		builder.add(r)
	}
	if h.Count() == 0 {
		return b.Emptied(), nil
	}
	h.putInt32(lastOffsetDeltaAt, int32(b.LastOffset()-h.BaseOffset()))
	return builder.Build()
}

// Emptied returns a bare magic 2 header that keeps b's place in a log: its offsets, its producer and
// sequences, and its max timestamp.
func (b Batch) Emptied() Batch {
	h := b.fields().header()
	h.setAttributes(b.attributes() &^ (codecMask | deleteHorizonBit))
	h.putInt32(lastOffsetDeltaAt, int32(b.LastOffset()-b.BaseOffset()))
	h.putInt64(maxTimestampAt, b.MaxTimestamp())
	h.seal()
	return h
}
