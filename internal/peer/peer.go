// Package peer lets a node send requests to the other nodes of its cluster. Everything goes through a
// Network, so that a test can put one in its place that loses, delays and repeats requests.
package peer

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/extension"
)

// Request is one request, without its framing.
type Request struct {
	Key, Version int16
	// Flexible says that its header, and that of its answer, end in tagged fields.
	Flexible bool
	Body     []byte
}

// Network reaches the listeners of one name on other nodes. It is safe for concurrent use.
type Network interface {
	// Exchange sends a request to a HOST:PORT and waits for the body of the answer, which it puts in buffer
	// if that has room. ctx must have a deadline. After an error the request may have been carried out, or
	// still be.
	Exchange(ctx context.Context, address string, request Request, buffer []byte) ([]byte, error)
}

// IsRefused reports whether an error says that the host is up and nothing listens on the port.
func IsRefused(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }

// Call sends one of Cordwood's own requests.
func Call[In, Out any](ctx context.Context, network Network, address string, operation extension.Operation[In, Out], request In) (none Out, _ error) {
	body, err := operation.AppendRequest(nil, request)
	if err == nil {
		body, err = network.Exchange(ctx, address, Request{Key: operation.Key, Version: extension.Version, Body: body}, nil)
	}
	if err != nil {
		return none, fmt.Errorf("%s to %s: %w", operation.Name, address, err)
	}
	return operation.ReadResponse(body)
}

// Ask sends one of Kafka's requests, in the version that it is set to.
func Ask[Response kmsg.Response](ctx context.Context, network Network, address string, request kmsg.Request) (Response, error) {
	return ask[Response](request, func(raw Request) ([]byte, error) { return network.Exchange(ctx, address, raw, nil) })
}

func ask[Response kmsg.Response](request kmsg.Request, exchange func(Request) ([]byte, error)) (Response, error) {
	response := request.ResponseKind().(Response)
	body, err := exchange(Request{Key: request.Key(), Version: request.GetVersion(), Flexible: request.IsFlexible(), Body: request.AppendTo(nil)})
	if err == nil {
		err = response.ReadFrom(body)
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", kmsg.NameForKey(request.Key()), err)
	}
	return response, err
}
