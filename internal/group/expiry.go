package group

import "github.com/cordwood/cordwood/internal/coordinator"

// sweep cleans every group. What does not fit in the step is left to a sweep that is due at once.
func (s *shard) sweep(step *coordinator.Step, clean func(visit)) {
	for _, id := range sortedKeys(s.groups) {
		_ = s.visit(step, id, func(v visit) error {
			clean(v)
			return nil
		})
		if isFull(step) {
			s.timers.Set(timer{kind: sweepTimer}, step.Now)
			return
		}
	}
}

// purgeDeletedTopics spares a partition that also has an offset for a new topic of the same name.
func (v visit) purgeDeletedTopics() {
	image := v.image()
	v.removeOffsets(func(partition topicPartition) bool {
		for _, o := range v.pending[partition] {
			if o.isWanted(image) {
				return false
			}
		}
		return !v.committed[partition].isWanted(image)
	})
}

// expireOffsets removes the offsets that are past their retention, and then the group if nothing is left.
func (v visit) expireOffsets() {
	v.purgeDeletedTopics()
	if idleSinceMs, mayExpire := v.idleSince(); mayExpire {
		subscribed, nowMs, before := v.subscriptions(), v.step.Now.UnixMilli(), len(v.committed)
		v.removeOffsets(func(partition topicPartition) bool {
			o := v.committed[partition]
			if v.pending[partition] != nil || subscribed(partition.topic) {
				return false
			}
			if o.expiresMs != never {
				return nowMs >= o.expiresMs
			}
			return nowMs-max(o.committedMs, idleSinceMs) >= v.settings.OffsetsRetention.Milliseconds()
		})
		if expired := before - len(v.committed); expired > 0 {
			v.counters.expirations.Add(float64(expired))
			v.report("offsets expired, by offsets.retention.minutes", "offsets", expired)
		}
	}
	if v.hasOffsets() || v.memberCount() > 0 || v.classic != nil && (v.classic.state != stateEmpty || len(v.classic.pending) > 0) {
		return
	}
	v.dissolve()
}

// idleSince returns the time from which retention counts for offsets that were committed before it. While
// a classic group rebalances, or has members that are not consumers, nothing can be known to be unused.
func (v visit) idleSince() (sinceMs int64, mayExpire bool) {
	switch c := v.classic; {
	case c == nil || c.protocolType == "":
		return never, true
	case c.state == stateEmpty:
		return c.stateSinceMs, true
	default:
		return never, c.state == stateStable && c.protocolType == consumerProtocolType
	}
}
