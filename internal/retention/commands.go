package retention

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/log"
)

// maxListedHolders bounds each list of holders in an answer. Those with the lowest offsets are kept.
const maxListedHolders = 20

// Plan says what retention would cut now, in one topic or with "" in all that are shown.
func (m *Manager) Plan(ctx context.Context, name string, shown func(topic string) bool) (response extension.CutResponse, _ error) {
	names := []string{name}
	if name == "" {
		names = nil
		for topic := range m.replicas.Image().Topics() {
			if !replica.IsInternal(topic.Name) && shown(topic.Name) {
				names = append(names, topic.Name)
			}
		}
	} else if _, exists := m.replicas.Image().Topic(name); !exists {
		return response, noTopic(name)
	}
	for _, name := range names {
		topic := m.replicas.Topic(name)
		for index := range topic.PartitionCount {
			if err := ctx.Err(); err != nil {
				return response, err
			}
			t, err := targetIn(&topic, index)
			var proposal log.Proposal
			if err == nil {
				proposal, err = t.log.ProposeRetention()
			}
			response.Partitions = append(response.Partitions, m.describe(t, m.decideUnless(err, t, proposal, false), err))
		}
	}
	return response, nil
}

func noTopic(name string) error {
	return fmt.Errorf("%w: there is no topic %q", kerr.UnknownTopicOrPartition, name)
}

// decideUnless is decide for a proposal that came with an error or without.
func (m *Manager) decideUnless(err error, t target, proposal log.Proposal, force bool) decision {
	if err != nil {
		return decision{}
	}
	return m.decide(t, proposal, force)
}

func (m *Manager) describe(t target, d decision, err error) extension.PartitionCut {
	described := extension.PartitionCut{Topic: t.topic.Name, Partition: t.index}
	var detached log.Proposal
	if err == nil && d.Offsets.Detached > 0 {
		detached, err = t.log.ProposePurge()
	}
	if err != nil {
		described.Error = explain(err)
		return described
	}
	described.Kept, described.Start, described.End = d.Offsets.Kept(), d.Offsets.Start, d.Offsets.HighWatermark
	described.DetachedBytes = detached.Approve(nil).Bytes
	described.From, described.Proposed, described.Approved = d.From, d.Until, d.Approved
	described.Bytes, described.HeldBytes, described.Blockers = d.Bytes, d.HeldBytes, holders(d.Blockers)
	passed := d.passed()
	if d.Approved > d.Offsets.Start {
		offsets, _ := m.groups.Behind(t.topic, t.index, d.Approved)
		for _, name := range slices.Sorted(maps.Keys(offsets)) {
			if !slices.ContainsFunc(passed, func(hold log.Hold) bool { return hold.Holder == groupPrefix+name }) {
				passed = append(passed, log.Hold{Holder: groupPrefix + name, Offset: offsets[name]})
			}
		}
	}
	slices.SortStableFunc(passed, func(a, b log.Hold) int { return cmp.Compare(a.Offset, b.Offset) })
	described.Passed = holders(passed)
	return described
}

// explain leaves out the text of a Kafka code, which an operator has no use for.
func explain(err error) string {
	if code, coded := errors.AsType[*kerr.Error](err); coded {
		return strings.Replace(err.Error(), code.Error()+": ", "", 1)
	}
	return err.Error()
}

func holders(holds []log.Hold) (listed []extension.Holder) {
	for _, hold := range holds[:min(len(holds), maxListedHolders)] {
		listed = append(listed, extension.Holder{Name: hold.Holder, Offset: hold.Offset, Unknown: hold.Unknown})
	}
	return listed
}

// targets returns the partitions that a request names. All must be online.
func (m *Manager) targets(request extension.CutRequest) (targets []target, _ error) {
	topic := m.replicas.Topic(request.Topic)
	switch index := request.Partition; {
	case topic.PartitionCount == 0:
		return nil, noTopic(request.Topic)
	case replica.IsInternal(topic.Name):
		return nil, fmt.Errorf("%w: %s is the broker's own", kerr.InvalidTopicException, topic.Name)
	case index != nil && (*index < 0 || *index >= topic.PartitionCount):
		return nil, fmt.Errorf("%w: topic %q has no partition %d; its last is %d", kerr.UnknownTopicOrPartition, topic.Name, *index, topic.PartitionCount-1)
	}
	for index := range topic.PartitionCount {
		if request.Partition != nil && *request.Partition != index {
			continue
		}
		t, err := targetIn(&topic, index)
		if err != nil {
			return nil, err
		}
		targets = append(targets, t)
	}
	return targets, nil
}

// Detach hides the whole segments before an offset, or before the first record that is as late as a time.
func (m *Manager) Detach(request extension.CutRequest) (extension.CutResponse, error) {
	if request.BeforeOffset < 0 {
		return extension.CutResponse{}, fmt.Errorf("%w: the offset %d is negative", kerr.InvalidRequest, request.BeforeOffset)
	}
	return m.cut(request, "detach", func(l *log.Log) (log.Proposal, error) {
		if request.BeforeTime.IsZero() {
			return l.ProposeDetach(request.BeforeOffset)
		}
		before := l.Offsets().HighWatermark // Taken first, so that no record beyond it goes unsearched.
		found, err := l.OffsetForTime(max(request.BeforeTime.UnixMilli(), 0), log.ReadUncommitted)
		if err != nil {
			return log.Proposal{}, err
		}
		if found.Offset >= 0 {
			before = found.Offset
		}
		return l.ProposeDetach(before)
	})
}

// Purge removes the detached segments for good.
func (m *Manager) Purge(request extension.CutRequest) (extension.CutResponse, error) {
	if err := checkUnbounded(request); err != nil {
		return extension.CutResponse{}, err
	}
	return m.cut(request, "purge", (*log.Log).ProposePurge)
}

func checkUnbounded(request extension.CutRequest) error {
	if request.BeforeOffset != 0 || !request.BeforeTime.IsZero() {
		return fmt.Errorf("%w: only Detach takes an offset or a time", kerr.InvalidRequest)
	}
	return nil
}

// cut plans every partition before it changes any.
func (m *Manager) cut(request extension.CutRequest, cause string, propose func(*log.Log) (log.Proposal, error)) (response extension.CutResponse, _ error) {
	targets, err := m.targets(request)
	if err != nil {
		return response, err
	}
	proposals, pressure := make([]log.Proposal, len(targets)), m.replicas.Pressure()
	for i, t := range targets {
		if proposals[i], err = propose(t.log); err != nil {
			return response, err
		}
		if dir := pressure.On(t.name(), t.topic.ID); dir != "" && proposals[i].Action == log.Detach && !request.Force {
			return response, fmt.Errorf("%w: the disk of %s is short of room, so detached records would be purged at once; "+
				"if that is what you want, add --force", kerr.PolicyViolation, dir)
		}
	}
	m.cutting.RLock()
	defer m.cutting.RUnlock()
	decisions := make([]decision, len(targets))
	for i, t := range targets {
		decisions[i] = m.decide(t, proposals[i], request.Force)
		response.Partitions = append(response.Partitions, m.describe(t, decisions[i], nil))
		response.Refused = response.Refused || len(decisions[i].Blockers) > 0 && !request.Force
	}
	if response.Refused || request.DryRun {
		return response, nil
	}
	for i, t := range targets {
		d := decisions[i]
		if err := t.log.Apply(d.Cut); err != nil {
			response.Partitions[i].Error = explain(err)
			continue
		}
		m.reportHolds(t, d, cause)
		m.reportGroups(t, d.Offsets.Start, d.Approved, cause)
	}
	return response, nil
}

// Attach reads the detached segments, and if they are whole makes them readable again.
func (m *Manager) Attach(ctx context.Context, request extension.CutRequest) (response extension.CutResponse, _ error) {
	targets, err := m.targets(request)
	if err = cmp.Or(checkUnbounded(request), err); err != nil {
		return response, err
	}
	for _, t := range targets {
		err := t.log.CheckDetached(ctx)
		switch damaged := errors.Is(err, log.ErrDamaged); {
		case damaged && request.Force:
			m.logger.Warn("attaching records in spite of damage", "partition", t.log.Name(), "error", explain(err))
			err = nil
		case damaged:
			response.Refused = true
		case err != nil:
			return response, err
		}
		var d decision
		d.Offsets = t.log.Offsets()
		response.Partitions = append(response.Partitions, m.describe(t, d, err))
	}
	if response.Refused || request.DryRun {
		return response, nil
	}
	for i, t := range targets {
		if before, err := t.log.Attach(); err != nil {
			response.Partitions[i].Error = explain(err)
		} else {
			response.Partitions[i].Kept, response.Partitions[i].Start = before.Kept(), before.Start
		}
	}
	return response, nil
}
