package group

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/internal/doctor"
	"github.com/cordwood/cordwood/internal/metadata"
)

// environment is all that shards know of the world, and all that they share.
type environment struct {
	settings      config.Groups
	image         func() *metadata.Image
	groupSettings func(groupID string) config.GroupSettings
	newID         func() [16]byte
	logger        *slog.Logger
	counters      counters
	usage         usage
	// warnings spaces out the log lines about limits.
	warnings rate.Sometimes
}

// shard is the coordinator.Machine for one partition of __consumer_offsets.
type shard struct {
	*environment
	partition int32
	share     *tally
	groups    map[string]*group
	// transactions says where each producer has pending offsets.
	transactions map[int64]map[groupPartition]struct{}
	// offsetsApplied numbers the offsets in the order of the log.
	offsetsApplied int64
	timers         coordinator.Timers[timer]
	histories      map[string][]doctor.Rebalance
}

func newShard(shared *environment, partition int32) *shard {
	return &shard{
		partition:    partition,
		environment:  shared,
		share:        shared.usage.startAgain(partition),
		groups:       map[string]*group{},
		histories:    map[string][]doctor.Rebalance{},
		transactions: map[int64]map[groupPartition]struct{}{},
	}
}

// timer names a deadline. The sweep's has no group, and those of a whole group have no member.
type timer struct {
	kind            timerKind
	group, memberID string
}

type timerKind int8

const (
	sweepTimer timerKind = iota
	// sessionTimer removes a member that has gone silent.
	sessionTimer
	// rebalanceTimer ends the wait of a classic group for its members to join, or that of a consumer
	// group for one member to give up partitions.
	rebalanceTimer
	// syncTimer ends the wait for SyncGroup, likewise.
	syncTimer
)

// Start implements coordinator.Machine. Every member gets a whole session in which to find the broker again.
func (s *shard) Start(step *coordinator.Step) {
	for _, id := range sortedKeys(s.groups) {
		_ = s.visit(step, id, func(v visit) error {
			v.adoptTopicIDs()
			if v.consumer != nil {
				v.resumeConsumer()
			} else {
				v.resumeClassic()
			}
			return nil
		})
	}
	s.timers.Set(timer{kind: sweepTimer}, step.Now.Add(s.settings.RetentionCheckInterval))
	if !step.ReadOnly {
		s.sweep(step, visit.purgeDeletedTopics)
	}
}

// Deadline implements coordinator.Machine.
func (s *shard) Deadline() time.Time { return s.timers.Next() }

// Expire implements coordinator.Machine.
func (s *shard) Expire(step *coordinator.Step) {
	for due := range s.timers.Due(step.Now) {
		if due.kind == sweepTimer {
			s.timers.Set(due, step.Now.Add(s.settings.RetentionCheckInterval))
			s.sweep(step, visit.expireOffsets)
		} else {
			_ = s.visit(step, due.group, func(v visit) error {
				if v.consumer != nil {
					v.consumerTimedOut(due)
				} else {
					v.classicTimedOut(due)
				}
				return nil
			})
		}
		if isFull(step) {
			return
		}
	}
}

// sortedKeys keeps the records and answers of a step from depending on the order of a map.
func sortedKeys[Key cmp.Ordered, Value any](m map[Key]Value) []Key {
	return slices.Sorted(maps.Keys(m))
}

func sortedValues[Value any](m map[string]Value) []Value {
	values := make([]Value, 0, len(m))
	for _, key := range sortedKeys(m) {
		values = append(values, m[key])
	}
	return values
}

// count adds to a key's count, and drops the key at zero.
func count(counts map[string]int, key string, change int) {
	if counts[key] += change; counts[key] == 0 {
		delete(counts, key)
	}
}

// mostVoted returns "" if there are no votes. A tie goes to the name that sorts first.
func mostVoted(votes map[string]int) (winner string) {
	for _, name := range sortedKeys(votes) {
		if votes[name] > votes[winner] {
			winner = name
		}
	}
	return winner
}

func milliseconds(ms int32) time.Duration { return time.Duration(ms) * time.Millisecond }

func valueOf(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

func sameText(a, b *string) bool { return (a == nil) == (b == nil) && valueOf(a) == valueOf(b) }
