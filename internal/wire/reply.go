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
	// spliceBytes is about what a splice and its range take.
	spliceBytes      = 96
	maxPooledSplices = 256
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

	// Bytes starts in inline, which is outside the budget. grow moves it to buffer, and append may move it
	// to the heap.
	inline                     [512]byte
	buffer                     *buffer
	expectedBytes, copiedBytes int
	account                    *account // nil in a Reply that no Server made
	paidBytes                  int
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
	// WriteTo is given the bare connection unless there is TLS, so that it can use sendfile.
	io.WriterTo
	Release()
}

// splice is a range that goes out before Bytes[position].
type splice struct {
	position int
	source   Range
}

// Expect announces about how many bytes will be appended, apart from ranges, so that they can go into a
// pooled buffer.
func (r *Reply) Expect(sizeBytes int) {
	r.expectedBytes = sizeBytes
	r.grow(0)
}

// AppendRange adds the bytes of source to the reply and takes over the duty to release it. After an
// error the reply is as it was. It is generic so that a range that is copied costs no allocation.
func AppendRange[R Range](r *Reply, source R) error {
	if size := source.Len(); size >= minSendfileBytes || size > 0 && (len(r.Bytes)+size > maxCopiedBytes || !r.grow(size)) {
		r.splices = append(r.splices, splice{len(r.Bytes), source})
		return nil
	}
	defer source.Release()
	extended, err := source.AppendTo(r.Bytes)
	if err == nil {
		r.copiedBytes, r.Bytes = r.copiedBytes+source.Len(), extended
	}
	return err
}

// grow makes room for n bytes of a range and all that is still expected, if the budget can spare it.
func (r *Reply) grow(n int) bool {
	needed := n + max(len(r.Bytes), r.copiedBytes+r.expectedBytes)
	if needed <= cap(r.Bytes) || r.account == nil {
		return true
	}
	size := bufferSize(max(needed, min(4*cap(r.Bytes), maxCopiedBytes)))
	if size > maxPooledBufferBytes || !r.account.tryTake(size-r.paidBytes) {
		return false
	}
	larger := newBuffer(size)
	r.Bytes = append(larger.bytes[:0], r.Bytes...)
	if r.buffer != nil {
		r.buffer.release()
	}
	r.buffer, r.paidBytes = larger, size
	return true
}

// settle pays for the memory that the handler has left in the reply. It is too late to wait for room.
func (r *Reply) settle() {
	size := len(r.splices) * spliceBytes
	if cap(r.Bytes) > len(r.inline) {
		size += cap(r.Bytes)
	}
	if r.buffer != nil && &r.buffer.bytes[0] != &r.Bytes[0] {
		r.buffer.release()
		r.buffer = nil
	}
	if size > r.paidBytes {
		r.account.charge(size - r.paidBytes)
		r.paidBytes = size
	}
}

var replies = sync.Pool{New: func() any { return new(Reply) }}

// newRawReply returns a reply that holds room for its size.
func newRawReply(account *account) *Reply {
	r := replies.Get().(*Reply)
	r.account, r.Bytes = account, r.inline[:sizeBytes]
	return r
}

// newReply is newRawReply with a header.
func newReply(account *account, correlationID int32, tagged bool) *Reply {
	r := newRawReply(account)
	r.Bytes = binary.BigEndian.AppendUint32(r.Bytes, uint32(correlationID))
	if tagged {
		r.Bytes = append(r.Bytes, 0)
	}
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
	if clear(r.splices); cap(r.splices) > maxPooledSplices {
		r.splices = nil
	}
	if r.buffer != nil {
		r.buffer.release()
	}
	r.account.giveBack(r.paidBytes)
	*r = Reply{splices: r.splices[:0]}
	replies.Put(r)
}
