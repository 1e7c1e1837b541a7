// Which replica a consumer reads from, and where it is sent when that is not this one.

package replica

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
)

var errFollowerBehind = fmt.Errorf("%w: this follower does not have the offset yet", kerr.OffsetNotAvailable)

// Readable is Partition for a consumer. One that names its rack may read from a follower that is in sync.
func (t *Topic) Readable(index, currentEpoch int32, rack string) (Partition, error) {
	if state, _ := t.State(index); rack != "" && state.IsReplicated() && state.Leader != t.manager.nodeID && slices.Contains(state.ISR, t.manager.nodeID) {
		partition, err := t.Replica(index, currentEpoch)
		partition.follows = true
		return partition, err
	}
	return t.Partition(index, currentEpoch)
}

func (p Partition) isDeposed() bool { return p.leadership != nil && p.leadership.ended.Load() }

// nearReplica returns the follower in a consumer's rack that is in sync, has the offset and is furthest along. It
// reports false if the leader is to serve the consumer.
func (p Partition) nearReplica(rack, listener string, offset int64) (node int32, found bool) {
	s := p.leadership
	if s == nil || rack == "" || !s.node.m.settings.Cluster.ReadsByRack || rack == s.node.m.settings.Rack {
		return 0, false
	}
	image, furthest := s.node.m.Image(), offset-1
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.followers {
		broker, _ := image.Broker(f.node)
		_, listens := broker.Endpoints[listener]
		if listens && broker.Rack == rack && slices.Contains(s.state.ISR, f.node) && f.position.Start <= offset && f.position.End > furthest {
			node, furthest, found = f.node, f.position.End, true
		}
	}
	return node, found
}

// SettledEnd follows the last record that a consumer may have seen: the high watermark, or what a new leader
// took over, of which its predecessor may have committed more than it knows.
func (p Partition) SettledEnd() int64 {
	end := p.Log.Offsets().HighWatermark
	if p.leadership != nil {
		end = max(end, p.leadership.epochStart)
	}
	return end
}

// isAheadOfFollower tells a consumer that has read from another replica from one whose offset is wrong.
func (r *Read) isAheadOfFollower() bool {
	l := r.Partition.Log
	return r.Partition.follows && (r.Offset > l.Offsets().End || r.LastEpoch > l.LatestEpoch())
}
