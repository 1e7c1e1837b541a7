package version

import (
	"runtime/debug"
	"testing"
)

func TestEachWayOfBuilding(t *testing.T) {
	const hash, pseudo = "0123456789abcdef0123456789abcdef01234567", "v1.2.4-0.20260102030405-0123456789ab"
	stamp := []debug.BuildSetting{{Key: "vcs.revision", Value: hash}}
	own := func(version string, settings []debug.BuildSetting) *debug.BuildInfo {
		return &debug.BuildInfo{Main: debug.Module{Path: module, Version: version}, Settings: settings}
	}
	embedded := func(replacement *debug.Module) *debug.BuildInfo {
		return &debug.BuildInfo{
			Main: debug.Module{Path: "example.com/app", Version: "v9.0.0"}, Settings: stamp,
			Deps: []*debug.Module{{Path: module, Version: "v1.2.3", Replace: replacement}},
		}
	}
	for _, c := range []struct {
		name            string
		build           *debug.BuildInfo
		version, commit string
	}{
		{"a tagged checkout", own("v1.2.3", stamp), "v1.2.3", hash},
		{"a changed checkout", own(pseudo+"+dirty", stamp), pseudo + "+dirty", hash},
		{"go install of a tag", own("v1.2.3", nil), "v1.2.3", ""},
		{"go install of a commit", own(pseudo, nil), pseudo, hash[:12]},
		{"source without git", own("(devel)", nil), "(devel)", ""},
		{"inside another program", embedded(nil), "v1.2.3", ""},
		{"replaced by a directory", embedded(&debug.Module{Path: "../cordwood"}), "(devel)", ""},
		{"no build information", nil, "(devel)", ""},
	} {
		if version, commit := versionOf(c.build), commitOf(c.build); version != c.version || commit != c.commit {
			t.Errorf("%s gives %q and %q, want %q and %q", c.name, version, commit, c.version, c.commit)
		}
	}
}
