package retention

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cordwood/cordwood/log"
)

const (
	// everyGroup in retention.hold.groups stands for all that have offsets on the topic.
	everyGroup = "*"

	// The names of holders.
	groupPrefix   = "group "
	leasePrefix   = "lease "
	replicaPrefix = "the replica on broker "
	backupHolder  = "the backup"
)

// holds returns a partition's holds, in a fixed order. For a detach every group counts as one, and no
// replica, since those copy detached records too. cutting is held if a cut is to follow.
func (m *Manager) holds(t target, groups positions, detach bool) []log.Hold {
	config := t.log.Config()
	names := holdGroups(config)
	holds := groupHolds(t, groups, names, detach || slices.Contains(names, everyGroup))
	if config.HoldBackup {
		state, _ := m.replicas.Image().Partition(t.topic.ID, t.index)
		holds = append(holds, log.Hold{Holder: backupHolder, Offset: state.BackedUpTo})
	}
	if config.HoldReplicas && !detach {
		holds = append(holds, replicaHolds(t)...)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.noticeLeases()
	for _, name := range slices.Sorted(maps.Keys(m.leases)) {
		from := m.leases[name].from
		if offset, found := from[t.id()]; found || from == nil {
			holds = append(holds, log.Hold{Holder: leasePrefix + name, Offset: offset, Unknown: from == nil})
		}
	}
	return holds
}

func holdGroups(config log.Config) []string {
	return strings.FieldsFunc(config.HoldGroups, func(r rune) bool { return r == ',' })
}

// replicaHolds leaves out the replicas that the high watermark waits for, and those that it is too late for.
func replicaHolds(t target) (holds []log.Hold) {
	for _, f := range t.led.Followers() {
		if !f.InSync && !f.Eligible && f.Reached >= t.log.Offsets().Kept() {
			holds = append(holds, log.Hold{Holder: fmt.Sprint(replicaPrefix, f.Node), Offset: f.Reached})
		}
	}
	return holds
}

func groupHolds(t target, groups positions, names []string, all bool) (holds []log.Hold) {
	offsets := map[string]int64{}
	if all {
		var err error
		if offsets, err = groups.Positions(t.topic, t.index); err != nil {
			holds = append(holds, log.Hold{Holder: "groups that are not loaded", Unknown: true})
		}
	}
	for _, name := range names {
		if _, known := offsets[name]; known || name == everyGroup {
			continue
		}
		if offset, err := groups.Position(name, t.topic, t.index); err != nil {
			holds = append(holds, log.Hold{Holder: groupPrefix + name, Unknown: true})
		} else {
			offsets[name] = offset
		}
	}
	for _, name := range slices.Sorted(maps.Keys(offsets)) {
		holds = append(holds, log.Hold{Holder: groupPrefix + name, Offset: offsets[name]})
	}
	return holds
}

// decision is a cut, with the holds that were known when it was approved.
type decision struct {
	log.Cut
	holds  []log.Hold
	groups positions
}

// decide has the planner judge a proposal. Only a detach waits for groups that hold nothing. With force,
// the holds are only noted.
func (m *Manager) decide(t target, groups positions, proposal log.Proposal, force bool) decision {
	d := decision{groups: groups}
	if proposal.Until > proposal.From {
		d.holds = m.holds(t, groups, proposal.Action == log.Detach)
	}
	if force {
		d.Cut = proposal.Approve(nil)
	} else {
		d.Cut = proposal.Approve(d.holds)
	}
	return d
}

// passed returns the holds that the cut takes records from, or may.
func (d decision) passed() []log.Hold {
	return slices.DeleteFunc(slices.Clone(d.holds), func(hold log.Hold) bool { return max(hold.Offset, d.From) >= d.Approved })
}

func (d decision) isWaiting() bool {
	return slices.ContainsFunc(d.Blockers, func(hold log.Hold) bool { return hold.Unknown })
}
