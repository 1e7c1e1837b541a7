// Command plant shows that the simulation of a cluster can fail. It plants each of some well-known faults of
// replication in the product, and requires the simulation to find it. Run it in the module's root:
//
//	go run ./internal/simulation/plant [-processes] [TEXT]
//
// With TEXT it tries only the faults whose names contain that. It changes no file: each variant is built
// through an overlay.
//
// With -processes, which needs root, the history checker must find the fault in a cluster of real processes
// instead. That gets through far fewer rounds, and is not expected to find those that need a rare coincidence.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

const (
	suite = "./internal/simulation/cluster"
	// maxRounds is how long the random faults get. They stop at the first violation.
	maxRounds = "4800"
)

// change replaces text that occurs once in a file.
type change struct{ path, old, new string }

type fault struct {
	name    string
	changes []change
}

var faults = []fault{
	{"a new leader truncates to its high watermark", []change{{
		"internal/replica/settle.go", "l.SetReplicated(0)", "_ = l.TruncateTo(l.Offsets().HighWatermark); l.SetReplicated(0)",
	}}},
	{"a new follower truncates to its high watermark", []change{{
		"internal/replica/following.go", "\tl.Follow()\n", "\tl.Follow()\n\t_ = l.TruncateTo(l.Offsets().HighWatermark)\n",
	}}},
	{"a follower reports records before they are durable", []change{{
		"internal/replica/following.go", "err = f.log.CommitLocally(ctx)\n", "go func() { time.Sleep(30 * time.Millisecond); _ = f.log.CommitLocally(ctx) }()\n",
	}}},
	{"the high watermark ignores eligible replicas", []change{{
		"internal/replica/leadership.go", "return s.state.IsComplete(f.node) || s.proposal", "return slices.Contains(s.state.ISR, f.node) || s.proposal",
	}}},
	{"the high watermark ignores joining replicas", []change{{
		"internal/replica/leadership.go", " || s.proposal != nil && s.proposal.Joining[f.node] != 0", "",
	}}},
	{"a wiped replica stays fit to be elected", []change{{
		"internal/metadata/brokers.go",
		"p.ISR, p.Eligible, p.PlacedOn = without(p.ISR, node), without(p.Eligible, node), without(p.PlacedOn, node)",
		"p.PlacedOn = without(p.PlacedOn, node)",
	}}},
	{"a restart takes no new leader epoch", []change{
		{"internal/replica/node.go", "known && last.State != metadata.Fenced {", "known && false {"},
		{"internal/metadata/brokers.go", "= m.brokerEpochs, Fenced\n", "= m.brokerEpochs, Active\n"},
	}},
}

var violation = regexp.MustCompile(`(?s)--- FAIL: \S+/(seed=\d+).*?violation: ([^\n]*)`)

var processes = flag.Bool("processes", false, "use the history checker and real processes, in place of the simulation")

func main() {
	flag.Parse()
	if err := run(strings.Join(flag.Args(), " ")); err != nil {
		fmt.Fprintln(os.Stderr, "plant:", err)
		os.Exit(1)
	}
}

func run(only string) error {
	scratch, err := os.MkdirTemp("", "plant")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	tried, missed := 0, 0
	for _, f := range faults {
		if !strings.Contains(f.name, only) {
			continue
		}
		finding, err := f.try(scratch)
		if err != nil {
			return fmt.Errorf("%s: %w", f.name, err)
		}
		if tried++; finding == "" {
			missed++
			finding = "NOT FOUND"
		}
		fmt.Printf("%s\n    %s\n", f.name, finding)
	}
	if missed > 0 || tried == 0 {
		return fmt.Errorf("%d of %d faults went unnoticed", missed, tried)
	}
	fmt.Printf("all %d faults were found\n", tried)
	return nil
}

func (c change) apply(root string) ([]byte, error) {
	source, err := os.ReadFile(filepath.Join(root, c.path))
	if count := bytes.Count(source, []byte(c.old)); err == nil && count != 1 {
		err = fmt.Errorf("%s has %q %d times; bring the fault up to date with it", c.path, c.old, count)
	}
	return bytes.Replace(source, []byte(c.old), []byte(c.new), 1), err
}

// try returns the first violation that the simulation finds, or "".
func (f fault) try(scratch string) (string, error) {
	replaced := map[string]string{}
	for i, c := range f.changes {
		replaced[c.path] = filepath.Join(scratch, fmt.Sprintf("variant%d.go", i))
		source, err := c.apply(".")
		if err := errors.Join(err, os.WriteFile(replaced[c.path], source, 0o600)); err != nil {
			return "", err
		}
	}
	overlayPath := filepath.Join(scratch, "overlay.json")
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": replaced})
	if err := errors.Join(err, os.WriteFile(overlayPath, overlay, 0o600)); err != nil {
		return "", err
	}
	if *processes {
		return tryProcesses(scratch, overlayPath)
	}
	output, err := exec.Command("go", "test", "-vet=off", "-timeout=15m", "-overlay", overlayPath, suite,
		"-run", "^TestNothing", "-rounds", maxRounds, "-lines", "0").CombinedOutput()
	if err == nil {
		return "", nil
	}
	match := violation.FindSubmatch(output)
	if match == nil {
		return "", fmt.Errorf("the simulation did not run: %w\n%s", err, bytes.TrimSpace(output))
	}
	return fmt.Sprintf("%s: %s", match[1], match[2]), nil
}
