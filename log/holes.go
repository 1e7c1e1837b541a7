package log

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/segment"
)

const (
	// maxOfferBytes bounds an Offer, unless it is of one batch.
	maxOfferBytes = 2 << 20
	// maxWantEpochs bounds the epochs of a Want.
	maxWantEpochs = 100
)

// ErrHole is the error of a read that would pass over damage in a log with Config.Replicated. Clients retry it.
// For this module only.
var ErrHole = fmt.Errorf("%w: this replica is damaged there, and waits to be repaired", kerr.ReplicaNotAvailable)

// Holes lists the records that damage has cost a log with Config.Replicated, and that another replica may have.
// Reads fail there until Restore has got them back, or has made a loss of them. For this module only.
func (l *Log) Holes() []Loss {
	v, _ := l.view()
	var holes []Loss
	for _, d := range v.losses {
		if v.isHole(d) {
			holes = append(holes, l.lossOf(d))
		}
	}
	return holes
}

// Damaged reports whether the log has holes, or segments that wait for Repair.
func (l *Log) Damaged() bool {
	// In this order, since Repair turns a suspect segment into a hole.
	if v, _ := l.view(); v.hasSuspectFrom(v.Kept()) {
		return true
	}
	v, _ := l.view()
	_, found := v.holeFrom(0)
	return found
}

func (v *view) isHole(d layout.Damaged) bool {
	return v.replica != nil && !d.Final && d.NextOffset > max(d.FirstOffset, v.Kept())
}

// holeFrom returns the first hole that ends after an offset.
func (v *view) holeFrom(offset int64) (first layout.Damaged, found bool) {
	for _, d := range v.losses {
		if v.isHole(d) && d.NextOffset > offset && (!found || d.FirstOffset < first.FirstOffset) {
			first, found = d, true
		}
	}
	return first, found
}

func (v *view) hasSuspectFrom(offset int64) bool {
	if !v.mayHaveSuspects {
		return false
	}
	for s := range v.segments.from(offset) {
		if s.Suspect() && (s != v.segments.active || v.end.position > 0) {
			return true
		}
	}
	return false
}

// beforeHoles returns where a replica's read from an offset has to end.
func (v *view) beforeHoles(offset int64, isolation Isolation) (mark, error) {
	bound := v.bound(isolation)
	if v.replica == nil || offset >= bound.offset {
		return bound, nil
	}
	// What is missing may be the marker that aborts the records before it.
	hole, found := v.holeFrom(offset)
	switch {
	case found && hole.FirstOffset <= offset, isolation == ReadCommitted && (found || v.hasSuspectFrom(offset)):
		return bound, ErrHole
	case found && hole.FirstOffset < bound.offset:
		return mark{offset: hole.FirstOffset, base: unknownBase}, nil
	}
	return bound, nil
}

// checkWhole follows a replica's read of a segment, which has left out whatever is damaged. ranOut says that
// the segment had nothing from the offset on.
func (v *view) checkWhole(s *segment.Segment, ranOut bool) error {
	if ranOut && s != v.segments.active {
		_ = v.replica.verifyEnd(s, v.segments.limit(s)) // It makes a short segment suspect.
	}
	if s.Suspect() {
		return ErrHole
	}
	return nil
}

// isFiller reports whether a batch does nothing but take offsets.
func isFiller(b batch.Batch) bool { return b.Count() == 0 && b.ProducerID() < 0 }

// Want asks another replica for the records from one offset until another. For this module only.
type Want struct {
	From, Until int64
	// Epochs are the asker's from From on. The last of them ends at End.
	Epochs []checkpoint.Epoch
	End    int64
}

// Offer answers a Want for its offsets up to Until. For this module only.
type Offer struct {
	Until int64
	// SameHistory says that the two logs are known to have had the same records there.
	SameHistory bool
	// Has says that Batches are all that there should be, which after compaction may be none.
	Has     bool
	Batches []byte
	// Source is the caller's name for the replica.
	Source string
}

func (v *view) want(from, until int64) Want {
	w := Want{From: from, Until: until, Epochs: v.epochs.from(from), End: v.End}
	if len(w.Epochs) > maxWantEpochs {
		w.Epochs, w.End = w.Epochs[:maxWantEpochs], w.Epochs[maxWantEpochs].StartOffset
	}
	return w
}

// sharedUntil returns how far two logs are known to be the same: an epoch has one leader, so logs that have
// an offset in the same epoch agree on all before it too.
func (v *view) sharedUntil(w Want) (shared int64) {
	endOf := func(e epochs, i int, end int64) int64 {
		if i+1 < len(e) {
			return e[i+1].StartOffset
		}
		return end
	}
	for i, theirs := range w.Epochs {
		j, found := slices.BinarySearchFunc(v.epochs, theirs.Epoch, func(e checkpoint.Epoch, epoch int32) int { return cmp.Compare(e.Epoch, epoch) })
		if !found {
			continue
		}
		if end := min(endOf(w.Epochs, i, w.End), endOf(v.epochs, j, v.End)); end > max(theirs.StartOffset, v.epochs[j].StartOffset) {
			shared = max(shared, end)
		}
	}
	return shared
}

// Offer answers another replica's Restore. After an error it is not known what this log has. For this module only.
func (l *Log) Offer(w Want) (Offer, error) {
	if w.From < 0 || w.Until <= w.From || len(w.Epochs) > maxWantEpochs {
		return Offer{}, fmt.Errorf("%w: it takes some offsets, and at most %d epochs", kerr.InvalidRequest, maxWantEpochs)
	}
	return reading(l, func(v view) (Offer, error) {
		offer := Offer{Until: min(w.Until, v.sharedUntil(w)), SameHistory: true}
		if w.From < v.Kept() {
			return Offer{Until: min(w.Until, v.Kept())}, nil
		} else if offer.Until <= w.From {
			return Offer{Until: w.Until}, nil
		}
		for _, d := range v.losses {
			if d.FirstOffset <= w.From && w.From < d.NextOffset {
				offer.Until = min(offer.Until, d.NextOffset)
				return offer, nil
			} else if w.From < d.FirstOffset && d.FirstOffset < d.NextOffset {
				offer.Until = min(offer.Until, d.FirstOffset)
			}
		}
		v.end, v.Start, offer.Has = mark{offset: offer.Until, base: unknownBase}, v.Kept(), true
		fetched, err := v.find(w.From, ReadOptions{MaxBytes: maxOfferBytes, AtLeastOneBatch: true, Isolation: ReadAll})
		if err == nil {
			offer.Batches, err = v.appendChecked(nil, w.From, fetched.Batches)
		}
		for b := range batch.Whole(offer.Batches) {
			offer.Until = b.LastOffset() + 1
		}
		return offer, err
	})
}

// renameLoss has the file of some damage say something else, durably after the next sync of the directory.
// The turn is held.
func (l *Log) renameLoss(old, next layout.Damaged) error {
	if err := l.dir.Rename(old.Name(), next.Name()); err != nil {
		return err
	}
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	l.losses = append(slices.DeleteFunc(slices.Clone(l.losses), func(d layout.Damaged) bool { return d == old || d == next }), next)
	return nil
}

// clipLosses takes back what is said of offsets that a replica is about to use again.
func (l *Log) clipLosses() error {
	for _, d := range l.losses {
		clipped := d
		clipped.NextOffset = max(d.FirstOffset, min(d.NextOffset, l.end.offset))
		if clipped != d && l.config.Load().Replicated {
			if err := l.renameLoss(d, clipped); err != nil {
				return err
			}
		}
	}
	return nil
}

// SetCleanedElsewhere says that every other replica has a FirstDirtyOffset of at least this. For this module only.
func (l *Log) SetCleanedElsewhere(offset int64) {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	l.cleanedElsewhere = offset
}

// CleanedElsewhere returns what was last set, 0 before that, and the largest offset without Config.Replicated.
// From there on, another replica may still have the records that a tombstone or a marker cancels. For this module only.
func (l *Log) CleanedElsewhere() int64 {
	if !l.config.Load().Replicated {
		return math.MaxInt64
	}
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	return l.cleanedElsewhere
}
