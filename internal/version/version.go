// Package version says which Cordwood is running, whether as a program or inside another.
package version

import "runtime/debug"

const module = "github.com/cordwood/cordwood"

// String returns the version that the Go toolchain recorded for the module, or "(devel)".
func String() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, candidate := range append(build.Deps, &build.Main) {
			if candidate.Path == module && candidate.Version != "" {
				return candidate.Version
			}
		}
	}
	return "(devel)"
}
