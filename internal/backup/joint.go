package backup

import (
	"bytes"
	"context"
	"slices"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/extension"
)

// Replicas that are not compacted have the same batches, but begin their segments at different ones. So after a
// change of leader a generation keeps the segments that the store has, and joins the new leader's to their end.

type partitionKey struct {
	topic extension.TopicID
	index int32
}

// join puts the stored segments in the place of the leader's, as far as they are known to have the same batches.
// Where that is in doubt it changes nothing, and the partition is copied anew.
func (p *pass) join(ctx context.Context, partition *partitionCopy) error {
	earlier := p.earlier[partition.key()]
	if partition.Leader == nil || partition.Compact || partition.CompactedTo > 0 || earlier == nil || len(earlier.Segments) == 0 ||
		earlier.CompactedTo > 0 || partition.Start < earlier.Segments[0].Base || partition.Start >= earlier.End {
		return nil
	}
	withStamp := func(stamp uint64) int {
		return slices.IndexFunc(partition.segments, func(s *segmentCopy) bool { return s.Stamp == stamp })
	}
	joint := earlier.Joint
	if joint == nil || withStamp(joint.Stamp) < 0 {
		if withStamp(earlier.Segments[len(earlier.Segments)-1].Stamp) >= 0 {
			return nil // It is the same replica's log as before.
		}
		var err error
		if joint, err = p.findJoint(ctx, partition, earlier); joint == nil {
			return err
		}
	}
	kept, whole := p.keptSegments(partition, earlier, joint.Offset)
	if !whole {
		return nil
	}
	rest := partition.segments[withStamp(joint.Stamp):]
	first := rest[0]
	first.Base, first.key.base, first.skip, first.Bytes = joint.Offset, joint.Offset, joint.Position, first.Bytes-joint.Position
	if first.Bytes <= 0 {
		rest = rest[1:]
	}
	partition.Joint, partition.segments, partition.Segments = joint, slices.Concat(kept, rest), nil
	for _, s := range partition.segments {
		partition.Segments = append(partition.Segments, s.CutSegment)
	}
	return nil
}

// findJoint looks for the last stored batch in the leader's log. One with the same offset, leader epoch and bytes
// has the same batches before it. It returns nil if there is none.
func (p *pass) findJoint(ctx context.Context, partition *partitionCopy, earlier *storedPartition) (*extension.Joint, error) {
	f := fetch(ctx, p.Store, earlier.chunks[len(earlier.chunks)-1])
	defer f.release()
	if f.err != nil {
		return nil, ctx.Err()
	}
	var last batch.Batch
	for b := range batch.Whole(f.data) {
		last = b
	}
	i := slices.IndexFunc(partition.segments, func(s *segmentCopy) bool { return last != nil && last.BaseOffset() < s.limit })
	if i >= 0 {
		s := partition.segments[i]
		found, err := ask(ctx, p.Broker.at(s.leader), extension.BackupLocate, extension.BackupLocateRequest{
			TopicID: s.key.topic, Partition: s.key.partition, Base: s.Base, Stamp: s.Stamp, Offset: last.BaseOffset(),
		})
		var theirs []byte
		end := found.Position + int64(len(last))
		if err == nil && end <= s.Bytes {
			theirs, err = p.read(ctx, s, found.Position, int64(len(last)))
		}
		if err != nil {
			return nil, err
		}
		if bytes.Equal(theirs, last) {
			return &extension.Joint{Offset: last.LastOffset() + 1, Stamp: s.Stamp, Position: end}, nil
		}
	}
	p.note("%s is not as the last backup found it at offset %d, so the cluster has lost or repaired records there; "+
		"the new generation follows its leader, and the older ones have what it had", partition.name, earlier.End-1)
	return nil, nil
}

// keptSegments returns the stored segments from the partition's start up to an offset, and reports whether the
// store still has all of them.
func (p *pass) keptSegments(partition *partitionCopy, earlier *storedPartition, until int64) (kept []*segmentCopy, whole bool) {
	chunks := bySegment(earlier.chunks)
	for i, described := range earlier.Segments {
		s := &segmentCopy{CutSegment: described, key: segmentKey{partition.topicID, partition.name.Index, described.Base}, limit: until, kept: true}
		if i+1 < len(earlier.Segments) {
			s.limit = min(until, earlier.Segments[i+1].Base)
		}
		if s.Base >= until || s.limit <= partition.Start {
			continue
		}
		if s.chunks = chunks[s.key]; slices.ContainsFunc(s.chunks, func(c chunk) bool { return !p.stored[c] }) {
			return nil, false
		}
		kept = append(kept, s)
	}
	return kept, true
}

// noteProgress lets the next pass join a new leader's segments to those that this one has finished.
func (p *pass) noteProgress() {
	for _, partition := range p.partitions {
		done := &storedPartition{CutPartition: *partition.CutPartition}
		done.Segments = nil
		for _, s := range partition.segments {
			if totalBytes(s.chunks) < s.Bytes {
				break
			}
			done.Segments, done.chunks, done.End = append(done.Segments, s.CutSegment), append(done.chunks, s.chunks...), s.limit
		}
		if earlier := p.earlier[partition.key()]; len(done.Segments) > 0 && (earlier == nil || done.End > earlier.End) {
			p.earlier[partition.key()] = done
		}
	}
}
