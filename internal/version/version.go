// Package version says which Cordwood is running, whether as a program or inside another. It relies on what the
// Go toolchain records, so a release needs no linker flags.
package version

import (
	"regexp"
	"runtime/debug"
)

const (
	module = "github.com/cordwood/cordwood"
	// unknown is the toolchain's own word for a build without a version.
	unknown = "(devel)"
)

// A pseudo-version ends in a time and the start of a commit's hash.
var pseudoVersion = regexp.MustCompile(`[-.]\d{14}-([0-9a-f]{12})$`)

// String returns the module's version: a tag, a pseudo-version for an untagged commit, or "(devel)". It ends in
// "+dirty" if the checkout had changes.
func String() string {
	build, _ := debug.ReadBuildInfo()
	return versionOf(build)
}

// Commit returns the hash of the commit or its first 12 digits. It is empty if the toolchain did not record one, as
// when it fetches the module by a tag.
func Commit() string {
	build, _ := debug.ReadBuildInfo()
	return commitOf(build)
}

func versionOf(build *debug.BuildInfo) string {
	if build == nil {
		return unknown
	}
	for _, candidate := range append([]*debug.Module{&build.Main}, build.Deps...) {
		if candidate.Path != module {
			continue
		}
		if candidate.Replace != nil {
			candidate = candidate.Replace
		}
		if candidate.Version != "" {
			return candidate.Version
		}
	}
	return unknown
}

func commitOf(build *debug.BuildInfo) string {
	if build != nil && build.Main.Path == module { // Otherwise the settings describe the program that embeds it.
		for _, setting := range build.Settings {
			if setting.Key == "vcs.revision" {
				return setting.Value
			}
		}
	}
	if match := pseudoVersion.FindStringSubmatch(versionOf(build)); match != nil {
		return match[1]
	}
	return ""
}
