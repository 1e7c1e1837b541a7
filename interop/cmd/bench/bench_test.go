//go:build linux

package main

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/e2e/server"
)

// Each load checks every reply and the end offsets, so one short round shows that it still works.
func TestEveryLoadRunsOnCordwood(t *testing.T) {
	b := &bench{ctx: t.Context(), work: t.TempDir(), results: results{{}}, options: options{
		loads: slices.DeleteFunc(slices.Concat(coreLoads, extraLoads, growthLoads, clusterLoads), func(name string) bool { return name == "tools" }),
		alone: true, rounds: 1, duration: 50 * time.Millisecond, roundGiB: 0.01, growth: 0.01, out: filepath.Join(t.TempDir(), "out.json"),
	}}
	var err error
	if b.binary, err = server.Build(b.work); err != nil {
		t.Fatal(err)
	}
	err = errors.Join(b.measureTraffic(), b.measureCluster())
	b.measureGrowth()
	if err != nil || len(b.failures) > 0 {
		t.Fatal(err, b.failures)
	}
	for _, name := range b.loads {
		if len(b.results[0].load(name).Rows) == 0 {
			t.Errorf("%s measured nothing", name)
		}
	}
	for name := range goals {
		if !slices.ContainsFunc(b.results.table(), func(r row) bool { return r.Name == name }) {
			t.Errorf("there is a goal for %q, but no such row", name)
		}
	}
}
