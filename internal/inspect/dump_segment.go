package inspect

import (
	"bytes"
	"errors"
	"io"
	"log/slog"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/scan"
	"github.com/cordwood/cordwood/internal/vfs"
)

func (d *dumper) logFile(path string, base, size int64) error {
	file, err := d.fs.Open(path, vfs.ReadOnly)
	if err != nil {
		return err
	}
	return errors.Join(d.batches(file, 0, size, base), file.Close())
}

// batches prints the batches between two positions, and goes on past damage.
func (d *dumper) batches(file io.ReaderAt, from, until, base int64) error {
	scanner := scan.New(file, from, until, base)
	defer scanner.Close()
	for d.err == nil && scanner.NextOffset < d.options.Until {
		position := scanner.Position
		b, err := scanner.Next()
		if damage, ok := errors.AsType[*scan.DamageError](err); ok {
			if err = scanner.Skip(); err == nil {
				err = d.gap(file, damage, scanner.Position)
			}
		} else if err == nil && b.LastOffset() >= d.options.From && b.BaseOffset() < d.options.Until {
			d.batch(b, position)
		}
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}

// gap prints bytes that are no batch. Zeros at the end of a file are preallocated space.
func (d *dumper) gap(file io.ReaderAt, damage *scan.DamageError, until int64) error {
	fields := []slog.Attr{number("position", damage.Position), number("bytes", until-damage.Position)}
	buffer := make([]byte, min(until-damage.Position+1, 256<<10))
	for position := damage.Position; ; position += int64(len(buffer)) {
		read, err := file.ReadAt(buffer, position)
		switch {
		case len(bytes.Trim(buffer[:read], "\x00")) > 0:
			d.incomplete = true
			d.print("unreadable", append(fields, slog.String("reason", damage.Reason))...)
			return nil
		case errors.Is(err, io.EOF):
			d.print("padding", fields...)
			return nil
		case err != nil:
			return err
		}
	}
}

func (d *dumper) batch(b batch.Batch, position int64) {
	fields := []slog.Attr{
		number("position", position), number("bytes", len(b)), number("base_offset", b.BaseOffset()), number("last_offset", b.LastOffset()),
		number("records", b.Count()), number("magic", b.Magic()), slog.String("codec", b.Codec().String()),
		number("leader_epoch", b.LeaderEpoch()), number("max_timestamp", b.MaxTimestamp()),
		whenSet("log_append_time", b.LogAppendTime()), whenSet("transactional", b.IsTransactional()), whenSet("control", b.IsControl()),
	}
	if b.ProducerID() >= 0 {
		fields = append(fields, number("producer_id", b.ProducerID()), number("producer_epoch", b.ProducerEpoch()), number("base_sequence", b.BaseSequence()))
	}
	if horizon, ok := b.DeleteHorizon(); ok {
		fields = append(fields, number("delete_horizon", horizon))
	}
	d.print("batch", fields...)
	if marker, ok := b.Marker(); ok {
		outcome := "abort"
		if marker.Commit {
			outcome = "commit"
		}
		d.print("marker", number("offset", b.BaseOffset()), slog.String("outcome", outcome), number("coordinator_epoch", marker.CoordinatorEpoch))
	} else if !d.options.NoRecords {
		d.records(b)
	}
}

func (d *dumper) records(b batch.Batch) {
	for r, err := range b.Records() {
		if d.fail(err); err != nil || r.Offset < d.options.From || r.Offset >= d.options.Until {
			continue
		}
		offset := number("offset", r.Offset)
		d.print("record", offset, number("timestamp", r.Timestamp), bytesField("key", r.Key), bytesField("value", r.Value))
		for _, header := range r.HeaderList() {
			d.print("header", offset, bytesField("key", append([]byte{}, header.Key...)), bytesField("value", header.Value))
		}
	}
}

// dumpIndex prints entries as they are, right or wrong. It sums up the zeros with which Kafka pads an open index.
func dumpIndex[E index.Entry[E]](d *dumper, data []byte, base int64, printEntry func(E)) {
	entryBytes := len(index.Encode(nil, make([]E, 1), 0))
	whole := len(data) / entryBytes * entryBytes
	used := min((len(bytes.TrimRight(data[:whole], "\x00"))+entryBytes-1)/entryBytes*entryBytes, whole)
	for _, entry := range index.Decode[E](data[:used], base) {
		printEntry(entry)
	}
	if used < whole {
		d.print("padding", number("position", used), number("bytes", whole-used))
	}
	if whole < len(data) {
		d.incomplete = true
		d.print("unreadable", number("position", whole), number("bytes", len(data)-whole), slog.String("reason", "it is less than an entry"))
	}
}

func (d *dumper) offsetEntry(e index.OffsetEntry) {
	d.print("offset_entry", number("offset", e.Offset), number("position", e.Position))
}

func (d *dumper) timeEntry(e index.TimeEntry) {
	d.print("time_entry", number("timestamp", e.Timestamp), number("offset", e.Offset))
}

func (d *dumper) abortedTxn(e index.AbortedTxn) {
	d.print("aborted", number("producer_id", e.ProducerID), number("first_offset", e.FirstOffset),
		number("last_offset", e.LastOffset), number("last_stable_offset", e.LastStableOffset))
}
