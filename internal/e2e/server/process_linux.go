package server

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// dieWithParent makes sure that a test that is killed leaves no broker behind.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

func (s *Server) proc(name string) string { return fmt.Sprintf("/proc/%d/%s", s.process.Pid, name) }

// Freeze sends SIGSTOP and returns once the process can run no more of its own code. A thread that is
// inside a system call, such as a sync, is left there: it stops on its way out.
func (s *Server) Freeze() error {
	if err := s.process.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	for began := time.Now(); time.Since(began) < patience && s.Running(); time.Sleep(20 * time.Microsecond) {
		threads, err := filepath.Glob(s.proc("task/*/stat"))
		if err != nil {
			return err
		}
		states := map[byte]bool{}
		for _, thread := range threads {
			// The state follows the thread's name, which is in parentheses.
			if stat, err := os.ReadFile(thread); err == nil && len(stat) > 0 {
				states[stat[bytes.LastIndexByte(stat, ')')+2]] = true
			}
		}
		// The first thread to stop has marked all the others.
		if states['T'] && !states['R'] {
			return nil
		}
	}
	return errors.New("the broker did not freeze")
}

// Thaw lets a frozen process go on.
func (s *Server) Thaw() error { return s.process.Signal(syscall.SIGCONT) }

// CPU returns the processor time that the process has used, in user and kernel mode.
func (s *Server) CPU() (time.Duration, error) {
	const scheduledTime = 2 // With the inverted process id, this is what clock_getcpuclockid(3) returns.
	var used unix.Timespec
	err := unix.ClockGettime(^int32(s.process.Pid)<<3|scheduledTime, &used)
	return time.Duration(used.Nano()), err
}

// CompilerCPU returns the part of CPU that a JVM's compiler threads have used. It is 0 for other programs.
func (s *Server) CompilerCPU() (total time.Duration) {
	threads, _ := filepath.Glob(s.proc("task/*"))
	for _, thread := range threads {
		// A thread that has just ended reads as empty.
		if name, _ := os.ReadFile(filepath.Join(thread, "comm")); bytes.Contains(name, []byte(" CompilerThre")) {
			stat, _ := os.ReadFile(filepath.Join(thread, "schedstat"))
			running, _, _ := strings.Cut(string(stat), " ")
			nanoseconds, _ := strconv.ParseInt(running, 10, 64)
			total += time.Duration(nanoseconds)
		}
	}
	return total
}

// Resident returns the process's resident memory, now and at its peak.
func (s *Server) Resident() (nowBytes, peakBytes int64, err error) {
	status, err := os.ReadFile(s.proc("status"))
	if err != nil {
		return 0, 0, err
	}
	field := func(name string) (int64, error) {
		_, rest, _ := strings.Cut(string(status), name+":")
		kibibytes, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
		value, err := strconv.ParseInt(kibibytes, 10, 64)
		return value << 10, err
	}
	nowBytes, nowErr := field("VmRSS")
	peakBytes, peakErr := field("VmHWM")
	return nowBytes, peakBytes, errors.Join(nowErr, peakErr)
}

// OpenFiles returns the number of descriptors that the process holds.
func (s *Server) OpenFiles() (int, error) {
	descriptors, err := os.ReadDir(s.proc("fd"))
	return len(descriptors), err
}
