package retention

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/cordwood/cordwood/log"
)

// passage is a cut of readable records, as it is reported.
type passage struct {
	from, until int64
	cause       string
	// told has how far each group has been reported already.
	told map[string]int64
}

// reportGroups names each group that a cut has taken unread records from. Groups that are not loaded are
// named when they are.
func (m *Manager) reportGroups(t target, groups positions, from, until int64, cause string) {
	if until <= from {
		return
	}
	p := &passage{from: from, until: until, cause: cause, told: map[string]int64{}}
	if m.tell(t, groups, p) {
		return
	}
	m.postpone(t.id(), p)
}

// postpone joins a passage to any that waits already.
func (m *Manager) postpone(id partitionID, p *passage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if other := m.unreported[id]; other != nil {
		p.from, p.until = min(p.from, other.from), max(p.until, other.until)
		for name, until := range other.told {
			p.told[name] = max(p.told[name], until)
		}
	}
	m.unreported[id] = p
}

// tell reports whether every group was looked at.
func (m *Manager) tell(t target, groups positions, p *passage) (complete bool) {
	offsets, complete := groups.Behind(t.topic, t.index, p.until)
	for _, name := range slices.Sorted(maps.Keys(offsets)) {
		records := p.until - max(offsets[name], p.from, p.told[name])
		if records <= 0 {
			continue
		}
		p.told[name] = p.until
		m.logger.Warn("a cut has passed a group's committed offset", "group", name, "partition", t.name().String(),
			"records", records, "committed_offset", offsets[name], "start_offset", p.until, "cause", p.cause)
		m.counters.countPassed(name, t.topic.Name, records)
	}
	return complete
}

func (m *Manager) reportLate(ctx context.Context) {
	m.mu.Lock()
	late := m.unreported
	m.unreported = map[partitionID]*passage{}
	m.mu.Unlock()
	var targets []target
	for id := range late {
		if topic, exists := m.replicas.Image().TopicByID(id.topic); exists {
			targets = append(targets, target{topic: topic, index: id.index})
		}
	}
	groups := m.positionsIn(ctx, targets)
	for _, t := range targets {
		if p := late[t.id()]; !m.tell(t, groups, p) {
			m.postpone(t.id(), p)
		}
	}
}

// reportHolds names each hold that an explicit order has passed.
func (m *Manager) reportHolds(t target, d decision, cause string) {
	for _, hold := range d.passed() {
		if !isGroup(hold) || d.Action == log.Purge { // Otherwise reportGroups names it.
			m.logger.Warn("a cut has passed a hold", "holder", hold.Holder, "partition", t.log.Name(),
				"records", d.Approved-max(hold.Offset, d.From), "cause", cause)
		}
	}
}

// GroupOf returns the group that a holder's name stands for, if any.
func GroupOf(holder string) (id string, isGroup bool) { return strings.CutPrefix(holder, groupPrefix) }

// isGroup reports whether a hold is a group's committed offset.
func isGroup(hold log.Hold) bool {
	return strings.HasPrefix(hold.Holder, groupPrefix) && hold.Offset > 0
}

// forgetDeleted drops the metrics of topics that are gone, and of partitions that other brokers have come to lead.
func (m *Manager) forgetDeleted() {
	image := m.replicas.Image()
	m.counters.keepTopics(func(name string) bool {
		_, exists := image.Topic(name)
		return exists
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.held, func(id partitionID, _ int64) bool {
		state, exists := image.Partition(id.topic, id.index)
		return !exists || state.Leader != m.replicas.NodeID()
	})
}
