package txn

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/doctor"
	"github.com/cordwood/cordwood/internal/extension"
)

// FindOwners answers the request of that name.
func (c *Coordinator) FindOwners(ctx context.Context, request extension.FindOwnersRequest) (response extension.FindOwnersResponse, _ error) {
	wanted := map[int64]bool{}
	for _, id := range request.ProducerIDs {
		wanted[id] = true
	}
	decided := []kmsg.TransactionState{kmsg.TransactionStatePrepareCommit, kmsg.TransactionStatePrepareAbort}
	err := c.runtime.Glance(ctx, func(m *machine) error {
		response.Covered++
		for id, t := range m.transactions {
			if len(t.partitions) == 0 || !wanted[t.producer.ID] {
				continue
			}
			owner := doctor.Owner{
				TransactionalID: id, ProducerID: t.producer.ID, Started: time.UnixMilli(t.startedMs), TimeoutMs: t.timeoutMs,
				Ending: slices.Contains(decided, t.state),
			}
			for _, p := range t.partitions {
				owner.Partitions = append(owner.Partitions, doctor.Partition(p))
			}
			response.Owners = append(response.Owners, owner)
		}
		return nil
	})
	return response, err
}
