package broker

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
)

// lintMetrics holds the names to Prometheus's conventions.
func lintMetrics(t *testing.T, metrics map[string]metric) {
	var page strings.Builder
	for name, m := range metrics {
		labels := ""
		for _, label := range m.labels {
			labels += label + `="x",`
			if slices.Contains([]string{"job", "instance"}, label) {
				t.Errorf("%s has the label %s, which is Prometheus's own", name, label)
			}
		}
		sample := name
		if m.kind == "histogram" {
			sample += "_count"
		}
		fmt.Fprintf(&page, "# HELP %s %s\n# TYPE %[1]s %[3]s\n%s{%s} 0\n", name, m.help, m.kind, sample, labels)
	}
	problems, err := promlint.New(strings.NewReader(page.String())).Lint()
	must(t, err)
	for _, problem := range problems {
		t.Errorf("%s: %s", problem.Metric, problem.Text)
	}
}

// query is an expression, with the text in which the labels of its result are shown.
type query struct{ expr, text string }

// checkMonitoringFiles checks that the dashboard and the alerts name only metrics and labels that exist.
func checkMonitoringFiles(t *testing.T, metrics map[string]metric) {
	series := map[string][]string{"up": nil}
	process := prometheus.NewRegistry()
	process.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	for _, set := range []map[string]metric{metrics, metricsOf(t, process)} {
		for name, m := range set {
			if m.kind == "histogram" {
				series[name+"_bucket"], series[name+"_sum"], series[name+"_count"] = append([]string{"le"}, m.labels...), m.labels, m.labels
			} else {
				series[name] = m.labels
			}
		}
	}
	for _, q := range slices.Concat(alertQueries(t), dashboardQueries(t)) {
		for _, unknown := range q.unknownNames(series) {
			t.Errorf("there is no %s, in: %s", unknown, q.expr)
		}
	}
	planted := query{`sum by (a) (rate(cordwood_topics{b="c"}[1h])) + cordwood_d offset 1h`, "{{ $labels.e }} {{f}} {{ $value }}"}
	if got := planted.unknownNames(series); !slices.Equal(got, []string{"b", "cordwood_d", "a", "e", "f"}) {
		t.Errorf("of five planted mistakes, the check finds %q", got)
	}
}

var (
	quotedOrRange = regexp.MustCompile(`"[^"]*"|\[[^]]*]`)
	grouping      = regexp.MustCompile(`\b(?:by|on|without|ignoring) \(([^)]*)\)`)
	selector      = regexp.MustCompile(`\b([a-z]\w*)(\(|\{[^}]*})?`)
	shownLabel    = regexp.MustCompile(`(?:\$labels\.|\{\{)(\w+)`)
	word          = regexp.MustCompile(`\w+`)
)

// unknownNames returns the query's metrics that are not among the series, and its labels that its metrics lack.
func (q query) unknownNames(series map[string][]string) (unknown []string) {
	check := func(text string, labels []string) {
		for _, label := range word.FindAllString(text, -1) {
			if label != "job" && label != "instance" && !slices.Contains(labels, label) {
				unknown = append(unknown, label)
			}
		}
	}
	var all []string
	expr := quotedOrRange.ReplaceAllString(q.expr, "")
	for _, match := range selector.FindAllStringSubmatch(grouping.ReplaceAllString(expr, ""), -1) {
		name, after := match[1], match[2]
		if labels, exists := series[name]; exists {
			check(after, labels)
			all = append(all, labels...)
		} else if after != "(" && !slices.Contains([]string{"and", "or", "unless", "offset", "sum", "max"}, name) {
			unknown = append(unknown, name)
		}
	}
	for _, match := range slices.Concat(grouping.FindAllStringSubmatch(expr, -1), shownLabel.FindAllStringSubmatch(q.text, -1)) {
		check(match[1], all)
	}
	return unknown
}

func alertQueries(t *testing.T) (queries []query) {
	data, err := os.ReadFile("../packaging/monitoring/prometheus-alerts.yaml")
	must(t, err)
	parts := regexp.MustCompile(`(?s)expr: (.*?)\n +(?:for|labels):(.*)`)
	for _, rule := range strings.Split(string(data), "- alert: ")[1:] {
		match := parts.FindStringSubmatch(rule)
		if match == nil {
			t.Fatalf("want an expr, then for or labels, in: %s", rule)
		}
		queries = append(queries, query{match[1], match[2]})
		for _, mentioned := range metricName.FindAllString(match[2], -1) {
			queries = append(queries, query{expr: mentioned})
		}
	}
	if len(queries) == 0 {
		t.Fatal("found no alerts")
	}
	return queries
}

func dashboardQueries(t *testing.T) (queries []query) {
	data, err := os.ReadFile("../packaging/monitoring/grafana-dashboard.json")
	must(t, err)
	var dashboard struct {
		Templating struct{ List []struct{ Query string } }
		Panels     []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	must(t, json.Unmarshal(data, &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, query{target.Expr, target.LegendFormat})
		}
	}
	if len(queries) != strings.Count(string(data), `"expr"`) {
		t.Fatal("some queries lie where this test does not look, such as in a collapsed row")
	}
	labelValues := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`)
	for _, variable := range dashboard.Templating.List {
		if match := labelValues.FindStringSubmatch(variable.Query); match != nil {
			queries = append(queries, query{match[1], "{{" + match[2] + "}}"})
		}
	}
	return queries
}
