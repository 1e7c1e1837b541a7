// Package extension defines Cordwood's own requests, for operations that Kafka's protocol lacks. They
// travel over the same listeners in Kafka's framing, with keys from FirstKey up, one for each operation.
//
// A request's body is its message. A response's body is Kafka's error code (int16), an explanation
// (int16 length, then text), and the message if the code is 0. A message is a JSON object, unless its
// type has AppendBinary and UnmarshalBinary. A broker refuses a request with a field that it does not
// know, so that no option is ignored in silence; a client passes over such fields. A refusal for a quota
// ends in the milliseconds to wait (int32).
package extension

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

const (
	// FirstKey is the lowest key that an operation may have.
	FirstKey int16 = 20000
	// LastKey is the highest.
	LastKey int16 = 20099
	// Version is that of every request. A change that an added field cannot express raises it.
	Version int16 = 0
	// SoftwareName is what a client calls itself in ApiVersions to be told of these keys. Kafka's
	// clients never see them.
	SoftwareName = "cordwood"
)

// maxQuotaWait is how soon a client notices that its quota has been raised.
const maxQuotaWait = 10 * time.Second

// ErrUnsupported means that the other side does not serve an operation.
var ErrUnsupported = errors.New("the broker is not Cordwood, or is a release without this operation")

// ClientOptions lets a client send these requests. It can still talk to any other broker.
func ClientOptions() []kgo.Opt {
	versions := kversion.Stable()
	for key := FirstKey; key <= LastKey; key++ {
		versions.SetMaxKeyVersion(key, Version)
	}
	return []kgo.Opt{kgo.MaxVersions(versions), kgo.SoftwareNameAndVersion(SoftwareName, "1")}
}

// Operation names a request and gives the types of its two messages.
type Operation[Request, Response any] struct {
	Key  int16
	Name string
}

// Error is a broker's refusal. errors.Is matches it with its code in kerr.
type Error struct {
	Code    int16
	Message string
	// Wait is positive if the client is over a quota.
	Wait time.Duration
}

func (e *Error) Error() string { return e.Message }
func (e *Error) Unwrap() error { return kerr.ErrorForCode(e.Code) }

// Send asks a broker and waits until ctx's deadline, or 10 s if it has none. The broker is a
// *kgo.Client made with ClientOptions, which picks any broker and sends again if the connection
// breaks, or one of its *kgo.Broker, which does neither. A refusal is an *Error.
func (o Operation[Request, Response]) Send(ctx context.Context, broker kmsg.Requestor, request Request) (response Response, err error) {
	frame := &requestFrame{frame: frame{key: o.Key}}
	if frame.body, err = appendMessage(nil, &request); err != nil {
		return response, err
	}
	if deadline, ok := ctx.Deadline(); ok {
		frame.timeoutMillis = int32(min(max(time.Until(deadline).Milliseconds(), 0), math.MaxInt32))
	}
	answer, err := broker.Request(ctx, frame)
	if err != nil {
		if ctx.Err() == nil && o.isUnknownTo(ctx, broker) {
			err = ErrUnsupported
		}
		return response, fmt.Errorf("%s: %w", o.Name, err)
	}
	return o.ReadResponse(answer.(*responseFrame).body)
}

// SendWithinQuota is Send with a timeout that does not count the waits which the client's quota imposes.
func (o Operation[Request, Response]) SendWithinQuota(
	ctx context.Context, broker kmsg.Requestor, timeout time.Duration, request Request,
) (Response, error) {
	for {
		attempt, cancel := context.WithTimeout(ctx, timeout)
		response, err := o.Send(attempt, broker, request)
		cancel()
		refusal, refused := errors.AsType[*Error](err)
		if !refused || refusal.Wait == 0 {
			return response, err
		}
		select {
		case <-time.After(min(refusal.Wait, maxQuotaWait)):
		case <-ctx.Done():
			return response, ctx.Err()
		}
	}
}

// isUnknownTo asks, because kgo's own error for this case cannot be told from others.
func (o Operation[Request, Response]) isUnknownTo(ctx context.Context, broker kmsg.Requestor) bool {
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = SoftwareName, "1"
	response, err := request.RequestWith(ctx, broker)
	if err != nil || response.ErrorCode != 0 {
		return false
	}
	return !kversion.FromApiVersionsResponse(response).HasKey(o.Key)
}

// ReadRequest decodes a request's body. Only what UnmarshalBinary keeps can point into body.
func (Operation[Request, Response]) ReadRequest(body []byte) (request Request, err error) {
	if err := readMessage(body, &request, true); err != nil {
		return request, fmt.Errorf("%w: %w", kerr.InvalidRequest, err)
	}
	return request, nil
}

// AppendResponse appends the body of a successful response.
func (Operation[Request, Response]) AppendResponse(dst []byte, response Response) ([]byte, error) {
	return appendMessage(AppendRefusal(dst, 0, ""), &response)
}

// AppendRequest appends a request's body.
func (Operation[Request, Response]) AppendRequest(dst []byte, request Request) ([]byte, error) {
	return appendMessage(dst, &request)
}

// ReadResponse decodes a response's body. A refusal is an *Error.
func (Operation[Request, Response]) ReadResponse(body []byte) (response Response, _ error) {
	message, err := splitResponse(body)
	if err == nil {
		err = readMessage(message, &response, false)
	}
	return response, err
}
