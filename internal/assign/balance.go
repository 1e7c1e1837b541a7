package assign

import "slices"

// balance moves partitions until no holder can be lightened at the cost of one that has at least two
// fewer, whether directly or along a chain of holders that each take one and give one. No assignment
// is more even than one without such a chain: it is an optimal semi-matching. Each move lowers the
// sum of the squared loads, so there is an end to them.
func balance(holders []*holder) {
	unsettled := slices.Clone(holders)
	var s search
	for len(unsettled) > 0 {
		heaviest := unsettled[0]
		for _, h := range unsettled {
			if h.load > heaviest.load {
				heaviest = h
			}
		}
		if receiver := s.findReceiver(heaviest); receiver != nil {
			for ; receiver != heaviest; receiver = receiver.via.holder {
				receiver.via.passTo(receiver)
			}
			continue
		}
		// All who were reached are within one of the greatest load, and can pass only to each other.
		for _, h := range s.reached {
			h.settled = true
		}
		unsettled = slices.DeleteFunc(unsettled, func(h *holder) bool { return h.settled })
	}
}

// search looks for chains breadth first, so that they are short.
type search struct {
	number  int
	reached []*holder
}

// findReceiver returns a holder with at least two partitions fewer than the donor, from which via
// leads back to the donor. If there is none, it returns nil and leaves all that it reached in reached.
func (s *search) findReceiver(donor *holder) *holder {
	s.number++
	donor.searched, s.reached = s.number, append(s.reached[:0], donor)
	for i := 0; i < len(s.reached); i++ { //nolint:intrange // It grows meanwhile.
		// A partition that changes hands anyway is passed on for free, so those are tried first.
		for _, onlyGained := range []bool{true, false} {
			for _, from := range s.reached[i].holdings {
				if len(from.partitions) == 0 || onlyGained && len(from.partitions) == from.keptCount {
					continue
				}
				if lightest := s.reach(from); lightest != nil && lightest.load <= donor.load-2 {
					return lightest
				}
			}
		}
	}
	return nil
}

// reach adds the holders that could take a partition from the holding, and returns the least loaded
// of those that are new to the search, or nil.
func (s *search) reach(from *holding) (lightest *holder) {
	if from.pool.searched == s.number {
		return nil
	}
	from.pool.searched = s.number
	for _, h := range from.pool.subscribers {
		if h.searched == s.number || h.settled {
			continue
		}
		h.searched, h.via, s.reached = s.number, from, append(s.reached, h)
		if lightest == nil || h.load < lightest.load {
			lightest = h
		}
	}
	return lightest
}
