package cleaner

import (
	"math"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/log"
)

const noHorizon = math.MinInt64

// reason says why a record is removed.
type reason int

const (
	superseded reason = iota
	expiredTombstone
	abortedData
	spentMarker
	keyless
	reasonCount
)

var reasonNames = [reasonCount]string{"superseded", "tombstone", "aborted", "marker", "keyless"}

// removals counts records by reason.
type removals [reasonCount]int64

// filter decides what becomes of each batch of a round. It does no I/O.
type filter struct {
	newest *offsetMap
	// endOffset is where the map ends. Nothing from there on is changed.
	endOffset         int64
	producers         map[int64]log.Producer
	deleteRetentionMs int64
	levels            batch.Levels
	nowMs             int64
	// Tombstones and spent markers from these offsets on stay, for the sake of other replicas.
	tombstonesFrom, markersFrom int64

	// held says that one has.
	held          bool
	removed       removals
	lastHorizonMs int64
	verdicts      []bool // Whether each record of the current batch stays.
}

func newFilter(newest *offsetMap, endOffset int64, config log.Config, producers []log.Producer) *filter {
	f := &filter{
		newest: newest, endOffset: endOffset, producers: make(map[int64]log.Producer, len(producers)),
		deleteRetentionMs: config.DeleteRetention.Milliseconds(), lastHorizonMs: noHorizon, tombstonesFrom: math.MaxInt64, markersFrom: math.MaxInt64,
		levels: batch.Levels{Gzip: config.GzipLevel, LZ4: config.LZ4Level, Zstd: config.ZstdLevel},
	}
	for _, p := range producers {
		f.producers[p.ID] = p
	}
	return f
}

// apply returns what takes the place of b: b itself, another batch, or nil.
func (f *filter) apply(b batch.Batch, m membership) (batch.Batch, error) {
	switch {
	case b.BaseOffset() >= f.endOffset && b.Magic() == batch.CurrentMagic:
		// An older entry states only its last offset, so it may hold records that the map covers.
		return b, nil
	case b.Count() == 0:
		return f.remains(b), nil
	case b.IsControl():
		return f.applyToControl(b, m)
	case m.aborted:
		f.removed[abortedData] += int64(b.Count())
		return f.remains(b), nil
	}
	return f.applyToData(b)
}

// applyToControl keeps a marker for as long as its transaction has batches, and then until a delete
// horizon, for the sake of consumers that read those batches before they went.
func (f *filter) applyToControl(b batch.Batch, m membership) (batch.Batch, error) {
	if _, isMarker := b.Marker(); !isMarker || m.endsBatches {
		return b, nil
	}
	if f.pastHorizon(b) && !f.holds(b, f.markersFrom) {
		f.removed[spentMarker]++
		return f.remains(b), nil
	}
	f.verdicts = append(f.verdicts[:0], true)
	return f.rebuild(b, true, true)
}

func (f *filter) applyToData(b batch.Batch) (batch.Batch, error) {
	pastHorizon := f.pastHorizon(b)
	kept, keepsTombstone := 0, false
	f.verdicts = f.verdicts[:0]
	for record, err := range b.Records() {
		if err != nil {
			return nil, err
		}
		keep := false
		switch {
		case record.Offset >= f.endOffset:
			keep = true
		case record.Key == nil:
			f.removed[keyless]++
		case f.newest.newest(record.Key) > record.Offset:
			f.removed[superseded]++
		case record.Value == nil && pastHorizon && !f.holds(b, f.tombstonesFrom):
			f.removed[expiredTombstone]++
		default:
			keep = true
		}
		if f.verdicts = append(f.verdicts, keep); keep {
			kept++
			keepsTombstone = keepsTombstone || record.Value == nil
		}
	}
	if kept == 0 {
		return f.remains(b), nil
	}
	// A tombstone's time must not start to run while the values that it deletes can still be read,
	// and that is so until the map has covered it.
	expires := keepsTombstone && b.LastOffset() < f.endOffset
	return f.rebuild(b, kept == len(f.verdicts), expires)
}

// rebuild applies the verdicts. A batch that expires gets a delete horizon, unless it has one.
func (f *filter) rebuild(b batch.Batch, keepsAll, expires bool) (batch.Batch, error) {
	horizonMs, hasHorizon := b.DeleteHorizon()
	setHorizon := expires && !hasHorizon
	if setHorizon {
		horizonMs = f.nowMs + f.deleteRetentionMs
	}
	if expires && !f.pastHorizon(b) {
		f.lastHorizonMs = max(f.lastHorizonMs, horizonMs)
	}
	if keepsAll && !setHorizon && b.Magic() == batch.CurrentMagic {
		return b, nil
	}
	next := 0
	return b.Filter(batch.Filter{
		Keep:             func(batch.Record) bool { next++; return f.verdicts[next-1] },
		SetDeleteHorizon: setHorizon, DeleteHorizonMs: horizonMs, Levels: f.levels,
	})
}

func (f *filter) holds(b batch.Batch, from int64) bool {
	f.held = f.held || b.LastOffset() >= from
	return b.LastOffset() >= from
}

// spareReplicas keeps what another replica may still need, given how far all of them have been cleaned. A marker
// is spent once its transaction's records have been superseded, which may be by any that this log has cleaned.
func (f *filter) spareReplicas(cleanedElsewhere, firstDirty int64) {
	if f.tombstonesFrom, f.markersFrom = cleanedElsewhere, cleanedElsewhere; cleanedElsewhere < firstDirty {
		f.markersFrom = 0
	}
}

func (f *filter) pastHorizon(b batch.Batch) bool {
	horizonMs, ok := b.DeleteHorizon()
	return ok && f.nowMs >= horizonMs
}

// remains returns what is left of a batch that keeps no record. That is nothing, unless the header is
// the log's last word on a live producer's sequence or epoch.
func (f *filter) remains(b batch.Batch) batch.Batch {
	p, live := f.producers[b.ProducerID()]
	isLastData := !b.IsControl() && p.LastOffset == b.LastOffset()
	isOnlyEpoch := b.IsControl() && p.LastOffset < 0 && p.Epoch == b.ProducerEpoch()
	if live && (isLastData || isOnlyEpoch) {
		return b.Emptied()
	}
	return nil
}
