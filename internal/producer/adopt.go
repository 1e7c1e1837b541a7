package producer

import "slices"

// Agrees reports whether a snapshot of s says of a producer what one of right would. s may have let it expire,
// if it has been idle since idleSinceMs.
func (s *State) Agrees(right *State, id, idleSinceMs int64) bool {
	own, other := s.producers[id], right.producers[id]
	switch {
	case other == nil:
		return true
	case own == nil:
		return other.txnFirstOffset == absent && other.lastTimestamp <= idleSinceMs
	}
	return own.epoch == other.epoch && own.txnFirstOffset == other.txnFirstOffset && own.coordinatorEpoch == other.coordinatorEpoch &&
		own.last().lastOffset == other.last().lastOffset
}

// Adopt takes what another state, of the same offset, says of some producers.
func (s *State) Adopt(right *State, ids []int64) {
	for _, id := range ids {
		if right.producers[id] == nil {
			continue
		}
		e := *right.producers[id]
		if old := s.producers[id]; old != nil {
			e.markerEnd = max(e.markerEnd, old.markerEnd)
			s.transactions.open = slices.DeleteFunc(s.transactions.open, func(t openTxn) bool { return t.firstOffset == old.txnFirstOffset })
		}
		if s.producers[id] = &e; e.txnFirstOffset != absent {
			s.transactions.begin(e.txnFirstOffset, id)
		}
	}
}
