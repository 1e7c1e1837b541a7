package retention

import (
	"context"
	"slices"
	"strings"

	"github.com/cordwood/cordwood/internal/doctor"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/log"
)

// Outlook is how a partition that is led here stands with those who need its records.
type Outlook struct {
	doctor.Partition
	Log *log.Log
	// Offsets are from before the groups were asked, so one that is Behind their start has really been passed.
	Offsets log.Offsets
	// Behind has the committed offsets that are below the high watermark.
	Behind map[string]int64
	// Cut is what retention would do now. It is zero unless something was held back at the last check.
	Cut log.Cut
}

// Outlooks visits each partition that is led here, and reports whether every group's position was known. It touches
// the files only of partitions that were held back.
func (m *Manager) Outlooks(ctx context.Context, visit func(Outlook)) (complete bool) {
	var targets []target
	for stored := range m.replicas.Image().Topics() {
		topic := m.replicas.TopicByID(stored.ID)
		for index := range topic.PartitionCount {
			if t, err := targetIn(&topic, index); err == nil {
				targets = append(targets, t)
			}
		}
	}
	outlooks := make([]Outlook, len(targets))
	for i, t := range targets {
		outlooks[i] = Outlook{Partition: doctor.Partition{Topic: t.topic.Name, Index: t.index}, Log: t.log, Offsets: t.log.Offsets()}
	}
	complete, groups := true, m.survey(ctx, targets, extension.GroupPositionsRequest{Glance: true})
	for i, t := range targets {
		if ctx.Err() != nil {
			return false
		}
		o := outlooks[i]
		behind, heard := groups.Behind(t.topic, t.index, o.Offsets.HighWatermark)
		o.Behind, complete = behind, complete && heard
		m.mu.Lock()
		held := m.held[t.id()] > 0
		m.mu.Unlock()
		if held {
			if proposal, err := t.log.ProposeRetention(); err == nil {
				o.Cut = m.decide(t, groups, proposal, false).Cut
			}
		}
		visit(o)
	}
	return complete
}

// IsHeldBy reports whether the topic's settings give a group a hold.
func (o Outlook) IsHeldBy(groupID string) bool {
	names := holdGroups(o.Log.Config())
	return slices.Contains(names, groupID) || slices.Contains(names, everyGroup)
}

// Held reports false if nothing holds the cut back but the high watermark, which is replication's matter.
func (o Outlook) Held() (doctor.HeldRecords, bool) {
	for _, hold := range o.Cut.Blockers {
		held := doctor.HeldRecords{Partition: o.Partition, Offset: max(hold.Offset, o.Cut.Approved), Bytes: o.Cut.HeldBytes}
		switch {
		case hold.Unknown:
			held.Holder = doctor.HeldByUnknown
		case hold.Holder == backupHolder:
			held.Holder = doctor.HeldByBackup
		case hold.Offset == o.Cut.Offsets.LastStable && hold.Offset < o.Cut.Offsets.HighWatermark:
			held.Holder = doctor.HeldByTransaction
		default:
			for prefix, holder := range map[string]doctor.Holder{groupPrefix: doctor.HeldByGroup, leasePrefix: doctor.HeldByLease, replicaPrefix: doctor.HeldByReplica} {
				if name, found := strings.CutPrefix(hold.Holder, prefix); found {
					held.Holder, held.Name = holder, name
				}
			}
		}
		if held.Holder != "" {
			return held, true
		}
	}
	return doctor.HeldRecords{}, false
}
