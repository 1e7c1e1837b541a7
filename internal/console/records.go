package console

import (
	"cmp"
	"math"
	"net/http"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
)

// seek is where a request for records begins.
type seek string

// fromNewest and fromLive go backward, the second no further than its cursor. fromRecord is one record at full length.
const (
	fromNewest seek = "newest"
	fromLive   seek = "live"
	fromOldest seek = "oldest"
	fromOffset seek = "offset"
	fromTime   seek = "time"
	fromRecord seek = "record"
)

// A cursor has an offset for each partition that is browsed, with dots between them. One is left out if its partition
// has yet to be reached. The server keeps nothing between requests.
const cursorSeparator = "."

type recordsAnswer struct {
	Records []extension.BrowsedRecord `json:"records"`
	Scanned int                       `json:"scanned"`
	// Next is the cursor to go on with, and Left the offsets that this request did not get to.
	Next string `json:"next"`
	Left int64  `json:"left,string"`
	// The topic has Partitions, of which one request takes at most Window.
	Partitions int32              `json:"partitions"`
	Window     int                `json:"window"`
	Failures   map[string][]int32 `json:"failures"`
}

func (v visit) records() (none recordsAnswer, _ error) {
	topic, err := v.topic(kmsg.ACLOperationRead)
	if err != nil {
		return none, err
	}
	from := cmp.Or(seek(v.query.Get("from")), fromNewest)
	request := extension.BrowseRequest{
		TopicID: extension.TopicID(topic.ID), Backward: from == fromNewest || from == fromLive, Single: from == fromRecord,
		Filter: []byte(v.query.Get("filter")), Committed: v.query.Get("committed") != "",
	}
	if len(request.Filter) > extension.MaxFilterBytes {
		return none, refuse(http.StatusBadRequest, "A filter may have at most %d bytes.", extension.MaxFilterBytes)
	}
	cursor, err := v.spans(&request, topic, from)
	if err != nil {
		return none, err
	}
	response := v.Browser.Records(v.Context(), request)
	answer := recordsAnswer{
		Records: response.Records, Scanned: response.Scanned,
		Partitions: topic.PartitionCount, Window: extension.MaxBrowsedPartitions, Failures: map[string][]int32{},
	}
	for i, rest := range response.Rests {
		if rest.Error != "" {
			answer.Failures[rest.Error] = append(answer.Failures[rest.Error], rest.Partition)
		}
		if rest.End != nil {
			answer.Left += max(rest.Until-rest.From, 0)
			cursor[i] = strconv.FormatInt(from.next(rest), 10)
		}
	}
	answer.Next = strings.Join(cursor, cursorSeparator)
	return answer, nil
}

// next is a partition's part of the cursor that follows.
func (s seek) next(rest extension.Rest) int64 {
	switch s {
	case fromLive:
		return *rest.End // What it had no room for is passed over, so that a busy topic does not leave it behind.
	case fromNewest:
		return rest.Until
	}
	return rest.From
}

// spans fills in those of a request: one partition, or all from the first of a window. It returns the parts of the cursor.
func (v visit) spans(request *extension.BrowseRequest, topic metadata.Topic, from seek) ([]string, error) {
	whole, err := v.wholeSpan(from)
	if err != nil {
		return nil, err
	}
	first, count, err := v.window(topic)
	if err != nil {
		return nil, err
	}
	cursor := make([]string, count) // It is short if the topic has grown since.
	copy(cursor, strings.SplitN(v.query.Get("cursor"), cursorSeparator, count+1))
	for i, text := range cursor {
		span := whole
		span.Partition = first + int32(i)
		switch offset, err := strconv.ParseInt(text, 10, 64); {
		case text == "":
		case err != nil || offset < 0:
			return nil, refuse(http.StatusBadRequest, "The link's cursor is damaged; search again.")
		case from == fromNewest:
			span.Until = offset
		default:
			span.From, span.SinceMs = offset, nil
		}
		request.Spans = append(request.Spans, span)
	}
	return cursor, nil
}

func (v visit) window(topic metadata.Topic) (first int32, count int, err error) {
	if v.query.Get("partition") != "" {
		first, err = v.partitionIn(topic)
		return first, 1, err
	}
	index, err := v.number("first", int64(topic.PartitionCount-1))
	return int32(index), min(int(topic.PartitionCount)-int(index), extension.MaxBrowsedPartitions), err
}

// wholeSpan is what a seek covers before it has a cursor.
func (v visit) wholeSpan(from seek) (span extension.Span, err error) {
	span.Until = math.MaxInt64
	switch from {
	case fromNewest, fromLive, fromOldest:
	case fromOffset:
		span.From, err = v.number("offset", math.MaxInt64)
	case fromRecord:
		span.From, err = v.number("offset", math.MaxInt64-1)
		span.Until = span.From + 1
	case fromTime:
		span.SinceMs = new(int64)
		*span.SinceMs, err = v.number("time", math.MaxInt64)
	default:
		err = refuse(http.StatusBadRequest, "Records can be read from newest, oldest, offset, time or live, not from %.40q.", from)
	}
	return span, err
}
