package log

import (
	"context"
	"iter"
	"time"

	"github.com/cordwood/cordwood/internal/batch"
)

const recordsStepBytes = 1 << 20

// Record is one record, for programs that do not deal in batches. A nil Key or Value is null.
type Record struct {
	// Offset is ignored by AppendRecords.
	Offset int64
	// Timestamp has the precision of a millisecond. AppendRecords takes zero for now, and Records gives
	// zero for a record that has none.
	Timestamp  time.Time
	Key, Value []byte
	Headers    []Header
}

// Header is a record header.
type Header struct {
	Key   string
	Value []byte
}

// AppendRecords appends records as one batch, and commits it.
func (l *Log) AppendRecords(ctx context.Context, records ...Record) (Appended, error) {
	builder, now := batch.NewBuilder(batch.Plain()), l.now()
	for _, r := range records {
		headers := make([]batch.Header, len(r.Headers))
		for i, header := range r.Headers {
			headers[i] = batch.Header(header)
		}
		if r.Timestamp.IsZero() {
			r.Timestamp = now
		}
		builder.Add(r.Timestamp.UnixMilli(), r.Key, r.Value, headers...)
	}
	b, err := builder.Build()
	if err != nil {
		return Appended{}, err
	}
	appended, err := l.Append(b)
	if err != nil {
		return Appended{}, err
	}
	return appended, l.Commit(ctx, appended.NextOffset)
}

// Records yields the records from an offset up to the high watermark, without transaction markers. Those
// of open and aborted transactions are among them. A record's slices are valid until the next one. An error
// ends the iteration.
func (l *Log) Records(from int64) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for data, err := range l.Batches(from) {
			if err != nil {
				yield(Record{}, err)
				return
			}
			b := batch.Batch(data)
			if b.IsControl() {
				continue
			}
			for r, err := range b.Records() {
				if (err != nil || r.Offset >= from) && (!yield(recordOf(r), err) || err != nil) {
					return
				}
			}
		}
	}
}

func recordOf(r batch.Record) Record {
	record := Record{Offset: r.Offset, Key: r.Key, Value: r.Value}
	if r.Timestamp >= 0 {
		record.Timestamp = time.UnixMilli(r.Timestamp)
	}
	for _, header := range r.HeaderList() {
		record.Headers = append(record.Headers, Header(header))
	}
	return record
}

// Batches yields whole, checked batches from the one that holds offset up to the high watermark. Each
// is valid until the next. It passes over damage, which is then reported and repaired like any other.
func (l *Log) Batches(offset int64) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		var buffer []byte
		for {
			fetched, err := l.Read(offset, ReadOptions{MaxBytes: recordsStepBytes, AtLeastOneBatch: true})
			if err == nil {
				buffer, err = fetched.Batches.AppendTo(buffer[:0])
				fetched.Batches.Release()
			}
			if err != nil {
				yield(nil, err)
			}
			if err != nil || len(buffer) == 0 {
				return
			}
			rest := buffer
			for size, ok := batch.Peek(rest); ok && batch.Batch(rest).ChecksumOK(); size, ok = batch.Peek(rest) {
				b := batch.Batch(rest[:size])
				if offset, rest = b.LastOffset()+1, rest[size:]; !yield(b, nil) {
					return
				}
			}
			if len(rest) == len(buffer) {
				if err := l.suspectFrom(offset); err != nil {
					yield(nil, err)
					return
				}
			}
		}
	}
}

// suspectFrom marks the first segment that a read from offset could have taken on trust.
func (l *Log) suspectFrom(offset int64) error {
	v, err := l.view()
	for s := range v.segments.from(offset) {
		if !s.Suspect() {
			s.MarkSuspect()
			break
		}
	}
	return err
}
