package wire

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// pollHangup is the event for a peer that has closed its side.
const pollHangup = unix.POLLHUP

// cork does nothing: clearing TCP_NOPUSH does not send what it has held back.
func cork(syscall.RawConn, bool) {}

// stopPacing does nothing: macOS does not pace.
func stopPacing(syscall.RawConn) {}

// readSocket is read(2) on a non-blocking socket.
func readSocket(fd uintptr, into []byte) (int, error) {
	n, err := unix.Read(int(fd), into)
	return max(n, 0), err
}

// writeSocket is writev(2) on a non-blocking socket. It may leave out the later pieces.
func writeSocket(fd uintptr, pieces [][]byte) (int, error) {
	n, err := unix.Writev(int(fd), pieces[:min(len(pieces), maxWritePieces)])
	return max(n, 0), err
}
