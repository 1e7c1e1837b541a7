package cli

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// base64Suffix marks a field that holds bytes which are not UTF-8.
	base64Suffix    = "_base64"
	timestampLayout = "2006-01-02T15:04:05.000Z07:00"
	// minPlainMillis, in 1973, is the least number that is taken for milliseconds. Less may be seconds.
	minPlainMillis = 1e11
	// maxMillis, in 2262, is as far as the client counts, in either direction.
	maxMillis = math.MaxInt64 / int64(time.Millisecond)
)

// appendRecordJSON appends what parseRecordJSON reads. It is one line, and cannot steer a terminal.
func appendRecordJSON(line []byte, record *kgo.Record) []byte {
	line = appendBytesField(append(line, '{'), "topic", []byte(record.Topic))
	line = fmt.Appendf(line, `,"partition":%d,"offset":%d,"timestamp":"`, record.Partition, record.Offset)
	line = record.Timestamp.UTC().AppendFormat(line, timestampLayout)
	line = appendBytesField(append(line, `",`...), "key", record.Key)
	line = appendBytesField(append(line, ','), "value", record.Value)
	line = append(line, `,"headers":[`...)
	for i, header := range record.Headers {
		if i > 0 {
			line = append(line, ',')
		}
		line = appendBytesField(append(line, '{'), "key", append([]byte{}, header.Key...))
		line = append(appendBytesField(append(line, ','), "value", header.Value), '}')
	}
	return append(line, "]}"...)
}

func appendBytesField(line []byte, name string, data []byte) []byte {
	line = append(append(line, '"'), name...)
	if data == nil {
		return append(line, `":null`...)
	}
	if !utf8.Valid(data) {
		return append(base64.StdEncoding.AppendEncode(append(line, base64Suffix+`":"`...), data), '"')
	}
	quoted, _ := jsontext.AppendQuote(nil, data) // It fails only for what is not UTF-8.
	return appendHarmlessJSON(append(line, `":`...), quoted)
}

// parseRecordJSON returns a record that shares nothing with line. Its partition is allPartitions, and its
// timestamp zero, if the line gives none.
func parseRecordJSON(line []byte) (*kgo.Record, error) {
	record := &kgo.Record{Partition: allPartitions}
	fields := keyAndValue{}
	err := eachField(line, func(name string, raw jsontext.Value) (err error) {
		switch name {
		case "topic", "offset": // They say where the record was read.
		case "partition":
			record.Partition, err = parsePartitionJSON(raw)
		case "timestamp":
			record.Timestamp, err = parseTimestampJSON(raw)
		case "headers":
			record.Headers, err = parseHeadersJSON(raw)
		default:
			err = fields.take(name, raw, `key, value, headers, timestamp and partition; to write the line itself as a value, leave out --json`)
		}
		return err
	})
	if _, given := fields["value"]; err == nil && !given {
		err = errors.New(`"value" is missing; for a tombstone, write "value":null`)
	}
	record.Key, record.Value = fields["key"], fields["value"]
	return record, err
}

// eachField visits the fields of the one object in text, which must be JSON by RFC 7493.
func eachField(text []byte, visit func(name string, raw jsontext.Value) error) error {
	if jsontext.Value(text).Kind() != '{' {
		return errors.New(`it is not an object such as {"key":"k","value":"v"}; jq -c '.[]' makes lines of an array`)
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text))
	_, err := decoder.ReadToken()
	for err == nil {
		var token jsontext.Token
		if token, err = decoder.ReadToken(); err != nil || token.Kind() == '}' {
			break
		}
		name := token.String()
		var raw jsontext.Value
		if raw, err = decoder.ReadValue(); err == nil {
			if err := visit(name, raw); err != nil {
				return err
			}
		}
	}
	if err != nil {
		return explainSyntax(err, text)
	}
	if len(bytes.Trim(text[decoder.InputOffset():], " \t\r")) > 0 {
		return fmt.Errorf("there is more after the object, which ends at byte %d; give each record a line of its own", decoder.InputOffset())
	}
	return nil
}

func explainSyntax(err error, text []byte) error {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the object does not end on this line; jq -c puts each on one")
	case !utf8.Valid(text):
		return errors.New(`it is not UTF-8; convert the file with iconv, or give binary data as "value_base64"`)
	case !ok:
		return err
	case errors.Is(err, jsontext.ErrDuplicateName):
		return fmt.Errorf("the field %.80q appears twice; remove one", syntax.JSONPointer.LastToken())
	}
	return fmt.Errorf("it is not JSON at byte %d: %w", syntax.ByteOffset+1, syntax.Err)
}

// keyAndValue holds the fields "key" and "value" of a record or a header, once they have been given.
type keyAndValue map[string][]byte

func (f keyAndValue) take(field string, raw jsontext.Value, known string) (err error) {
	name, encoded := strings.CutSuffix(field, base64Suffix)
	if name != "key" && name != "value" {
		return fmt.Errorf("the field %.80q is unknown: there are %s", field, known)
	}
	if _, given := f[name]; given {
		return fmt.Errorf("it has both %q and %q; remove one", name, name+base64Suffix)
	}
	data := bytesOf(raw)
	if encoded && data != nil {
		if data, err = base64.StdEncoding.Strict().AppendDecode([]byte{}, data); err != nil || raw.Kind() != '"' {
			return fmt.Errorf("%q is not a string in base64 with padding, as base64(1) writes it", field)
		}
	}
	f[name] = data
	return nil
}

// bytesOf returns a string's text, nil for null, and any other JSON as it is written, so no digit is lost.
func bytesOf(raw jsontext.Value) []byte {
	switch raw.Kind() {
	case 'n':
		return nil
	case '"':
		text, _ := jsontext.AppendUnquote([]byte{}, raw) // The decoder has checked it.
		return text
	}
	return slices.Clone(raw)
}

func parsePartitionJSON(raw jsontext.Value) (int32, error) {
	if raw.Kind() == 'n' {
		return allPartitions, nil
	}
	partition, err := strconv.ParseUint(string(raw), 10, 31)
	if err != nil {
		return 0, fmt.Errorf(`"partition" must be a whole number from 0, not %.80s`, raw)
	}
	return int32(partition), nil
}

func parseTimestampJSON(raw jsontext.Value) (time.Time, error) {
	if raw.Kind() == 'n' {
		return time.Time{}, nil
	}
	if millis, err := strconv.ParseInt(string(raw), 10, 64); err == nil && minPlainMillis <= millis && millis <= maxMillis {
		return time.UnixMilli(millis), nil
	}
	if moment, ok := parseZonedTime(string(bytesOf(raw))); ok && max(moment.UnixMilli(), -moment.UnixMilli()) <= maxMillis {
		return moment, nil
	}
	return time.Time{}, fmt.Errorf(`"timestamp" must have a zone, like "2026-03-01T14:30:00Z", or be milliseconds from 1973 to 2262, like 1772375400000, not %.80s`, raw)
}

func parseHeadersJSON(raw jsontext.Value) (headers []kgo.RecordHeader, err error) {
	switch raw.Kind() {
	case 'n':
		return nil, nil
	case '{':
		err = eachField(raw, func(name string, value jsontext.Value) error {
			headers = append(headers, kgo.RecordHeader{Key: name, Value: bytesOf(value)})
			return nil
		})
		return headers, err
	}
	misshapen := errors.New(`"headers" must be like [{"key":"k","value":"v"}] or {"k":"v"}`)
	decoder := jsontext.NewDecoder(bytes.NewBuffer(raw))
	if opening, _ := decoder.ReadToken(); opening.Kind() != '[' { // The caller has checked the syntax.
		return nil, misshapen
	}
	for decoder.PeekKind() == '{' {
		item, _ := decoder.ReadValue() // Likewise.
		fields := keyAndValue{}
		err := eachField(item, func(name string, value jsontext.Value) error {
			return fields.take(name, value, "key and value in a header")
		})
		if err != nil {
			return nil, err
		}
		if _, given := fields["value"]; !given || fields["key"] == nil {
			return nil, misshapen
		}
		headers = append(headers, kgo.RecordHeader{Key: string(fields["key"]), Value: fields["value"]})
	}
	if decoder.PeekKind() != ']' {
		return nil, misshapen
	}
	return headers, nil
}
