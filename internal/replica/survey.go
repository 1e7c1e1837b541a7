// What operators are told of replication.

package replica

import (
	"slices"
	"sync/atomic"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/segment"
)

type counts struct{ sentBytes, receivedBytes, leaderChanges, isrShrinks, isrExpands atomic.Int64 }

// noteState takes a leadership's last state, which is zero at its beginning, and its next.
func (c *counts) noteState(old, next metadata.Partition) {
	if old.Replicas == nil {
		if next.LeaderEpoch > 0 {
			c.leaderChanges.Add(1)
		}
		return
	}
	for _, node := range next.Replicas {
		switch was, is := slices.Contains(old.ISR, node), slices.Contains(next.ISR, node); {
		case was && !is:
			c.isrShrinks.Add(1)
		case is && !was:
			c.isrExpands.Add(1)
		}
	}
}

// Survey counts partitions by their state, and what has happened to them since the start.
type Survey struct {
	// Leaderless is of the whole cluster.
	Leaderless int
	// Of the partitions that this broker leads, UnderReplicated and UnderMinInSync have too few in sync. Replicas that
	// a reassignment is adding are not missed.
	Led, UnderReplicated, UnderMinInSync, Reassigning int
	// Of this broker's Replicas, Offline ones cannot be used, and CatchingUp ones have a leader and are not in sync yet.
	Replicas, Offline, CatchingUp int
	// Lag is how many offsets each follower lacks, in all the partitions led here.
	Lag map[int32]int64

	SentBytes, ReceivedBytes, LeaderChanges, ISRShrinks, ISRExpands int64
}

// Survey goes through every partition, and waits for no disk.
func (m *Manager) Survey() Survey {
	image, survey := m.Image(), Survey{Lag: map[int32]int64{}}
	for known := range image.Topics() {
		topic := m.TopicByID(known.ID)
		for _, state := range topic.states {
			if m.Status(image, known, state).Leader == metadata.NoLeader {
				survey.Leaderless++
			}
			if slices.Contains(state.Replicas, m.nodeID) {
				survey.addReplica(&topic, state)
			}
		}
	}
	if m.node != nil {
		c := &m.node.counts
		survey.SentBytes, survey.ReceivedBytes = c.sentBytes.Load(), c.receivedBytes.Load()
		survey.LeaderChanges, survey.ISRShrinks, survey.ISRExpands = c.leaderChanges.Load(), c.isrShrinks.Load(), c.isrExpands.Load()
	}
	return survey
}

func (s *Survey) addReplica(topic *Topic, state metadata.Partition) {
	m, missing := topic.manager, state.Missing()
	s.Replicas++
	if _, err := topic.Replica(state.Index, NoEpoch); slices.Contains(state.Offline, m.nodeID) || err != nil && (m.node == nil || state.IsPlacedOn(m.nodeID)) {
		s.Offline++
	} else if state.Leader != metadata.NoLeader && slices.Contains(missing, m.nodeID) {
		s.CatchingUp++
	}
	partition, err := topic.Partition(state.Index, NoEpoch)
	if err != nil {
		return
	}
	s.Led++
	if len(missing) > 0 {
		s.UnderReplicated++
	}
	if partition.CheckInSync() != nil {
		s.UnderMinInSync++
	}
	if state.Target != nil {
		s.Reassigning++
	}
	offsets := partition.Log.Offsets()
	for _, f := range partition.Followers() {
		s.Lag[f.Node] += max(offsets.End-max(f.Reached, offsets.Kept()), 0)
	}
}

// BytesFrom returns the size of the batches from the one that holds an offset.
func BytesFrom(l *log.Log, offset int64) (total int64, _ error) {
	end, segments := l.Offsets().End, l.Segments()
	for _, s := range slices.Backward(segments) {
		size, err := s.Size()
		if err != nil || offset >= end {
			return 0, err
		}
		if s.BaseOffset() >= offset {
			total += size
			continue
		}
		rest, _, err := s.Read(segment.Range{From: offset, Until: end, MaxBytes: size})
		total += int64(rest.Len())
		rest.Release()
		return total, err
	}
	return total, nil
}
