package browse

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/log"
)

const (
	// A scan that goes forward doubles its reads between these sizes.
	firstReadBytes = 8 << 10
	maxReadBytes   = 512 << 10
	// recordCostBytes is charged for each record beyond its contents, so that empty ones are not free.
	recordCostBytes = 32
)

// scan looks through one partition's span, and narrows its rest as it goes.
type scan struct {
	request *extension.BrowseRequest
	filter  *filter
	page    *page
	rest    extension.Rest
	// budgetBytes pays for batches as they are stored, and again for their records.
	budgetBytes int

	log        *log.Log
	lastStable int64
	found      []extension.BrowsedRecord
	scanned    int
}

// chunk is batches from one read.
type chunk struct {
	data    []byte
	aborted []index.AbortedTxn
}

func (s *scan) run(ctx context.Context, l *log.Log) (err error) {
	if ctx.Err() != nil && s.rest.SinceMs != nil {
		return ctx.Err() // The search for a time reads the disk, so it is left to the next request.
	}
	var offsets log.Offsets
	if s.rest, offsets, err = resolve(l, s.rest.Span, s.request.Committed); err != nil {
		return err
	}
	s.log, s.lastStable = l, offsets.LastStable
	for readBytes := int64(firstReadBytes); err == nil && s.goesOn(ctx); readBytes = min(2*readBytes, maxReadBytes) {
		if s.request.Backward {
			err = s.stepBack()
		} else {
			err = s.stepForward(ctx, readBytes)
		}
	}
	return err
}

func (s *scan) goesOn(ctx context.Context) bool {
	return s.rest.From < s.rest.Until && !s.hasEnough() && s.budgetBytes > 0 && ctx.Err() == nil
}

func (s *scan) hasEnough() bool {
	return len(s.found) >= s.page.limit || len(s.found) > 0 && s.page.excludes(s.found[len(s.found)-1].Timestamp)
}

// read returns batches from the one that holds an offset, or from the next. It returns none at the end of the log.
func (s *scan) read(offset, maxBytes int64) (chunk, error) {
	options := log.ReadOptions{MaxBytes: maxBytes, AtLeastOneBatch: true}
	if offset < s.lastStable {
		options.Isolation = log.ReadCommitted // For the list of aborted transactions.
	}
	fetched, err := s.log.Read(offset, options)
	if err != nil {
		return chunk{}, err
	}
	defer fetched.Batches.Release()
	if fetched.Batches.Len() == 0 && offset < s.lastStable {
		return s.read(s.lastStable, maxBytes)
	}
	data, err := fetched.Batches.AppendTo(nil)
	if err != nil || len(data) == 0 {
		return chunk{}, err
	}
	s.budgetBytes -= len(data)
	if size, plausible := batch.Peek(data); !plausible || size > len(data) || batch.Batch(data).LastOffset() < offset {
		return chunk{}, damagedAt(offset)
	}
	return chunk{data, fetched.Aborted}, nil
}

func damagedAt(offset int64) error { return fmt.Errorf("the batch at offset %d is damaged", offset) }

func (s *scan) stepForward(ctx context.Context, maxBytes int64) error {
	c, err := s.read(s.rest.From, maxBytes)
	if err == nil && c.data == nil {
		s.rest.From = s.rest.Until
	}
	for b := range batch.Whole(c.data) {
		next := b.LastOffset() + 1
		err := s.visit(b, c.aborted, func(r batch.Record, outcome extension.Outcome) bool {
			s.found = append(s.found, s.excerpt(b, r, outcome))
			if s.hasEnough() {
				next = r.Offset + 1
			}
			return !s.hasEnough()
		})
		if err != nil {
			return s.failWithin(err)
		}
		if s.rest.From = min(max(next, s.rest.From), s.rest.Until); !s.goesOn(ctx) {
			break
		}
	}
	return err
}

// failWithin keeps the records that a batch gave before it failed from being found again.
func (s *scan) failWithin(err error) error {
	if len(s.found) > 0 {
		s.rest.From = max(s.rest.From, s.found[len(s.found)-1].Offset+1)
	}
	return err
}

func (s *scan) stepBack() error {
	c, first, err := s.lastBatch()
	if err != nil {
		return err
	}
	if c.data == nil {
		s.rest.Until = s.rest.From
		return nil
	}
	// A batch can only be read forward. Counting its matches first saves copying all those that a later one displaces.
	b, room, matches := batch.Batch(c.data), s.page.limit-len(s.found), 0
	if err := s.visit(b, c.aborted, func(batch.Record, extension.Outcome) bool { matches++; return true }); err != nil {
		return err
	}
	var last []extension.BrowsedRecord
	if scanned, left := s.scanned, matches; matches > 0 {
		err = s.visit(b, c.aborted, func(r batch.Record, outcome extension.Outcome) bool {
			if left--; left < room {
				last = append(last, s.excerpt(b, r, outcome))
			}
			return left > 0
		})
		if s.scanned = scanned; err != nil {
			return err
		}
	}
	if s.rest.Until = max(first, s.rest.From); matches > room {
		s.rest.Until = last[0].Offset
	}
	slices.Reverse(last)
	s.found = append(s.found, last...)
	return nil
}

// lastBatch finds the last batch with offsets in the rest, and the first offset that it covers. Compaction leaves
// gaps, so it gallops back until it meets one, and then bisects.
func (s *scan) lastBatch() (found chunk, first int64, _ error) {
	low, high := s.rest.From, s.rest.Until
	for step := int64(1); low < high; step = 2 * min(step, math.MaxInt64/2) {
		at := high - min(step, high-low)
		if found.data != nil {
			at = low + (high-low)/2
		}
		c, err := s.read(at, 1)
		if err != nil {
			return chunk{}, 0, err
		}
		if base := firstOffset(c.data); base >= s.rest.Until {
			high = at
		} else {
			found, first, low = c, base, batch.Batch(c.data).LastOffset()+1
		}
	}
	return found, first, nil
}

func firstOffset(b batch.Batch) int64 {
	if b == nil {
		return math.MaxInt64
	}
	first := b.BaseOffset()
	if b.Magic() < batch.CurrentMagic { // Its header has the last of the offsets inside.
		_ = b.VisitInLane(func(r batch.Record) bool { first = min(first, r.Offset); return false }) // The visit that follows reports it.
	}
	return first
}

// visit shows match the records of a batch that are in the rest and pass the filter, until it returns false.
func (s *scan) visit(b batch.Batch, aborted []index.AbortedTxn, match func(batch.Record, extension.Outcome) bool) error {
	if !b.ChecksumOK() {
		return damagedAt(b.BaseOffset())
	}
	outcome := s.outcome(b, aborted)
	if b.IsControl() || s.request.Committed && outcome == extension.Aborted {
		return nil
	}
	return b.VisitInLane(func(r batch.Record) bool {
		s.budgetBytes -= recordCostBytes + len(r.Key) + len(r.Value)
		if r.Offset < s.rest.From || r.Offset >= s.rest.Until {
			return r.Offset < s.rest.Until
		}
		s.scanned++
		return !s.filter.passes(r) || match(r, outcome)
	})
}

func (s *scan) outcome(b batch.Batch, aborted []index.AbortedTxn) extension.Outcome {
	switch {
	case !b.IsTransactional():
		return ""
	case b.BaseOffset() >= s.lastStable:
		return extension.Unstable
	case slices.ContainsFunc(aborted, func(txn index.AbortedTxn) bool {
		return txn.ProducerID == b.ProducerID() && txn.FirstOffset <= b.LastOffset() && b.BaseOffset() <= txn.LastOffset
	}):
		return extension.Aborted
	}
	return extension.Committed
}
