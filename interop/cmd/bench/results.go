//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// metric is what a row measures.
type metric struct {
	Name           string `json:"name"`
	HigherIsBetter bool   `json:"higher_is_better"`
}

func higher(name string) metric { return metric{name, true} }
func lower(name string) metric  { return metric{name, false} }

type row struct {
	metric
	Samples map[contender][]float64 `json:"samples"`
}

// loadResult keeps its rows in the order in which they were first measured.
type loadResult struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
	Failure string  `json:"failure,omitempty"`
	Rows    []row   `json:"rows"`
}

// runResult is what one run of the program measured.
type runResult struct {
	Began   time.Time     `json:"began"`
	Machine string        `json:"machine"`
	Method  string        `json:"method"`
	Loads   []*loadResult `json:"loads"`
}

// results are the contents of a JSON file. No two of the runs have the same load.
type results []*runResult

func (r *runResult) load(name string) *loadResult {
	i := slices.IndexFunc(r.Loads, func(l *loadResult) bool { return l.Name == name })
	if i < 0 {
		i, r.Loads = len(r.Loads), append(r.Loads, &loadResult{Name: name})
	}
	return r.Loads[i]
}

func (r *runResult) add(load string, m metric, c contender, sample float64) {
	l := r.load(load)
	i := slices.IndexFunc(l.Rows, func(r row) bool { return r.metric == m })
	if i < 0 {
		i, l.Rows = len(l.Rows), append(l.Rows, row{m, map[contender][]float64{}})
	}
	l.Rows[i].Samples[c] = append(l.Rows[i].Samples[c], sample)
}

func (r *runResult) end(load string, took time.Duration, err error) {
	l := r.load(load)
	if l.Seconds = took.Seconds(); err != nil {
		l.Failure, _, _ = strings.Cut(err.Error(), "\n")
	}
}

// merge replaces whole loads, so that the two sides of a ratio always come from one run.
func (r results) merge(later results) results {
	for _, rerun := range later {
		for _, run := range r {
			run.Loads = slices.DeleteFunc(run.Loads, func(old *loadResult) bool {
				return slices.ContainsFunc(rerun.Loads, func(l *loadResult) bool { return l.Name == old.Name })
			})
		}
		r = append(r, rerun)
	}
	return slices.DeleteFunc(r, func(run *runResult) bool { return len(run.Loads) == 0 })
}

func (r results) save(path string) error {
	text, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}

func readResults(path string) (r results, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &r); err != nil {
		return nil, fmt.Errorf("%s was not written by -out: %w", path, err)
	}
	return r, nil
}

// table returns the rows of the loads that finished, in the usual order of loads. The peaks of memory
// under the core loads become one row, and each load's own is left to the file.
func (r results) table() (t table) {
	var loads []*loadResult
	for _, run := range r {
		loads = append(loads, run.Loads...)
	}
	rank := func(l *loadResult) int {
		kind, _, _ := strings.Cut(l.Name, " ")
		return slices.Index(allLoads, kind)
	}
	slices.SortStableFunc(loads, func(a, b *loadResult) int { return rank(a) - rank(b) })
	peak, peakAt := row{peakResident, map[contender][]float64{}}, 0
	for _, l := range loads {
		for _, measured := range l.Rows {
			switch {
			case l.Failure != "":
			case measured.metric != peakResident:
				t = append(t, measured)
			case slices.Contains(coreLoads, l.Name):
				for c, samples := range measured.Samples {
					peak.Samples[c], peakAt = []float64{slices.Max(slices.Concat(peak.Samples[c], samples))}, len(t)
				}
			}
		}
	}
	if len(peak.Samples) > 0 {
		t = slices.Insert(t, peakAt, peak)
	}
	return t
}

// String gives the report, in Markdown.
func (r results) String() string {
	var text strings.Builder
	for _, run := range r {
		var names, failures []string
		for _, l := range run.Loads {
			if names = append(names, fmt.Sprintf("%s (%.0f s)", l.Name, l.Seconds)); l.Failure != "" {
				failures = append(failures, fmt.Sprintf("%s FAILED, and is left out: %s\n", l.Name, l.Failure))
			}
		}
		fmt.Fprintf(&text, "%s: %s.\n%s\n%s\n%s\n",
			run.Began.Format("2006-01-02 15:04"), strings.Join(names, ", "), run.Machine, run.Method, strings.Join(failures, ""))
	}
	return text.String() + r.table().String()
}
