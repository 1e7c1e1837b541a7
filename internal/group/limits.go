package group

import (
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/coordinator"
)

// These keep a step below coordinator.MaxStepBytes. A step stops taking on work at fullStepBytes. The
// last piece may add all of a group's members, and their assignments: one SyncGroup request, or a target
// and a current assignment, which name each of a broker's partitions at most once.
const (
	fullStepBytes = 1 << 20
	// maxMembershipBytes bounds the ids, subscriptions and metadata of one group's members together.
	maxMembershipBytes = 4 << 20
	// maxCommitBytes bounds the records of one commit.
	maxCommitBytes = 12 << 20
)

const (
	// maxTextBytes is what fits in a string of a record's key.
	maxTextBytes = math.MaxInt16
	// maxPendingMembers bounds the ids that a classic group has given out and not yet seen again.
	maxPendingMembers = 4096
	// maxRegexes bounds the different regular expressions in a group, each of which is matched against
	// every topic when topics change.
	maxRegexes    = 100
	maxRegexBytes = 16 << 10
)

// Estimates of the memory that things take beyond their text.
const (
	groupOverheadBytes  = 1024
	memberOverheadBytes = 256
	offsetOverheadBytes = 128
	nameOverheadBytes   = 16
)

var errTextTooLong = fmt.Errorf("%w: a name or an id is longer than %d bytes", kerr.InvalidRequest, maxTextBytes)

func isFull(step *coordinator.Step) bool { return step.SizeBytes() >= fullStepBytes }

// fit reports whether strings are short enough to be stored. Only flexible versions can carry longer ones.
func fit(texts ...string) bool {
	for _, text := range texts {
		if len(text) > maxTextBytes {
			return false
		}
	}
	return true
}

// memberBytes estimates what any member takes. In a consumer group its ids are in three keys.
func memberBytes(groupID, memberID string, instanceID *string, client Client) int {
	return memberOverheadBytes + 3*(len(groupID)+len(memberID)) + len(valueOf(instanceID)) + len(client.ID) + len(client.Host)
}

type tally struct{ groups, sizeBytes atomic.Int64 }

// usage is the tally of all shards. Each checks it without regard for the others, so together they can
// pass a limit by one request each.
type usage struct {
	total tally
	// shares holds a *tally for each partition.
	shares sync.Map
}

// Count returns about how many groups List would.
func (c *Coordinator) Count() int { return int(c.usage.total.groups.Load()) }

// startAgain returns the share of a new shard, and forgets that of the one it replaces.
func (u *usage) startAgain(partition int32) *tally {
	share := &tally{}
	if found, replaced := u.shares.Swap(partition, share); replaced {
		old := found.(*tally)
		u.add(old, -old.groups.Load(), -old.sizeBytes.Load())
	}
	return share
}

func (u *usage) add(share *tally, groups, sizeBytes int64) {
	for _, t := range [...]*tally{share, &u.total} {
		t.groups.Add(groups)
		t.sizeBytes.Add(sizeBytes)
	}
}

// admitGroup checks that the group exists or may be created.
func (v visit) admitGroup() error {
	switch {
	case v.exists():
		return nil
	case !fit(v.id):
		return fmt.Errorf("%w: the group id is longer than %d bytes", kerr.InvalidGroupID, maxTextBytes)
	case v.usage.total.groups.Load() >= v.settings.MaxGroups:
		return v.refuse(kerr.GroupMaxSizeReached, "there are too many groups: delete some, or raise group.coordinator.max.groups")
	}
	return v.admitBytes(groupOverheadBytes, kerr.GroupMaxSizeReached)
}

// admitMember checks that there is room for the group's members to grow by some bytes.
func (v visit) admitMember(growthBytes int) error {
	if growthBytes > 0 && v.membershipBytes()+growthBytes > maxMembershipBytes {
		return v.refuse(kerr.GroupMaxSizeReached,
			fmt.Sprintf("the ids, subscriptions and metadata of a group's members may take at most %d MiB", maxMembershipBytes>>20))
	}
	return v.admitBytes(growthBytes, kerr.GroupMaxSizeReached)
}

func (v visit) admitBytes(growthBytes int, code *kerr.Error) error {
	if growthBytes > 0 && v.usage.total.sizeBytes.Load()+int64(growthBytes) > v.settings.MaxStateBytes {
		return v.refuse(code, "groups take too much memory: delete some, or raise group.coordinator.max.state.bytes")
	}
	return nil
}

// refuse also tells the operator, since most answers have no room for the reason.
func (v visit) refuse(code *kerr.Error, reason string) error {
	shared, id := v.environment, v.id
	v.step.Then(func() {
		shared.warnings.Do(func() { shared.logger.Warn("a group has met a limit", "group", shortened(id), "reason", reason) })
	})
	return fmt.Errorf("%w: %s", code, reason)
}
