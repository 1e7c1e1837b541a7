package netns

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// prefix is that of a range that is reserved for documentation.
	prefix = "192.0.2."
	// nowhere is a hardware address that no interface has.
	nowhere = "02:00:00:00:00:ff"
)

// ErrNotOurs is what New answers in a namespace that anything else may be using.
var ErrNotOurs = errors.New("refusing to change a network namespace that is not new")

// Apart makes a command that is not yet started run in a new network namespace, where it may call New.
func Apart(command *exec.Cmd) {
	command.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
}

// Network is hosts, numbered from 0, which the calling process can always reach.
type Network struct{ namespaces []*os.File }

// New joins count hosts to the caller's namespace, in which no interface may be up.
func New(count int) (*Network, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	for _, found := range interfaces {
		if found.Flags&net.FlagUp != 0 {
			return nil, fmt.Errorf("%w: %s is up", ErrNotOurs, found.Name)
		}
	}
	n := &Network{}
	err = ip(nil, "link set dev lo up", "link add name hub type bridge", "address add "+prefix+"254/24 dev hub", "link set dev hub up")
	for host := 0; host < count && err == nil; host++ {
		err = n.add(host)
	}
	if err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

func (n *Network) add(host int) error {
	namespace, err := newNamespace()
	if err != nil {
		return err
	}
	n.namespaces = append(n.namespaces, namespace)
	err = ip(nil,
		fmt.Sprintf("link add name port%d type veth peer name eth0 address %s netns %s", host, hardwareAddress(host), n.path(host)),
		fmt.Sprintf("link set dev port%d master hub up", host))
	if err != nil {
		return err
	}
	return ip(n.Enter(host), "link set dev lo up", "address add "+n.Addr(host)+"/24 dev eth0", "link set dev eth0 up")
}

// newNamespace borrows a thread, and takes it back: if it ended, so would the children that it has started.
func newNamespace() (*os.File, error) {
	const own = "/proc/thread-self/ns/net"
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(own)
	if err != nil {
		return nil, err
	}
	defer home.Close() //nolint:errcheck // It is only read.
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return nil, fmt.Errorf("make a network namespace: %w", err)
	}
	namespace, err := os.Open(own)
	if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
		panic(fmt.Sprint("a thread cannot return to its network namespace: ", err))
	}
	return namespace, err
}

func (n *Network) path(host int) string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.namespaces[host].Fd())
}

func hardwareAddress(host int) string { return fmt.Sprintf("02:00:00:00:00:%02x", host+1) }

// Addr returns a host's IP address.
func (*Network) Addr(host int) string { return fmt.Sprint(prefix, host+1) }

// Enter returns what to put before a command line so that the same process runs it on a host.
func (n *Network) Enter(host int) []string { return []string{"nsenter", "--net=" + n.path(host)} }

// Cut drops the packets from one host to another, and tells neither.
func (n *Network) Cut(from, to int) error { return n.direct(from, to, nowhere) }

// Mend undoes Cut.
func (n *Network) Mend(from, to int) error { return n.direct(from, to, hardwareAddress(to)) }

func (n *Network) direct(from, to int, hardware string) error {
	return ip(n.Enter(from), fmt.Sprintf("neighbour replace %s lladdr %s dev eth0 nud permanent", n.Addr(to), hardware))
}

// Close lets the hosts go. Each lasts until its last process ends.
func (n *Network) Close() (err error) {
	for _, namespace := range n.namespaces {
		err = errors.Join(err, namespace.Close())
	}
	return err
}

func ip(enter []string, commands ...string) error {
	line := append(enter, "ip", "-batch", "-") //nolint:gocritic // Enter returns a new slice.
	command := exec.Command(line[0], line[1:]...)
	command.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %q: %w\n%s", commands, err, output)
	}
	return nil
}
