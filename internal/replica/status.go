package replica

import (
	"iter"

	"github.com/cordwood/cordwood/internal/metadata"
)

// NoLeader is the leader of a partition that is offline.
const NoLeader int32 = -1

// Status is a partition's metadata, corrected for what this broker knows about its disks.
type Status struct {
	metadata.Partition
	// Offline lists the replicas that cannot be read or written.
	Offline []int32
}

// Statuses yields the status of a topic's partitions, from index first on.
//
// Clients keep asking about a partition that has no leader, so this is also where a partition that a
// full or failed disk kept from being created gets its next chance. The next call sees the result.
func (m *Manager) Statuses(image *metadata.Image, topic metadata.Topic, first int32) iter.Seq[Status] {
	return func(yield func(Status) bool) {
		retried := false
		for index := first; index < topic.PartitionCount; index++ {
			state, _ := image.Partition(topic.ID, index)
			status := Status{Partition: state}
			if _, err := m.open(topic, state); err != nil {
				status.Leader, status.ISR, status.Offline = NoLeader, nil, state.Replicas
			}
			if !retried && !state.IsPlacedOn(m.nodeID) {
				retried = true
				m.placeRemaining(topic.ID)
			}
			if !yield(status) {
				return
			}
		}
	}
}
