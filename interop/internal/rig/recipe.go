package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cordwood/cordwood/internal/e2e/server"
)

var (
	recipePattern   = regexp.MustCompile(`(?s)\n## A cluster\n.*?\n(    for .*?\n    done\n)`)
	addressPattern  = regexp.MustCompile(`127\.0\.0\.1:\d+`)
	listenerPattern = regexp.MustCompile(`PLAINTEXT://(127\.0\.0\.1:\d+)`)
)

// NewCluster describes the nodes that the README's recipe starts, with free ports and directories of their
// own. They end with the test. It does not start them. The test must be that of a package directly in interop.
func NewCluster(t *testing.T) *server.Cluster {
	t.Helper()
	path, err := binary()
	Check(t, err)
	dir, free, cluster := t.TempDir(), map[string]string{}, &server.Cluster{}
	for i, line := range recipeCommands(t) {
		line = addressPattern.ReplaceAllStringFunc(line, func(address string) string {
			if free[address] == "" {
				free[address], err = server.FreeAddr()
				Check(t, err)
			}
			return free[address]
		})
		command := append([]string{path}, strings.Fields(line)...)
		dataDir := &command[slices.Index(command, "--data-dir")+1]
		*dataDir = filepath.Join(dir, *dataDir)
		cluster.Nodes = append(cluster.Nodes, own(t, &server.Server{
			Addr: listenerPattern.FindStringSubmatch(line)[1], Dir: *dataDir, Command: command, LogPath: filepath.Join(dir, fmt.Sprintf("node-%d.log", i+1)),
		}))
	}
	return cluster
}

// recipeCommands has a shell run the recipe, with a bin/broker that only prints its arguments. So the test, and
// not the shell, is the nodes' parent.
func recipeCommands(t *testing.T) []string {
	readme, err := os.ReadFile("../../README.md")
	Check(t, err)
	recipe := recipePattern.FindSubmatch(readme)
	if recipe == nil {
		t.Fatal(`the README has no loop under "A cluster"`)
	}
	shell := exec.CommandContext(t.Context(), "sh", "-c", string(recipe[1])+"wait")
	shell.Dir = t.TempDir()
	Check(t, os.Mkdir(filepath.Join(shell.Dir, "bin"), 0o755))
	Check(t, os.WriteFile(filepath.Join(shell.Dir, "bin", "broker"), []byte("#!/bin/sh\necho \"$@\"\n"), 0o755))
	output, err := shell.Output()
	Check(t, err)
	commands := slices.Sorted(strings.Lines(string(output)))
	if len(commands) != 3 {
		t.Fatalf("the recipe starts %q, not three nodes", commands)
	}
	return commands
}
