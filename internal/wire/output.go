package wire

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
)

const (
	// stagingBytes is how much of a reply's small ranges is read from files between two writes.
	stagingBytes = 256 << 10
	// maxWritePieces is how many pieces one system call takes.
	maxWritePieces = 64
)

// output puts finished replies on a socket in as few system calls as it can: one for each run of bytes
// and small ranges, and one for each large range.
type output struct {
	link    *link
	account *account
	server  *Server

	pieces    [][]byte // none is empty
	unwritten [][]byte // a view of pieces that writing consumes
	// The result of tryWrite, and tryWrite itself, bound once to save allocations.
	writeErr     error
	tryWriteFunc func(fd uintptr) bool
	// staging holds the small ranges among pieces, in its first stagedBytes. It is nil between writes.
	staging     *buffer
	stagedBytes int
}

func (o *output) write(replies []*Reply) error {
	frameBytes, ranges := 0, 0
	for _, reply := range replies {
		if !reply.Omit {
			frameBytes, ranges = frameBytes+reply.seal(), ranges+len(reply.splices)
		}
	}
	if frameBytes == 0 {
		return nil
	}
	now := time.Now()
	if err := o.link.socket.SetWriteDeadline(now.Add(o.server.options.WriteTimeout)); err != nil {
		return err
	}
	o.account.output.begin(now)
	defer o.account.output.end()
	write, corked := o.writePlain, ranges > 1 // Around a single range, a cork costs more than the packets that it saves.
	if o.link.tls != nil {
		write, corked = o.writeSecure, frameBytes > plaintextBytes
	}
	if corked {
		cork(o.link.raw, true)
		defer cork(o.link.raw, false)
	}
	if err := write(replies); errors.Is(err, os.ErrDeadlineExceeded) {
		return errSlowReader
	} else if err != nil {
		return err
	}
	o.server.metrics.sentBytes.Add(float64(frameBytes))
	return nil
}

func (o *output) writePlain(replies []*Reply) error {
	defer o.releaseStaging()
	for _, reply := range replies {
		if err := o.add(reply); err != nil {
			return err
		}
	}
	return o.flush()
}

func (o *output) add(reply *Reply) error {
	if reply.Omit {
		return nil
	}
	position := 0
	for _, s := range reply.splices {
		o.addPiece(reply.Bytes[position:s.position])
		position = s.position
		add := o.send
		if s.source.Len() < minSendfileBytes {
			add = o.stage
		}
		if err := add(s.source); err != nil {
			return err
		}
	}
	o.addPiece(reply.Bytes[position:])
	return nil
}

func (o *output) addPiece(piece []byte) {
	if len(piece) > 0 {
		o.pieces = append(o.pieces, piece)
	}
}

func (o *output) stage(source Range) error {
	if o.staging == nil {
		if !o.account.tryTake(stagingBytes) {
			return o.send(source)
		}
		o.staging = newBuffer(stagingBytes)
	}
	if o.stagedBytes+source.Len() > stagingBytes {
		if err := o.flush(); err != nil {
			return err
		}
	}
	piece, err := source.AppendTo(o.staging.bytes[o.stagedBytes:o.stagedBytes])
	o.addPiece(piece)
	o.stagedBytes += source.Len()
	return checkWhole(source, int64(len(piece)), err)
}

func (o *output) send(source Range) error {
	if err := o.flush(); err != nil {
		return err
	}
	n, err := source.WriteTo(o.link.socket)
	o.account.output.advance(int(n))
	return checkWhole(source, n, err)
}

func (o *output) flush() error {
	if o.tryWriteFunc == nil {
		o.tryWriteFunc = o.tryWrite
	}
	o.unwritten, o.writeErr = o.pieces, nil
	err := o.link.raw.Write(o.tryWriteFunc)
	clear(o.pieces)
	o.pieces, o.stagedBytes = o.pieces[:0], 0
	return cmp.Or(err, o.writeErr)
}

// tryWrite writes without blocking. It returns false to be called again once the socket has room.
func (o *output) tryWrite(fd uintptr) bool {
	for len(o.unwritten) > 0 {
		n, err := writeSocket(fd, o.unwritten)
		if errors.Is(err, syscall.EAGAIN) {
			return false
		} else if err != nil {
			o.writeErr = os.NewSyscallError("writev", err)
			return true
		}
		o.account.output.advance(n)
		for len(o.unwritten) > 0 && n >= len(o.unwritten[0]) {
			n, o.unwritten = n-len(o.unwritten[0]), o.unwritten[1:]
		}
		if n > 0 {
			o.unwritten[0] = o.unwritten[0][n:]
		}
	}
	return true
}

func (o *output) releaseStaging() {
	if o.staging != nil {
		o.staging.release()
		o.staging = nil
		o.account.giveBack(stagingBytes)
	}
}

// checkWhole fails if a range gave less than it promised: the frame's size counts on all of it, so
// nothing can follow.
func checkWhole(source Range, n int64, err error) error {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded) || isHangup(err):
		return err
	case err != nil:
		return fmt.Errorf("%w: %w", errShortSend, err)
	case n != int64(source.Len()):
		return fmt.Errorf("%w: %d of %d bytes", errShortSend, n, source.Len())
	}
	return nil
}
