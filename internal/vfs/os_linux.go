package vfs

import (
	"errors"
	"io"
	"syscall"

	"golang.org/x/sys/unix"
)

// lockFile takes a lock that belongs to the descriptor. A lock that belongs to the process would let
// two brokers embedded in one program share a directory.
func lockFile(path string) (io.Closer, error) {
	file, err := lockWith(path, unix.F_OFD_SETLK)
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (f *osFile) Sync() error { return f.control("fdatasync", unix.Fdatasync) }

func (f *osFile) Allocate(offset, length int64) error {
	err := f.control("fallocate", func(fd int) error {
		return unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, offset, length)
	})
	if errors.Is(err, unix.EOPNOTSUPP) {
		return nil
	}
	return err
}

// StartWriteback does not ask to wait: a waiting sync_file_range would consume the error that the
// next Sync has to report.
func (f *osFile) StartWriteback(offset, length int64) {
	_ = f.control("sync_file_range", func(fd int) error {
		return unix.SyncFileRange(fd, offset, length, unix.SYNC_FILE_RANGE_WRITE)
	})
}

// StartRead goes in steps, since the kernel cuts each piece of advice down to one request to the device.
func (f *osFile) StartRead(offset, length int64) {
	const stepBytes = 512 << 10
	_ = f.control("fadvise", func(fd int) (err error) {
		for done := int64(0); done < length && err == nil; done += stepBytes {
			err = unix.Fadvise(fd, offset+done, min(stepBytes, length-done), unix.FADV_WILLNEED)
		}
		return err
	})
}

func (f *osFile) SendTo(w io.Writer, offset, length int64) (int64, error) {
	conn, ok := w.(syscall.Conn)
	if !ok {
		return CopyRange(w, f, offset, length)
	}
	socket, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	position, end := offset, offset+length
	var sendErr error
	// Returning false parks the goroutine until the socket has room, under its write deadline.
	err = socket.Write(func(out uintptr) bool {
		sendErr = f.control("sendfile", func(in int) error {
			for position < end {
				n, err := unix.Sendfile(int(out), in, &position, int(end-position))
				if err != nil {
					return err
				}
				if n == 0 {
					return io.ErrUnexpectedEOF
				}
			}
			return nil
		})
		return !errors.Is(sendErr, unix.EAGAIN)
	})
	if err == nil {
		err = sendErr
	}
	return position - offset, err
}
