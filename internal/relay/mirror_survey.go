package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/extension"
)

// mirrorPlan is the work of one pass.
type mirrorPlan struct {
	partitions []*mirrored
	// names has the topics by their ids here.
	names map[kadm.TopicID]string
	// groups has the source's positions, from before the partitions' goals were looked up.
	groups kadm.FetchOffsetsResponses
	// until is how long to go on when the goals have been reached.
	until time.Time
	// trouble is why some partition or group is left out of this pass.
	trouble error
}

func (plan *mirrorPlan) offsetsLeft() (left int64) {
	for _, p := range plan.partitions {
		left += max(p.goal-p.next, 0)
		if p.next > p.local.next {
			left++ // A skip is still to be stored.
		}
	}
	return left
}

func (plan *mirrorPlan) positions() []extension.Position {
	positions := make([]extension.Position, len(plan.partitions))
	for i, p := range plan.partitions {
		positions[i] = p.position(p.next)
	}
	return positions
}

// setAside notes an error that may pass, and returns any other.
func (plan *mirrorPlan) setAside(err error) error {
	if err != nil && mayPass(err) {
		plan.trouble, err = cmp.Or(plan.trouble, err), nil
	}
	return err
}

// survey finds out where each partition goes on, and creates the topics and partitions that are missing here.
func (m *mirror) survey(ctx context.Context) (*mirrorPlan, error) {
	pairs, err := m.pairTopics(ctx)
	plan := &mirrorPlan{names: map[kadm.TopicID]string{}}
	if err != nil {
		return nil, err
	}
	if len(pairs) == 0 {
		m.hold.move(ctx, nil)
		return plan, nil
	}
	for _, pair := range pairs {
		plan.names[pair.local.ID] = pair.source.Topic
	}
	plan.groups, err = m.fetchPositions(ctx)
	if err := plan.setAside(err); err != nil {
		return nil, err
	}
	if err := m.placeCursors(ctx, plan, pairs); err != nil {
		return nil, err
	}
	m.hold.move(ctx, plan.positions())
	return plan, m.checkTails(ctx, plan)
}

func (m *mirror) placeCursors(ctx context.Context, plan *mirrorPlan, pairs []topicPair) error {
	ctx, cancel := context.WithTimeout(ctx, m.Timeout)
	defer cancel()
	names := slices.Collect(maps.Values(plan.names))
	// The ends here come first, or a second mirror could carry them past the source's.
	localEnds := listed(m.target.admin.ListEndOffsets(ctx, names...))
	starts, ends := listed(m.source.admin.ListStartOffsets(ctx, names...)), listed(m.source.admin.ListEndOffsets(ctx, names...))
	for _, pair := range pairs {
		name := pair.source.Topic
		for _, partition := range pair.source.Partitions.Sorted() {
			index := partition.Partition
			localEnd, localErr := localEnds.of(name, index)
			start, startErr := starts.of(name, index)
			end, endErr := ends.of(name, index)
			p := &mirrored{
				cursor: cursor{topic: name, topicID: pair.source.ID, index: index, leader: partition.Leader, compacted: pair.compacted, next: max(start, localEnd)},
				local:  cursor{topic: name, topicID: pair.local.ID, index: index, leader: pair.local.Partitions[index].Leader, next: localEnd},
				goal:   end, leaderEpoch: partition.LeaderEpoch,
			}
			err := cmp.Or(localErr, startErr, endErr)
			if err == nil {
				err = m.checkRange(p)
			}
			if err == nil {
				plan.partitions = append(plan.partitions, p)
			} else if err := plan.setAside(err); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *mirror) checkRange(p *mirrored) error {
	switch end := p.local.next; {
	case end > p.goal:
		// A Kafka that has just restarted reports too low an end until its replicas have caught up.
		if m.behind[p.key()].IsZero() {
			m.behind[p.key()] = time.Now()
		}
		why := fmt.Sprintf("it ends at offset %d, and the copy at %d", p.goal, end)
		if time.Since(m.behind[p.key()]) < m.Timeout/2 {
			return fmt.Errorf("%s is behind at the source: %s", &p.cursor, why)
		}
		return p.diverged(why)
	case end == 0 || end == p.next:
	case !m.SkipLost:
		return finalf("the source has deleted offsets %d to %d of %s before they were copied; give --skip-lost to go on without them",
			end, p.next-1, &p.cursor)
	default:
		m.noticeOnce("skipping offsets %d to %d of %s, which the source has deleted", end, p.next-1, &p.cursor)
	}
	delete(m.behind, p.key())
	return nil
}

func (p *mirrored) diverged(why string) error {
	return finalf("the source has lost records of %s that the mirror has: %s; "+
		`keep the copy with "broker mirror promote --force", or delete it to mirror anew`, &p.cursor, why)
}

// checkTails compares each copy's last batch with the source's. After a power cut or an unclean election
// the source may have given those offsets to other records.
func (m *mirror) checkTails(ctx context.Context, plan *mirrorPlan) error {
	unchecked := slices.DeleteFunc(slices.Clone(plan.partitions), func(p *mirrored) bool {
		return p.local.next == 0 || p.next > p.local.next || m.agreed[p.key()] == p.agreement()
	})
	theirs, err := m.readTails(ctx, &m.fetcher, unchecked, func(p *mirrored) cursor { return p.cursor })
	if err != nil {
		return err
	}
	ours, err := m.readTails(ctx, &fetcher{client: m.Target, timeout: m.Timeout}, unchecked, func(p *mirrored) cursor { return p.local })
	if err != nil {
		return err
	}
	for i, p := range unchecked {
		// Compaction and retention remove records on both sides, so only two different ones count.
		if a, b := theirs[i], ours[i]; a.found && b.found && a.digest != b.digest {
			return p.diverged(fmt.Sprintf("it has another record at offset %d", p.local.next-1))
		}
	}
	return nil
}

// tail sums up the record at a copy's last offset.
type tail struct {
	found  bool
	digest uint64
}

// tailBytes is what is asked of each partition at first. A larger batch comes when its turn is first.
const tailBytes = 64 << 10

func (m *mirror) readTails(ctx context.Context, from *fetcher, partitions []*mirrored, side func(*mirrored) cursor) ([]tail, error) {
	tails, places := make([]tail, len(partitions)), map[*cursor]*tail{}
	for i, p := range partitions {
		c := side(p)
		c.next = p.local.next - 1
		places[&c] = &tails[i]
	}
	for size := int32(tailBytes); len(places) > 0; size = min(4*size, fetchBytes) {
		cursors, before := slices.Collect(maps.Keys(places)), len(places)
		for i, outcome := range from.round(ctx, cursors, size, 0) {
			c := cursors[i]
			switch {
			case outcome.err != nil && !errors.Is(outcome.err, kerr.OffsetOutOfRange):
				return nil, fmt.Errorf("cannot read the last record of %s: %w", c, outcome.err)
			case outcome.err != nil || len(outcome.batches) > 0:
				*places[c] = digestAt(outcome.batches, c.next)
				delete(places, c)
			}
		}
		if len(places) == before && size == fetchBytes {
			break // No broker has anything there.
		}
	}
	return tails, nil
}

var digestSeed = maphash.MakeSeed()

func digestAt(batches []byte, offset int64) tail {
	for b := range batch.Whole(batches) {
		for record, err := range b.Records() {
			if err == nil && record.Offset == offset {
				type content struct {
					timestamp  int64
					key, value string
				}
				return tail{true, maphash.Comparable(digestSeed, content{record.Timestamp, string(record.Key), string(record.Value)})}
			}
		}
		break
	}
	return tail{}
}
