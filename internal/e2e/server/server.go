// Package server runs a broker as a child process, for tests and benchmarks that start, kill and
// measure it from outside.
package server

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

// patience bounds every wait for a process. It allows for a JVM that recovers many gigabytes.
const patience = 3 * time.Minute

// Server is a broker that can be started many times, on the same address and directory.
type Server struct {
	Addr    string
	Dir     string   // The log directory.
	Command []string // The program and its arguments.
	LogPath string   // The file that the output of every run is appended to.

	process *os.Process
	exited  chan struct{}
	exitErr error
}

// Cordwood describes a run of the binary on dir. Each setting is key=value.
func Cordwood(binary, dir, logPath string, settings ...string) (*Server, error) {
	addr, err := FreeAddr()
	if err != nil {
		return nil, err
	}
	command := []string{binary, "serve", "--data-dir", dir, "--listen", addr, "--http", "off"}
	for _, setting := range settings {
		command = append(command, "--set", setting)
	}
	return &Server{Addr: addr, Dir: dir, Command: command, LogPath: logPath}, nil
}

// Launch starts the process and does not wait for it to serve.
func (s *Server) Launch() error {
	if s.Running() {
		return errors.New("the broker is running already")
	}
	output, err := os.OpenFile(s.LogPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer output.Close() //nolint:errcheck // Only the child writes to it.
	command := exec.Command(s.Command[0], s.Command[1:]...)
	command.Stdout, command.Stderr, command.SysProcAttr = output, output, dieWithParent()
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "KAFKA_") { // These would be read as settings.
			command.Env = append(command.Env, variable)
		}
	}
	if err := command.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = command.Process, exited
	go func() {
		s.exitErr = command.Wait()
		close(exited)
	}()
	return nil
}

// Start launches the process and waits until it serves.
func (s *Server) Start() error {
	if err := s.Launch(); err != nil {
		return err
	}
	return s.Await((*client.Conn).Ping)
}

// Await tries probe until it succeeds, fails with an error that is not retriable, or the process ends.
func (s *Server) Await(probe func(*client.Conn) error) error {
	for began := time.Now(); ; {
		conn, err := client.Dial(s.Addr)
		if err == nil {
			err = probe(conn)
			conn.Close()
		}
		switch {
		case !s.Running():
			return fmt.Errorf("the broker ended: %w\n%s", errors.Join(s.exitErr, err), s.LogTail())
		case !errors.Is(err, client.ErrDisconnected) && !kerr.IsRetriable(err):
			return err
		case time.Since(began) > patience:
			return fmt.Errorf("still failing after %v: %w", patience, err)
		}
		// The pause is a small share of the wait so far: timing stays exact and a slow start is not disturbed.
		time.Sleep(200*time.Microsecond + time.Since(began)/200)
	}
}

// AwaitTopic waits until every partition of a topic serves, and returns their end offsets.
func (s *Server) AwaitTopic(topic string, partitions int32) (ends []int64, err error) {
	err = s.Await(func(conn *client.Conn) (err error) {
		ends, err = conn.Offsets(topic, partitions, client.Latest)
		return err
	})
	return ends, err
}

// CreateTopic creates a topic and waits until every partition serves.
func (s *Server) CreateTopic(name string, partitions int32, settings map[string]string) error {
	err := s.Await(func(conn *client.Conn) error { return conn.CreateTopic(name, partitions, settings) })
	if err == nil {
		_, err = s.AwaitTopic(name, partitions)
	}
	return err
}

// Running reports whether the process has been launched and has not ended.
func (s *Server) Running() bool {
	select {
	case <-s.exited:
		return false
	default:
		return s.process != nil
	}
}

// Kill ends the process with SIGKILL, if it is running, and waits until it is gone.
func (s *Server) Kill() {
	if s.Running() {
		_ = s.process.Kill() // It fails only if the process has just ended.
		<-s.exited
	}
}

// Stop asks for a clean stop, and returns what Wait does.
func (s *Server) Stop() error {
	if err := s.process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	return s.Wait()
}

// Wait waits for the process to end. The error is an *exec.ExitError if its status was not 0.
func (s *Server) Wait() error {
	select {
	case <-s.exited:
		return s.exitErr
	case <-time.After(patience):
		s.Kill()
		return fmt.Errorf("the broker was still running after %v", patience)
	}
}

// Log returns the output of all runs so far.
func (s *Server) Log() string {
	output, err := os.ReadFile(s.LogPath)
	if err != nil {
		return err.Error()
	}
	return string(output)
}

// LogTail returns the last lines of Log.
func (s *Server) LogTail() string {
	lines := strings.SplitAfter(s.Log(), "\n")
	return strings.Join(lines[max(0, len(lines)-60):], "")
}
