package suites

import (
	"slices"
	"testing"
)

func TestOnlyListedOutcomesAreAccepted(t *testing.T) {
	const output = `=== RUN   TestA
=== RUN   TestA/passes
=== RUN   TestA/fails
=== RUN   TestA/skips
=== RUN   TestA/gives_up
=== RUN   TestA/wavers
=== NAME  TestA/gives_up
    helpers_test.go:979: pre-KIP-1251 stale commit encountered, skipping validation
--- FAIL: TestA (0.00s)
    --- PASS: TestA/passes (0.00s)
    --- FAIL: TestA/fails (0.00s)
    --- SKIP: TestA/skips (0.00s)
    --- PASS: TestA/gives_up (0.00s)
    --- FAIL: TestA/wavers (0.00s)
=== RUN   TestB
=== RUN   TestB/panics
panic: runtime error
`
	listed := exceptions{
		{test: "TestA", cordwood: fail, kafka: fail},
		{test: "TestA/passes", cordwood: skip, kafka: pass},
		{test: "TestA/wavers", cordwood: flaky, kafka: flaky},
		{test: "TestA/gone", cordwood: flaky, kafka: flaky},
		{test: "TestA/left_out", cordwood: omit, kafka: omit},
		{test: "TestB/panics", cordwood: flaky, kafka: flaky},
	}
	got := listed.check(parseOutcomes([]string{"TestA", "TestB", "TestC"}, output), false)
	want := []string{
		"TestA/fails: expected pass, got fail",
		"TestA/gives_up: expected pass, got pass without its checks",
		"TestA/gone: expected flaky, got omit",
		"TestA/passes: expected skip, got pass",
		"TestA/skips: expected pass, got skip",
		"TestB: expected pass, got crash",
		"TestB/panics: expected flaky, got crash",
		"TestC: expected pass, got crash",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q,\nwant %q", got, want)
	}
}
