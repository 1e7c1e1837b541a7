package replica

import (
	"context"
	"iter"
	"slices"

	"github.com/cordwood/cordwood/internal/metadata"
)

// Status is a partition's metadata as a client should hear it. Its leader is one that can serve it, or
// metadata.NoLeader, and Offline has the replicas of brokers that are fenced too.
type Status struct{ metadata.Partition }

// Statuses yields the status of a topic's partitions, from index first on.
//
// Clients keep asking about a partition that has no leader, so this is also where a lone broker gives a
// partition that a full or failed disk kept from being created its next chance. The next call sees the result.
func (m *Manager) Statuses(image *metadata.Image, topic metadata.Topic, first int32) iter.Seq[Status] {
	return func(yield func(Status) bool) {
		retried := m.node != nil
		for index := first; index < topic.PartitionCount; index++ {
			state, _ := image.Partition(topic.ID, index)
			status := m.Status(image, topic, state)
			if !retried && status.Leader == metadata.NoLeader && m.settling.tryTake() {
				if retried = true; m.local.unfinished[topic.ID] != nil {
					_ = m.settleLocked(context.Background()) // The client will ask again.
				}
				m.settling.release()
			}
			if !yield(status) {
				return
			}
		}
	}
}

// Status corrects a partition's metadata for the state of the brokers, and of this one's disks.
func (m *Manager) Status(image *metadata.Image, topic metadata.Topic, state metadata.Partition) Status {
	if m.node == nil {
		if _, err := m.open(topic, state); err != nil {
			state.Leader, state.ISR, state.Offline = metadata.NoLeader, nil, state.Replicas
		}
		return Status{state}
	}
	for _, node := range state.Replicas {
		if broker, _ := image.Broker(node); broker.State != metadata.Active && broker.State != metadata.Draining && !slices.Contains(state.Offline, node) {
			state.Offline = append(slices.Clip(state.Offline), node)
		}
	}
	if slices.Contains(state.Offline, state.Leader) {
		state.ISR = nil
	}
	if len(state.ISR) == 0 || !state.IsPlacedOn(state.Leader) {
		state.Leader = metadata.NoLeader
	}
	return Status{state}
}
