package relay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// groupsPerRequest bounds an OffsetFetch.
const groupsPerRequest = 100

type groupPartition struct {
	group string
	partitionKey
}

// fetchPositions returns the positions of the source's groups. With an error, it returns some of them.
func (m *mirror) fetchPositions(ctx context.Context) (kadm.FetchOffsetsResponses, error) {
	listCtx, cancel := context.WithTimeout(ctx, m.Timeout)
	defer cancel()
	groups, err := m.source.admin.ListGroups(listCtx)
	maps.DeleteFunc(groups, func(_ string, group kadm.ListedGroup) bool {
		return !slices.Contains([]string{"", "consumer", "streams"}, group.ProtocolType) // No other kind commits offsets.
	})
	var positions kadm.FetchOffsetsResponses
	if err == nil {
		positions, err = m.fetchGroups(ctx, m.source, groups.Groups())
	}
	if err != nil {
		err = fmt.Errorf("cannot read the positions of the source's groups: %w", err)
	}
	return positions, err
}

func (m *mirror) fetchGroups(ctx context.Context, from cluster, groups []string) (kadm.FetchOffsetsResponses, error) {
	positions := kadm.FetchOffsetsResponses{}
	for some := range slices.Chunk(groups, groupsPerRequest) {
		requestCtx, cancel := context.WithTimeout(ctx, m.Timeout)
		maps.Copy(positions, from.admin.FetchManyOffsets(requestCtx, some...))
		cancel()
	}
	for name, group := range positions {
		if group.Err != nil && !errors.Is(group.Err, kerr.GroupIDNotFound) {
			return positions, fmt.Errorf("group %q: %w", name, group.Err)
		}
	}
	return positions, nil
}

// commitPositions needs every partition to have reached its goal.
func (m *mirror) commitPositions(ctx context.Context, plan *mirrorPlan) error {
	partitions := make(map[partitionKey]*mirrored, len(plan.partitions))
	for _, p := range plan.partitions {
		partitions[partitionKey{topic: p.topic, index: p.index}] = p
	}
	wanted := map[string][]groupPosition{}
	for name, group := range plan.groups {
		group.Fetched.Each(func(position kadm.OffsetResponse) {
			if p := partitions[partitionKey{topic: position.Topic, index: position.Partition}]; p != nil && position.Err == nil && position.At >= 0 {
				// The source's leader epochs mean nothing here, and a consumer would take them for a truncation.
				offset := kadm.Offset{Topic: p.topic, Partition: p.index, At: min(position.At, p.local.next), LeaderEpoch: -1, Metadata: position.Metadata}
				wanted[name] = append(wanted[name], groupPosition{groupPartition{name, p.key()}, offset})
			}
		})
	}
	m.report.Groups = max(m.report.Groups, len(wanted))
	ours, err := m.fetchGroups(ctx, m.target, slices.Sorted(maps.Keys(wanted)))
	if err != nil {
		return fmt.Errorf("cannot read the positions here: %w", err)
	}
	for name, positions := range wanted {
		if err := m.commitGroup(ctx, name, positions, ours[name].Fetched); err != nil {
			return fmt.Errorf("cannot commit the positions of group %q: %w", name, err)
		}
	}
	return nil
}

type groupPosition struct {
	key groupPartition
	kadm.Offset
}

// commitGroup never undoes what a group has done here. It follows the source backwards only from a
// position that this run knows to be the source's.
func (m *mirror) commitGroup(ctx context.Context, name string, wanted []groupPosition, ours kadm.OffsetResponses) error {
	changes := kadm.Offsets{}
	for _, position := range wanted {
		here, found := ours.Lookup(position.Topic, position.Partition)
		last, known := m.committed[position.key]
		switch found = found && here.At >= 0; {
		case found && here.At == position.At:
			m.committed[position.key] = here.At
		case found && (known && here.At != last || !known && here.At > position.At):
			m.noticeOnce("group %q has a position of its own in %s here, which is left as it is", name, position.Topic)
		default:
			delete(m.committed, position.key) // If the answer is lost, either value may be there.
			changes.Add(position.Offset)
		}
	}
	if len(changes) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, m.Timeout)
	defer cancel()
	outcomes, err := m.target.admin.CommitOffsets(ctx, name, changes)
	if err == nil {
		err = outcomes.Error()
	}
	switch {
	case errors.Is(err, kerr.UnknownMemberID):
		m.noticeOnce("group %q has members here, so its positions are not copied", name)
		return nil
	case err != nil:
		return err
	}
	for _, position := range wanted {
		if _, changed := changes.Lookup(position.Topic, position.Partition); changed {
			m.committed[position.key] = position.At
		}
	}
	return nil
}
