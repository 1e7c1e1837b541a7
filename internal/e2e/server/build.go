package server

import (
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"strings"
)

const module = "github.com/cordwood/cordwood"

// Build compiles the broker into dir and returns the binary's path. The working directory must lie in
// this module or in one that replaces it with a checkout.
func Build(dir string) (string, error) {
	output, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		return "", fmt.Errorf("find the source of %s (run this inside its checkout): %w", module, err)
	}
	root := strings.TrimSpace(string(output))
	if err := touchSources(root); err != nil {
		return "", err
	}
	binary, err := filepath.Abs(filepath.Join(dir, "broker"))
	if err != nil {
		return "", err
	}
	command := exec.Command("go", "build", "-o", binary, "./cmd/broker")
	command.Dir = root
	if output, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the broker: %w\n%s", err, output)
	}
	return binary, nil
}

// touchSources lists the source directories. That makes them inputs of the calling test, so "go test"
// does not reuse a result from before the broker changed.
func touchSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		return err
	})
}
