package suites

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordwood/cordwood/interop/internal/rig"
)

func TestMain(m *testing.M) {
	if os.Geteuid() == 0 {
		rig.Main(m)
		return
	}
	// Root of a user namespace may make network namespaces.
	command := exec.Command("/proc/self/exe", os.Args[1:]...)
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}
	if err := command.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "run the tests in a user namespace:", err)
		os.Exit(1)
	}
}

// leaveNetwork moves the calling goroutine, for the rest of its life, into a new network namespace that has only a
// loopback interface. Its sockets and the processes that it starts are in there too; other goroutines' are not.
func leaveNetwork() error {
	runtime.LockOSThread() // A namespace belongs to a thread. One that stays locked ends with its goroutine.
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("make a network namespace (if only root may, add -exec sudo to go test): %w", err)
	}
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	loopback.SetUint16(unix.IFF_UP)
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return errors.Join(unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback), unix.Close(socket))
}

// requireOnlyLoopback fails unless the calling goroutine is cut off from every network.
func requireOnlyLoopback(t *testing.T) {
	t.Helper()
	interfaces, err := net.Interfaces()
	rig.Check(t, err)
	for _, found := range interfaces {
		if found.Flags&net.FlagUp != 0 && found.Flags&net.FlagLoopback == 0 {
			t.Fatalf("a suite must not run where it can reach %s", found.Name)
		}
	}
}
