package log

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/segment"
)

// A hole is restored in steps that may each be taken again, and its file is renamed last:
//
//  1. The segment is rewritten, with what other replicas offer in the place of the hole's fillers.
//  2. The epochs and the producers' state learn of the batches that are now there.
//  3. The offsets that no replica has get a file of their own, and the hole's file gives its offsets up.

// Restore fills the holes. ask returns the Offer of a replica that has the first of the wanted records, or
// one without Has for the offsets that no replica has, which become a loss. It fails if it cannot tell yet;
// Restore then keeps what it has got, and goes on to the next hole. For this module only.
func (l *Log) Restore(ctx context.Context, ask func(context.Context, Want) (Offer, error)) error {
	var errs []error
	for from := int64(0); ; {
		v, err := l.view()
		hole, found := v.holeFrom(from)
		if err != nil || !found {
			return errors.Join(append(errs, err)...)
		}
		if hole.NextOffset > v.end.base { // As after a truncation.
			err = l.Roll()
		}
		if err == nil {
			err = l.restore(ctx, hole, ask)
		}
		errs, from = append(errs, err), hole.NextOffset
	}
}

// Restored counts the records that Restore has got since the log was opened, by Offer.Source. For this module only.
func (l *Log) Restored() map[string]int64 {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	return maps.Clone(l.restored)
}

// restorer is one attempt at one hole.
type restorer struct {
	*Rewrite
	hole layout.Damaged
	ask  func(context.Context, Want) (Offer, error)
	// first is the answer for firstFrom, got before any copying so that waiting for a replica costs little.
	first     *Offer
	firstFrom int64

	// undecided is why nothing is known from decidedUntil on.
	undecided    error
	decidedUntil int64
	lost         []layout.Damaged
	records      map[string]int64
}

func (l *Log) restore(ctx context.Context, hole layout.Damaged, ask func(context.Context, Want) (Offer, error)) error {
	rewrite, err := l.beginRewrite(ctx)
	if err != nil {
		return err
	}
	defer rewrite.Close()
	v, err := l.view()
	if err != nil || !slices.Contains(v.losses, hole) {
		return err
	}
	r := &restorer{Rewrite: rewrite, hole: hole, ask: ask, decidedUntil: hole.NextOffset, records: map[string]int64{}}
	for s := range v.segments.from(max(hole.FirstOffset, v.Kept())) {
		if s.BaseOffset() >= r.decidedUntil {
			break
		} else if !slices.Contains(r.segments, s) {
			return errSuperseded
		}
		if err := r.restoreSegment(s, v.segments.limit(s)); err != nil {
			return err
		}
	}
	if r.undecided != nil && len(r.records)+len(r.lost) == 0 {
		return r.undecided
	}
	if err := r.learn(hole.FirstOffset, r.decidedUntil); err != nil {
		return err
	}
	return errors.Join(r.settle(), r.undecided)
}

func (r *restorer) isToFill(b batch.Batch) bool {
	return isFiller(b) && b.LastOffset() >= max(r.hole.FirstOffset, r.log.Offsets().Kept()) && b.BaseOffset() < r.decidedUntil
}

// offer asks for the offsets of a filler from one on.
func (r *restorer) offer(from int64, filler batch.Batch) (Offer, error) {
	if r.first != nil && from == r.firstFrom {
		return *r.first, nil
	}
	v, err := r.log.view()
	if err != nil {
		return Offer{}, err
	}
	offer, err := r.ask(r.ctx, v.want(from, filler.LastOffset()+1))
	if err == nil && (offer.Until <= from || offer.Until > filler.LastOffset()+1) {
		err = fmt.Errorf("%w: an offer from offset %d ends at %d", kerr.CorruptMessage, from, offer.Until)
	}
	return offer, err
}

func (r *restorer) restoreSegment(s *segment.Segment, limit int64) error {
	l := r.log
	r.first = nil
	for b, err := range r.intact(s, r.hole.FirstOffset, limit) {
		if err != nil || b.BaseOffset() >= r.hole.NextOffset {
			return err
		}
		if r.isToFill(b) {
			r.firstFrom = max(b.BaseOffset(), l.Offsets().Kept())
			offer, err := r.offer(r.firstFrom, b)
			if err != nil {
				r.undecided, r.decidedUntil = err, r.firstFrom
				return nil
			}
			r.first = &offer
			return r.refill(s, limit)
		}
	}
	return nil
}

// refill is step 1.
func (r *restorer) refill(s *segment.Segment, limit int64) error {
	l := r.log
	info, err := s.Info()
	if err != nil {
		return err
	}
	// The other replica may have been compacted less.
	if l.config.Load().Compact && l.FirstDirtyOffset() > s.BaseOffset() {
		r.SetFirstDirtyOffset(s.BaseOffset())
		if err := l.checkpoint(); err != nil {
			return err
		}
	}
	m, err := r.newMender(s)
	if err != nil {
		return err
	}
	for b, err := range r.intact(s, s.BaseOffset(), limit) {
		if err == nil && r.isToFill(b) {
			err = r.fill(m, b)
		} else if err == nil {
			err = m.write(b)
		}
		if err != nil {
			return err
		}
	}
	return r.replace([]*segment.Segment{s}, r.drafts, info.ModTime)
}

// fill writes what takes the place of a filler.
func (r *restorer) fill(m *mender, filler batch.Batch) error {
	until := filler.LastOffset() + 1
	m.nextOffset = filler.BaseOffset()
	for from := max(m.nextOffset, r.log.Offsets().Kept()); from < until; {
		offer, err := r.offer(from, filler)
		if err != nil {
			r.undecided, r.decidedUntil = err, from
			return errors.Join(m.fillUntil(from), m.fillUntil(until))
		}
		if offer.Has {
			err = r.take(m, offer)
		} else {
			r.concede(from, offer.Until)
			err = m.fillUntil(offer.Until)
		}
		if from = offer.Until; err != nil {
			return err
		}
	}
	return m.fillUntil(until)
}

func (r *restorer) take(m *mender, offer Offer) error {
	size := 0
	r.records[offer.Source] += 0
	for b := range batch.Whole(offer.Batches) {
		if size += len(b); isFiller(b) {
			continue
		}
		if !b.ChecksumOK() || b.BaseOffset() < m.nextOffset || b.LastOffset() < b.BaseOffset() || b.LastOffset() >= offer.Until {
			return fmt.Errorf("%w: %s offers a batch that cannot follow offset %d", kerr.CorruptMessage, offer.Source, m.nextOffset-1)
		}
		if err := m.write(b); err != nil {
			return err
		}
		r.records[offer.Source] += int64(b.Count())
	}
	if size < len(offer.Batches) {
		return fmt.Errorf("%w: %s offers bytes that are no batch", kerr.CorruptMessage, offer.Source)
	}
	return nil
}

func (r *restorer) concede(from, until int64) {
	if last := len(r.lost) - 1; last >= 0 && r.lost[last].NextOffset == from {
		r.lost[last].NextOffset = until
	} else {
		r.lost = append(r.lost, layout.Damaged{FirstOffset: from, NextOffset: until, Checksum: r.hole.Checksum, Final: true})
	}
}

// learn is step 2. It goes by the segments, since an earlier attempt may have put the batches there.
func (r *restorer) learn(from, until int64) error {
	l := r.log
	v, err := l.view()
	if err != nil {
		return err
	}
	producers := map[int64]bool{}
	for s := range v.segments.from(from) {
		if s.BaseOffset() >= until {
			break
		}
		for b, err := range r.intact(s, from, v.segments.limit(s)) {
			if err != nil {
				return err
			} else if b.BaseOffset() >= until {
				break
			}
			if b.ProducerID() >= 0 {
				producers[b.ProducerID()] = true
			}
			l.learnEpoch(b.LeaderEpoch(), b.BaseOffset())
		}
	}
	if err := l.checkpoint(); err != nil {
		return err
	}
	return r.correctProducers(from, until, producers)
}

// learnEpoch is for an epoch whose first batches were damaged when recovery read them.
func (l *Log) learnEpoch(epoch int32, offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if epoch <= l.epochs.at(offset) || offset < l.start {
		return
	}
	later := slices.DeleteFunc(slices.Clone(l.epochs), func(e checkpoint.Epoch) bool { return e.Epoch <= epoch })
	l.noteChange()
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	l.epochs = append(l.epochs.before(offset).with(epoch, offset), later...)
}

// settle is step 3.
func (r *restorer) settle() error {
	l, rest := r.log, r.hole
	rest.FirstOffset = r.decidedUntil
	for _, lost := range r.lost {
		if lost.FirstOffset == r.hole.FirstOffset && lost.NextOffset == r.hole.NextOffset {
			rest = lost
		} else if err := errors.Join(l.createEmpty(lost.Name()), l.dir.Sync()); err != nil {
			return err
		} else {
			l.addLoss(lost)
		}
	}
	if err := errors.Join(l.renameLoss(r.hole, rest), l.dir.Sync()); err != nil {
		return err
	}
	logger := l.logger.With("partition", l.name, "kept_in", l.dir.Path(rest.Name()))
	for _, source := range slices.Sorted(maps.Keys(r.records)) {
		logger.Warn("restored damaged records from another replica", "source", source, "records", r.records[source],
			"first_offset", r.hole.FirstOffset, "last_offset", r.decidedUntil-1)
		l.stateMu.Lock()
		if l.restored == nil {
			l.restored = map[string]int64{}
		}
		l.restored[source] += r.records[source]
		l.stateMu.Unlock()
	}
	for _, lost := range r.lost {
		logger.Error("records are lost to damage, and no replica has them", "first_offset", lost.FirstOffset, "last_offset", lost.NextOffset-1)
	}
	return nil
}

// checkpoint makes the log's state durable, with that which only the journal's snapshot keeps.
func (l *Log) checkpoint() error {
	if l.journal != nil {
		return l.journal.Checkpoint()
	}
	return l.Sync()
}
