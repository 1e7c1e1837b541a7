package retention

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/log"
)

// maxConcurrentDeletions lets the syncs that a request needs, one for each partition, overlap.
const maxConcurrentDeletions = 16

// Deletion is one partition of a DeleteRecords request.
type Deletion struct {
	Topic  *replica.Topic
	Index  int32
	Before int64
	// Start and Err are the outcome.
	Start int64
	Err   error
}

// DeleteRecords is a client's explicit order, so as in Kafka no hold stops it. It waits for the followers until
// ctx ends.
func (m *Manager) DeleteRecords(ctx context.Context, deletions []*Deletion) {
	var targets []target
	var accepted []*Deletion
	for _, d := range deletions {
		var t target
		if t, d.Err = targetIn(d.Topic, d.Index); d.Err == nil && t.led.CheckHighWatermark() != nil {
			d.Err = fmt.Errorf("%w: the leader is new", kerr.LeaderNotAvailable)
		}
		if d.Err == nil {
			targets, accepted = append(targets, t), append(accepted, d)
		}
	}
	// Asked first, since a group that finds its records gone soon commits a later offset.
	groups := m.positionsIn(ctx, targets)
	var deleting errgroup.Group
	deleting.SetLimit(maxConcurrentDeletions)
	for i, d := range accepted {
		deleting.Go(func() error {
			d.Start, d.Err = m.deleteRecords(targets[i], groups, d.Before)
			return nil
		})
	}
	_ = deleting.Wait() // Each error is in its deletion.
	for i, d := range accepted {
		if d.Err == nil {
			d.Err = targets[i].led.AwaitStart(ctx)
		}
	}
}

func (m *Manager) deleteRecords(t target, groups positions, offset int64) (int64, error) {
	before := t.log.Offsets().Start
	holds := m.holds(t, groups, false)
	start, err := t.log.DeleteRecords(offset)
	if err == nil && start > before {
		const cause = "DeleteRecords"
		m.reportHolds(t, decision{Cut: log.Cut{Proposal: log.Proposal{From: before}, Approved: start}, holds: holds}, cause)
		m.reportGroups(t, groups, before, start, cause)
	}
	return start, err
}
