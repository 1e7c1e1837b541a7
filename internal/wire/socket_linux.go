package wire

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// pollHangup is the event for a peer that has closed its side, even behind unread bytes.
const pollHangup = unix.POLLRDHUP | unix.POLLHUP

// cork holds partly filled packets back while it is on, so that the few bytes between two file ranges
// do not each take a packet, and wake the client, of their own.
func cork(socket syscall.RawConn, on bool) {
	value := 0
	if on {
		value = 1
	}
	// A socket that refuses this is closed, which the next write or read reports.
	_ = socket.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_CORK, value) })
}

// stopPacing is for a client on this machine. If the host's congestion control is BBR, it spaces packets out
// with timers, which protects no link here and halves the rate of large fetches.
func stopPacing(socket syscall.RawConn) {
	// A kernel that refuses is only slower.
	_ = socket.Control(func(fd uintptr) { _ = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") })
}

// The two calls below never block, so they bypass the Go scheduler. It would take a slow copy for a
// blocked thread and wake another, which on a virtual machine costs more than the copy.

// readSocket is read(2) on a non-blocking socket. into must not be empty.
func readSocket(fd uintptr, into []byte) (int, error) {
	n, _, errno := unix.RawSyscall(unix.SYS_READ, fd, uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)))
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// writeSocket is writev(2) on a non-blocking socket. It may leave out the later pieces. None is empty.
func writeSocket(fd uintptr, pieces [][]byte) (int, error) {
	var vectors [maxWritePieces]unix.Iovec
	pieces = pieces[:min(len(pieces), len(vectors))]
	for i, piece := range pieces {
		vectors[i].Base = &piece[0]
		vectors[i].SetLen(len(piece))
	}
	n, _, errno := unix.RawSyscall(unix.SYS_WRITEV, fd, uintptr(unsafe.Pointer(&vectors[0])), uintptr(len(pieces)))
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
