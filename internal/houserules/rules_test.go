package houserules

import (
	"bytes"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const (
	module       = "github.com/cordwood/cordwood/"
	maxFileLines = 500
)

var root = os.DirFS("../..")

// layers lists the product's packages. Each may import only those after it.
var layers = []string{
	"cmd/broker", "brokertest", "internal/cli", "internal/relay", "internal/inspect", "internal/backup", "broker", "internal/console", "internal/api",
	"internal/examine", "internal/browse", "internal/auth", "internal/quota", "internal/retention", "internal/group", "internal/assign", "internal/txn", "internal/coordinator", "internal/adopt", "internal/replica",
	"internal/controller", "internal/quorum", "internal/peer", "internal/acl",
	"internal/metadata", "internal/wire", "internal/config", "internal/clientconfig", "logmanager", "cleaner", "log", "segment", "internal/producer",
	"internal/layout", "index", "checkpoint", "internal/journal", "internal/scan", "internal/batch", "internal/volume",
	"internal/vfs", "internal/extension", "internal/doctor", "internal/phrase", "internal/keystore", "internal/jaas", "internal/task", "internal/uuid", "internal/version",
}

// harnesses serve tests, so they may import anything and the product may not import them.
var harnesses = []string{"interop", "internal/e2e", "internal/fuzzing", "internal/houserules", "internal/releases", "internal/simulation", "internal/testkit", "internal/vfs/crashfs"}

func isHarness(dir string) bool {
	return slices.ContainsFunc(harnesses, func(h string) bool { return dir == h || strings.HasPrefix(dir, h+"/") })
}

func eachFile(t *testing.T, suffix string, visit func(name string, contents []byte)) {
	t.Helper()
	count := 0
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.Contains([]string{".git", "data", "testdata"}, entry.Name()) {
			return fs.SkipDir
		}
		if err != nil || entry.IsDir() || !strings.HasSuffix(name, suffix) {
			return err
		}
		contents, err := fs.ReadFile(root, name)
		visit(name, contents)
		count++
		return err
	})
	if err != nil || count == 0 {
		t.Fatalf("found %d files: %v", count, err)
	}
}

func TestImportsPointDownAndOnlyVFSTouchesTheDisk(t *testing.T) {
	storage := layers[slices.Index(layers, "internal/metadata"):slices.Index(layers, "internal/vfs")]
	eachFile(t, ".go", func(name string, source []byte) {
		dir := path.Dir(name)
		if isHarness(dir) || strings.HasSuffix(name, "_test.go") {
			return
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
		layer := slices.Index(layers, dir)
		if err != nil || layer < 0 {
			t.Fatalf("%s has no place in the layers, or does not parse: %v", name, err)
		}
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			if ours, ok := strings.CutPrefix(imported, module); ok && slices.Index(layers, ours) <= layer {
				t.Errorf("%s imports %s, which is not below it", name, ours)
			}
			if imported == "os" && slices.Contains(storage, dir) && !slices.Contains([]string{"internal/config", "internal/clientconfig", "internal/wire"}, dir) {
				t.Errorf("%s imports os; use internal/vfs, so that crash tests see it", name)
			}
		}
	})
}

func TestFilesStayShort(t *testing.T) {
	eachFile(t, ".go", func(name string, source []byte) {
		if lines := bytes.Count(source, []byte("\n")); lines > maxFileLines {
			t.Errorf("%s has %d lines; split it by concept", name, lines)
		}
	})
}

func TestEveryPublicPackageHasAnExample(t *testing.T) {
	examples := map[string]bool{}
	eachFile(t, "_test.go", func(name string, source []byte) {
		examples[path.Dir(name)] = examples[path.Dir(name)] || bytes.Contains(source, []byte("\t// Output:"))
	})
	for _, dir := range layers {
		// An example has no test to give to brokertest. The README has one of its tests instead.
		if !strings.Contains(dir, "/") && !examples[dir] && dir != "brokertest" {
			t.Errorf("%s has no runnable example", dir)
		}
	}
}

func TestTheGoInTheREADMEIsATestThatRuns(t *testing.T) {
	readme, _ := fs.ReadFile(root, "README.md")
	test, _ := fs.ReadFile(root, "brokertest/readme_test.go")
	_, body, found := bytes.Cut(test, []byte("\nimport"))
	if !found || !bytes.Contains(readme, append(body, "```"...)) {
		t.Error("the Go block in README.md differs from brokertest/readme_test.go")
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^):#]+)[)#]`)
	eachFile(t, ".md", func(name string, text []byte) {
		for _, match := range link.FindAllSubmatch(text, -1) {
			if _, err := fs.Stat(root, path.Join(path.Dir(name), string(match[1]))); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	})
}
