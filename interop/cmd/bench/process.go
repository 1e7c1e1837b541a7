//go:build linux

package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/cordwood/cordwood/internal/e2e/server"
)

const scrapeTimeout = 30 * time.Second

// processID finds a broker among this program's children.
func processID(broker *server.Server) (string, error) {
	lists, err := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list) // A thread or a child that has just ended reads as empty.
		for _, id := range strings.Fields(string(children)) {
			if line, _ := os.ReadFile("/proc/" + id + "/cmdline"); string(line) == strings.Join(broker.Command, "\x00")+"\x00" {
				return id, nil
			}
		}
	}
	return "", errors.Join(err, fmt.Errorf("the broker is not running:\n%s", broker.LogTail()))
}

// resetPeak makes the kernel forget the most memory that a broker has had so far.
func resetPeak(broker *server.Server) error {
	id, err := processID(broker)
	if err != nil {
		return err
	}
	return os.WriteFile("/proc/"+id+"/clear_refs", []byte("5"), 0)
}

// diskReadBytes returns what a broker has read from block devices, as opposed to the page cache.
func diskReadBytes(broker *server.Server) (int64, error) {
	id, err := processID(broker)
	if err != nil {
		return 0, err
	}
	counters, err := os.ReadFile("/proc/" + id + "/io")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(counters), "\nread_bytes: ")
	count, _, _ := strings.Cut(rest, "\n")
	return strconv.ParseInt(count, 10, 64)
}

// scrape returns Cordwood's metrics, each summed over its labels.
func scrape(addr string) (map[string]float64, error) {
	response, err := (&http.Client{Timeout: scrapeTimeout, Transport: &http.Transport{DisableCompression: true, DisableKeepAlives: true}}).
		Get("http://" + addr + "/metrics")
	if err != nil {
		return nil, err
	}
	page, err := io.ReadAll(response.Body)
	sums := map[string]float64{}
	for line := range strings.Lines(string(page)) {
		if nameEnd := strings.IndexAny(line, "{ "); nameEnd > 0 && line[0] != '#' {
			value, parseErr := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			sums[line[:nameEnd]], err = sums[line[:nameEnd]]+value, errors.Join(err, parseErr)
		}
	}
	return sums, errors.Join(err, response.Body.Close())
}

func (b *bench) prepareProfiles() error {
	if b.profiles == "" {
		return nil
	}
	if _, err := exec.LookPath("perf"); err != nil {
		return fmt.Errorf("-profile needs Linux's perf: %w", err)
	}
	return os.MkdirAll(b.profiles, 0o755)
}

// startProfile has perf sample a broker's stacks, in the kernel too. A later profile with the same label
// replaces an earlier one.
func (b *bench) startProfile(broker *server.Server, label string) (stop func() error, err error) {
	if b.profiles == "" || label == "" {
		return func() error { return nil }, nil
	}
	id, err := processID(broker)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(b.profiles, strings.NewReplacer(" ", "-", ",", "").Replace(strings.ToLower(label))+".perf")
	// The child says when sampling has begun, and ends it by ending once its input is closed.
	perf := exec.Command("perf", "record", "--event=cpu-clock", "--freq=999", "-g", "--pid="+id, "--output="+path, "--", "sh", "-c", "echo; exec cat")
	var complaints bytes.Buffer
	perf.Stderr, perf.SysProcAttr = &complaints, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	input, inputErr := perf.StdinPipe()
	output, outputErr := perf.StdoutPipe()
	if err := errors.Join(inputErr, outputErr); err != nil {
		return nil, err
	}
	if err := perf.Start(); err != nil {
		return nil, err
	}
	stop = func() error {
		if err := errors.Join(input.Close(), perf.Wait()); err != nil {
			return fmt.Errorf("perf: %w\n%s", err, &complaints)
		}
		return nil
	}
	if _, err := bufio.NewReader(output).ReadByte(); err != nil {
		return nil, errors.Join(stop(), err)
	}
	return stop, nil
}
