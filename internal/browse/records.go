package browse

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/log"
)

const (
	recordsPerPage = 50
	// maxScans is how many requests may read records on one broker at once.
	maxScans = 2
	// A request reads no further batch after scanTime, nor from a partition that has had its share of scanBytes.
	scanTime  = 2 * time.Second
	scanBytes = 64 << 20
)

var errScansBusy = fmt.Errorf("%w: others are browsing records on that broker; try again", kerr.RequestTimedOut)

// Records has each partition's leader scan it. Every span has a rest, in order of partition.
func (b *Browser) Records(ctx context.Context, request extension.BrowseRequest) extension.BrowseResponse {
	ctx, cancel := context.WithTimeout(ctx, diskWait)
	defer cancel()
	image, shares := b.replicas.Image(), map[int32][]extension.Span{}
	for _, span := range request.Spans {
		leader := b.leader(image, Partition{metadata.TopicID(request.TopicID), span.Partition})
		shares[leader] = append(shares[leader], span)
	}
	share := func(node int32) extension.BrowseRequest {
		part := request
		part.Spans = shares[node]
		return part
	}
	p := newPage(request)
	for _, answer := range replica.AskEach(ctx, b.replicas, slices.Sorted(maps.Keys(shares)), extension.BrowseRecords, share, b.LocalRecords) {
		if answer.Err != nil {
			for _, span := range shares[answer.Node] {
				answer.Value.Rests = append(answer.Value.Rests, extension.Rest{Span: span, Error: Explain(answer.Err)})
			}
		}
		p.add(answer.Value)
	}
	return p.finish()
}

// LocalRecords answers BrowseRecords.
func (b *Browser) LocalRecords(ctx context.Context, request extension.BrowseRequest) (none extension.BrowseResponse, _ error) {
	if len(request.Spans) > extension.MaxBrowsedPartitions || len(request.Filter) > extension.MaxFilterBytes {
		return none, fmt.Errorf("%w: at most %d partitions can be browsed, with a filter of %d bytes",
			kerr.InvalidRequest, extension.MaxBrowsedPartitions, extension.MaxFilterBytes)
	}
	select {
	case b.scans <- struct{}{}:
		defer func() { <-b.scans }()
	case <-time.After(2 * scanTime):
		return none, errScansBusy
	case <-ctx.Done():
		return none, errScansBusy
	}
	ctx, cancel := context.WithTimeout(ctx, scanTime)
	defer cancel()
	topic, p, filter := b.replicas.TopicByID(metadata.TopicID(request.TopicID)), newPage(request), newFilter(request.Filter)
	for _, span := range request.Spans {
		s := scan{request: &request, filter: filter, page: p, rest: extension.Rest{Span: span}, budgetBytes: scanBytes / len(request.Spans)}
		partition, err := topic.Partition(span.Partition, replica.NoEpoch)
		if err == nil {
			err = s.run(ctx, partition.Log)
		}
		if err != nil {
			s.rest.Error = Explain(err)
		}
		p.add(extension.BrowseResponse{Records: s.found, Rests: []extension.Rest{s.rest}, Scanned: s.scanned})
	}
	return p.finish(), nil
}

// resolve brings a span within what can be read of a log.
func resolve(l *log.Log, span extension.Span, committed bool) (extension.Rest, log.Offsets, error) {
	offsets := l.Offsets()
	end := offsets.HighWatermark
	if committed {
		end = offsets.LastStable
	}
	if span.SinceMs != nil {
		found, err := l.OffsetForTime(max(*span.SinceMs, 0), log.ReadUncommitted)
		if err != nil {
			return extension.Rest{Span: span}, offsets, err
		}
		if span.From, span.SinceMs = found.Offset, nil; found.Offset < 0 {
			span.From = offsets.HighWatermark
		}
	}
	span.From, span.Until = max(span.From, offsets.Start), min(span.Until, end)
	return extension.Rest{Span: span, End: &end}, offsets, nil
}

// page keeps the first records of all that it is given, and puts the others back into their partitions' rests.
type page struct {
	backward bool
	limit    int
	records  []extension.BrowsedRecord
	rests    map[int32]extension.Rest
	scanned  int
}

func newPage(request extension.BrowseRequest) *page {
	p := &page{backward: request.Backward, limit: recordsPerPage, rests: map[int32]extension.Rest{}}
	if request.Single {
		p.limit = 1
	}
	return p
}

func (p *page) precedes(timestamp, other int64) bool {
	return timestamp != other && (timestamp < other) != p.backward
}

// add merges and does not sort, since timestamps need not rise with offsets, and a rest cannot have a gap.
func (p *page) add(part extension.BrowseResponse) {
	p.scanned += part.Scanned
	for _, rest := range part.Rests {
		p.rests[rest.Partition] = rest
	}
	kept, added := p.records, part.Records
	merged := make([]extension.BrowsedRecord, 0, len(kept)+len(added))
	for len(kept) > 0 && len(added) > 0 {
		if p.precedes(added[0].Timestamp, kept[0].Timestamp) {
			merged, added = append(merged, added[0]), added[1:]
		} else {
			merged, kept = append(merged, kept[0]), kept[1:]
		}
	}
	merged = append(append(merged, kept...), added...)
	p.records = merged[:min(len(merged), p.limit)]
	for _, record := range merged[len(p.records):] {
		rest := p.rests[record.Partition]
		if p.backward {
			rest.Until = max(rest.Until, record.Offset+1)
		} else {
			rest.From = min(rest.From, record.Offset)
		}
		p.rests[record.Partition] = rest
	}
}

// excludes reports whether a partition's next record would fall off the page, and so would those that follow it.
func (p *page) excludes(timestamp int64) bool {
	return len(p.records) == p.limit &&
		!slices.ContainsFunc(p.records, func(r extension.BrowsedRecord) bool { return p.precedes(timestamp, r.Timestamp) })
}

func (p *page) finish() extension.BrowseResponse {
	rests := slices.SortedFunc(maps.Values(p.rests), func(a, b extension.Rest) int { return cmp.Compare(a.Partition, b.Partition) })
	return extension.BrowseResponse{Records: append([]extension.BrowsedRecord{}, p.records...), Rests: rests, Scanned: p.scanned}
}
