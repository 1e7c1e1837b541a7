package cli

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// A line of JSON is longer than its record: by most where it has many empty headers.
	jsonExpansion = 13
	// batchOverhead is what the client counts for a batch without records.
	batchOverhead = 65
	byteOrderMark = "\ufeff"
)

var errTooLong = errors.New("it is too long for the topic's max.message.bytes")

// recordReader makes records of produce's input.
type recordReader struct {
	*produceOptions
	topic produceTarget
}

// each gives send the records with their lines' numbers, up to the first line that cannot be one, or until
// send returns false.
func (r recordReader) each(input io.Reader, send func(line int, record *kgo.Record) bool) error {
	if r.whole {
		value, err := io.ReadAll(io.LimitReader(input, int64(r.topic.batchBytes)))
		record := &kgo.Record{Partition: allPartitions, Value: value}
		if err == nil {
			err = r.complete(record)
		}
		if err != nil {
			return fmt.Errorf("cannot write the input: %w", err)
		}
		send(1, record)
		return nil
	}
	lines, number := bufio.NewScanner(input), 1
	lines.Buffer(nil, r.topic.batchBytes*jsonExpansion)
	// After a failed read, the scanner would give a part of a line as the last.
	for ; lines.Scan() && lines.Err() == nil; number++ {
		record, err := r.parse(lines.Bytes(), number)
		if record != nil && err == nil {
			err = r.complete(record)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
		if record != nil && !send(number, record) {
			return nil
		}
	}
	if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return fmt.Errorf("line %d: %w", number, errTooLong)
	} else if err != nil {
		return fmt.Errorf("cannot read line %d: %w", number, err)
	}
	return nil
}

// parse returns nil for a line that stands for no record.
func (r recordReader) parse(line []byte, number int) (*kgo.Record, error) {
	marked := bytes.HasPrefix(line, []byte{0xff, 0xfe}) || bytes.HasPrefix(line, []byte{0xfe, 0xff})
	if number == 1 && (marked || r.json && bytes.IndexByte(line[:min(len(line), 2)], 0) >= 0) {
		return nil, errors.New("the input is UTF-16; convert it with iconv -f UTF-16 -t UTF-8")
	}
	if number == 1 || r.json { // Files get concatenated.
		line = bytes.TrimPrefix(line, []byte(byteOrderMark))
	}
	if r.json {
		if len(bytes.TrimSpace(line)) == 0 {
			return nil, nil
		}
		return parseRecordJSON(line)
	}
	record := &kgo.Record{Partition: allPartitions, Value: append([]byte{}, line...)}
	if r.keySeparator != "" {
		var found bool
		if record.Key, record.Value, found = bytes.Cut(record.Value, []byte(r.keySeparator)); !found {
			return nil, fmt.Errorf("it has no key, because it has no %q", r.keySeparator)
		}
	}
	for _, field := range []*[]byte{&record.Key, &record.Value} {
		if r.null != nil && bytes.Equal(*field, r.null) {
			*field = nil
		}
	}
	return record, nil
}

// complete applies the flags, and refuses what the topic would, so that no later line is written.
func (r recordReader) complete(record *kgo.Record) error {
	if r.key != nil {
		record.Key = r.key
	}
	if r.partition != allPartitions || slices.Contains(r.ignored, "partition") {
		record.Partition = r.partition
	}
	if slices.Contains(r.ignored, "timestamp") {
		record.Timestamp = time.Time{}
	}
	record.Headers = append(record.Headers, r.headers...)
	switch {
	case int(record.Partition) >= r.topic.partitions:
		return fmt.Errorf("the topic has no partition %d; with --ignore partition, the key chooses one", record.Partition)
	case r.topic.compacted && record.Key == nil:
		return errors.New("the topic is compacted, so each record needs a key: give --key-separator, --key, or a key in JSON")
	case batchOverhead+encodedSize(record) > r.topic.batchBytes:
		return errTooLong
	}
	return nil
}

// encodedSize is a record's size as the first of its batch.
func encodedSize(record *kgo.Record) int {
	withLength := func(size int) int { return kbin.VarlongLen(int64(size)) + size }
	const attributesAndDeltas = 3
	size := attributesAndDeltas + withLength(len(record.Key)) + withLength(len(record.Value)) + kbin.VarlongLen(int64(len(record.Headers)))
	for _, header := range record.Headers {
		size += withLength(len(header.Key)) + withLength(len(header.Value))
	}
	return withLength(size)
}
