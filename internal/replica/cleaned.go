package replica

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/log"
)

// minCleanedInterval keeps a tiny log.cleaner.backoff.ms from flooding the other brokers.
const minCleanedInterval = 50 * time.Millisecond

// watchCleaners tells the compacted logs how far the other replicas have been compacted. That those have merely
// received a tombstone would not do: a replica that is being copied or restored may take the old value from one
// that is behind with its cleaning, and the rest from one that has removed the tombstone.
func (n *node) watchCleaners() {
	ticker := time.NewTicker(max(n.m.settings.Storage.Cleaner.Backoff, minCleanedInterval))
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			n.pollCleaners()
		case <-n.ctx.Done():
			return
		}
	}
}

func (n *node) pollCleaners() {
	m, image := n.m, n.m.Image()
	logs, least, shared := map[partitionID]*log.Log{}, map[partitionID]int64{}, map[int32][]partitionID{}
	for topic := range image.Topics() {
		for state := range image.Partitions(topic.ID) {
			if !state.IsReplicated() || !state.IsPlacedOn(m.nodeID) {
				continue
			}
			p, err := m.open(topic, state)
			if err != nil || !p.Log.Config().Compact {
				continue
			}
			id := idOf(topic.ID, state.Index)
			logs[id], least[id] = p.Log, math.MaxInt64
			for _, node := range state.Replicas {
				shared[node] = append(shared[node], id)
			}
		}
	}
	delete(shared, m.nodeID)
	for _, node := range slices.Sorted(maps.Keys(shared)) {
		var err error
		for ids := range slices.Chunk(shared[node], extension.MaxCleanedPartitions) {
			var answer extension.CleanedResponse
			if err == nil {
				to := extension.Addressee{ClusterID: m.ClusterID(), Node: node}
				answer, err = askReplica(n.ctx, n, node, extension.Cleaned, extension.CleanedRequest{Addressee: to, Partitions: ids})
			}
			if err != nil || len(answer.Offsets) != len(ids) {
				answer.Offsets = make([]int64, len(ids))
			}
			for i, id := range ids {
				least[id] = min(least[id], answer.Offsets[i])
			}
		}
	}
	for id, l := range logs {
		l.SetCleanedElsewhere(least[id])
	}
}

// Cleaned answers another broker's watchCleaners.
func (m *Manager) Cleaned(request extension.CleanedRequest) (response extension.CleanedResponse, _ error) {
	if err := m.checkAddressee(request.Addressee); err != nil {
		return response, err
	}
	if len(request.Partitions) > extension.MaxCleanedPartitions {
		return response, fmt.Errorf("%w: name at most %d partitions", kerr.InvalidRequest, extension.MaxCleanedPartitions)
	}
	response.Offsets = make([]int64, len(request.Partitions))
	for i, id := range request.Partitions {
		topic := m.TopicByID(metadata.TopicID(id.Topic))
		state, _ := topic.State(id.Index)
		// The offsets of a replica that is out of sync may be those of another history.
		if p, err := topic.Replica(id.Index, NoEpoch); err == nil && slices.Contains(state.ISR, m.nodeID) && !p.Log.Damaged() {
			response.Offsets[i] = p.Log.FirstDirtyOffset()
		}
	}
	return response, nil
}

// emptyIfStale is for a log that is about to be placed. If it has records, the replica was assigned away and back
// while its broker was down, and in between the others did not keep their tombstones for it.
func (p *pass) emptyIfStale(state metadata.Partition, l *log.Log) error {
	if p.node == nil || !l.Config().Compact || state.IsComplete(p.nodeID) || state.Leader == metadata.NoLeader {
		return nil
	}
	return l.ResetTo(0)
}
