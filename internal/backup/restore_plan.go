package backup

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
)

// producerIDGap is passed over after the backup's last producer id. The lost broker went on giving out
// ids, and a producer that still has one must not share it with a newcomer.
const producerIDGap = 1 << 32

// restorePlan is all that a restore will write.
type restorePlan struct {
	seed       metadata.Seed
	partitions []*partitionPlan
	// generations are those that are read, oldest first.
	generations []Generation
}

// partitionPlan is a partition as one generation has it, continued from a later one up to a time.
// Either may be missing.
type partitionPlan struct {
	name        checkpoint.Partition
	topicID     extension.TopicID
	leaderEpoch int32
	mirror      bool
	whole, tail *storedPartition
}

type storedPartition struct {
	extension.CutPartition
	chunks []chunk
}

func (p *partitionPlan) bytes() (total int64) {
	for _, part := range [...]*storedPartition{p.whole, p.tail} {
		if part != nil {
			total += totalBytes(part.chunks)
		}
	}
	return total
}

// bracket returns the generation to restore as it is, and with Until the one that follows that time.
func (o *RestoreOptions) bracket(ctx context.Context) (before, after *manifest, _ error) {
	numbers, err := chooseManifests(ctx, o.Store, o.Generation)
	if err != nil {
		return nil, nil, err
	}
	for _, number := range slices.Backward(numbers) {
		m, err := readManifest(ctx, o.Store, number)
		if err != nil {
			return nil, nil, fmt.Errorf(`%w; "broker backup list" shows the other generations, and --generation chooses one`, err)
		}
		if o.Until.IsZero() || !m.Cut.Taken.After(o.Until) {
			return m, after, nil
		}
		after = m
	}
	return nil, after, nil
}

// topicSource is a topic in one generation.
type topicSource struct {
	extension.CutTopic
	chunks map[segmentKey][]chunk
}

func topicsOf(m *manifest) map[string]*topicSource {
	if m == nil {
		return nil
	}
	topics, chunks := map[string]*topicSource{}, bySegment(m.Chunks)
	for _, topic := range m.Cut.Topics {
		topics[topic.Name] = &topicSource{CutTopic: topic, chunks: chunks}
	}
	return topics
}

// partition returns nil if there is no such topic or partition.
func (t *topicSource) partition(index int32) *storedPartition {
	if t == nil || int(index) >= len(t.Partitions) {
		return nil
	}
	p := &storedPartition{CutPartition: t.Partitions[index]}
	for _, s := range p.Segments {
		p.chunks = append(p.chunks, t.chunks[segmentKey{t.ID, index, s.Base}]...)
	}
	return p
}

func (o *RestoreOptions) plan(ctx context.Context) (*restorePlan, error) {
	before, after, err := o.bracket(ctx)
	if err != nil {
		return nil, err
	}
	plan := &restorePlan{}
	manifests := slices.DeleteFunc([]*manifest{before, after}, func(m *manifest) bool { return m == nil })
	for _, m := range manifests {
		plan.generations = append(plan.generations, m.summary())
		plan.seed.NextProducerID = max(plan.seed.NextProducerID, m.Cut.NextProducerID+producerIDGap)
	}
	plan.addSettings(&manifests[0].Cut)
	if err := o.addAccess(plan, manifests[0]); err != nil {
		return nil, err
	}
	if !o.Until.IsZero() && after == nil {
		o.Note(fmt.Sprintf("the backup ends at %s, before the time asked for", before.Cut.Taken.Format(time.RFC3339)))
	}
	earlier, later := topicsOf(before), topicsOf(after)
	names := slices.Concat(slices.Collect(maps.Keys(earlier)), slices.Collect(maps.Keys(later)))
	slices.Sort(names)
	for _, name := range o.Topics {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("generation %d has no topic %q; an older one may, which --generation or --until chooses", manifests[0].Generation, name)
		}
	}
	for _, name := range slices.Compact(names) {
		if len(o.Topics) == 0 || slices.Contains(o.Topics, name) || replica.IsInternal(name) {
			o.planTopic(plan, earlier[name], later[name], after != nil)
		}
	}
	o.fitLoneBroker(&plan.seed)
	if _, err := metadata.NewImage().Apply(plan.seed); err != nil {
		return nil, fmt.Errorf("the backup's topics and settings cannot be restored: %w", err)
	}
	return plan, nil
}

// fitLoneBroker takes out the one setting of a cluster that a lone broker does not start with.
func (o *RestoreOptions) fitLoneBroker(seed *metadata.Seed) {
	const key, maxNamed = "min.insync.replicas", 20
	var had []string
	fit := func(owner string, settings map[string]string) {
		if value, set := settings[key]; set && value != "1" {
			had = append(had, fmt.Sprintf("%s (%s)", owner, value))
			delete(settings, key)
		}
	}
	for _, broker := range seed.Brokers {
		fit("the cluster's default", broker.Settings)
	}
	for _, topic := range seed.Topics {
		fit(topic.Name, topic.Settings)
	}
	if len(had) > maxNamed {
		had = append(had[:maxNamed], fmt.Sprintf("and %d more", len(had)-maxNamed))
	}
	if len(had) > 0 {
		o.Note(fmt.Sprintf("%s is left out, since each partition is restored with one replica; once it has more, set it again for %s", key, strings.Join(had, ", ")))
	}
}

func (p *restorePlan) addSettings(cut *extension.Cut) {
	p.seed.Brokers = []metadata.SetBrokerSettings{
		{Node: metadata.ClusterDefault, Settings: cut.ClusterSettings}, {Node: metadata.Unclaimed, Settings: cut.NodeSettings},
	}
	for _, group := range slices.Sorted(maps.Keys(cut.GroupSettings)) {
		p.seed.Groups = append(p.seed.Groups, metadata.SetGroupSettings{Group: group, Settings: cut.GroupSettings[group]})
	}
}

// addAccess restores every ACL, user and quota, whichever topics are chosen.
func (o *RestoreOptions) addAccess(plan *restorePlan, m *manifest) error {
	if m.Cut.Access == nil {
		return nil
	}
	access := &plan.seed.Access
	if json.Unmarshal(m.Cut.Access, access) != nil { // Its error could quote a hash.
		return fmt.Errorf("the ACLs, users and quotas of generation %d: %w", m.Generation, errDamaged)
	}
	if len(access.ACLs)+len(access.Credentials) > 0 {
		o.Note("the backup has ACLs or users, which protect the records only if the broker is started with its listeners and authorizer.class.name")
	}
	return nil
}

// planTopic prefers the earlier generation, which knows nothing of whatever went wrong after Until.
func (o *RestoreOptions) planTopic(plan *restorePlan, earlier, later *topicSource, hasLater bool) {
	topic := earlier
	switch {
	case earlier == nil:
		topic = later
	case hasLater && (later == nil || later.ID != earlier.ID):
		later = nil
		o.Note(fmt.Sprintf("topic %s was deleted before the next backup, so it is as in generation %d", topic.Name, plan.generations[0].Number))
	}
	create := metadata.CreateTopic{Name: topic.Name, ID: metadata.TopicID(topic.ID), Settings: topic.Settings}
	for index := int32(0); ; index++ {
		p := &partitionPlan{
			name: checkpoint.Partition{Topic: topic.Name, Index: index}, topicID: topic.ID, mirror: topic.Settings[extension.MirrorSetting] != "",
			whole: earlier.partition(index), tail: later.partition(index),
		}
		if p.whole == nil && p.tail == nil {
			break
		}
		for _, part := range [...]*storedPartition{p.whole, p.tail} {
			if part != nil {
				// A new epoch tells a consumer that had read further that the log has been cut under it.
				p.leaderEpoch = max(p.leaderEpoch, min(part.LeaderEpoch, math.MaxInt32-1)+1)
			}
		}
		if p.whole != nil && p.tail != nil && !p.join() {
			o.Note(fmt.Sprintf("%s is as in generation %d, since what followed was compacted or deleted before the next backup; "+
				"it may lack its part of later transactions", p.name, plan.generations[0].Number))
		}
		plan.partitions = append(plan.partitions, p)
		create.Partitions = append(create.Partitions, metadata.PlacedPartition(index, metadata.Unclaimed, p.leaderEpoch))
	}
	plan.seed.Topics = append(plan.seed.Topics, create)
}

// join trims tail to what may follow whole. It drops tail and reports false if that has a hole there.
func (p *partitionPlan) join() bool {
	end, tail := p.whole.End, p.tail
	first := tail.End
	if len(tail.Segments) > 0 {
		first = min(tail.Start, tail.Segments[0].Base)
	}
	if first > end || tail.CompactedTo > end {
		p.tail = nil
		return false
	}
	var from int64
	for _, s := range tail.Segments {
		if s.Base <= end {
			from = s.Base
		}
	}
	have := make(map[chunk]bool, len(p.whole.chunks))
	for _, c := range p.whole.chunks {
		have[c] = true
	}
	tail.chunks = slices.DeleteFunc(tail.chunks, func(c chunk) bool { return c.base < from || have[c] })
	return true
}
