package retention

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

// Retain is a logmanager.Options.Retain: it cuts what age and size propose and the holds approve.
func (m *Manager) Retain(name logmanager.Partition, l *log.Log) error {
	if !m.started.Load() {
		m.setWaiting(name, true)
		return nil
	}
	topic := m.replicas.Topic(name.Topic)
	if topic.ID != l.TopicID() {
		return nil // It is on its way in or out.
	}
	if m.replicas.Cluster() == nil {
		return m.retain(target{topic: topic.Topic, index: name.Index, log: l}, m.groups)
	}
	t, err := targetIn(&topic, name.Index)
	if err != nil {
		return nil //nolint:nilerr // Its leader cuts it.
	}
	proposal, err := t.log.ProposeRetention()
	if proposal.Until > proposal.From {
		m.setWaiting(name, true)
	} else {
		m.noteHeld(t, decision{})
	}
	return err
}

func (m *Manager) retain(t target, groups positions) error {
	proposal, err := t.log.ProposeRetention()
	if err != nil {
		return err
	}
	m.cutting.RLock()
	d := m.decide(t, groups, proposal, false)
	err = t.log.Apply(d.Cut)
	m.cutting.RUnlock()
	if err != nil {
		return err
	}
	m.setWaiting(t.name(), d.isWaiting())
	m.noteHeld(t, d)
	for _, hold := range d.Yielded {
		m.logger.Warn("a hold has yielded, because it kept more than retention.hold.max.bytes", "partition", t.log.Name(),
			"holder", hold.Holder, "records", d.Approved-max(hold.Offset, d.From), "start_offset", d.Approved)
		m.counters.countYield(t.topic.Name)
	}
	m.reportGroups(t, groups, proposal.Offsets.Start, d.Approved, "retention")
	return t.log.Sweep()
}

func (m *Manager) setWaiting(name logmanager.Partition, waiting bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if waiting {
		m.waiting[name] = struct{}{}
	} else {
		delete(m.waiting, name)
	}
}

func (m *Manager) retainWaiting(ctx context.Context) {
	m.mu.Lock()
	names := slices.Collect(maps.Keys(m.waiting))
	clear(m.waiting)
	m.mu.Unlock()
	for some := range slices.Chunk(names, extension.MaxPositionPartitions) { // So that no survey grows old.
		var targets []target
		for _, name := range some {
			topic := m.replicas.Topic(name.Topic)
			if t, err := targetIn(&topic, name.Index); err == nil {
				targets = append(targets, t)
			}
		}
		groups := m.positionsIn(ctx, targets)
		for _, t := range targets {
			if ctx.Err() != nil {
				return
			}
			if err := m.retain(t, groups); !errors.Is(err, log.ErrClosed) && !errors.Is(err, kerr.NotLeaderForPartition) {
				m.reportFailure("retention", err)
			}
		}
	}
}

// noteHeld feeds the gauge, and logs when holds begin to keep records.
func (m *Manager) noteHeld(t target, d decision) {
	m.mu.Lock()
	before := m.held[t.id()]
	if m.held[t.id()] = d.HeldBytes; d.HeldBytes == 0 {
		delete(m.held, t.id())
	}
	m.mu.Unlock()
	if before == 0 && d.HeldBytes > 0 {
		m.logger.Info("retention is held back", "partition", t.log.Name(), "by", d.Blockers[0].Holder, "bytes", d.HeldBytes)
	}
}

// endWindows ends the undelete windows that are over. On a disk that is short of room it then gives up
// what is kept only in case it is wanted back: deleted topics, and last detached records that nobody holds.
func (m *Manager) endWindows(ctx context.Context) {
	early, err := m.replicas.EndWindows(ctx)
	m.counters.endedEarly.WithLabelValues(deletedTopicKind).Add(float64(early))
	if ctx.Err() != nil || errors.Is(err, kerr.UnknownTopicID) { // A client has just undeleted or purged it.
		return
	}
	m.reportFailure("windows", err)
	pressure := m.replicas.Pressure()
	if !pressure.Any() {
		return
	}
	for stored := range m.replicas.Image().Topics() {
		topic, purged := m.replicas.TopicByID(stored.ID), false
		var pressed []target
		for index := range topic.PartitionCount {
			if t, err := targetIn(&topic, index); err == nil && t.log.Offsets().Detached > 0 && pressure.On(t.name(), topic.ID) != "" {
				pressed = append(pressed, t)
			}
		}
		groups := m.positionsIn(ctx, pressed)
		for _, t := range pressed {
			purged = ctx.Err() == nil && m.purgeEarly(t, groups, pressure.On(t.name(), topic.ID)) || purged
		}
		if purged {
			return // The sweep frees its space before the next topic's turn.
		}
	}
}

func (m *Manager) purgeEarly(t target, groups positions, dir string) bool {
	proposal, err := t.log.ProposePurge()
	if err != nil {
		m.reportFailure("windows", err)
		return false
	}
	m.cutting.RLock()
	defer m.cutting.RUnlock()
	d := m.decide(t, groups, proposal, false)
	if d.Approved == d.From {
		return false
	}
	m.logger.Warn("purging detached records early, because their disk is short of room",
		"partition", t.log.Name(), "dir", dir, "from", d.From, "to", d.Approved, "bytes", d.Bytes)
	if err := t.log.Apply(d.Cut); err != nil {
		m.reportFailure("windows", err)
		return false
	}
	m.counters.endedEarly.WithLabelValues(detachedKind).Inc()
	m.reportFailure("windows", t.log.Sweep())
	return true
}
