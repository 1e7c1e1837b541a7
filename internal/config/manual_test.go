package config

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

const (
	manualPath = "../../docs/settings.md"
	// What follows this line in the manual is generated.
	manualMarker = "<!-- Generated from here on by: go test ./internal/config -update -->\n"
)

var update = flag.Bool("update", false, "rewrite the tables in docs/settings.md")

func TestManualIsCurrent(t *testing.T) {
	data, err := os.ReadFile(manualPath)
	if err != nil {
		t.Fatal(err)
	}
	prose, _, _ := strings.Cut(string(data), manualMarker)
	want := prose + manualMarker + topicSection() + groupSection() + brokerSection() + safeguardSection()
	if *update {
		if err := os.WriteFile(manualPath, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(data) != want {
		t.Error("docs/settings.md is out of date; run: go test ./internal/config -update")
	}
}

func tableRow(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func section(title, introduction string, columns ...string) string {
	return fmt.Sprintf("\n## %s\n\n%s\n\n%s%s|\n", title, introduction, tableRow(columns...), strings.Repeat("|---", len(columns)))
}

func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}

func defaultCell(s setting) string {
	if s.fallback == never {
		return "no limit"
	}
	return code(s.fallback)
}

// isFixed reports whether a setting accepts only its default.
func isFixed(s setting) bool { return s.kind.reason != "" }

func topicSection() string {
	text := section("Topic settings",
		"The broker key gives the default for every topic. Both can be changed while the broker runs.",
		"Setting, broker key", "Default", "Values", "Meaning")
	for _, s := range topicTable {
		if !isFixed(s) {
			text += tableRow(strings.TrimSuffix(code(s.name)+"<br>"+code(s.broker), "<br>"), defaultCell(s), s.kind.accepts, s.doc)
		}
	}
	return text
}

func groupSection() string {
	text := section("Group settings",
		"These apply to groups that use the consumer protocol (KIP-848), and can be set before the group exists: "+
			"`broker group alter GROUP --set KEY=VALUE`. They outlive the group. At most 10,000 groups can have any.",
		"Setting", "Default from", "Meaning")
	for _, s := range groupOverrideTable {
		text += tableRow(code(s.name), code(s.broker), s.doc)
	}
	return text
}

func brokerSection() string {
	text := section("Broker settings", "These are read once, at the start, except for the two replication throttles.", "Setting", "Default", "Values", "Meaning")
	for _, s := range brokerTable {
		if !isFixed(s) {
			text += tableRow(code(s.name), defaultCell(s), s.kind.accepts, s.doc)
		}
	}
	return text
}

func safeguardSection() string {
	text := section("Settings that ask for what Cordwood lacks",
		"Any other value stops the start, or is refused for a topic.", "Setting", "Must be", "Because")
	for _, table := range [][]setting{safeguards, securitySafeguards, brokerTable, topicTable} {
		for _, s := range table {
			if isFixed(s) {
				text += tableRow(code(s.name), s.kind.accepts, s.kind.reason)
			}
		}
	}
	return text
}
