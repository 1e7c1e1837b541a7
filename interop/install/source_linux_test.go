package install

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// readmeSection returns the text under a heading.
func readmeSection(t *testing.T, heading string) string {
	_, rest, found := strings.Cut(readFile(t, root, "README.md"), "\n## "+heading+"\n")
	if !found {
		t.Fatalf("the README has no section %q", heading)
	}
	section, _, _ := strings.Cut(rest, "\n## ")
	return section
}

// The first block of the section is for one terminal and the second for another.
func TestTheReadmeLeadsToAConsumedRecord(t *testing.T) {
	t.Parallel()
	released(t, ".") // Builds that ran side by side would each compile everything.
	section := readmeSection(t, "Try it")
	blocks := regexp.MustCompile(`(?m)(^    .*\n)+`).FindAllString(section, -1)
	console := regexp.MustCompile(`http://localhost:\d+`).FindString(section)
	if len(blocks) < 2 || console == "" {
		t.Fatalf("want two blocks of commands and the console's address in:\n%s", section)
	}
	output := shell{dir: t.TempDir(), apart: true}.run(t, `
		ip link set dev lo up
		git clone -q "$1" .
		sh -ex -c "$2" 2>serve.log &
		until grep -q serving serve.log; do
			kill -0 $! || { cat serve.log; exit 1; }
			sleep 0.2
		done 2>/dev/null
		sh -ex -c "$3"
		curl --silent --show-error --fail --noproxy '*' "$4"`, repository, blocks[0], blocks[1], console)
	requireContains(t, "\n"+output, "\nhello\n")
}

func TestGoFetchesItFromGit(t *testing.T) {
	t.Parallel()
	released(t, ".") // Builds that ran side by side would each compile everything.
	dir := t.TempDir()

	// The version is part of the build cache's key, so Cordwood's own packages are compiled again, once for both.
	const unoptimized = "-gcflags=" + module + "/...=-N -l"

	t.Run("go install", func(t *testing.T) {
		output := shell{dir: dir, env: []string{"GOBIN=" + dir}}.run(t, `go install "$2" "$1"; ./broker version`, module+"/cmd/broker@"+tag, unoptimized)
		requireContains(t, output, "broker version "+tag+" (")
		requireServes(t, filepath.Join(dir, "broker"))
	})

	t.Run("the README's test in another module", func(t *testing.T) {
		block := regexp.MustCompile("(?s)```go\n(.*?)```").FindStringSubmatch(readmeSection(t, "In Go"))
		if block == nil {
			t.Fatal("the section has no Go")
		}
		project := t.TempDir()
		must(t, os.WriteFile(filepath.Join(project, "readme_test.go"), []byte(block[1]), 0o644))
		requireContains(t, shell{dir: project}.run(t, `
			go mod init example.com/project
			go get "$1"
			go test "$2" -vet=off -count=1 -v .`, module+"/brokertest@"+tag, unoptimized), "--- PASS: Test")
	})
}
