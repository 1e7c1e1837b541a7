package wire

import (
	"syscall"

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
