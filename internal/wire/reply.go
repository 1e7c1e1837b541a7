package wire

import (
	"context"
	"encoding/binary"
	"io"
	"sync"
	"time"
)

const (
	// Below this size, reading a range into the reply is cheaper than a sendfile call of its own.
	minSendfileBytes = 32 << 10
	// maxCopiedBytes bounds the memory that ranges take in one reply. Further small ones are read as
	// the reply is written.
	maxCopiedBytes = 1 << 20
)

// Reply is the answer to one request: bytes, with file ranges spliced in between them.
type Reply struct {
	// Bytes holds the framing and whatever the handler has appended so far.
	Bytes []byte
	// Pending, if the handler sets it, holds the reply back.
	Pending Pending
	// Omit means that nothing is written, as for a Produce with acks=0. Pending still runs.
	Omit bool
	// ThenClose, if Handle sets it, closes the connection for that reason once the reply is written.
	ThenClose error
	// Throttle, if Handle sets it, is how long the connection goes unread once the reply is written
	// or omitted (KIP-219).
	Throttle time.Duration

	splices      []splice
	requestBytes int
}

// Pending is the rest of a request's work.
type Pending interface {
	// Ready reports whether Finish would return without waiting.
	Ready() bool
	// Finish is called exactly once, even if the client has gone. It may amend the reply. An error
	// closes the connection. ctx ends only when a stopping server has run out of patience.
	Finish(ctx context.Context, reply *Reply) error
}

// Range is a run of bytes in a file, which stays readable until it is released.
type Range interface {
	Len() int
	AppendTo(dst []byte) ([]byte, error)
	// WriteTo is given the bare connection, so that it can use sendfile.
	io.WriterTo
	Release()
}

// splice is a range that goes out before Bytes[position].
type splice struct {
	position int
	source   Range
}

// AppendRange adds the bytes of source to the reply and takes over the duty to release it. After an
// error the reply is as it was. It is generic so that a range that is copied costs no allocation.
func AppendRange[R Range](r *Reply, source R) error {
	if size := source.Len(); size >= minSendfileBytes || size > 0 && len(r.Bytes)+size > maxCopiedBytes {
		r.splices = append(r.splices, splice{len(r.Bytes), source})
		return nil
	}
	defer source.Release()
	extended, err := source.AppendTo(r.Bytes)
	if err == nil {
		r.Bytes = extended
	}
	return err
}

var replies = sync.Pool{New: func() any { return new(Reply) }}

// newReply returns a reply that holds its header, after room for its size.
func newReply(correlationID int32, tagged bool) *Reply {
	r := replies.Get().(*Reply)
	r.Bytes = binary.BigEndian.AppendUint64(r.Bytes, uint64(uint32(correlationID)))
	if tagged {
		r.Bytes = append(r.Bytes, 0)
	}
	return r
}

// newRawReply returns a reply with no header.
func newRawReply() *Reply {
	r := newReply(0, false)
	r.Bytes = r.Bytes[:sizeBytes]
	return r
}

// seal fills in the size, and returns the length of the whole frame.
func (r *Reply) seal() int {
	size := len(r.Bytes)
	for _, s := range r.splices {
		size += s.source.Len()
	}
	binary.BigEndian.PutUint32(r.Bytes, uint32(size-sizeBytes))
	return size
}

func (r *Reply) ready() bool { return r.Pending == nil || r.Pending.Ready() }

func (r *Reply) release() {
	for _, s := range r.splices {
		s.source.Release()
	}
	clear(r.splices)
	if cap(r.Bytes) <= 2*maxCopiedBytes {
		*r = Reply{Bytes: r.Bytes[:0], splices: r.splices[:0]}
		replies.Put(r)
	}
}
