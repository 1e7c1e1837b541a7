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
	manualPath = "../docs/monitoring.md"
	// What follows this line in the manual is generated.
	manualMarker = "<!-- Generated from here on by: go test ./broker -run Manual -update -->\n"
)

var update = flag.Bool("update", false, "rewrite the table of metrics in docs/monitoring.md")

var metricName = regexp.MustCompile(`cordwood_\w+`)

// metric is what a broker says of one of its metrics. The kind is "untyped" for one that has had no value.
type metric struct {
	kind, help string
	labels     []string
}

func TestManualAndMonitoringFilesMatchTheMetrics(t *testing.T) {
	f := startTroubled(t)
	c := startCluster(t, nil)
	c.createTopic("t", 1, 3)
	metrics := repairMetrics(t)
	gather := func(registry *prometheus.Registry) {
		for name, m := range metricsOf(t, registry) {
			if metrics[name].kind == "" || m.kind != "untyped" {
				metrics[name] = m
			}
		}
	}
	for _, name := range metricsInSource(t) {
		eventually(t, "startTroubled brings about "+name, func() bool {
			if gather(f.metrics); metrics[name].kind == "" {
				gather(c.nodes[c.awaitInSync("t", 3).Leader].metrics)
			}
			return metrics[name].kind != ""
		})
	}
	t.Run("manual", func(t *testing.T) { checkManual(t, metrics) })
	t.Run("names", func(t *testing.T) { lintMetrics(t, metrics) })
	t.Run("dashboard and alerts", func(t *testing.T) { checkMonitoringFiles(t, metrics) })
}

func checkManual(t *testing.T, metrics map[string]metric) {
	data, err := os.ReadFile(manualPath)
	must(t, err)
	prose, _, _ := strings.Cut(string(data), manualMarker)
	for _, name := range metricName.FindAllString(prose, -1) {
		if metrics[name].kind == "" {
			t.Errorf("the manual speaks of %s, which does not exist", name)
		}
	}
	want := prose + manualMarker + "\n| Metric | Labels | Meaning |\n|---|---|---|\n"
	for _, name := range slices.Sorted(maps.Keys(metrics)) {
		m := metrics[name]
		if !strings.HasPrefix(name, "cordwood_") || m.help == "" {
			t.Errorf("%s needs the prefix cordwood_ and a help text", name)
		}
		want += fmt.Sprintf("| `%s` | %s | %s |\n", name, strings.Join(m.labels, ", "), m.help)
	}
	if *update {
		must(t, os.WriteFile(manualPath, []byte(want), 0o644))
	} else if string(data) != want {
		t.Error("docs/monitoring.md is out of date; run: go test ./broker -run Manual -update")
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
		return metricsOf(t, f.metrics)["cordwood_partition_lost_offsets"].kind != ""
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

// metricsOf joins what collectors announce, which includes metrics that have no value yet, to what
// they deliver, which includes those that they do not announce.
func metricsOf(t *testing.T, registry *prometheus.Registry) map[string]metric {
	metrics := map[string]metric{}
	descs := make(chan *prometheus.Desc, 1000)
	registry.Describe(descs)
	close(descs)
	for desc := range descs {
		parts := descParts.FindStringSubmatch(desc.String())
		labels := strings.FieldsFunc(parts[3], func(r rune) bool { return r == ',' })
		metrics[parts[1]] = metric{kind: "untyped", help: parts[2], labels: slices.Sorted(slices.Values(labels))}
	}
	families, err := registry.Gather()
	must(t, err)
	for _, family := range families {
		var labels []string
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, label.GetName())
		}
		metrics[family.GetName()] = metric{kind: strings.ToLower(family.GetType().String()), help: family.GetHelp(), labels: labels}
	}
	return metrics
}
