package suites

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cordwood/cordwood/interop/internal/rig"
)

// outcome is how a test ended, or how it is expected to.
type outcome string

const (
	pass outcome = "pass"
	fail outcome = "fail"
	skip outcome = "skip"

	// These are only expected, never seen.
	flaky outcome = "flaky" // It passes or fails.
	omit  outcome = "omit"  // It is not run.

	// These are only seen, never expected.
	unchecked outcome = "pass without its checks"
	crash     outcome = "crash"
)

func (o outcome) allows(seen outcome) bool {
	return o == seen || o == flaky && (seen == pass || seen == fail)
}

// exception is a test that does not simply pass on both brokers.
type exception struct {
	test            string // With its parents, as go test prints it.
	cordwood, kafka outcome
}

type exceptions []exception

// readExceptions reads paragraphs that each give a reason in lines starting with #, and then the tests
// that it explains: the outcome on Cordwood, the outcome on Kafka, and the name.
func readExceptions(t *testing.T, path string) (list exceptions) {
	text, err := os.ReadFile(path)
	rig.Check(t, err)
	known, explained := []outcome{pass, fail, skip, flaky, omit}, false
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		if len(fields) == 0 || fields[0] == "#" {
			explained = len(fields) > 0
			continue
		}
		if !explained || len(fields) != 3 || !slices.Contains(known, outcome(fields[0])) || !slices.Contains(known, outcome(fields[1])) {
			t.Fatalf("%s: %q must follow a reason, and hold two of %v and a test's name", path, line, known)
		}
		list = append(list, exception{cordwood: outcome(fields[0]), kafka: outcome(fields[1]), test: fields[2]})
	}
	return list
}

// under returns the exceptions for the given top-level tests and their subtests.
func (e exceptions) under(tests []string) exceptions {
	return slices.DeleteFunc(slices.Clone(e), func(listed exception) bool {
		parent, _, _ := strings.Cut(listed.test, "/")
		return !slices.Contains(tests, parent)
	})
}

// omitted returns the patterns of the tests that are not to be run.
func (e exceptions) omitted() (patterns []string) {
	for _, listed := range e {
		if listed.cordwood == omit {
			patterns = append(patterns, "^"+strings.ReplaceAll(regexp.QuoteMeta(listed.test), "/", "$/^")+"$")
		}
	}
	return patterns
}

// check returns the ways in which the outcomes differ from what is listed.
func (e exceptions) check(outcomes map[string]outcome, onKafka bool) (faults []string) {
	expected := map[string]outcome{}
	for test := range outcomes {
		expected[test] = pass
	}
	for _, listed := range e {
		expected[listed.test] = listed.cordwood
		if onKafka {
			expected[listed.test] = listed.kafka
		}
	}
	for _, test := range slices.Sorted(maps.Keys(expected)) {
		seen, ran := outcomes[test]
		if !ran {
			seen = omit
		}
		if !expected[test].allows(seen) {
			faults = append(faults, fmt.Sprintf("%s: expected %s, got %s", test, expected[test], seen))
		}
	}
	return faults
}

var (
	progressLine = regexp.MustCompile(`^=== (?:RUN|CONT|NAME) +(\S+)`)
	resultLine   = regexp.MustCompile(`^ *--- (PASS|FAIL|SKIP): (\S+)`)
)

// parseOutcomes reads the verbose output of the given top-level tests. One that has no result crashed.
func parseOutcomes(tests []string, output string) map[string]outcome {
	outcomes, current := map[string]outcome{}, tests[0]
	for _, test := range tests {
		outcomes[test] = crash
	}
	for line := range strings.Lines(output) {
		if match := progressLine.FindStringSubmatch(line); match != nil {
			if current = match[1]; outcomes[current] == "" {
				outcomes[current] = crash
			}
		}
		// franz-go's pipelines give up on loss and duplicates if the broker refuses a commit as stale.
		if strings.Contains(line, "skipping validation") {
			outcomes[current] = unchecked
		}
		if match := resultLine.FindStringSubmatch(line); match != nil && outcomes[match[2]] != unchecked {
			outcomes[match[2]] = outcome(strings.ToLower(match[1]))
		}
	}
	return outcomes
}

// abridge drops the lines that tell of no fault, and the middle of what is still too long to read.
func abridge(output string, outcomes map[string]outcome) string {
	const keptLines = 60
	speakerPassed := false
	lines := slices.DeleteFunc(strings.Split(output, "\n"), func(line string) bool {
		if strings.HasPrefix(line, "=== ") { // It names the test whose indented lines follow.
			speakerPassed = outcomes[line[strings.LastIndex(line, " ")+1:]] == pass
			return true
		}
		return strings.Contains(line, "--- PASS") || speakerPassed && strings.HasPrefix(line, " ") && !strings.Contains(line, "--- ")
	})
	if len(lines) > 2*keptLines {
		lines = slices.Replace(lines, keptLines, len(lines)-keptLines, "...")
	}
	return strings.Join(lines, "\n")
}
