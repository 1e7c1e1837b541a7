package broker

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

const (
	manualPath = "../docs/operations.md"
	// What follows this line in the manual is generated.
	manualMarker = "<!-- Generated from here on by: go test ./broker -run Manual -update -->\n"
)

var update = flag.Bool("update", false, "rewrite the table of metrics in docs/operations.md")

func TestManualListsEveryMetric(t *testing.T) {
	f := startTroubled(t)
	c := startCluster(t, nil)
	c.createTopic("t", 1, 3)
	rows := repairMetricRows(t)
	for _, name := range metricsInSource(t) {
		eventually(t, "startTroubled brings about "+name, func() bool {
			maps.Copy(rows, metricRows(t, f.metrics))
			if rows[name] == "" {
				maps.Copy(rows, metricRows(t, c.nodes[c.awaitInSync("t", 3).Leader].metrics))
			}
			return rows[name] != ""
		})
	}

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

// startTroubled returns a broker that has met with a refusal, damage and a failing job, since some metrics
// appear only then.
func startTroubled(t *testing.T) fixture {
	disk := crashfs.New(1)
	f := start(t, inMemory(Options{FS: disk, Settings: map[string]string{
		"authorizer.class.name": config.StandardAuthorizer, "allow.everyone.if.no.acl.found": "true",
		"log.initial.task.delay.ms": "0", "log.scrub.interval.ms": "10", "log.roll.ms": "1",
		"replica.high.watermark.checkpoint.interval.ms": "10", "log.flush.offset.checkpoint.interval.ms": "10",
	}}))
	f.createTopic("t", 1)
	_, err := f.admin.CreateACLs(bounded(t), kadm.NewACLs().Topics("secret").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpAll).Deny("User:*"))
	must(t, err)
	_, err = f.admin.Metadata(bounded(t), "secret")
	if _, refused := errors.AsType[*kadm.AuthError](err); !refused {
		t.Fatalf("describing a forbidden topic: %v", err)
	}
	f.produce("t", 0, "to be damaged")
	must(t, disk.Corrupt("/data/t-0/00000000000000000000.log", 70, []byte("????")))
	eventually(t, "the damage is found", func() bool {
		f.produce("t", 0, "value")
		return metricRows(t, f.metrics)["cordwood_partition_lost_offsets"] != ""
	})
	disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Write && strings.Contains(op.Path, checkpoint.HighWatermarkFile) {
			return syscall.ENOSPC
		}
		return nil
	})
	f.produce("t", 0, "value")
	return f
}

// metricsInSource returns the names that the module's code spells out whole.
func metricsInSource(t *testing.T) (names []string) {
	quotedName := regexp.MustCompile(`"(cordwood_\w+[a-z])"`)
	must(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if path == "../interop" {
			return fs.SkipDir // It reads metrics, by the names of their samples.
		}
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := os.ReadFile(path)
		for _, match := range quotedName.FindAllSubmatch(source, -1) {
			names = append(names, string(match[1]))
		}
		return err
	}))
	return names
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
