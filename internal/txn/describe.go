package txn

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/coordinator"
)

// Description is a transactional id and its latest transaction.
type Description struct {
	TransactionalID string
	State           kmsg.TransactionState
	Producer        Producer
	TimeoutMs       int32
	// StartedMs is -1 if the producer has begun no transaction.
	StartedMs int64
	// Partitions ascend, and must not be changed.
	Partitions []Partition
}

func (t *transaction) describe(id string) Description {
	return Description{
		TransactionalID: id, State: t.state, Producer: t.producer, TimeoutMs: t.timeoutMs, StartedMs: t.startedMs, Partitions: t.partitions,
	}
}

// Describe describes one id.
func (c *Coordinator) Describe(ctx context.Context, id string) (found Description, _ error) {
	err := c.do(ctx, id, func(m *machine, _ *coordinator.Step) error {
		t, known := m.transactions[id]
		if !known {
			return kerr.TransactionalIDNotFound
		}
		found = t.describe(id)
		return nil
	})
	return found, err
}

// List describes every id, in no order.
func (c *Coordinator) List(ctx context.Context) (found []Description, _ error) {
	err := c.runtime.Each(ctx, func(m *machine, _ *coordinator.Step) error {
		for id, t := range m.transactions {
			found = append(found, t.describe(id))
		}
		return nil
	})
	return found, err
}

// Count returns about how many transactional ids List would.
func (c *Coordinator) Count() int { return c.countedIDs() }
