package txn

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/log"
)

// Reissue gives each transactional id in a partition of __transaction_state a new producer id and no
// transaction, while no coordinator runs. That fences every producer that had one of the ids, whatever
// epoch it has reached, so none can commit the rest of a transaction whose beginning a restore lost.
// The caller ends the open transactions, and makes the log durable.
func Reissue(l *log.Log, newProducerID func() int64) error {
	m := newMachine(nil, config.Transactions{}, 0)
	for record, err := range l.Records(l.Offsets().Start) {
		if err == nil {
			err = m.Replay(coordinator.Record{Key: record.Key, Value: record.Value})
		}
		if err != nil {
			return fmt.Errorf("read %s: %w", l.Name(), err)
		}
	}
	const idsPerBatch = 100
	nowMs := time.Now().UnixMilli()
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(m.transactions)), idsPerBatch) {
		builder := batch.NewBuilder(batch.Plain())
		for _, id := range ids {
			producerID := newProducerID()
			builder.Add(nowMs, encodeKey(id), encodeValue(&transaction{
				state: kmsg.TransactionStateEmpty, producer: Producer{ID: producerID}, lastEpoch: none, previousID: producerID, nextID: none,
				timeoutMs: m.transactions[id].timeoutMs, startedMs: none, updatedMs: nowMs,
			}))
		}
		b, err := builder.Build()
		if err == nil {
			_, err = l.AppendInternal(b)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
