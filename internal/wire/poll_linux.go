package wire

import "golang.org/x/sys/unix"

// pollHangup is the event for a peer that has closed its side, even behind unread bytes.
const pollHangup = unix.POLLRDHUP | unix.POLLHUP
