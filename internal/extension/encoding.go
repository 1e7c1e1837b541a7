package extension

import (
	"bytes"
	"encoding"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/uuid"
)

// A request in JSON has room for a position in every partition that a broker can have. Each object takes
// many times the bytes that spell it.
const (
	maxObjects = 500_000
	maxValues  = 2_000_000
)

var errShortResponse = errors.New("the broker's answer is cut short")

// TopicID is a topic's id, which messages spell as Kafka does.
type TopicID [16]byte

func (id TopicID) String() string { return uuid.String(id) }

// MarshalText implements encoding.TextMarshaler.
func (id TopicID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *TopicID) UnmarshalText(text []byte) (err error) {
	*id, err = uuid.Parse(string(text))
	return err
}

// AppendRefusal appends the body of a response that reports an error.
func AppendRefusal(dst []byte, code int16, message string) []byte {
	message = message[:min(len(message), math.MaxInt16)]
	dst = binary.BigEndian.AppendUint16(dst, uint16(code))
	dst = binary.BigEndian.AppendUint16(dst, uint16(len(message)))
	return append(dst, message...)
}

// AppendWait ends a refusal with how long the client must wait before it tries again.
func AppendWait(dst []byte, wait time.Duration) []byte {
	return binary.BigEndian.AppendUint32(dst, uint32(wait.Milliseconds()))
}

// splitResponse returns the message in a response's body, or the refusal.
func splitResponse(body []byte) ([]byte, error) {
	if len(body) < 4 {
		return nil, errShortResponse
	}
	code, end := int16(binary.BigEndian.Uint16(body)), 4+int(binary.BigEndian.Uint16(body[2:]))
	switch {
	case end > len(body):
		return nil, errShortResponse
	case code != 0:
		refusal := &Error{Code: code, Message: string(body[4:end])}
		if len(body) >= end+4 {
			refusal.Wait = time.Duration(binary.BigEndian.Uint32(body[end:])) * time.Millisecond
		}
		return nil, refusal
	}
	return body[end:], nil
}

func appendMessage[Message any](dst []byte, message *Message) ([]byte, error) {
	if custom, ok := any(message).(encoding.BinaryAppender); ok {
		return custom.AppendBinary(dst)
	}
	text, err := json.Marshal(message)
	return append(dst, text...), err
}

func readMessage[Message any](body []byte, message *Message, strict bool) error {
	if custom, ok := any(message).(encoding.BinaryUnmarshaler); ok {
		return custom.UnmarshalBinary(body)
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	if strict {
		if bytes.Count(body, []byte("{")) > maxObjects || bytes.Count(body, []byte(",")) > maxValues {
			return fmt.Errorf("it holds more than %d objects or %d values", maxObjects, maxValues)
		}
		decoder.DisallowUnknownFields()
	}
	if err := decoder.Decode(message); err != nil {
		return err
	}
	if decoder.InputOffset() != int64(len(body)) {
		return errors.New("there are bytes after the message")
	}
	return nil
}

// frame is what kgo needs of both a request and a response.
type frame struct {
	key  int16
	body []byte
}

func (f *frame) Key() int16                 { return f.key }
func (*frame) MaxVersion() int16            { return Version }
func (*frame) SetVersion(int16)             {}
func (*frame) GetVersion() int16            { return Version }
func (*frame) IsFlexible() bool             { return false }
func (f *frame) AppendTo(dst []byte) []byte { return append(dst, f.body...) }

func (f *frame) ReadFrom(body []byte) error {
	f.body = body
	return nil
}

// requestFrame is a kmsg.TimeoutRequest, so that kgo waits as long as the caller will.
type requestFrame struct {
	frame
	timeoutMillis int32
}

func (f *requestFrame) Timeout() int32              { return f.timeoutMillis }
func (f *requestFrame) SetTimeout(millis int32)     { f.timeoutMillis = millis }
func (f *requestFrame) ResponseKind() kmsg.Response { return &responseFrame{frame{key: f.key}} }

type responseFrame struct{ frame }

func (f *responseFrame) RequestKind() kmsg.Request { return &requestFrame{frame: frame{key: f.key}} }

// Reason is an error's text without that of the Kafka code which it wraps, if it has more to say than that.
func Reason(err error) string {
	if code, coded := errors.AsType[*kerr.Error](err); coded {
		return strings.Replace(err.Error(), code.Error()+": ", "", 1)
	}
	return err.Error()
}
