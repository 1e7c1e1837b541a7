package segment

import (
	"errors"
	"fmt"
	"iter"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
)

// Verify checks every batch below limitOffset, and every index entry against the batches. It returns a
// *CorruptError or an error that wraps index.ErrCorrupt at the first fault, and the segment is then
// Suspect. It shows each good batch to visit, and stops if that fails. It never writes.
//
// For a sealed segment, limitOffset is the next one's base offset. For an active one it is a next offset
// that the segment has had, and appends may go on meanwhile.
func (s *Segment) Verify(limitOffset int64, sealed bool, visit func(batch []byte) error) error {
	x, err := s.load()
	if err != nil {
		return err
	}
	check := newIndexCheck(x)
	defer check.close()
	for piece, err := range s.Pieces(s.baseOffset, limitOffset) {
		if err != nil {
			return err
		}
		if piece.Batch == nil {
			return s.corrupt(int64(piece.Position), piece.Reason)
		}
		check.batch(piece.Position, piece.Batch)
		if err := visit(piece.Batch); err != nil {
			return err
		}
		if !sealed && batch.Batch(piece.Batch).LastOffset()+1 >= limitOffset {
			break
		}
	}
	if err = check.finish(sealed); err == nil && x.file(offsetFile) == nil && s.stillUses(x) {
		err = fmt.Errorf("%w: the index files are missing or do not match the batches", index.ErrCorrupt)
	}
	if errors.Is(err, index.ErrCorrupt) {
		s.MarkSuspect()
		return fmt.Errorf("indexes of %s: %w", s.data.Path(), err)
	}
	return err
}

// stillUses waits for any rebuild, whose indexes have no files only while it lasts.
func (s *Segment) stillUses(x *indexes) bool {
	s.indexMu.Lock()
	defer s.indexMu.Unlock()
	return s.indexes.Load() == x
}

// cursor walks an index in step with the batches.
type cursor[E index.Entry[E]] struct {
	entry E
	more  bool
	err   error
	next  func() (E, error, bool)
	stop  func()
}

func newCursor[E index.Entry[E]](x *index.Index[E]) *cursor[E] {
	c := new(cursor[E])
	c.next, c.stop = iter.Pull2(x.From(0))
	c.advance()
	return c
}

func (c *cursor[E]) advance() {
	c.entry, c.err, c.more = c.next()
	c.more = c.more && c.err == nil
}

func (c *cursor[E]) reject(why string) {
	c.err, c.more = fmt.Errorf("%w: entry %+v %s", index.ErrCorrupt, c.entry, why), false
}

func (c *cursor[E]) finish(sealed bool) error {
	if c.more && sealed {
		c.reject("is beyond the last batch")
	}
	return c.err
}

// indexCheck accepts any index that leads lookups to the right place, not only the one we would write:
// Kafka's entries depend on its version and on when it restarted.
type indexCheck struct {
	offsets *cursor[index.OffsetEntry]
	times   *cursor[index.TimeEntry]
	aborts  *cursor[index.AbortedTxn]

	largest, largestIndexed int64
	inTransaction           map[int64]bool
	err                     error
}

func newIndexCheck(x *indexes) *indexCheck {
	return &indexCheck{
		offsets: newCursor(x.offsets), times: newCursor(x.times), aborts: newCursor(x.aborts),
		largest: noTimestamp, largestIndexed: noTimestamp, inTransaction: map[int64]bool{}, err: x.abortsErr,
	}
}

func (c *indexCheck) close() {
	c.offsets.stop()
	c.times.stop()
	c.aborts.stop()
}

func (c *indexCheck) batch(position index.Position, b batch.Batch) {
	if o := c.offsets; o.more && o.entry.Position <= position {
		if o.entry.Position < position || b.Magic() >= 2 && o.entry.Offset < b.BaseOffset() {
			o.reject("does not point to a batch at or before its offset")
		} else {
			o.advance()
		}
	}
	c.largest = max(c.largest, b.MaxTimestamp())
	for t := c.times; t.more && t.entry.Offset <= b.LastOffset(); {
		if c.largestIndexed = t.entry.Timestamp; t.entry.Timestamp != c.largest {
			t.reject(fmt.Sprintf("should have timestamp %d", c.largest))
		} else {
			t.advance()
		}
	}
	if b.IsTransactional() || c.aborts.more {
		c.transaction(b)
	}
}

func (c *indexCheck) transaction(b batch.Batch) {
	marker, isMarker := b.Marker()
	isAbort := isMarker && !marker.Commit
	switch a := c.aborts; {
	case a.more && a.entry.LastOffset <= b.LastOffset():
		if a.entry.LastOffset != b.LastOffset() || a.entry.ProducerID != b.ProducerID() || !b.IsControl() || isMarker && !isAbort {
			a.reject("is not at its producer's abort marker")
		} else {
			a.advance()
		}
	case isAbort && c.inTransaction[b.ProducerID()] && c.err == nil:
		c.err = fmt.Errorf("%w: the abort at offset %d has no entry", index.ErrCorrupt, b.LastOffset())
	}
	if b.IsControl() {
		delete(c.inTransaction, b.ProducerID())
	} else if b.IsTransactional() {
		c.inTransaction[b.ProducerID()] = true
	}
}

func (c *indexCheck) finish(sealed bool) error {
	err := errors.Join(c.offsets.finish(sealed), c.times.finish(sealed), c.aborts.finish(sealed))
	if err == nil && sealed && c.largest != c.largestIndexed {
		return fmt.Errorf("%w: the largest timestamp, %d, has no entry", index.ErrCorrupt, c.largest)
	}
	if err == nil {
		return c.err
	}
	return err
}
