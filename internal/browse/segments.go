package browse

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/segment"
)

const (
	// maxRuns is about how many runs a log is drawn with, at most.
	maxRuns          = 120
	maxDamagedRanges = 100
)

// Segments asks the partition's leader.
func (b *Browser) Segments(ctx context.Context, p Partition, page int) (extension.SegmentsResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, diskWait)
	defer cancel()
	request := func(int32) extension.SegmentsRequest {
		return extension.SegmentsRequest{TopicID: extension.TopicID(p.Topic), Partition: p.Index, Page: page}
	}
	answer := replica.AskEach(ctx, b.replicas, []int32{b.leader(b.replicas.Image(), p)}, extension.DescribeSegments, request, b.LocalSegments)[0]
	return answer.Value, answer.Err
}

// LocalSegments answers DescribeSegments. It loads the indexes of the listed segments only.
func (b *Browser) LocalSegments(ctx context.Context, request extension.SegmentsRequest) (r extension.SegmentsResponse, _ error) {
	topic := b.replicas.TopicByID(metadata.TopicID(request.TopicID))
	partition, err := topic.Partition(request.Partition, replica.NoEpoch)
	if err != nil {
		return r, err
	}
	segments := partition.Log.Segments()
	if len(segments) == 0 {
		return r, log.ErrClosed
	}
	offsets := partition.Log.Offsets() // Taken second, so that it ends in or after the last of them.
	r = extension.SegmentsResponse{
		Kept: offsets.Kept(), Start: offsets.Start, RecoveryPoint: offsets.RecoveryPoint,
		LastStable: offsets.LastStable, HighWatermark: offsets.HighWatermark, End: offsets.End,
		Page: min(max(request.Page, 0), (len(segments)-1)/extension.SegmentsPerPage),
	}
	each, err := describeEach(ctx, segments, offsets.End)
	if err != nil {
		return r, err
	}
	r.Runs = join(each)
	for i := len(each) - 1 - r.Page*extension.SegmentsPerPage; i >= 0 && len(r.Listed) < extension.SegmentsPerPage; i-- {
		if err := ctx.Err(); err != nil { // A segment whose indexes are damaged is read whole.
			return r, err
		}
		if info, err := segments[i].Info(); err == nil { // Without its indexes it is still worth listing.
			each[i].MaxTimestamp = max(info.MaxTimestamp, 0)
		}
		r.Listed = append(r.Listed, each[i])
	}
	damage := damageOf(partition.Log, r.Kept)
	r.Damage, r.DamageCount = damage[:min(len(damage), maxDamagedRanges)], len(damage)
	if !replica.IsInternal(topic.Name) {
		r.Cut = b.plannedCut(ctx, request)
	}
	return r, nil
}

func describeEach(ctx context.Context, segments []*segment.Segment, end int64) ([]extension.SegmentRun, error) {
	each := make([]extension.SegmentRun, len(segments))
	for i, s := range slices.Backward(segments) {
		size, err := s.Size()
		if errors.Is(err, fs.ErrClosed) {
			err = nil // It has just been removed.
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		each[i] = extension.SegmentRun{Base: s.BaseOffset(), Next: max(end, s.BaseOffset()), Segments: 1, Bytes: size, Suspect: s.Suspect()}
		end = s.BaseOffset()
	}
	return each, nil
}

// join lets narrow neighbours share a run, if there are too many to draw. The active segment keeps its own.
func join(each []extension.SegmentRun) (runs []extension.SegmentRun) {
	if len(each) <= maxRuns {
		return slices.Clone(each)
	}
	active := each[len(each)-1]
	narrow := (active.Next-each[0].Base)/maxRuns + 1
	for _, s := range each[:len(each)-1] {
		if len(runs) == 0 || runs[len(runs)-1].Next-runs[len(runs)-1].Base >= narrow {
			runs = append(runs, s)
			continue
		}
		last := &runs[len(runs)-1]
		last.Next, last.Segments, last.Bytes, last.Suspect = s.Next, last.Segments+1, last.Bytes+s.Bytes, last.Suspect || s.Suspect
	}
	return append(runs, active)
}

func damageOf(l *log.Log, kept int64) []extension.DamagedRange {
	ranges := []extension.DamagedRange{}
	for lost, losses := range map[bool][]log.Loss{true: l.Losses(), false: l.Holes()} {
		for _, loss := range losses {
			if loss.NextOffset > kept {
				ranges = append(ranges, extension.DamagedRange{First: max(loss.FirstOffset, kept), Next: loss.NextOffset, Lost: lost})
			}
		}
	}
	slices.SortFunc(ranges, func(a, b extension.DamagedRange) int { return cmp.Compare(a.First, b.First) })
	return ranges
}

func (b *Browser) plannedCut(ctx context.Context, request extension.SegmentsRequest) *extension.PlannedCut {
	plan, err := b.retention.Lead(ctx, extension.LeaderCutRequest{
		Action: extension.ActionPlan, Partitions: []extension.PartitionList{{TopicID: request.TopicID, Indexes: []int32{request.Partition}}},
	})
	if err != nil {
		return &extension.PlannedCut{Error: Explain(err)}
	}
	if len(plan.Partitions) == 0 {
		return nil
	}
	p := plan.Partitions[0]
	if p.Error == "" && p.Proposed <= p.From {
		return nil
	}
	cut := &extension.PlannedCut{From: p.From, Approved: p.Approved, Proposed: p.Proposed, Bytes: p.Bytes, HeldBytes: p.HeldBytes, Error: p.Error}
	for _, holder := range p.Blockers {
		cut.Blockers = append(cut.Blockers, holder.Name)
	}
	return cut
}
