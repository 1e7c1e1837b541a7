package group

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/coordinator"
)

// group is what a shard holds under one group id. Once the shard has started, a group that exists has
// exactly one of classic and consumer: one that was only ever used to store offsets is an empty classic group.
type group struct {
	id       string
	classic  *classicGroup
	consumer *consumerGroup

	committed map[topicPartition]storedOffset
	// pending holds the offsets of open transactions, by producer id.
	pending     map[topicPartition]map[int64]storedOffset
	offsetBytes int

	// countedBytes is the group's part of its shard's tally. It is zero until the group is in the shard.
	countedBytes int
}

func (g *group) exists() bool { return g.classic != nil || g.consumer != nil || g.hasOffsets() }

func (g *group) hasOffsets() bool { return len(g.committed)+len(g.pending) > 0 }

func (g *group) memberCount() int {
	switch {
	case g.consumer != nil:
		return len(g.consumer.members)
	case g.classic != nil:
		return len(g.classic.members)
	}
	return 0
}

// membershipBytes is what maxMembershipBytes bounds.
func (g *group) membershipBytes() int {
	switch {
	case g.consumer != nil:
		return g.consumer.sizeBytes
	case g.classic != nil:
		return g.classic.sizeBytes
	}
	return 0
}

func (g *group) notFound() error {
	return fmt.Errorf("%w: Group %s not found.", kerr.GroupIDNotFound, g.id) //nolint:revive,staticcheck // Tools match Kafka's words.
}

// lookUp returns a blank group for an unknown id. It joins the shard if it exists when it is settled.
func (s *shard) lookUp(id string) *group {
	if g, found := s.groups[id]; found {
		return g
	}
	return &group{id: id}
}

// settle follows every change to a group. It keeps the shard's set of groups and its tally true.
func (s *shard) settle(g *group) {
	sizeBytes, groups := 0, 0
	if g.exists() {
		sizeBytes = groupOverheadBytes + len(g.id) + g.offsetBytes + g.membershipBytes()
		if g.classic != nil {
			sizeBytes += g.classic.assignmentBytes
		}
	}
	switch {
	case sizeBytes == g.countedBytes:
		return
	case sizeBytes == 0:
		delete(s.groups, g.id)
		delete(s.histories, g.id)
		groups = -1
	case g.countedBytes == 0:
		s.groups[g.id] = g
		groups = 1
	}
	s.usage.add(s.share, int64(groups), int64(sizeBytes-g.countedBytes))
	g.countedBytes = sizeBytes
}

// visit is one step's work on one group.
type visit struct {
	*shard
	*group
	step *coordinator.Step
	// screen is set only for a ConsumerGroupHeartbeat.
	screen Screen
}

func (s *shard) visit(step *coordinator.Step, groupID string, operation func(visit) error) error {
	v := visit{shard: s, group: s.lookUp(groupID), step: step}
	err := operation(v)
	if v.consumer != nil {
		v.saveConsumer()
	}
	s.settle(v.group)
	return err
}

func (v visit) setTimer(kind timerKind, memberID string, after time.Duration) {
	v.timers.Set(timer{kind, v.id, memberID}, v.step.Now.Add(after))
}

func (v visit) stopTimer(kind timerKind, memberID string) { v.timers.Stop(timer{kind, v.id, memberID}) }

// report logs an event once it is durable.
func (v visit) report(message string, attributes ...any) {
	logger, id := v.logger, v.id
	v.step.Then(func() { logger.Info(message, append([]any{"group", shortened(id)}, attributes...)...) })
}

// shortened bounds a client's text in a log line or a label.
func shortened(text string) string {
	const maxRunes = 255
	return fmt.Sprintf("%.*s", maxRunes, text)
}

// delete removes an empty group. If it is not done, only some of the offsets have gone.
func (v visit) delete() (done bool, _ error) {
	switch {
	case !v.exists():
		return false, v.notFound()
	case v.memberCount() > 0 || v.classic != nil && v.classic.state != stateEmpty:
		return false, kerr.NonEmptyGroup
	case !v.removeOffsets(func(topicPartition) bool { return true }):
		return false, nil
	}
	v.dissolve()
	v.report("group deleted")
	return true, nil
}

// dissolve removes the members, timers and records of whichever type the group has, and leaves the offsets.
func (v visit) dissolve() {
	if v.classic != nil {
		v.dissolveClassic()
	}
	if v.consumer != nil {
		v.dissolveConsumer()
	}
}
