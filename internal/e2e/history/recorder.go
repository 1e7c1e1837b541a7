package history

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"
)

// recorder builds a history. An operation is added once it has ended, and is not changed after that.
type recorder struct {
	began  time.Time
	lastID atomic.Int64

	mu      sync.Mutex
	history History
	tally   Tally
}

// begin must come before the request leaves.
func (r *recorder) begin(client string) Call {
	return Call{ID: r.newID(), Client: client, Began: time.Since(r.began)}
}

func (r *recorder) newID() ID { return ID(r.lastID.Add(1)) }

// end takes any error for an unknown outcome: the client retries, and a refusal of the last attempt says
// nothing about the earlier ones.
func (r *recorder) end(call *Call, err error) {
	call.Ended, call.Outcome = time.Since(r.began), OK
	if err != nil {
		call.Outcome, call.Error = Unknown, err.Error()
	}
}

func record[T any](r *recorder, list *[]T, operation T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*list = append(*list, operation)
}

func (r *recorder) event(client, what string) {
	record(r, &r.history.Events, Event{time.Since(r.began), client, what})
}

func (r *recorder) count(what string, times int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tally[what] += times
}

func (r *recorder) counted() Tally {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.tally)
}
