package retention

import (
	"cmp"
	"context"
	"errors"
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

// maxListedHolders bounds each list of holders in an answer. Those with the lowest offsets are kept.
const maxListedHolders = 20

// followerWait is how long an order waits for the followers, which is long enough for one that has stopped to
// be dropped.
const followerWait = time.Minute

// Lead carries out an order in partitions that this broker leads. Except for a plan, all must be online.
func (m *Manager) Lead(ctx context.Context, order extension.LeaderCutRequest) (response extension.CutResponse, err error) {
	if order.Action == extension.ActionPlan {
		return m.plan(ctx, order.Partitions)
	}
	targets, err := m.targets(order.Partitions)
	if err != nil {
		return response, err
	}
	switch order.Action {
	case extension.ActionDetach:
		response, err = m.cut(ctx, order, targets, func(l *log.Log) (log.Proposal, error) { return proposeDetach(l, order.Cut) })
	case extension.ActionPurge:
		response, err = m.cut(ctx, order, targets, (*log.Log).ProposePurge)
	case extension.ActionAttach:
		response, err = m.attach(ctx, order, targets)
	default:
		err = fmt.Errorf("%w: there is no action %.40q", kerr.InvalidRequest, order.Action)
	}
	if response.Refused && order.Rehearsed {
		response.Refused = false // Other leaders have gone ahead.
		for i := range response.Partitions {
			response.Partitions[i].Error = "it was left as it is, since a hold has come in its leader's way"
		}
	}
	if err != nil || response.Refused || order.Cut.DryRun {
		return response, err
	}
	ctx, cancel := context.WithTimeout(ctx, followerWait)
	defer cancel()
	for i, t := range targets {
		if err := t.led.AwaitStart(ctx); errors.Is(err, kerr.NotLeaderForPartition) {
			response.Partitions[i].Error = "its leader has changed, and the new one may not have done it"
		} else if err != nil {
			response.Partitions[i].Error = extension.Reason(err)
		}
	}
	return response, nil
}

func (m *Manager) plan(ctx context.Context, lists []extension.PartitionList) (response extension.CutResponse, _ error) {
	var targets []target
	for _, list := range lists {
		topic := m.replicas.TopicByID(metadata.TopicID(list.TopicID))
		for _, index := range list.Indexes {
			if t, err := targetIn(&topic, index); err == nil {
				targets = append(targets, t)
			} else if topic.Name != "" {
				response.Partitions = append(response.Partitions, m.describe(t, decision{}, err))
			}
		}
	}
	groups := m.positionsIn(ctx, targets)
	for _, t := range targets {
		if err := ctx.Err(); err != nil {
			return response, err
		}
		var d decision
		proposal, err := t.log.ProposeRetention()
		if err == nil {
			d = m.decide(t, groups, proposal, false)
		}
		response.Partitions = append(response.Partitions, m.describe(t, d, err))
	}
	return response, nil
}

func (m *Manager) describe(t target, d decision, err error) extension.PartitionCut {
	described := extension.PartitionCut{Topic: t.topic.Name, Partition: t.index}
	var detached log.Proposal
	if err == nil && d.Offsets.Detached > 0 {
		detached, err = t.log.ProposePurge()
	}
	if err != nil {
		described.Error = extension.Reason(err)
		return described
	}
	described.Kept, described.Start, described.End = d.Offsets.Kept(), d.Offsets.Start, d.Offsets.HighWatermark
	described.DetachedBytes = detached.Approve(nil).Bytes
	described.From, described.Proposed, described.Approved = d.From, d.Until, d.Approved
	described.Bytes, described.HeldBytes, described.Blockers = d.Bytes, d.HeldBytes, holders(d.Blockers)
	passed := d.passed()
	if d.Approved > d.Offsets.Start {
		offsets, _ := d.groups.Behind(t.topic, t.index, d.Approved)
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

func holders(holds []log.Hold) (listed []extension.Holder) {
	for _, hold := range holds[:min(len(holds), maxListedHolders)] {
		listed = append(listed, extension.Holder{Name: hold.Holder, Offset: hold.Offset, Unknown: hold.Unknown})
	}
	return listed
}

// targets first catches up with the metadata, which may have a hold that was set through another broker.
func (m *Manager) targets(lists []extension.PartitionList) (targets []target, _ error) {
	if _, err := m.replicas.CatchUp(); err != nil {
		return nil, err
	}
	for _, list := range lists {
		topic := m.replicas.TopicByID(metadata.TopicID(list.TopicID))
		if replica.IsInternal(topic.Name) {
			return nil, errInternal(topic.Name)
		}
		for _, index := range list.Indexes {
			t, err := targetIn(&topic, index)
			if err = cmp.Or(err, t.led.CheckHighWatermark()); err != nil {
				return nil, err
			}
			targets = append(targets, t)
		}
	}
	return targets, nil
}

// proposeDetach takes the whole segments before an offset, or before the first record that is as late as a time.
func proposeDetach(l *log.Log, request extension.CutRequest) (log.Proposal, error) {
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
}

// cut plans every partition before it changes any.
func (m *Manager) cut(
	ctx context.Context, order extension.LeaderCutRequest, targets []target, propose func(*log.Log) (log.Proposal, error),
) (response extension.CutResponse, err error) {
	request, cause := order.Cut, string(order.Action)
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
	groups := m.positionsIn(ctx, targets)
	m.cutting.RLock()
	defer m.cutting.RUnlock()
	decisions := make([]decision, len(targets))
	for i, t := range targets {
		decisions[i] = m.decide(t, groups, proposals[i], request.Force)
		response.Partitions = append(response.Partitions, m.describe(t, decisions[i], nil))
		response.Refused = response.Refused || len(decisions[i].Blockers) > 0 && !request.Force
	}
	if response.Refused || request.DryRun {
		return response, nil
	}
	for i, t := range targets {
		d := decisions[i]
		if err := t.log.Apply(d.Cut); err != nil {
			response.Partitions[i].Error = extension.Reason(err)
			continue
		}
		m.reportHolds(t, d, cause)
		m.reportGroups(t, groups, d.Offsets.Start, d.Approved, cause)
	}
	return response, nil
}

// attach reads the detached segments, and if they are whole makes them readable again.
func (m *Manager) attach(ctx context.Context, order extension.LeaderCutRequest, targets []target) (response extension.CutResponse, _ error) {
	request := order.Cut
	for _, t := range targets {
		var err error
		if !order.Rehearsed {
			err = t.log.CheckDetached(ctx)
		}
		switch damaged := errors.Is(err, log.ErrDetachedDamaged); {
		case damaged && request.Force:
			m.logger.Warn("attaching records in spite of damage", "partition", t.log.Name(), "error", extension.Reason(err))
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
			response.Partitions[i].Error = extension.Reason(err)
		} else {
			response.Partitions[i].Kept, response.Partitions[i].Start = before.Kept(), before.Start
		}
	}
	return response, nil
}
