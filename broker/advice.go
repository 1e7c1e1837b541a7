package broker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"syscall"

	"github.com/cordwood/cordwood/internal/vfs"
)

// listen binds a port. Its error says what to do; chosenBy names the way to give another address.
func listen(ctx context.Context, address, chosenBy string) (*net.TCPListener, error) {
	socket, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err == nil {
		return socket.(*net.TCPListener), nil
	}
	advice := "choose another address"
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		advice = "stop the program that has the port, or choose another"
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		advice = "choose an address of this machine"
	case errors.Is(err, fs.ErrPermission):
		advice = "choose a port above 1023"
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	return nil, fmt.Errorf("cannot listen on %s: %w; %s with %s", address, err, advice, chosenBy)
}

// explainStorage adds what to do to the errors that an operator can cure.
func explainStorage(err error) error {
	const elsewhere = "choose another directory with --data-dir or log.dirs"
	switch {
	case errors.Is(err, vfs.ErrLocked):
		return fmt.Errorf("%w; stop the broker or the repair that is using it, or %s", err, elsewhere)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w; let user %d read and write there, or %s", err, os.Getuid(), elsewhere)
	case errors.Is(err, syscall.EROFS):
		return fmt.Errorf("%w; mount it for writing, add it to the ReadWritePaths of a systemd unit, or %s", err, elsewhere)
	case errors.Is(err, syscall.ENOTDIR):
		return fmt.Errorf("%w; %s", err, elsewhere)
	case vfs.IsFull(err):
		return fmt.Errorf("%w; free some space on that disk, but delete nothing inside a log directory", err)
	}
	return err
}
