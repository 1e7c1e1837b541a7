package wire

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// readAheadBytes is how much one read may take when it is not finishing a larger frame. It lets one
// system call fetch several small requests, and bounds what has to be moved when a frame straddles
// the end of the buffer.
const readAheadBytes = 64 << 10

// shrinkAfterFrames is how many smaller frames in a row make a connection take smaller buffers.
const shrinkAfterFrames = 16

// reader buffers a connection's input. It holds no buffer while it waits between requests, and its
// buffer grows with the bytes that have arrived, never with the size that a client announces.
type reader struct {
	link    *link
	server  *Server
	account *account

	buffer     *buffer
	paidBytes  int // for buffer, or for one that will hold the whole frame
	start, end int // buffer.bytes[start:end] is unconsumed
	// nextSize is the size for the next buffer. It fits the largest of the recent frames, so that
	// requests are read straight into place even if their sizes vary.
	nextSize      int
	smallerFrames int // in a row, that would have done with less

	// The argument and results of tryRead, and tryRead itself, bound once to save allocations.
	wanted      int
	readBytes   int
	readErr     error
	tryReadFunc func(fd uintptr) bool
}

func newReader(server *Server, link *link, account *account) *reader {
	r := &reader{link: link, server: server, account: account, nextSize: minBufferBytes}
	r.tryReadFunc = r.tryRead
	return r
}

func (r *reader) buffered() int { return r.end - r.start }

// peek returns the next n bytes, reading as needed. They stay valid until the next call.
func (r *reader) peek(ctx context.Context, n int) ([]byte, error) {
	for r.buffered() < n {
		if err := r.makeRoom(n); err != nil {
			return nil, err
		}
		if err := r.read(ctx, n); err != nil {
			return nil, err
		}
	}
	return r.buffer.bytes[r.start : r.start+n : r.start+n], nil
}

// consume drops a frame of n bytes. With frugal, the next buffer is of the smallest size.
func (r *reader) consume(n int, frugal bool) {
	r.start += n
	size := bufferSize(min(max(n+prefixBytes, min(8*n, readAheadBytes)), maxPooledBufferBytes))
	if r.smallerFrames++; size >= r.nextSize || r.smallerFrames >= shrinkAfterFrames {
		r.nextSize, r.smallerFrames = size, 0
	}
	r.account.finished(n)
	if frugal {
		r.nextSize = minBufferBytes
	}
	switch {
	case r.buffered() == 0:
		r.release()
	case max(len(r.buffer.bytes), r.paidBytes) > readAheadBytes && r.buffered() <= prefixBytes:
		// A busy connection's buffer is never empty. Trading it in between large frames lets it
		// shrink, and gives connections that wait for the budget their turn.
		var prefix [prefixBytes]byte
		kept := copy(prefix[:], r.buffer.bytes[r.start:r.end])
		r.release()
		r.acquire()
		r.end = copy(r.buffer.bytes, prefix[:kept])
	}
}

// acquire takes a buffer without waiting: a small one if the budget is short.
func (r *reader) acquire() {
	if r.nextSize > minBufferBytes && r.account.tryTake(r.nextSize) {
		r.buffer, r.paidBytes = newBuffer(r.nextSize), r.nextSize
	} else {
		r.buffer = newBuffer(minBufferBytes)
	}
}

func (r *reader) release() {
	if r.buffer != nil {
		r.buffer.release()
	}
	r.account.giveBack(r.paidBytes)
	r.buffer, r.paidBytes, r.start, r.end = nil, 0, 0, 0
}

// makeRoom leaves space for the next read towards n unconsumed bytes.
func (r *reader) makeRoom(n int) error {
	if r.buffer == nil {
		return nil
	}
	if r.start > 0 {
		r.end = copy(r.buffer.bytes, r.buffer.bytes[r.start:r.end])
		r.start = 0
	}
	if r.end < len(r.buffer.bytes) {
		return nil
	}
	whole := bufferSize(n + prefixBytes)
	size := min(bufferSize(2*r.end), whole)
	if size > r.paidBytes {
		taken, err := r.account.take(size-r.paidBytes, whole-r.paidBytes)
		if err != nil {
			return err
		}
		r.paidBytes += taken
	}
	if r.paidBytes >= whole && r.end >= whole/8 {
		size = whole // The last doublings would leave as much garbage as the frame is large.
	}
	larger := newBuffer(size)
	copy(larger.bytes, r.buffer.bytes)
	r.buffer.release()
	r.buffer = larger
	return nil
}

// read waits for at least one more byte. The unconsumed bytes are at the start of the buffer.
func (r *reader) read(ctx context.Context, n int) error {
	timeout, timeoutErr := r.server.options.StallTimeout, errStalled
	if r.buffered() == 0 {
		timeout, timeoutErr = r.server.options.IdleTimeout, errIdle
	}
	var deadline time.Time
	now := time.Now()
	if timeout > 0 {
		deadline = now.Add(timeout)
	}
	if r.buffered() > 0 {
		r.account.input.begin(now)
	}
	if err := r.link.socket.SetReadDeadline(deadline); err != nil {
		return err
	}
	// The end of ctx expires the deadline, which the line above may just have undone.
	if err := ctx.Err(); err != nil {
		return err
	}
	r.wanted = n
	err := r.link.raw.Read(r.tryReadFunc)
	switch {
	case err != nil && ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, os.ErrDeadlineExceeded):
		return timeoutErr
	case err != nil:
		return err
	case r.readErr != nil:
		return r.readErr
	case r.readBytes == 0:
		return io.EOF
	}
	r.end += r.readBytes
	r.account.input.advance(r.readBytes)
	r.server.metrics.receivedBytes.Add(float64(r.readBytes))
	return nil
}

// tryRead reads without blocking. It returns false to be called again once the socket is readable.
func (r *reader) tryRead(fd uintptr) bool {
	if r.buffer == nil {
		r.acquire()
	}
	limit := min(len(r.buffer.bytes), max(r.wanted+prefixBytes, readAheadBytes))
	r.readBytes, r.readErr = r.link.read(fd, r.buffer.bytes[r.end:limit])
	if !errors.Is(r.readErr, unix.EAGAIN) {
		return true
	}
	if r.buffered() == 0 {
		r.release()
	}
	return false
}
