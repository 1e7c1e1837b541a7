package install

import (
	"debug/elf"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestTheArchiveIsWholeAndServes(t *testing.T) {
	t.Parallel()
	requireContains(t, shell{dir: released(t, ".")}.run(t, "sha256sum --check SHA256SUMS"), archiveName+".tar.gz: OK", debName+": OK")
	dir := unpack(t)
	requireContains(t, readFile(t, dir, "LICENSE"), "Apache License")
	requireContains(t, readFile(t, dir, "THIRD-PARTY-NOTICES"), "==== Go: LICENSE", "==== github.com/twmb/franz-go v", "Travis Bischel")
	requireContains(t, readFile(t, dir, "completions/_broker"), "#compdef broker")
	requireContains(t, readFile(t, dir, "docs/install.md"), "# Installing")

	binary := filepath.Join(dir, "broker")
	program, err := elf.Open(binary)
	must(t, err)
	if program.Section(".interp") != nil {
		t.Error("the program is not static")
	}
	must(t, program.Close())

	var build map[string]string
	must(t, json.Unmarshal([]byte(shell{dir: dir}.run(t, "./broker version --json")), &build))
	commit := strings.TrimSpace(shell{dir: repository}.run(t, "git rev-parse HEAD"))
	want := map[string]string{"version": tag, "commit": commit, "go_version": runtime.Version(), "platform": "linux/" + runtime.GOARCH}
	if !maps.Equal(build, want) {
		t.Errorf("the version is %v, want %v", build, want)
	}
	requireServes(t, binary)
}

func TestAnotherCloneGivesTheSameBytes(t *testing.T) {
	t.Parallel()
	again, err := buildRelease(filepath.Join(t.TempDir(), "elsewhere"), "TZ=Asia/Tokyo")
	must(t, err)
	if first, second := readFile(t, released(t, "SHA256SUMS")), readFile(t, again, "SHA256SUMS"); first != second {
		t.Errorf("one build gave\n%sand another\n%s", first, second)
	}
}

func TestTheDebFromInstallToPurge(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("dpkg needs root")
	}
	t.Parallel()
	shell{dir: t.TempDir(), apart: true}.run(t, readFile(t, "testdata/deb.sh"), released(t, debName))
}
