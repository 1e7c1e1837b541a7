// Release builds the archives, the Debian packages and their checksums.
//
//	go -C interop run ./cmd/release [-target linux/amd64] [-out DIR]
//
// It needs only Go and git, on Linux or macOS. The version is the one that Go derives from the checkout, so tag the
// commit first. The same commit and the same release of Go give the same bytes.
package main

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const checksumFile = "SHA256SUMS"

var allTargets = []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64"}

func main() {
	target := flag.String("target", "", "build only for `OS/ARCH`: "+strings.Join(allTargets, ", "))
	out := flag.String("out", "dist", "write to `DIR`; a relative path starts at the root of the checkout")
	flag.Parse()
	targets := allTargets
	if *target != "" {
		targets = []string{*target}
	}
	if flag.NArg() > 0 || !slices.Contains(allTargets, targets[0]) {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(targets, *out); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run(targets []string, out string) error {
	source, err := openCheckout()
	if err != nil {
		return err
	}
	defer os.RemoveAll(source.scratch) //nolint:errcheck // It is a temporary directory.
	if !filepath.IsAbs(out) {          // Under go -C, the working directory is not the user's.
		out = filepath.Join(source.root, out)
	}
	// Nothing is written before all is built, since new files in the checkout would change the version.
	artifacts := map[string][]byte{}
	for _, target := range targets {
		fmt.Fprintln(os.Stderr, "building for", target)
		if err := pack(source, target, artifacts); err != nil {
			return fmt.Errorf("%s: %w", target, err)
		}
	}
	return write(out, artifacts)
}

// pack adds a target's files to artifacts.
func pack(source *checkout, target string, artifacts map[string][]byte) error {
	c, err := source.gather(target)
	if err != nil {
		return err
	}
	name := fmt.Sprintf("cordwood_%s_%s_%s", c.version, c.os, c.arch)
	if artifacts[name+".tar.gz"], err = tarball(name, c.archiveFiles(), c.time); err != nil || c.os != "linux" {
		return err
	}
	artifacts[fmt.Sprintf("cordwood_%s_%s.deb", debianVersion(c.version), c.arch)], err = c.deb()
	return err
}

func write(out string, artifacts map[string][]byte) error {
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	var sums []byte
	for _, name := range slices.Sorted(maps.Keys(artifacts)) {
		if err := os.WriteFile(filepath.Join(out, name), artifacts[name], 0o644); err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(artifacts[name]), name)
		fmt.Println(filepath.Join(out, name))
	}
	fmt.Println(filepath.Join(out, checksumFile))
	return os.WriteFile(filepath.Join(out, checksumFile), sums, 0o644)
}
