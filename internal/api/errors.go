package api

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/extension"
)

// maxMessageBytes bounds an error message, which may quote the request.
const maxMessageBytes = 1000

var (
	errMalformed = errors.New("the body is malformed")
	errRepeated  = fmt.Errorf("%w: it is named more than once in the request", kerr.InvalidRequest)
)

// code returns Kafka's code for err, which may be nil, and counts it.
func (c call) code(err error) int16 {
	if err == nil {
		return 0
	}
	kafkaErr, coded := errors.AsType[*kerr.Error](err)
	switch {
	case coded:
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		kafkaErr = kerr.RequestTimedOut
	default:
		kafkaErr = kerr.KafkaStorageError
		if c.warnings.Allow() {
			c.logger.Warn("a request failed on storage", "request", c.route.name, "client", c.client.Remote, "error", err)
		}
	}
	c.metrics.errors.WithLabelValues(c.route.name, kafkaErr.Message).Inc()
	return kafkaErr.Code
}

// codeSince is code for a request whose versions before first do not know KAFKA_STORAGE_ERROR. They
// get another error that makes a client refresh its metadata and try again.
func (c call) codeSince(first int16, err error) int16 {
	code := c.code(err)
	if code == kerr.KafkaStorageError.Code && c.version < first {
		return kerr.NotLeaderForPartition.Code
	}
	return code
}

// failure is code for an answer that has a message too.
func (c call) failure(err error) (code int16, message *string) {
	if err == nil {
		return 0, nil
	}
	return c.code(err), new(explain(err))
}

// explain returns what err has to say beyond its code, which clients print themselves.
func explain(err error) string {
	text := extension.Reason(err)
	if kafkaErr, coded := errors.AsType[*kerr.Error](err); coded && err.Error() == kafkaErr.Error() {
		return kafkaErr.Description
	}
	return strings.ToValidUTF8(text[:min(len(text), maxMessageBytes)], "")
}

// distinct returns the first item with each key, in order, and the keys that occur more than once.
func distinct[Item any, Key comparable](items []Item, key func(Item) Key) (firsts []Item, repeated map[Key]bool) {
	repeated = make(map[Key]bool, len(items))
	for _, item := range items {
		_, seen := repeated[key(item)]
		if repeated[key(item)] = seen; !seen {
			firsts = append(firsts, item)
		}
	}
	return firsts, repeated
}

// partitionKey names a partition that may not exist.
type partitionKey struct {
	topic string
	index int32
}
