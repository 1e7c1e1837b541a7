package log

import (
	"cmp"
	"math"
	"slices"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/segment"
)

// TimestampOffset is a record that was found by its time. If there is none, every field is -1.
type TimestampOffset struct {
	Offset, Timestamp int64
	LeaderEpoch       int32
}

var noRecord = TimestampOffset{Offset: -1, Timestamp: -1, LeaderEpoch: noEpoch}

// OffsetForTime finds the first readable record whose timestamp, in milliseconds, is at least the given one.
func (l *Log) OffsetForTime(timestamp int64, isolation Isolation) (TimestampOffset, error) {
	return reading(l, func(v view) (TimestampOffset, error) {
		found, err := v.offsetForTime(timestamp, isolation)
		// The first may be among those that are missing.
		hole, hasHole := v.holeFrom(v.Start)
		if hasHole && (found == noRecord || found.Offset > hole.FirstOffset) || v.replica != nil && v.hasSuspectFrom(v.Start) {
			return noRecord, ErrHole
		}
		return found, err
	})
}

func (v *view) offsetForTime(timestamp int64, isolation Isolation) (TimestampOffset, error) {
	for s := range v.segments.from(v.Start) {
		info, err := s.Info()
		if err != nil {
			return noRecord, err
		}
		if info.MaxTimestamp < timestamp {
			continue
		}
		if found, err := firstAtOrAfter(s, timestamp, v.Start, v.bound(isolation).offset); err != nil || found != noRecord {
			return found, err
		}
	}
	return noRecord, nil
}

// OffsetOfMaxTimestamp finds the readable record with the largest timestamp, and of several the first.
func (l *Log) OffsetOfMaxTimestamp(isolation Isolation) (TimestampOffset, error) {
	type candidate struct {
		segment   *segment.Segment
		timestamp int64
	}
	return reading(l, func(v view) (TimestampOffset, error) {
		var candidates []candidate
		for s := range v.segments.from(v.Start) {
			info, err := s.Info()
			if err != nil {
				return noRecord, err
			}
			candidates = append(candidates, candidate{segment: s, timestamp: info.MaxTimestamp})
		}
		slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.timestamp, a.timestamp) })
		best, until := noRecord, v.bound(isolation).offset
		for _, c := range candidates {
			if c.timestamp < max(best.Timestamp, 0) || c.timestamp == best.Timestamp && c.segment.BaseOffset() > best.Offset {
				break
			}
			found, err := firstAtOrAfter(c.segment, c.timestamp, v.Start, until)
			if err == nil && found == noRecord {
				found, err = largest(c.segment, v.Start, until) // The segment's own largest is out of bounds.
			}
			if err != nil {
				return noRecord, err
			}
			if found.Timestamp > best.Timestamp || found.Timestamp == best.Timestamp && found.Offset < best.Offset {
				best = found
			}
		}
		return best, nil
	})
}

func firstAtOrAfter(s *segment.Segment, timestamp, from, until int64) (TimestampOffset, error) {
	hint, err := s.OffsetBefore(timestamp)
	if err != nil {
		return noRecord, err
	}
	found := noRecord
	err = searchRecords(s, hint, from, until, &timestamp, func(record TimestampOffset) bool {
		found = record
		return false
	})
	return found, err
}

func largest(s *segment.Segment, from, until int64) (TimestampOffset, error) {
	hint, err := s.LargestBefore(until)
	if err != nil {
		return noRecord, err
	}
	found, atLeast := noRecord, int64(0)
	err = searchRecords(s, hint, from, until, &atLeast, func(record TimestampOffset) bool {
		found, atLeast = record, record.Timestamp+1
		return record.Timestamp < math.MaxInt64
	})
	return found, err
}

// searchRecords calls visit with the records from one offset until another whose timestamps are at least
// *atLeast, until it returns false. The batches before the one that holds hint have no such record.
func searchRecords(s *segment.Segment, hint, from, until int64, atLeast *int64, visit func(TimestampOffset) bool) error {
	for piece, err := range s.Pieces(max(hint, from), math.MaxInt64) {
		b := batch.Batch(piece.Batch)
		switch {
		case err != nil:
			return err
		case b == nil:
			continue
		case b.Magic() >= batch.CurrentMagic && b.BaseOffset() >= until:
			return nil
		case b.MaxTimestamp() < *atLeast:
			continue
		}
		for r, err := range b.Records() {
			if err != nil {
				return err
			}
			wanted := r.Offset >= from && r.Offset < until && r.Timestamp >= *atLeast
			if wanted && !visit(TimestampOffset{Offset: r.Offset, Timestamp: r.Timestamp, LeaderEpoch: b.LeaderEpoch()}) {
				return nil
			}
		}
	}
	return nil
}
