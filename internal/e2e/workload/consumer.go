package workload

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

// untrimmedRecords is how many records DeleteRecords leaves in a partition.
const untrimmedRecords = 500

// tail reads the topic's partitions as they grow.
func (t *topic) tail(conn *client.Conn) error {
	offsets := map[int32]int64{}
	for _, ledger := range t.ledgers {
		offsets[ledger.partition] = ledger.audited
	}
	for {
		partitions, err := conn.Fetch(t.name, offsets, time.Second)
		if err != nil {
			return err
		}
		behind := false
		for _, fetched := range partitions {
			ledger, offset := t.ledgers[fetched.Partition], offsets[fetched.Partition]
			records, next, err := fetched.Records(offset)
			if errors.Is(err, kerr.OffsetOutOfRange) && t.losesItsStart() {
				behind = true
				continue
			}
			if err != nil {
				return fmt.Errorf("tail %v at %d: %w", ledger, offset, err)
			}
			ledger.read(offset, records)
			ledger.report.Tailed.Add(int64(len(records)))
			offsets[fetched.Partition] = next
		}
		if behind {
			starts, err := conn.Offsets(t.name, t.partitions, client.Earliest)
			if err != nil {
				return err
			}
			for partition, offset := range offsets {
				offsets[partition] = max(offset, starts[partition])
			}
		}
	}
}

func (t *topic) losesItsStart() bool { return t.policy == expiring || t.policy == trimmed }

// trim keeps moving the start of the topic's partitions, mostly into the middle of a batch.
func (t *topic) trim(conn *client.Conn) error {
	for {
		time.Sleep(rand.N(20 * time.Millisecond))
		l := t.ledgers[rand.IntN(len(t.ledgers))]
		l.mu.Lock()
		offset := max(0, l.end-untrimmedRecords)
		l.trimAsked = max(l.trimAsked, offset)
		l.mu.Unlock()
		if err := conn.DeleteRecords(t.name, l.partition, offset); err != nil {
			return err
		}
		l.mu.Lock()
		l.trimConfirmed = max(l.trimConfirmed, offset)
		l.mu.Unlock()
	}
}
