package batch

import (
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
)

// maxRecordErrors bounds the list in a RecordsError, and so the size of the reply.
const maxRecordErrors = 1000

// RecordsError refuses a batch because of particular records.
type RecordsError struct {
	// Code is INVALID_TIMESTAMP if any record has that fault, else INVALID_RECORD.
	Code *kerr.Error
	// Records lists the first 1,000 offenders.
	Records []RecordError
}

// RecordError says what is wrong with the record at Index in its batch.
type RecordError struct {
	Index   int32
	Message string
}

func (e *RecordsError) Error() string {
	first := e.Records[0]
	return fmt.Sprintf("%s: record %d: %s", e.Code.Message, first.Index, first.Message)
}

// Unwrap returns Code.
func (e *RecordsError) Unwrap() error { return e.Code }

// findings is what a scan learns about an acceptable batch.
type findings struct {
	maxTimestamp int64
	misnumbered  bool
	// largestBytes is the size of the largest record, if that is more than a window.
	largestBytes int
}

// scanRecords checks every record of a client's batch. Every produced record passes through this
// loop, which allocates nothing until a record is at fault.
func scanRecords(b Batch, r *Rules, lent *stream) (findings, error) {
	p, err := openPayload(b.Codec(), b[HeaderBytes:], lent)
	if err != nil {
		return findings{}, fmt.Errorf("%w: %w", kerr.InvalidRecord, err)
	}
	defer p.close()

	judge := newRecordJudge(b, r)
	found := findings{maxTimestamp: absent}
	baseTimestamp := b.int64At(baseTimestampAt)
	maxLength := int64(math.MaxInt32)
	if b.Codec() != None {
		maxLength = r.MaxRecordBytes
	}
	var record Record
	for i := range b.Count() {
		length, at := varint(p.unread, 0, varintBits)
		if at >= 0 && uint64(length) <= uint64(len(p.unread)-at) && length <= maxLength {
			end := at + int(length)
			if !record.parse(p.unread[at:end]) {
				err = errMalformedRecord
			}
			p.unread = p.unread[end:]
		} else {
			start := p.position()
			record, err = p.outlineRecord(maxLength)
			found.largestBytes = max(found.largestBytes, p.position()-start)
		}
		if err != nil {
			return findings{}, fmt.Errorf("%w: record %d: %w", kerr.InvalidRecord, i, err)
		}

		timestamp := baseTimestamp + record.Timestamp
		found.maxTimestamp = max(found.maxTimestamp, timestamp)
		if record.Offset != int64(i) {
			found.misnumbered = true
		}
		if record.Key == nil && r.RequireKeys || timestamp < judge.earliest || timestamp > judge.latest {
			judge.examine(i, record.Key != nil, timestamp)
		}
	}
	if err := p.expectEnd(); err != nil {
		return findings{}, fmt.Errorf("%w: %w", kerr.InvalidRecord, err)
	}
	if judge.refusal != nil {
		return findings{}, judge.refusal
	}
	return found, nil
}

// outlineRecord is Record.parse for a record that is not wholly in the window. It passes over the
// contents, so that checking a record of any size takes no memory: in the result only the deltas
// and whether Key is nil have meaning.
func (p *payload) outlineRecord(maxLength int64) (Record, error) {
	length, err := p.recordLength()
	if err != nil {
		return Record{}, err
	}
	if int64(length) > maxLength {
		return Record{}, fmt.Errorf("it has %d bytes and max.decompressed.message.bytes is %d", length, maxLength)
	}
	o := outliner{payload: *p, end: p.position() + length}
	o.err = o.payload.skip(1)
	record := Record{Timestamp: o.varint(varlongBits), Offset: o.varint(varintBits)}
	if o.skipBytes() {
		record.Key = []byte{}
	}
	o.skipBytes()
	headers := o.varint(varintBits)
	for ; headers > 0 && o.skipBytes(); headers-- {
		o.skipBytes()
	}
	if *p = o.payload; o.err == nil && (headers != 0 || p.position() != o.end) {
		o.err = errMalformedRecord
	}
	return record, o.err
}

// outliner reads the fields of the record that ends at end. After an error it reads no more.
type outliner struct {
	payload payload // A pointer would move every batch's payload to the heap.
	end     int
	err     error
}

func (o *outliner) varint(maxBits uint) (v int64) {
	if o.err == nil {
		v, o.err = o.payload.varint(maxBits)
	}
	return v
}

// skipBytes passes over a length and that many bytes, and reports whether they were there and not
// null.
func (o *outliner) skipBytes() bool {
	length := o.varint(varintBits)
	switch {
	case o.err != nil || length == -1:
		return false
	case length < 0 || length > int64(o.end-o.payload.position()):
		o.err = errMalformedRecord
	default:
		o.err = o.payload.skip(int(length))
	}
	return o.err == nil
}

// recordJudge collects the faults of well-formed records.
type recordJudge struct {
	requireKeys bool
	// A timestamp from earliest to latest is fine; any other needs examining.
	earliest, latest int64
	claimsAppendTime bool
	refusal          *RecordsError
}

func newRecordJudge(b Batch, r *Rules) recordJudge {
	j := recordJudge{requireKeys: r.RequireKeys, earliest: math.MinInt64, latest: math.MaxInt64}
	switch {
	case b.LogAppendTime() && (r.LogAppendTime || b.MaxTimestamp() == absent):
		j.claimsAppendTime, j.earliest, j.latest = true, math.MaxInt64, math.MinInt64
	case !r.LogAppendTime:
		j.earliest = r.NowMs - r.BeforeMaxMs
		j.latest = r.NowMs + min(r.AfterMaxMs, math.MaxInt64-r.NowMs)
	}
	return j
}

func (j *recordJudge) examine(index int32, hasKey bool, timestamp int64) {
	switch {
	case j.requireKeys && !hasKey:
		if j.refuse(kerr.InvalidRecord) {
			j.list(index, "a compacted topic cannot accept a record without a key")
		}
	case j.claimsAppendTime:
		if j.refuse(kerr.InvalidTimestamp) {
			j.list(index, "a producer may not set the timestamp type to LogAppendTime")
		}
	case timestamp != absent:
		if j.refuse(kerr.InvalidTimestamp) {
			j.list(index, fmt.Sprintf("timestamp %d is outside [%d, %d]; check the producer's clock, or raise "+
				"message.timestamp.before.max.ms or message.timestamp.after.max.ms", timestamp, j.earliest, j.latest))
		}
	}
}

// refuse notes a fault and reports whether there is room to list it.
func (j *recordJudge) refuse(code *kerr.Error) bool {
	if j.refusal == nil {
		j.refusal = &RecordsError{Code: code}
	}
	if code.Code == kerr.InvalidTimestamp.Code {
		j.refusal.Code = code
	}
	return len(j.refusal.Records) < maxRecordErrors
}

func (j *recordJudge) list(index int32, message string) {
	j.refusal.Records = append(j.refusal.Records, RecordError{Index: index, Message: message})
}
