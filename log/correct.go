package log

import (
	"errors"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/producer"
	"github.com/cordwood/cordwood/segment"
)

// longIdle is the age at which a producer that a snapshot lacks is taken to have expired, and not been missed.
const longIdle = 24 * time.Hour

// intact yields a sealed segment's batches from the one that holds an offset, and fails if it needs Repair.
func (r *Rewrite) intact(s *segment.Segment, from, limit int64) iter.Seq2[batch.Batch, error] {
	return func(yield func(batch.Batch, error) bool) {
		for piece, err := range s.Pieces(from, limit) {
			if err = errors.Join(err, r.ctx.Err()); err == nil && s.Suspect() {
				err = ErrHole
			}
			if !yield(piece.Batch, err) || err != nil {
				return
			}
		}
		if s.Suspect() {
			yield(nil, ErrHole)
		}
	}
}

// correction carries what some producers did in restored batches forward through the log. Whatever was worked
// out while those were missing may be wrong: snapshots, transaction indexes, and the state at the end.
type correction struct {
	*Rewrite
	replayer *replayer
	// producers are those that no snapshot has been found to be right about yet.
	producers map[int64]bool
	// wrong holds, for each snapshot that has to change, its offset and what it should say of them.
	wrong []snapshotPatch
}

type snapshotPatch struct {
	offset int64
	right  *producer.State
	ids    []int64
}

// correctProducers mostly ends at the first snapshot after the restored offsets, which is from before the damage.
func (r *Rewrite) correctProducers(from, until int64, producers map[int64]bool) error {
	l := r.log
	v, err := l.view()
	if err != nil || len(producers) == 0 {
		return err
	}
	c := &correction{Rewrite: r, producers: producers}
	if c.replayer, err = l.replayerAt(v.segments, v.segments.holding(from).BaseOffset()); err != nil {
		return err
	}
	c.replayer.snapshots = nil
	if err := c.replayer.advance(v.segments.limit(v.segments.holding(until - 1))); err != nil {
		return err
	}
	if err := c.compare(); err != nil {
		return err
	}
	// Twice, so that little is left for the last pass, which keeps appends out.
	for pass := 0; pass < 2 && len(c.producers) > 0; pass++ {
		if err := errors.Join(l.Roll(), l.checkpoint()); err != nil {
			return err
		}
		if v, err = l.view(); err == nil {
			err = c.advance(v.segments, v.pinnedBase)
		}
		if err != nil {
			return err
		}
	}
	if err := c.correctEnd(); err != nil {
		return err
	}
	return c.store()
}

// advance rebuilds the indexes of the segments before a base offset, which no sync may be using.
func (c *correction) advance(set segments, until int64) (err error) {
	for _, s := range set.between(c.replayer.offset, until) {
		if len(c.producers) == 0 {
			break
		}
		if err := c.ctx.Err(); err != nil {
			return err
		}
		if !s.Suspect() {
			err = s.RebuildIndexes(c.replayer.findAbort)
		}
		if err == nil && s.Suspect() {
			err = ErrHole
		}
		if c.replayer.offset = set.limit(s); err == nil {
			err = c.compare()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// compare looks at the snapshot where the replayer is, and goes on from it for all other producers.
func (c *correction) compare() error {
	offset, right := c.replayer.offset, c.replayer.state
	stored, err := c.log.snapshotAt(offset)
	if stored == nil {
		return err
	}
	idleSince := c.log.now().Add(-longIdle).UnixMilli()
	maps.DeleteFunc(c.producers, func(id int64, _ bool) bool { return stored.Agrees(right, id, idleSince) })
	if len(c.producers) > 0 {
		patch := snapshotPatch{offset: offset, right: producer.NewState(), ids: slices.Collect(maps.Keys(c.producers))}
		patch.right.Adopt(right, patch.ids)
		stored.Adopt(right, patch.ids)
		c.wrong, c.replayer.state = append(c.wrong, patch), stored
	}
	return nil
}

func (c *correction) correctEnd() error {
	if len(c.producers) == 0 {
		return nil
	}
	l := c.log
	defer l.lockAll()()
	if err := l.usable(); err != nil {
		return err
	}
	if err := errors.Join(l.roll(l.end.offset), l.syncLocked()); err != nil {
		return err
	}
	if err := c.advance(l.segments, l.end.base); err != nil {
		return err
	}
	l.noteChange()
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	l.producers.Adopt(c.replayer.state, slices.Collect(maps.Keys(c.producers)))
	l.findLastStable()
	l.wake()
	return nil
}

// store goes from the end backwards, so that after a crash the next attempt does not stop too soon.
func (c *correction) store() error {
	l := c.log
	if err := l.checkpoint(); err != nil { // It syncs the names of the rebuilt indexes too.
		return err
	}
	for _, patch := range slices.Backward(c.wrong) {
		stored, err := l.snapshotAt(patch.offset)
		if stored != nil {
			stored.Adopt(patch.right, patch.ids)
			err = errors.Join(l.dir.Stage(snapshotName(patch.offset), stored.AppendSnapshot(nil)), l.dir.Sync())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// snapshotAt returns nil if there is no good producer snapshot at the offset.
func (l *Log) snapshotAt(offset int64) (*producer.State, error) {
	r := &replayer{log: l, snapshots: []int64{offset}}
	err := r.loadSnapshot(offset)
	return r.state, err
}
