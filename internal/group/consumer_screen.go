package group

import "slices"

// Screen reports whether the sender of a heartbeat may describe a topic. It is nil if there is no authorizer.
type Screen func(topic string) bool

// screening is what a member's own heartbeat last showed of its rights. It is not stored. A member is told of
// partitions only in answer to a heartbeat, which first brings this up to date.
type screening struct {
	// hidden holds, in order, the topics that the member's expression matches and that it may not describe.
	hidden []string
	// screenedAt follows the sequence of the metadata.
	screenedAt uint64
}

func (s *screening) hides(topic string) bool {
	_, found := slices.BinarySearch(s.hidden, topic)
	return found
}

// screenRegex matches the expression of a heartbeat's sender by its rights, and reports whether that changes its
// topics. A topic joins the expression's list once one subscriber may describe it, and leaves when none may, so
// the topics of other tenants cause no rebalance.
func (v visit) screenRegex(m *consumerMember, restated bool) (changed bool) {
	c, image := v.consumer, v.image()
	at := image.Sequence() + 1
	if v.screen == nil || m.regex == "" || m.screenedAt == at && !restated {
		return false
	}
	r, before := c.regexes[m.regex], c.topicsOf(m)
	if r.matchedAt != at {
		r.matches, r.matchedAt = matchingTopics(m.regex, image), at
	}
	if hidden := slices.DeleteFunc(slices.Clone(r.matches), v.screen); !slices.Equal(hidden, r.lastHidden) {
		r.lastHidden = hidden
	}
	m.screening = screening{hidden: r.lastHidden, screenedAt: at}
	v.resolveRegex(m.regex, image, slices.DeleteFunc(slices.Clone(r.matches), func(topic string) bool {
		_, listed := slices.BinarySearch(r.topics, topic)
		return m.hides(topic) && (!listed || c.allHide(m.regex, topic))
	}))
	return !slices.Equal(before, c.topicsOf(m))
}

func (c *consumerGroup) allHide(expression, topic string) bool {
	for _, m := range c.members {
		if m.regex == expression && !m.hides(topic) {
			return false
		}
	}
	return true
}
