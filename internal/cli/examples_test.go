package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/shlex"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var (
	// shellLine finds a command where a shell would begin one, and takes it up to where that would end.
	shellLine = regexp.MustCompile(`(?:^\s*|\$ |[|;&(] ?|sudo |/bin/|\./)broker ((?:'[^']*'|"[^"]*"|[^|;&<>#)\n])*)`)
	codeSpan  = regexp.MustCompile("`([^`]+)`")
	// placeholder is a word that stands for a value, as in TOPIC or $ADDR.
	placeholder = regexp.MustCompile(`^[A-Z][A-Z_:=|.-]*$|\$|\|`)
)

// anyValue lets a flag take a placeholder.
type anyValue struct{ pflag.Value }

func (v anyValue) Set(text string) error {
	if placeholder.MatchString(text) {
		return nil
	}
	return v.Value.Set(text)
}

// parseCommand checks what follows "broker", without running it. A mere mention may lack arguments.
func parseCommand(line string, whole bool) (*cobra.Command, error) {
	words, err := shlex.Split(line)
	if err != nil {
		return nil, err
	}
	cmd, rest, err := newRoot().Find(words)
	if err != nil || slices.Contains(rest, "--help") || slices.Contains(rest, "--version") {
		return cmd, err
	}
	cmd.FParseErrWhitelist.UnknownFlags = false
	_ = cmd.InheritedFlags() // This adds them to the others.
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { flag.Value = anyValue{flag.Value} })
	if !whole && len(rest) > 0 && strings.HasPrefix(rest[len(rest)-1], "--") && cmd.Flag(rest[len(rest)-1][2:]) != nil {
		rest = rest[:len(rest)-1]
	}
	if err := cmd.ParseFlags(rest); err != nil {
		return cmd, err
	}
	args := cmd.Flags().Args()
	if cmd.HasSubCommands() && len(args) > 0 && !placeholder.MatchString(args[0]) {
		return cmd, fmt.Errorf("there is no command %q", args[0])
	}
	if !whole {
		return cmd, nil
	}
	if pairs, err := cmd.Flags().GetStringArray("set"); err == nil {
		_, err = parseSettings(pairs)
		if err != nil {
			return cmd, err
		}
	}
	return cmd, errors.Join(cmd.ValidateArgs(args), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
}

func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, child := range cmd.Commands() {
		eachCommand(child, visit)
	}
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	eachCommand(newRoot(), func(cmd *cobra.Command) {
		shown := false
		for line := range strings.Lines(strings.ReplaceAll(cmd.Example, "\\\n", "")) {
			for _, match := range shellLine.FindAllStringSubmatch(line, -1) {
				found, err := parseCommand(match[1], true)
				if err != nil {
					t.Errorf("%s: %v", strings.TrimSpace(line), err)
				}
				shown = shown || err == nil && strings.HasPrefix(found.CommandPath(), cmd.CommandPath())
			}
		}
		if !shown {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
	})
}

func TestFlagsOfOneNameAgree(t *testing.T) {
	shorthands, names := map[string]string{}, map[string]string{}
	eachCommand(newRoot(), func(cmd *cobra.Command) {
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if flag.Value.Type() == "duration" {
				t.Errorf("--%s of %s does not take 7d; use addDurationFlag", flag.Name, cmd.CommandPath())
			}
			if flag.Shorthand == "" {
				return
			}
			shorthands[flag.Name], names[flag.Shorthand] = cmp.Or(shorthands[flag.Name], flag.Shorthand), cmp.Or(names[flag.Shorthand], flag.Name)
			if shorthands[flag.Name] != flag.Shorthand || names[flag.Shorthand] != flag.Name {
				t.Errorf("%s has -%s for --%s, unlike other commands", cmd.CommandPath(), flag.Shorthand, flag.Name)
			}
		})
	})
}

func TestCommandsInTheManualParse(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatal("found no pages: ", err)
	}
	// A synopsis has brackets and alternatives. The first alternative is checked.
	synopsis := regexp.MustCompile(`[\[\]]|\.\.\.|\\\|[^ \]]*`)
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		check := func(code string, whole bool) {
			for _, match := range shellLine.FindAllStringSubmatch(code, -1) {
				isGo := strings.HasPrefix(match[1], ":=") || strings.Contains(code, "go test ")
				if _, err := parseCommand(match[1], whole); err != nil && !isGo {
					t.Errorf("%s: %s: %v", filepath.Base(page), strings.TrimSpace(code), err)
				}
			}
		}
		var prose strings.Builder
		fenced := false
		for line := range strings.Lines(strings.ReplaceAll(string(text), "\\\n", "")) {
			switch {
			case strings.HasPrefix(line, "```"):
				fenced = !fenced
			case fenced || strings.HasPrefix(line, "    "):
				check(line, true)
			default:
				prose.WriteString(strings.TrimSpace(line) + " ")
			}
		}
		for _, span := range codeSpan.FindAllStringSubmatch(prose.String(), -1) {
			check(synopsis.ReplaceAllString(span[1], ""), false)
		}
	}
}
