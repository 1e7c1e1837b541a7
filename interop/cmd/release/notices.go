package main

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// packageFormat gives a package's directory, the root of its module, and the module's name. Go counts as one module.
const packageFormat = "{{.Dir}}\t{{if .Standard}}{{context.GOROOT}}\tGo{{else}}{{.Module.Dir}}\t{{.Module.Path}} {{.Module.Version}}{{end}}"

var licenceName = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents)([-_][a-z0-9-]+)?(\.md|\.txt)?$`)

// notices joins the licence files of all that is linked into the program. A package may have its own, below its module's.
func (c *checkout) notices(target string) ([]byte, error) {
	listing, err := c.goFor(target, "list", "-deps", "-f", packageFormat, mainPackage)
	if err != nil {
		return nil, err
	}
	texts := map[string][]byte{}
	for line := range strings.Lines(string(listing)) {
		fields := strings.Split(strings.TrimSpace(line), "\t")
		dir, root, name := fields[0], fields[1], fields[2]
		if name == module {
			continue
		}
		paths, err := licencesOver(dir, root)
		if err != nil {
			return nil, err
		}
		for _, path := range paths {
			if texts[name+": "+strings.TrimPrefix(path, root+"/")], err = os.ReadFile(path); err != nil {
				return nil, err
			}
		}
	}
	notices := []byte("The program broker contains the following software, under these terms.\n")
	for _, title := range slices.Sorted(maps.Keys(texts)) {
		notices = fmt.Appendf(notices, "\n==== %s\n\n%s\n", title, bytes.Trim(texts[title], "\r\n"))
	}
	return notices, nil
}

// licencesOver returns the licence files from dir up to root. It is an error if there is none.
func licencesOver(dir, root string) (paths []string, err error) {
	for at := dir; len(at) >= len(root); at = filepath.Dir(at) {
		entries, err := os.ReadDir(at)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if !entry.IsDir() && licenceName.MatchString(entry.Name()) {
				paths = append(paths, filepath.Join(at, entry.Name()))
			}
		}
	}
	if len(paths) == 0 {
		return nil, fmt.Errorf("%s has no licence file, so it cannot be shipped; if that is Go itself, build with a release from go.dev", root)
	}
	return paths, nil
}
