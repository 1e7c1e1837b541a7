package main

import (
	"debug/buildinfo"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

const (
	module      = "github.com/cordwood/cordwood"
	mainPackage = "./cmd/broker"
	hostTarget  = runtime.GOOS + "/" + runtime.GOARCH
)

// checkout is the source, and what has been built from it.
type checkout struct {
	root, scratch string
}

// contents is what a target's archive and package are made of.
type contents struct {
	os, arch string
	// version has no leading "v".
	version string
	// time is the commit's.
	time            time.Time
	binary, notices []byte
	completions     map[string][]byte // By shell.
	// sources holds the licence, the manual and packaging/, by their paths in the checkout.
	sources map[string][]byte
}

func openCheckout() (*checkout, error) {
	root, err := output(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module))
	if err != nil {
		return nil, fmt.Errorf("find the source (run this inside its checkout): %w", err)
	}
	scratch, err := os.MkdirTemp("", "cordwood-release-")
	return &checkout{root: strings.TrimSpace(string(root)), scratch: scratch}, err
}

func output(command *exec.Cmd) ([]byte, error) {
	command.Stderr = os.Stderr
	stdout, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", strings.Join(command.Args, " "), err)
	}
	return stdout, nil
}

// goFor runs the go command for a target, without the caller's settings that would change the program.
func (c *checkout) goFor(target string, args ...string) ([]byte, error) {
	goos, goarch, _ := strings.Cut(target, "/")
	command := exec.Command("go", args...)
	command.Dir = c.root
	command.Env = append(command.Environ(), "GOOS="+goos, "GOARCH="+goarch, "CGO_ENABLED=0", "GOFLAGS=-trimpath", "GOWORK=off",
		"GOAMD64=v1", "GOARM64=v8.0", "GOEXPERIMENT=", "GOFIPS140=off")
	return output(command)
}

// binary returns the path of the program for a target, and builds it the first time.
func (c *checkout) binary(target string) (string, error) {
	path := filepath.Join(c.scratch, target, "broker")
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	_, err := c.goFor(target, "build", "-ldflags=-s -w", "-o", path, mainPackage)
	return path, err
}

func (c *checkout) gather(target string) (*contents, error) {
	path, err := c.binary(target)
	if err != nil {
		return nil, err
	}
	found := &contents{}
	found.os, found.arch, _ = strings.Cut(target, "/")
	if found.version, found.time, err = stampOf(path); err != nil {
		return nil, err
	}
	if found.binary, err = os.ReadFile(path); err != nil {
		return nil, err
	}
	if found.notices, err = c.notices(target); err != nil {
		return nil, err
	}
	if found.completions, err = c.completions(); err != nil {
		return nil, err
	}
	found.sources, err = c.readSources()
	return found, err
}

// stampOf reads the version from the program, so that the two cannot differ.
func stampOf(binary string) (version string, committed time.Time, err error) {
	build, err := buildinfo.ReadFile(binary)
	if err != nil {
		return "", time.Time{}, err
	}
	for _, setting := range build.Settings {
		if setting.Key == "vcs.time" {
			committed, err = time.Parse(time.RFC3339, setting.Value)
			return strings.TrimPrefix(build.Main.Version, "v"), committed, err
		}
	}
	fmt.Fprintln(os.Stderr, "warning: Go found no git repository, so the version is unknown")
	return "0.0.0-devel", time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC), nil
}

func (c *checkout) completions() (map[string][]byte, error) {
	binary, err := c.binary(hostTarget)
	if err != nil {
		return nil, err
	}
	scripts := map[string][]byte{}
	for _, shell := range []string{"bash", "fish", "zsh"} {
		if scripts[shell], err = output(exec.Command(binary, "completion", shell)); err != nil {
			return nil, err
		}
	}
	return scripts, nil
}

// readSources leaves out hidden files, such as those of editors.
func (c *checkout) readSources() (map[string][]byte, error) {
	files, tree := map[string][]byte{}, os.DirFS(c.root)
	pages, _ := fs.Glob(tree, "*.md") // The pattern is valid.
	for _, top := range append(pages, "LICENSE", "docs", "packaging") {
		err := fs.WalkDir(tree, top, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
				files[name], err = fs.ReadFile(tree, name)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}
