package main

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
)

// processRounds is the least number of faults that real processes get.
const processRounds = "20"

// historyFault includes a transaction that never ends, as when its marker is lost. That keeps the final log from being read.
var historyFault = regexp.MustCompile(`(?:lost write|doubled write|aborted read|torn transaction|diverged replicas), 1 of \d+: .*|` +
	`after the clients have gone: .*a transaction is open`)

// tryProcesses returns the first fault that the history checker finds in a broker built with an overlay, or "".
func tryProcesses(scratch, overlayPath string) (string, error) {
	binary := filepath.Join(scratch, "broker")
	if output, err := exec.Command("go", "build", "-overlay", overlayPath, "-o", binary, "./cmd/broker").CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the broker: %w\n%s", err, bytes.TrimSpace(output))
	}
	output, err := exec.Command("go", "test", "-vet=off", "-timeout=15m", "./internal/e2e",
		"-run", "^TestClusterHistoryUnderAllFaults$", "-root", "-broker", binary, "-rounds", processRounds).CombinedOutput()
	if found := historyFault.Find(output); found != nil || err == nil {
		return string(found), nil
	}
	return "", fmt.Errorf("the history was not checked: %w\n%s", err, bytes.TrimSpace(output))
}
