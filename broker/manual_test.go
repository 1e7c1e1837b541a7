package broker

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	manualPath = "../docs/operations.md"
	// What follows this line in the manual is generated.
	manualMarker = "<!-- Generated from here on by: go test ./broker -run Manual -update -->\n"
)

var update = flag.Bool("update", false, "rewrite the table of metrics in docs/operations.md")

func TestManualListsEveryMetric(t *testing.T) {
	f := start(t, inMemory(Options{}))
	f.createTopic("t", 1)
	f.produce("t", 0, "value")
	rows := metricRows(t, f.metrics)

	data, err := os.ReadFile(manualPath)
	must(t, err)
	prose, _, _ := strings.Cut(string(data), manualMarker)
	for _, name := range regexp.MustCompile(`cordwood_\w+`).FindAllString(prose, -1) {
		if rows[name] == "" {
			t.Errorf("the manual speaks of %s, which does not exist", name)
		}
	}
	want := prose + manualMarker + "\n| Metric | Labels | Meaning |\n|---|---|---|\n"
	for _, name := range slices.Sorted(maps.Keys(rows)) {
		want += rows[name]
	}
	if *update {
		must(t, os.WriteFile(manualPath, []byte(want), 0o644))
	} else if string(data) != want {
		t.Error("docs/operations.md is out of date; run: go test ./broker -run Manual -update")
	}
}

// A Desc gives up its parts only as text.
var descParts = regexp.MustCompile(`fqName: "(\w+)", help: "(.*?)", .*variableLabels: \{(.*)\}\}`)

// metricRows joins what collectors announce, which includes metrics that have no value yet, to what
// they deliver, which includes those that they do not announce.
func metricRows(t *testing.T, registry *prometheus.Registry) map[string]string {
	rows := map[string]string{}
	add := func(name, help string, labels []string) {
		if !strings.HasPrefix(name, "cordwood_") || help == "" {
			t.Errorf("%s needs the prefix cordwood_ and a help text", name)
		}
		slices.Sort(labels)
		rows[name] = fmt.Sprintf("| `%s` | %s | %s |\n", name, strings.Join(labels, ", "), help)
	}
	descs := make(chan *prometheus.Desc, 1000)
	registry.Describe(descs)
	close(descs)
	for desc := range descs {
		parts := descParts.FindStringSubmatch(desc.String())
		add(parts[1], parts[2], strings.Split(parts[3], ","))
	}
	families, err := registry.Gather()
	must(t, err)
	for _, family := range families {
		var labels []string
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, label.GetName())
		}
		add(family.GetName(), family.GetHelp(), labels)
	}
	return rows
}
