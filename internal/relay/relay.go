// Package relay moves records between clusters, as a client of both. Replay publishes a range of a topic
// again as new records. Mirror copies topics batch for batch into Cordwood, at the offsets that they have.
package relay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/task"
)

// retryPause is the wait after a failure that may pass.
const retryPause = 200 * time.Millisecond

// errInterrupted means that a job with an end was stopped before it.
var errInterrupted = errors.New("interrupted before the end")

// Observer is told how a job goes, always from the goroutine that runs it.
type Observer interface {
	// Notice tells of something that does not stop the job. The text may quote a broker.
	Notice(text string)
	// Progress is called often, with the totals so far and the number of offsets known to be left.
	Progress(done Totals, offsetsLeft int64)
}

// Totals counts what the target has acknowledged.
type Totals struct {
	Records, Bytes int64
}

// finalError is a failure that no retry can cure.
type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

func finalf(format string, args ...any) error { return finalError{fmt.Errorf(format, args...)} }

// mayPass reports whether trying again could help. An error that no broker sent is the network's.
func mayPass(err error) bool {
	if _, final := errors.AsType[finalError](err); final || errors.Is(err, extension.ErrUnsupported) {
		return false
	}
	code, isKafkas := errors.AsType[*kerr.Error](err)
	return !isKafkas || code.Retriable
}

// patience decides how long a job waits out failures. One that follows the live stream waits for ever.
type patience struct {
	observer Observer
	limit    time.Duration
	endless  bool
	// since is when the present trouble began, or zero.
	since time.Time
	told  bool
}

// endure pauses and returns nil if the step that failed should be tried again.
func (p *patience) endure(ctx context.Context, err error) error {
	if p.since.IsZero() {
		p.since = time.Now()
	}
	switch waited := time.Since(p.since); {
	case !mayPass(err):
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	case waited > p.limit && !p.endless:
		return fmt.Errorf("%w; gave up after %v", err, p.limit)
	case waited > 2*retryPause && !p.told:
		p.told = true
		p.observer.Notice("waiting: " + err.Error())
	}
	return task.Sleep(ctx, retryPause)
}

// recovered ends the present trouble, if there is any.
func (p *patience) recovered() {
	if p.told {
		p.observer.Notice("going on")
	}
	p.since, p.told = time.Time{}, false
}
