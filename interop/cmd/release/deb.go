package main

import (
	"bytes"
	"compress/gzip"
	"crypto/md5"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	debSources = "packaging/deb/"
	debDocs    = "usr/share/doc/cordwood/"
)

var maintainerField = regexp.MustCompile(`Maintainer: (.*)`)

// debianVersion makes dpkg order versions as Go does: a pre-release comes before its release.
func debianVersion(version string) string {
	return strings.ReplaceAll(strings.Replace(version, "-", "~", 1), "-", ".")
}

// deb returns the package, which is an ar archive of three members.
func (c *contents) deb() ([]byte, error) {
	files, err := c.debFiles()
	if err != nil {
		return nil, err
	}
	control, controlErr := tarball(".", c.controlFiles(files), c.time)
	data, dataErr := tarball(".", files, c.time)
	deb := []byte("!<arch>\n")
	add := func(name string, member []byte) {
		deb = fmt.Appendf(deb, "%-16s%-12d%-6d%-6d%-8o%-10d`\n%s", name, c.time.Unix(), 0, 0, 0o100644, len(member), member)
		if len(member)%2 == 1 {
			deb = append(deb, '\n')
		}
	}
	add("debian-binary", []byte("2.0\n"))
	add("control.tar.gz", control)
	add("data.tar.gz", data)
	return deb, errors.Join(controlErr, dataErr)
}

func (c *contents) debFiles() (map[string]file, error) {
	changelog, err := c.changelog()
	files := map[string]file{
		"usr/bin/broker":                 {data: c.binary, executable: true},
		"etc/cordwood/server.properties": {data: c.sources[debSources+"server.properties"]},
		"etc/default/cordwood":           {data: c.sources[debSources+"default"]},

		"usr/lib/systemd/system/cordwood.service":         {data: c.sources[debSources+"cordwood.service"]},
		"usr/share/lintian/overrides/cordwood":            {data: c.sources[debSources+"lintian-overrides"]},
		"usr/share/bash-completion/completions/broker":    {data: c.completions["bash"]},
		"usr/share/fish/vendor_completions.d/broker.fish": {data: c.completions["fish"]},
		"usr/share/zsh/vendor-completions/_broker":        {data: c.completions["zsh"]},

		debDocs + "copyright":           {data: c.sources[debSources+"copyright"]},
		debDocs + "THIRD-PARTY-NOTICES": {data: c.notices},
		debDocs + "changelog.gz":        {data: changelog},
	}
	for name, data := range c.sources {
		if strings.HasSuffix(name, ".md") || strings.HasPrefix(name, "docs/") || strings.HasPrefix(name, "packaging/") {
			files[debDocs+name] = file{data: data}
		}
	}
	return files, err
}

// changelog returns the one entry that Debian's tools expect.
func (c *contents) changelog() ([]byte, error) {
	maintainer := maintainerField.FindSubmatch(c.sources[debSources+"control"])
	if maintainer == nil {
		return nil, errors.New(debSources + "control names no maintainer")
	}
	var packed bytes.Buffer
	compressor, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression) // The level is valid.
	_, err := fmt.Fprintf(compressor, "cordwood (%s) unstable; urgency=medium\n\n  * The git history has the changes.\n\n -- %s  %s\n",
		debianVersion(c.version), maintainer[1], c.time.Format(time.RFC1123Z))
	err = errors.Join(err, compressor.Close())
	return packed.Bytes(), err
}

func (c *contents) controlFiles(files map[string]file) map[string]file {
	var conffiles, sums []byte
	kibibytes := 0
	for _, name := range slices.Sorted(maps.Keys(files)) {
		kibibytes += (len(files[name].data) + 1023) / 1024
		if strings.HasPrefix(name, "etc/") {
			conffiles = fmt.Appendf(conffiles, "/%s\n", name)
		} else {
			sums = fmt.Appendf(sums, "%x  %s\n", md5.Sum(files[name].data), name)
		}
	}
	fields := strings.NewReplacer("@VERSION@", debianVersion(c.version), "@ARCHITECTURE@", c.arch, "@KIBIBYTES@", strconv.Itoa(kibibytes))
	control := map[string]file{
		"control":   {data: []byte(fields.Replace(string(c.sources[debSources+"control"])))},
		"conffiles": {data: conffiles},
		"md5sums":   {data: sums},
	}
	for _, script := range []string{"postinst", "prerm", "postrm"} {
		control[script] = file{data: c.sources[debSources+script], executable: true}
	}
	return control
}
