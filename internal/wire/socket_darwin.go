package wire

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// pollHangup is the event for a peer that has closed its side.
const pollHangup = unix.POLLHUP

// cork does nothing: clearing TCP_NOPUSH does not send what it has held back.
func cork(syscall.RawConn, bool) {}
