// Command unsync shows that the tests can fail. It removes each sync call of the product in turn, and
// requires some test to notice. Run it in the module's root:
//
//	go run ./internal/simulation/unsync [TEXT]
//
// With TEXT it tries only the calls whose FILE:LINE contains that. It changes no file: each variant is
// built through an overlay.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	syncNames = []string{"Sync", "SyncDir", "SyncBatches", "Fdatasync"}
	// notTheProduct holds the test harnesses.
	notTheProduct = []string{"brokertest", "interop", "internal/e2e", "internal/simulation", "internal/vfs/crashfs"}
	// suites are tried in this order, after the package of the call itself.
	suites     = []string{"./logmanager", "./log", "./internal/simulation"}
	failedTest = regexp.MustCompile(`(?:--- FAIL:|running tests:)\s+(\w+)`) // The second is one that hangs.
)

// variant is a source file without one of its syncs.
type variant struct {
	path   string
	line   int
	source []byte
}

func main() {
	if err := run(strings.Join(os.Args[1:], "")); err != nil {
		fmt.Fprintln(os.Stderr, "unsync:", err)
		os.Exit(1)
	}
}

func run(only string) error {
	variants, err := findVariants()
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "unsync")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	tried, missed, passing := 0, 0, map[string]bool{}
	for _, v := range variants {
		place := fmt.Sprintf("%s:%d", v.path, v.line)
		if !strings.Contains(place, only) {
			continue
		}
		catcher, err := v.try(scratch, passing)
		if err != nil {
			return fmt.Errorf("%s: %w", place, err)
		}
		if tried++; catcher == "" {
			missed++
			catcher = "NOTHING"
		}
		fmt.Printf("%-36s caught by %s\n", place, catcher)
	}
	if missed > 0 || tried == 0 {
		return fmt.Errorf("%d of %d syncs can be removed unnoticed; give each a test, or delete it", missed, tried)
	}
	fmt.Printf("all %d syncs are needed by a test\n", tried)
	return nil
}

func findVariants() (variants []variant, _ error) {
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains(notTheProduct, path):
			return filepath.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.HasSuffix(path, "_darwin.go"):
			return nil
		}
		found, err := variantsOf(path)
		variants = append(variants, found...)
		return err
	})
	return variants, err
}

func variantsOf(path string) (variants []variant, _ error) {
	source, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, path, source, 0)
	if err != nil {
		return nil, err
	}
	ast.Inspect(file, func(node ast.Node) bool {
		if call, ok := node.(*ast.CallExpr); ok && len(call.Args) > 1 && isSync(call.Fun) {
			return false // A group's Sync is a step of a rebalance.
		}
		selector, ok := node.(*ast.SelectorExpr)
		if !ok || !isSync(selector) {
			return true
		}
		parameters := map[string]string{"SyncDir": "string", "Fdatasync": "int"}[selector.Sel.Name]
		from, to := positions.Position(selector.Pos()), positions.Position(selector.End())
		// The original stays in the text, uncalled, so that its variables are still used.
		nothing := fmt.Appendf(nil, "(func(%s) error { _ = %s; return nil })", parameters, source[from.Offset:to.Offset])
		variants = append(variants, variant{path: path, line: from.Line, source: slices.Concat(source[:from.Offset], nothing, source[to.Offset:])})
		return true
	})
	return variants, nil
}

func isSync(function ast.Expr) bool {
	selector, ok := function.(*ast.SelectorExpr)
	return ok && slices.Contains(syncNames, selector.Sel.Name)
}

// try returns the name of a test that fails without the sync and passes with it, or "".
func (v variant) try(scratch string, passing map[string]bool) (string, error) {
	replacement, overlayPath := filepath.Join(scratch, "variant.go"), filepath.Join(scratch, "overlay.json")
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {v.path: replacement}})
	if err := errors.Join(err, os.WriteFile(replacement, v.source, 0o600), os.WriteFile(overlayPath, overlay, 0o600)); err != nil {
		return "", err
	}
	own := "./" + filepath.Dir(v.path)
	for i, suite := range slices.Concat([]string{own}, suites) {
		if i > 0 && suite == own {
			continue
		}
		output, err := exec.Command("go", "test", "-vet=off", "-failfast", "-timeout=90s", "-overlay", overlayPath, suite).CombinedOutput()
		if err == nil {
			continue
		}
		match := failedTest.FindSubmatch(output)
		if match == nil {
			return "", fmt.Errorf("%s did not run: %w\n%s", suite, err, bytes.TrimSpace(output))
		}
		catcher := suite + " " + string(match[1])
		if !passing[catcher] {
			if output, err := exec.Command("go", "test", "-vet=off", "-run", "^"+string(match[1])+"$", suite).CombinedOutput(); err != nil {
				return "", fmt.Errorf("%s fails with the sync too:\n%s", catcher, output)
			}
			passing[catcher] = true
		}
		return catcher, nil
	}
	return "", nil
}
