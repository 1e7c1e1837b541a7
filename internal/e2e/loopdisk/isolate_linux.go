package loopdisk

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

const isolatedVariable = "CORDWOOD_PRIVATE_MOUNTS"

// Isolate starts the program afresh in a mount namespace of its own, so that its mounts go away with
// it even if it is killed. It returns nil in the new program. Call it first thing in TestMain.
func Isolate() error {
	if os.Getenv(isolatedVariable) != "" {
		return nil
	}
	if os.Geteuid() != 0 {
		return errors.New("tests on real disks need root: add -exec sudo to go test")
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	// A namespace belongs to a thread, and exec keeps only the thread that calls it.
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("make a mount namespace: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make the mounts private: %w", err)
	}
	return unix.Exec(self, os.Args, append(os.Environ(), isolatedVariable+"=1"))
}
