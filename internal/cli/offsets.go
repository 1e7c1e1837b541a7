package cli

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// locate returns a topic's spans with each end moved to the position, or to the start if none was given. A
// time stands for the first record that is not older. An offset may lie outside its span.
func (p *position) locate(ctx context.Context, admin *kadm.Client, topic string, spans []span) []span {
	if !p.time.IsZero() {
		return lowerEnds(spans, topic)(admin.ListOffsetsAfterMilli(ctx, p.time.UnixMilli(), topic))
	}
	located := slices.Clone(spans)
	for i := range located {
		if p.isOffset() {
			located[i].end = p.offset
		} else if p.word != atEnd {
			located[i].end = located[i].start
		}
	}
	return located
}

// lowerEnds returns a function that cuts a copy of a topic's spans off at the offsets that a broker lists.
func lowerEnds(spans []span, topic string) func(kadm.ListedOffsets, error) []span {
	return func(listed kadm.ListedOffsets, err error) []span {
		lowered := slices.Clone(spans)
		for i, s := range spans {
			offset, found := listed.Lookup(topic, int32(i))
			if !found {
				offset.Err = cmp.Or(err, error(kerr.LeaderNotAvailable))
			}
			if lowered[i].err = cmp.Or(s.err, offset.Err); offset.Offset >= 0 {
				lowered[i].end = max(s.start, min(s.end, offset.Offset))
			}
		}
		return lowered
	}
}

// adviseOnePartition ends an error about an offset that does not suit every partition.
func adviseOnePartition(topic kadm.TopicDetail, partition int32) string {
	if partition == allPartitions && len(topic.Partitions) > 1 {
		return "; choose one partition with --partition"
	}
	return ""
}
