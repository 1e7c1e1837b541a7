package group

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cordwood/cordwood/internal/doctor"
)

// A shard remembers the last maxHistory causes of rebalances in each of the maxHistories groups that had one last.
// They are not stored.
const (
	maxHistory      = 32
	maxHistories    = 128
	maxHistoryRunes = 100
)

// culprit is a member, of either protocol.
type culprit struct {
	instanceID *string
	client     Client
	joined     time.Time
}

func (m *classicMember) culprit() culprit  { return culprit{m.instanceID, m.client, m.joined} }
func (m *consumerMember) culprit() culprit { return culprit{m.instanceID, m.client, m.joined} }

// blame notes what a member has done. It is called while the member is still in the group.
func (v visit) blame(who culprit, r doctor.Rebalance) {
	if r.Cause == doctor.Left && v.memberCount() == 1 {
		return // It has disturbed nobody.
	}
	clip := func(text string) string { return fmt.Sprintf("%.*s", maxHistoryRunes, text) }
	r.At, r.Joined, r.Reason = v.step.Now, who.joined, clip(r.Reason)
	r.InstanceID, r.ClientID, r.Host = clip(valueOf(who.instanceID)), clip(who.client.ID), strings.TrimPrefix(who.client.Host, "/")
	history := v.histories[v.id]
	if history == nil && len(v.histories) == maxHistories {
		stalest, at := "", time.Time{}
		for id, other := range v.histories {
			if last := other[len(other)-1].At; at.IsZero() || last.Before(at) {
				stalest, at = id, last
			}
		}
		delete(v.histories, stalest)
	}
	v.histories[v.id] = append(history[max(len(history)-maxHistory+1, 0):], r)
}

// departure goes by the reason that Java's and librdkafka's consumers give when their poll is overdue.
func departure(reason *string, pollTimeoutMs int32) doctor.Rebalance {
	if text := valueOf(reason); strings.Contains(text, "poll timeout") || strings.Contains(text, "max.poll.interval.ms") {
		return doctor.Rebalance{Cause: doctor.Stalled, TimeoutMs: int64(pollTimeoutMs), Reason: text}
	}
	return doctor.Rebalance{Cause: doctor.Left, Reason: valueOf(reason)}
}

func stalling(timeoutMs int32) doctor.Rebalance {
	return doctor.Rebalance{Cause: doctor.Stalled, TimeoutMs: int64(timeoutMs)}
}

// Histories returns those of the groups here that have rebalanced often of late.
func (c *Coordinator) Histories(now time.Time) (histories []doctor.GroupHistory) {
	c.runtime.Peek(func(s *shard) {
		for id, history := range s.histories {
			if len(history) >= doctor.MinRebalances && now.Sub(history[len(history)-doctor.MinRebalances].At) <= doctor.RebalanceWindow {
				histories = append(histories, doctor.GroupHistory{Group: id, Rebalances: slices.Clone(history)})
			}
		}
	})
	return histories
}
