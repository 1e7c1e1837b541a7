package log

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/segment"
)

// maxReadAttempts bounds how often a read starts over because a segment was replaced under it.
const maxReadAttempts = 8

// Isolation says where reads end.
type Isolation int8

const (
	// ReadUncommitted ends at the high watermark.
	ReadUncommitted Isolation = iota
	// ReadCommitted ends at the last stable offset.
	ReadCommitted
	// ReadAll ends at the end of the log, and so shows records that a crash may take back.
	ReadAll
)

// ReadOptions limits a read.
type ReadOptions struct {
	// MaxBytes may cut the last batch short. If it is less than the first batch, nothing is read, unless
	// AtLeastOneBatch is set.
	MaxBytes        int64
	AtLeastOneBatch bool
	Isolation       Isolation
}

// Fetched is the result of a read.
type Fetched struct {
	Offsets Offsets
	// Batches come from one segment. The first may start before the offset that was asked for. The
	// caller must release them.
	Batches segment.Slice
	// Aborted lists, for ReadCommitted, the aborted transactions that the batches may belong to.
	Aborted []index.AbortedTxn
	// More says that a read from the end of the batches would return others at once.
	More bool
}

// view is the log at one moment.
type view struct {
	Offsets
	segments           segments
	epochs             epochs
	highWatermark, end mark
	pinnedBase         int64
	era                uint64
	losses             []layout.Damaged
	mayHaveSuspects    bool
	// replica is the log if it has Config.Replicated, and so must not pass over damage.
	replica *Log
}

func (l *Log) view() (view, error) {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	v := view{
		Offsets: l.offsets(), segments: l.segments, epochs: l.epochs,
		highWatermark: l.highWatermark, end: l.end, pinnedBase: l.pinnedBase, era: l.era,
		losses: l.losses, mayHaveSuspects: l.hasSuspects.Load() || l.repairing.Load() > 0,
	}
	if l.config.Load().Replicated {
		v.replica = l
	}
	return v, l.usable()
}

// bound returns where reads end.
func (v *view) bound(isolation Isolation) mark {
	switch {
	case isolation == ReadAll:
		return v.end
	case isolation == ReadCommitted && v.LastStable < v.HighWatermark:
		return mark{offset: v.LastStable, base: unknownBase}
	}
	return v.highWatermark
}

// reading runs read on a view, and on a newer one if it meets a segment that has been closed since.
func reading[T int64 | Fetched | TimestampOffset | Proposal | Offer](l *Log, read func(view) (T, error)) (result T, err error) {
	l.truncation.RLock()
	defer l.truncation.RUnlock()
	for range maxReadAttempts {
		var v view
		if v, err = l.view(); err != nil {
			return result, err
		}
		if result, err = read(v); !errors.Is(err, fs.ErrClosed) {
			break
		}
	}
	return result, err
}

// Read returns batches from the one that holds offset, or from the next if that has been removed. An
// offset outside the log gives kerr.OffsetOutOfRange, with Offsets filled in.
func (l *Log) Read(offset int64, options ReadOptions) (Fetched, error) {
	return reading(l, func(v view) (Fetched, error) { return v.read(offset, options) })
}

func (v *view) read(offset int64, options ReadOptions) (Fetched, error) {
	fetched, err := v.find(offset, options)
	if err != nil || fetched.Batches.Len() == 0 {
		return fetched, err
	}
	return v.complete(fetched, offset, options.Isolation)
}

func (v *view) find(offset int64, options ReadOptions) (Fetched, error) {
	fetched := Fetched{Offsets: v.Offsets}
	if offset < v.Start || offset > v.End {
		return fetched, fmt.Errorf("%w: offset %d is not between %d and %d", kerr.OffsetOutOfRange, offset, v.Start, v.End)
	}
	bound, err := v.beforeHoles(offset, options.Isolation)
	if err != nil {
		return fetched, err
	}
	for from := offset; from < bound.offset && fetched.Batches.Len() == 0 && !fetched.More; {
		s := v.segments.active
		r := segment.Range{From: offset, Until: bound.offset, MaxBytes: options.MaxBytes, AtLeastOneBatch: options.AtLeastOneBatch}
		if from >= s.BaseOffset() {
			if from = bound.offset; bound.base == s.BaseOffset() {
				r.UntilPosition = index.Position(bound.position)
			}
		} else {
			s = v.segments.holding(from)
			from = v.segments.limit(s)
		}
		if fetched.Batches, fetched.More, err = s.Read(r); err == nil && v.replica != nil {
			if err = v.checkWhole(s, fetched.Batches.Len() == 0 && !fetched.More); err != nil {
				fetched.Batches.Release()
			}
		}
		if err != nil {
			return Fetched{Offsets: v.Offsets}, err
		}
		fetched.More = fetched.More || fetched.Batches.Len() > 0 && from < bound.offset
	}
	if bound.offset < v.bound(options.Isolation).offset {
		if fetched.Batches.Len() == 0 && !fetched.More {
			return fetched, ErrHole
		}
		fetched.More = true
	}
	return fetched, nil
}

// complete does what an isolation level needs beyond the batches. After an error they are released.
func (v *view) complete(fetched Fetched, offset int64, isolation Isolation) (_ Fetched, err error) {
	switch isolation {
	case ReadUncommitted:
	case ReadAll:
		// A truncation may put other bytes there while these are being sent.
		fetched.Batches, err = fetched.Batches.InMemory()
	case ReadCommitted:
		var until int64
		if until, err = fetched.Batches.OffsetBound(); err == nil {
			fetched.Aborted, err = v.segments.aborted(offset, min(until, v.LastStable))
		}
		if err != nil {
			fetched.Batches.Release()
		}
	}
	if err != nil {
		return Fetched{Offsets: v.Offsets}, err
	}
	return fetched, nil
}

// aborted lists the aborted transactions that have records or their marker from one offset until another.
func (set segments) aborted(from, until int64) ([]index.AbortedTxn, error) {
	var found []index.AbortedTxn
	for s := range set.from(from) {
		for txn, err := range s.Aborted(from) {
			if err != nil {
				return nil, err
			}
			if txn.FirstOffset < until {
				found = append(found, txn)
			}
			if txn.LastStableOffset >= until {
				return found, nil
			}
		}
	}
	return found, nil
}
