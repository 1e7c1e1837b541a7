package workload

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

// Audit reads everything that the broker holds and adds the broken promises to the report. Each loss is
// counted once. An error means that the audit could not be finished.
func (w *Workload) Audit() error {
	if err := w.awaitTopics(); err != nil {
		return err
	}
	conn, err := client.Dial(w.broker.Addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, topic := range w.topics {
		for _, ledger := range topic.ledgers {
			if err := w.auditPartition(conn, ledger); err != nil {
				return fmt.Errorf("audit %v: %w", ledger, err)
			}
		}
	}
	return w.admin.audit(conn)
}

func (w *Workload) auditPartition(conn *client.Conn, l *ledger) error {
	found, err := l.survey(conn)
	if err != nil {
		return err
	}
	for _, producer := range w.producers {
		for _, request := range producer.unanswered {
			for _, batch := range request {
				if batch.ledger == l {
					found.unansweredBytes += int64(len(batch.encoded))
					found.unansweredRecords = append(found.unansweredRecords, batch.records...)
				}
			}
		}
	}
	for _, offset := range l.settle(found) {
		fetched, err := conn.FetchOne(l.topic.name, l.partition, offset)
		if err != nil {
			return err
		}
		records, _, err := fetched.Records(offset)
		if err != nil {
			return err
		}
		if len(records) > 0 && records[0].Offset == offset {
			w.Report.add(Revived, "%v: the record at offset %d has outlived the tombstone of its key", l, offset)
		}
	}
	return nil
}

// survey reads the whole partition into the ledger.
func (l *ledger) survey(conn *client.Conn) (survey, error) {
	ends, err := conn.Offsets(l.topic.name, l.topic.partitions, client.Latest)
	if err != nil {
		return survey{}, err
	}
	for previous := int64(-1); ; {
		starts, err := conn.Offsets(l.topic.name, l.topic.partitions, client.Earliest)
		if err != nil {
			return survey{}, err
		}
		found := survey{start: starts[l.partition], end: ends[l.partition], present: map[int64]bool{}}
		err = l.readAll(conn, &found)
		// Retention may overtake the reader, which then begins again from the new start.
		if !errors.Is(err, kerr.OffsetOutOfRange) || found.start == previous {
			return found, err
		}
		previous = found.start
	}
}

func (l *ledger) readAll(conn *client.Conn, found *survey) error {
	for offset := found.start; offset < found.end; {
		fetched, err := conn.FetchOne(l.topic.name, l.partition, offset)
		if err != nil {
			return err
		}
		_, _, sizeBytes, spanErr := fetched.Span()
		records, next, err := fetched.Records(offset)
		if err := errors.Join(spanErr, err); err != nil {
			return fmt.Errorf("the batches from offset %d: %w", offset, err)
		}
		if next <= offset {
			l.report.add(Damaged, "%v ends at %d, but a consumer cannot get past offset %d", l, found.end, offset)
			return nil
		}
		l.read(offset, records)
		for _, record := range records {
			found.present[record.Offset] = true
		}
		l.report.Audited.Add(int64(len(records)))
		found.sizeBytes, offset = found.sizeBytes+sizeBytes, next
	}
	return nil
}
